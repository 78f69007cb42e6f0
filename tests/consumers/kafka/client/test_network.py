"""The overrides in `network.py`."""

import contextlib
import socket
import threading

import pytest
from kafka import errors
from kafka.protocol.consumer import HeartbeatRequest
from kafka.protocol.metadata import MetadataRequest
from kafka.protocol.sasl import SaslAuthenticateRequest

from streamgen.consumers.kafka.client import ClientFactory, network
from streamgen.consumers.kafka.client.network import ConnectionManager, NetworkClient
from tests.support.fake_broker import HOST
from tests.support.waiting import wait_until

PLAIN_LOGIN = {
    "security_protocol": "SASL_PLAINTEXT",
    "sasl_mechanism": "PLAIN",
    "sasl_plain_username": "user",
    "sasl_plain_password": "password",
}
# Long enough that a test fails if it waits for a backoff or a request to expire.
ONE_HOUR_MS = 3_600_000


@contextlib.contextmanager
def connect_manager(broker, **settings):
    """Yield the bootstrapped connection manager of a new consumer."""
    settings = {"metadata_max_age_ms": ONE_HOUR_MS, **settings}
    with ClientFactory(broker.address, settings).create_consumer() as consumer:
        consumer._manager.run(consumer._manager.cluster.request_update)
        yield consumer._manager


def send_heartbeat(manager, node_id):
    """Send a request to one broker, and return the future of its response."""
    request = HeartbeatRequest(group_id="group", generation_id=1, member_id="member")
    return manager.call_soon(manager.send, request, node_id)


def wait_for_error(future):
    wait_until(lambda: future.is_done)
    return future.exception


def test_connection_delay_is_in_milliseconds(broker, is_patched, toggle_override):
    toggle_override(NetworkClient, "connection_delay")
    backoff = {"reconnect_backoff_ms": 100_000, "reconnect_backoff_max_ms": 100_000}
    with contextlib.closing(NetworkClient(bootstrap_servers=broker.address, **backoff)) as client:
        assert client.connection_delay(1) == 0
        client._manager.update_backoff(1)
        expected = 100_000 if is_patched else 100
        assert client.connection_delay(1) == pytest.approx(expected, rel=0.25)  # 20% is jitter


def test_metadata_request_does_not_create_topics(broker, is_patched, toggle_override):
    toggle_override(ConnectionManager, "_disable_topic_auto_creation", lambda self: None)
    with connect_manager(broker):
        requests = broker.get_requests(MetadataRequest)
    assert {request.allow_auto_topic_creation for request in requests} == {not is_patched}


def test_failed_bootstrap_reports_cause_and_stops_thread(is_patched, toggle_override):
    toggle_override(ConnectionManager, "bootstrap")
    with socket.socket() as reserved_socket:  # bound but not listening, so it refuses connections
        reserved_socket.bind((HOST, 0))
        client = NetworkClient(bootstrap_servers=f"{HOST}:{reserved_socket.getsockname()[1]}")
        initial_threads = set(threading.enumerate())
        client._net.start()
        (network_thread,) = set(threading.enumerate()) - initial_threads
        with contextlib.closing(client):
            with pytest.raises(errors.RetriableError) as exc_info:
                client._manager.bootstrap(300)
            assert ("ECONNREFUSED" in str(exc_info.value)) == is_patched
            assert network_thread.is_alive() != is_patched


def test_rejected_login_ends_bootstrap(broker, is_patched, toggle_override):
    toggle_override(ConnectionManager, "_record_failure", lambda *args: None)
    broker.error_codes[SaslAuthenticateRequest] = errors.SaslAuthenticationFailedError.errno
    settings = {**PLAIN_LOGIN, "bootstrap_timeout_ms": ONE_HOUR_MS if is_patched else 500}
    expected = errors.SaslAuthenticationFailedError if is_patched else errors.KafkaTimeoutError
    with pytest.raises(expected):
        ClientFactory(broker.address, settings).create_admin()


