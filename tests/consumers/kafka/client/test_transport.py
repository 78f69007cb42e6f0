"""Socket reads and response framing, compared with kafka-python's."""

import contextlib
import shutil
import socket
import ssl

import pytest
from kafka import errors
from kafka.net.transport import KafkaTCPTransport
from kafka.protocol.parser import KafkaProtocol
from kafka.protocol.sasl import SaslAuthenticateRequest, SaslAuthenticateResponse
from kafka.record.default_records import DefaultRecordBatchBuilder

from streamgen.consumers.kafka.client import ClientFactory, TopicConsumer
from streamgen.consumers.kafka.client.transport import FrameParser, TcpTransport
from tests.support.certificates import CertificateAuthority
from tests.support.fake_broker import TOPIC
from tests.support.waiting import wait_until

PAYLOADS = [b"", b"short", bytes(range(256)) * 1000, b"last"]


def parse_responses(parser, chunk_bytes):
    """Pass one response per payload to `parser` in chunks. Return correlation ids and payloads."""
    data = b""
    for payload in PAYLOADS:
        correlation_id = parser.send_request(SaslAuthenticateRequest(version=0, auth_bytes=b""))
        response = SaslAuthenticateResponse(version=0, error_code=0, auth_bytes=payload)
        frame = correlation_id.to_bytes(4) + response.encode()
        data += len(frame).to_bytes(4) + frame
    return [
        (correlation_id, response.auth_bytes)
        for start in range(0, len(data), chunk_bytes)
        for correlation_id, response in parser.receive_bytes(data[start : start + chunk_bytes])
    ]


@pytest.mark.parametrize("chunk_bytes", [1, 3, 4, 1000, 10**6])
def test_frame_parser_reassembles_responses_from_any_chunk_size(chunk_bytes):
    responses = parse_responses(FrameParser(KafkaProtocol()), chunk_bytes)
    assert responses == parse_responses(KafkaProtocol(), 10**6)
    assert [payload for _, payload in responses] == PAYLOADS


@pytest.mark.parametrize("size", [-1, 101])
def test_frame_parser_rejects_size_out_of_range(size):
    parser = FrameParser(KafkaProtocol(receive_message_max_bytes=100))
    with pytest.raises(errors.InvalidReceiveError):
        parser.receive_bytes(size.to_bytes(4, signed=True))


def test_transport_delivers_bytes_before_disconnect(is_patched):
    client_socket, broker_socket = socket.socketpair()
    with client_socket:
        with broker_socket:
            broker_socket.sendall(b"response")
        client_socket.setblocking(False)
        transport = (TcpTransport if is_patched else KafkaTCPTransport)(None, client_socket)
        data, error = transport._sock_recv()
        assert data == b"response"
        assert (error is None) == is_patched  # the caller discards data that comes with an error
        data, error = transport._sock_recv()
        assert (data, type(error)) == (b"", errors.KafkaConnectionError)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("openssl"), reason="requires openssl")
def test_tls_transport_verifies_certificate_and_fetches_after_sasl_login(broker, tmp_path):
    authority = CertificateAuthority(tmp_path)
    broker.ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    broker.ssl_context.load_cert_chain(authority.issue_certificate("broker"))
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 2**20)
    builder.append(0, 0, None, PAYLOADS[2], [])
    broker.record_batches = bytes(builder.build())
    settings = {
        "security_protocol": "SASL_SSL",
        "sasl_mechanism": "PLAIN",
        "sasl_plain_username": "user",
        "sasl_plain_password": "password",
    }
    with pytest.raises(errors.SaslAuthenticationFailedError, match="CERTIFICATE_VERIFY_FAILED"):
        ClientFactory(broker.address, settings).create_admin()

    clients = ClientFactory(broker.address, settings | {"ssl_cafile": authority.certificate_path})
    with contextlib.closing(TopicConsumer(clients, TOPIC)) as consumer:
        consumer.assign([0])
        consumer.seek(0, 0)
        (message,) = wait_until(lambda: consumer.poll(100))[0]
    assert message.value == PAYLOADS[2]
