"""A scriptable Kafka broker on loopback, for failures that are hard to cause in a real one."""

import contextlib
import socket
import socketserver
import ssl
import struct
import threading
from collections.abc import Callable
from typing import Any, Self

from kafka.protocol.admin import CreateTopicsRequest, CreateTopicsResponse
from kafka.protocol.broker_version_data import BrokerVersionData
from kafka.protocol.consumer import (
    FetchRequest,
    FetchResponse,
    HeartbeatRequest,
    HeartbeatResponse,
    JoinGroupRequest,
    JoinGroupResponse,
    LeaveGroupRequest,
    LeaveGroupResponse,
    OffsetFetchRequest,
    OffsetFetchResponse,
    SyncGroupRequest,
    SyncGroupResponse,
)
from kafka.protocol.consumer.metadata import ConsumerProtocolAssignment
from kafka.protocol.metadata import (
    ApiVersionsRequest,
    ApiVersionsResponse,
    FindCoordinatorRequest,
    FindCoordinatorResponse,
    MetadataRequest,
    MetadataResponse,
)
from kafka.protocol.producer import ProduceRequest, ProduceResponse
from kafka.protocol.sasl import (
    SaslAuthenticateRequest,
    SaslAuthenticateResponse,
    SaslHandshakeRequest,
    SaslHandshakeResponse,
)

#: Maps a request to its response, or to None for no response.
type Handler = Callable[[Any], Any]

HOST = "127.0.0.1"
TOPIC = "topic"
LEADER_EPOCH = 5
COMMITTED_OFFSET = 7
_KAFKA_VERSION = (2, 4)


