"""The connection layer of all three clients, installed through the `kafka_client` setting."""

import math
import random
import time
from collections.abc import Callable
from typing import Any

from kafka import errors
from kafka.net.compat import KafkaNetClient
from kafka.net.inet import create_connection
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector
from kafka.protocol.metadata import FindCoordinatorRequest, MetadataRequest

from .transport import FrameParser, TcpTransport, TlsTransport

#: A broker id, or a name such as "bootstrap-0" or "coordinator-1".
type NodeId = int | str
#: Called on the network thread with a request, and its response or exception.
type ResponseListener = Callable[[Any, Any], None]

_LOOKUP_TIMEOUT_MS = 3_000
_MIN_CONNECTION_DELAY_MS = 10  # a shorter delay is nearly a busy loop in the producer


class NetworkClient(KafkaNetClient):  # type: ignore[misc]
    """kafka-python's network client, with our `ConnectionManager`."""

    def __init__(self, **configs: Any) -> None:
        selector = NetworkSelector(**configs)
        super().__init__(selector, ConnectionManager(selector, **configs))

    def connection_delay(self, node_id: NodeId) -> float:
        """Return the reconnect backoff in milliseconds.

        kafka-python returns seconds, which its producer uses as milliseconds, so the producer
        busy-loops while a broker is down. Test: `test_connection_delay_is_in_milliseconds`.
        """
        delay_ms: float = 1000 * super().connection_delay(node_id)
        return max(delay_ms, _MIN_CONNECTION_DELAY_MS) if delay_ms else 0