def test_failed_login_starts_backoff(broker, is_patched, toggle_override):
    toggle_override(ConnectionManager, "_connect")
    broker.broker_ids = [1, 2]
    with connect_manager(broker, **PLAIN_LOGIN) as manager:
        manager.config["reconnect_backoff_ms"] = ONE_HOUR_MS
        manager.config["reconnect_backoff_max_ms"] = ONE_HOUR_MS
        manager.run(manager.close, 2)
        wait_until(lambda: 2 not in manager._conns)
        broker.error_codes[SaslAuthenticateRequest] = errors.SaslAuthenticationFailedError.errno
        error = wait_for_error(send_heartbeat(manager, 2))
        assert isinstance(error, errors.SaslAuthenticationFailedError)
        assert (manager.run(manager.connection_delay, 2) > 0) == is_patched


def test_request_to_unknown_broker_fails_with_retriable_error(broker, is_patched, toggle_override):
    toggle_override(ConnectionManager, "get_connection")
    with connect_manager(broker) as manager:
        error = wait_for_error(send_heartbeat(manager, 99))
    assert type(error) is (errors.NodeNotReadyError if is_patched else errors.UnknownBrokerIdError)


def test_metadata_request_times_out_early(broker, is_patched, toggle_override, monkeypatch):
    toggle_override(ConnectionManager, "send")
    with connect_manager(broker, request_timeout_ms=500_000) as manager:
        assert wait_for_error(send_heartbeat(manager, 1)) is None
        monkeypatch.setattr(network, "_LOOKUP_TIMEOUT_MS", 20)
        broker.ignore_requests(MetadataRequest)
        future = manager.call_soon(manager.send, manager.cluster.metadata_request(), 1)
        with pytest.raises(errors.KafkaError) as exc_info:
            manager.run(manager.wait_for, future, ONE_HOUR_MS if is_patched else 200)
        assert isinstance(exc_info.value, errors.RequestTimedOutError) == is_patched


def test_node_selection_avoids_failed_broker(broker, is_patched, toggle_override):
    broker.broker_ids = [1, 2]
    toggle_override(ConnectionManager, "least_loaded_node")
    with connect_manager(broker) as manager:
        for node_id in broker.broker_ids:
            manager.run(manager.close, node_id)
        wait_until(lambda: not manager._conns)
        manager._record_failure(1, errors.RequestTimedOutError())
        selected = {manager.least_loaded_node() for _ in range(100)}
    assert selected == ({2} if is_patched else {1, 2})


def test_node_selection_falls_back_to_bootstrap_servers(broker, is_patched, toggle_override):
    toggle_override(ConnectionManager, "least_loaded_node")
    with connect_manager(broker) as manager:
        manager.config["reconnect_backoff_ms"] = ONE_HOUR_MS
        manager.config["reconnect_backoff_max_ms"] = ONE_HOUR_MS
        manager.run(manager.close, 1)
        wait_until(lambda: not manager._conns)
        manager.update_backoff(1)
        assert manager.least_loaded_node() == ("bootstrap-0" if is_patched else None)


def test_requests_to_removed_broker_fail_immediately(broker, is_patched, toggle_override):
    toggle_override(ConnectionManager, "_close_removed_brokers", lambda *args: None)
    broker.broker_ids = [1, 2]
    broker.ignore_requests(HeartbeatRequest)
    with connect_manager(broker, request_timeout_ms=500_000) as manager:
        future = send_heartbeat(manager, 2)
        wait_until(lambda: broker.get_requests(HeartbeatRequest))
        broker.broker_ids = [1]
        manager.run(manager.cluster.refresh_metadata, 1)
        if is_patched:
            assert "broker 2 has left the cluster" in str(wait_for_error(future))
        else:
            with pytest.raises(errors.KafkaTimeoutError):
                manager.run(manager.wait_for, future, 200)