class FakeBroker(socketserver.ThreadingTCPServer):
    """A context manager that serves as every broker of a cluster with the one topic `TOPIC`.

    Tests change its attributes, or replace entries of `handlers`. The first of `broker_ids` is the
    controller, the group coordinator and the leader of every partition.
    """

    daemon_threads = True

    def __init__(self) -> None:
        super().__init__((HOST, 0), _ConnectionHandler)
        self.port = self.server_address[1]
        self.address = f"{HOST}:{self.port}"
        #: If set, new connections use TLS.
        self.ssl_context: ssl.SSLContext | None = None
        self.broker_ids = [1]
        self.partition_count = 1
        #: The encoded record batches that a fetch from offset 0 returns.
        self.record_batches = b""
        #: The error code of produce, heartbeat and SASL authentication responses, by request type.
        self.error_codes: dict[type, int] = {}
        self.handlers: dict[Any, Handler] = {
            ApiVersionsRequest: self._handle_api_versions,
            CreateTopicsRequest: lambda request: CreateTopicsResponse(),
            FetchRequest: self._handle_fetch,
            FindCoordinatorRequest: self._handle_find_coordinator,
            HeartbeatRequest: self._handle_heartbeat,
            JoinGroupRequest: self.handle_join_group,
            LeaveGroupRequest: lambda request: LeaveGroupResponse(),
            MetadataRequest: self._handle_metadata,
            OffsetFetchRequest: self._handle_offset_fetch,
            ProduceRequest: self._handle_produce,
            SaslAuthenticateRequest: self._handle_sasl_authenticate,
            SaslHandshakeRequest: lambda request: SaslHandshakeResponse(mechanisms=["PLAIN"]),
            SyncGroupRequest: self._handle_sync_group,
        }
        self._requests: list[Any] = []

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.shutdown()
        self.server_close()

    def get_request(self) -> tuple[socket.socket, Any]:
        """Accept a connection. The base class drops it if the TLS handshake fails."""
        connection, client_address = super().get_request()
        if self.ssl_context is not None:
            connection = self.ssl_context.wrap_socket(connection, server_side=True)
        return connection, client_address

    def get_requests(self, request_type: Any) -> list[Any]:
        """Return the requests of `request_type` received so far."""
        return [request for request in self._requests if request.API_KEY == request_type.API_KEY]

    def ignore_requests(self, request_type: Any) -> None:
        self.handlers[request_type] = lambda request: None

    def process_frame(self, frame: bytes) -> bytes:
        """Return the encoded response to an encoded request; empty for no response."""
        api_key, version, correlation_id = struct.unpack_from(">hhi", frame)
        request_type = next(key for key in self.handlers if api_key == key.API_KEY)
        request = request_type.decode(frame, version=version, header=True)
        self._requests.append(request)
        if (response := self.handlers[request_type](request)) is None:
            return b""
        response.API_VERSION = version
        response.with_header(correlation_id)
        return bytes(response.encode(header=True, framed=True))

    def handle_join_group(self, request: Any) -> Any:
        protocol = request.protocols[0].name
        return JoinGroupResponse(
            generation_id=1, protocol_name=protocol, leader="other", member_id="member"
        )

    def _handle_api_versions(self, request: Any) -> Any:
        api_keys = [
            ApiVersionsResponse.ApiVersion(api_key=key, min_version=low, max_version=high)
            for key, (low, high) in BrokerVersionData(_KAFKA_VERSION).api_versions.items()
        ]
        return ApiVersionsResponse(api_keys=api_keys)

    def _handle_metadata(self, request: Any) -> Any:
        topic_type, leader_id = MetadataResponse.MetadataResponseTopic, self.broker_ids[0]
        brokers = [
            MetadataResponse.MetadataResponseBroker(node_id=node_id, host=HOST, port=self.port)
            for node_id in self.broker_ids
        ]
        partitions = [
            topic_type.MetadataResponsePartition(
                partition_index=partition, leader_id=leader_id, leader_epoch=LEADER_EPOCH
            )
            for partition in range(self.partition_count)
        ]
        topics = [topic_type(name=TOPIC, partitions=partitions)]
        return MetadataResponse(brokers=brokers, controller_id=leader_id, topics=topics)

    def _handle_find_coordinator(self, request: Any) -> Any:
        return FindCoordinatorResponse(node_id=self.broker_ids[0], host=HOST, port=self.port)

    def _handle_sync_group(self, request: Any) -> Any:
        assignment = ConsumerProtocolAssignment(
            version=0, assigned_partitions=[(TOPIC, [0])], user_data=b""
        )
        return SyncGroupResponse(assignment=bytes(assignment.encode()))

    def _handle_heartbeat(self, request: Any) -> Any:
        return HeartbeatResponse(error_code=self.error_codes.get(HeartbeatRequest, 0))

    def _handle_sasl_authenticate(self, request: Any) -> Any:
        return SaslAuthenticateResponse(error_code=self.error_codes.get(SaslAuthenticateRequest, 0))

    def _handle_offset_fetch(self, request: Any) -> Any:
        topic_type = OffsetFetchResponse.OffsetFetchResponseTopic
        partition = topic_type.OffsetFetchResponsePartition(
            committed_offset=COMMITTED_OFFSET, committed_leader_epoch=LEADER_EPOCH
        )
        return OffsetFetchResponse(topics=[topic_type(name=TOPIC, partitions=[partition])])

    def _handle_fetch(self, request: Any) -> Any:
        topic_type = FetchResponse.FetchableTopicResponse
        is_at_start = request.topics[0].partitions[0].fetch_offset == 0
        partition = topic_type.PartitionData(records=self.record_batches if is_at_start else b"")
        return FetchResponse(responses=[topic_type(topic=TOPIC, partitions=[partition])])

    def _handle_produce(self, request: Any) -> Any:
        topic_type = ProduceResponse.TopicProduceResponse
        error_code = self.error_codes.get(ProduceRequest, 0)
        partitions = [
            topic_type.PartitionProduceResponse(index=partition.index, error_code=error_code)
            for partition in request.topic_data[0].partition_data
        ]
        return ProduceResponse(responses=[topic_type(name=TOPIC, partition_responses=partitions)])


class _ConnectionHandler(socketserver.StreamRequestHandler):
    server: FakeBroker
    connection: socket.socket

    def handle(self) -> None:
        with contextlib.suppress(OSError):
            while size_prefix := self.rfile.read(4):
                frame = self.rfile.read(int.from_bytes(size_prefix))
                self.connection.sendall(self.server.process_frame(frame))