class ConnectionManager(KafkaConnectionManager):  # type: ignore[misc]
    """kafka-python's connection manager, with fixes for broker failures and rejected logins."""

    closed: bool

    def __init__(self, selector: Any, /, **configs: Any) -> None:
        super().__init__(selector, **configs)
        self._disable_topic_auto_creation()
        self.cluster.add_listener(self._close_removed_brokers)
        self._response_listeners: dict[int, ResponseListener] = {}
        self._failure_times: dict[NodeId, float] = {}
        self._last_error: Exception | None = None

    def set_response_listener(self, request_type: Any, listener: ResponseListener) -> None:
        """Call `listener` when a request of `request_type` completes, before its sender resumes."""
        self._response_listeners[request_type.API_KEY] = listener

    def bootstrap(self, timeout_ms: int | None = None, refresh: bool = True) -> None:
        """Report the cause of a failed bootstrap, and release the network thread.

        kafka-python reports only a timeout, and leaks the thread.
        Test: `test_failed_bootstrap_reports_cause_and_stops_thread`.
        """
        try:
            super().bootstrap(timeout_ms, refresh)
        except BaseException as error:
            cause = self._last_error
            self.close()
            self._net.close()
            if cause is None or not isinstance(error, errors.KafkaTimeoutError):
                raise
            message = f"no connection to {self.config['bootstrap_servers']}: {cause}"
            if _is_authentication_error(cause):
                raise errors.SaslAuthenticationFailedError(message) from None
            raise errors.KafkaConnectionError(message) from None

    def get_connection(self, node_id: NodeId, *args: Any, **kwargs: Any) -> Any:
        """Raise a retriable error for a broker that has left the cluster.

        No caller in kafka-python handles its `UnknownBrokerIdError`, so fetching never resumes.
        Test: `test_request_to_unknown_broker_fails_with_retriable_error`.
        """
        try:
            return super().get_connection(node_id, *args, **kwargs)
        except errors.UnknownBrokerIdError:
            self.cluster.request_update()
            raise errors.NodeNotReadyError(f"broker {node_id} is not in the cluster") from None

    def send(
        self, request: Any, node_id: NodeId | None = None, request_timeout_ms: int | None = None
    ) -> Any:
        """Send `request`, with a short timeout if any broker could answer it.

        kafka-python waits the full `request_timeout_ms` for an unresponsive broker before it asks
        another. Test: `test_metadata_request_times_out_early`.
        """
        if isinstance(request, MetadataRequest | FindCoordinatorRequest):
            request_timeout_ms = _LOOKUP_TIMEOUT_MS
        future = super().send(request, node_id, request_timeout_ms)
        if listener := self._response_listeners.get(request.API_KEY):
            future.add_both(listener, request)
        return future

    def least_loaded_node(self) -> NodeId | None:
        """Return the node with the oldest failure, then a known broker, then the least loaded.

        kafka-python selects a broker again that has just failed, and never falls back to the
        bootstrap servers. Tests: `test_node_selection_avoids_failed_broker` and
        `test_node_selection_falls_back_to_bootstrap_servers`.
        """

        def rank_node(node_id: NodeId) -> tuple[float, ...]:
            connection = self._conns.get(node_id)
            is_connected = connection and connection.connected
            load = len(connection.in_flight_requests) if is_connected else math.inf
            is_bootstrap = self.cluster.is_bootstrap(node_id)
            return self._failure_times.get(node_id, 0), is_bootstrap, load, random.random()

        paused = {node_id for node_id, connection in list(self._conns.items()) if connection.paused}
        candidates: list[NodeId] = [
            node.node_id
            for node in self.cluster.brokers() + self.cluster.bootstrap_brokers()
            if node.node_id not in paused and not self.connection_delay(node.node_id)
        ]
        return min(candidates, key=rank_node, default=None)

    async def _build_transport(self, node: Any, timeout_at: float | None = None) -> Any:
        """Do what kafka-python does, with the transports of `transport.py`."""
        connected_socket = await create_connection(
            self._net,
            node.host,
            node.port,
            self.config["socket_options"],
            proxy_url=self.config["proxy_url"],
            timeout_at=timeout_at,
        )
        transport: TcpTransport | TlsTransport
        if self.ssl_enabled:  # it ignores the settings that it does not know
            transport = TlsTransport(self._net, connected_socket, host=node.host, **self.config)
        else:
            transport = TcpTransport(self._net, connected_socket, host=node.host)
        try:
            await transport.handshake()
        except Exception as error:
            raise errors.KafkaConnectionError(f"Handshake failed: {error}") from error
        return transport

    async def _connect(
        self,
        node: Any,
        connection: Any,
        reset_backoff_on_connect: bool = True,
        timeout_at: float | None = None,
    ) -> None:
        """Back off after a login that fails or times out.

        kafka-python counts it as a successful connection, and retries without a delay.
        Test: `test_failed_login_starts_backoff`.
        """
        connection.close_future.add_errback(self._record_failure, node.node_id)
        await super()._connect(node, connection, False, timeout_at)
        if connection.init_future.succeeded():
            # The login's last response is complete, and no other can have arrived yet.
            connection.parser = FrameParser(connection.parser)
            self._failure_times.pop(node.node_id, None)
            if reset_backoff_on_connect:
                self.reset_backoff(node.node_id)
        elif not self.connection_delay(node.node_id):
            self.update_backoff(node.node_id)

    def _record_failure(self, node_id: NodeId, error: Exception) -> None:
        """Record a connection error, and end the bootstrap if credentials were rejected.

        kafka-python retries them until `bootstrap_timeout_ms`, and then reports a timeout.
        Test: `test_rejected_login_ends_bootstrap`.
        """
        self._failure_times[node_id] = time.monotonic()
        if not self.closed:
            self._last_error = error
        if _is_authentication_error(error) and not self.bootstrapped:
            self.closed = True

    def _disable_topic_auto_creation(self) -> None:
        """kafka-python ignores `allow_auto_create_topics`, so a lookup recreates a deleted topic.

        Test: `test_metadata_request_does_not_create_topics`.
        """
        self.cluster.config["allow_auto_create_topics"] = False

    def _close_removed_brokers(self, cluster: Any) -> None:
        """Close the connections to brokers that are no longer in the metadata.

        In kafka-python, requests to an unreachable host wait for their full timeout.
        Test: `test_requests_to_removed_broker_fail_immediately`.
        """
        broker_ids = {str(broker.node_id) for broker in cluster.brokers()}
        for node_id, connection in list(self._conns.items()):
            broker_id = str(node_id).removeprefix("coordinator-")
            if broker_id not in broker_ids and not cluster.is_bootstrap(node_id):
                error = errors.KafkaConnectionError(f"broker {broker_id} has left the cluster")
                connection.close(error)


def _is_authentication_error(error: Exception) -> bool:
    """Return whether one side rejected the other's credentials, which a retry cannot fix."""
    sasl_errors = errors.SaslAuthenticationFailedError | errors.UnsupportedSaslMechanismError
    return isinstance(error, sasl_errors) or "CERTIFICATE" in str(error)  # OpenSSL's alert names
