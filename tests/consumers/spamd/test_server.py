"""The server's limits on connections, time and memory, tested with an echo handler."""

import contextlib
import socket
import threading
import zlib
from concurrent.futures import Future

import pytest

from streamgen.consumers.kafka import Status
from streamgen.consumers.spamd import server
from tests.support.spamd import build_request
from tests.support.waiting import TIMEOUT_SECONDS, wait_until

BUFFER_LIMIT_ERROR = b"buffered messages exceed the limit of 1500 bytes"


def read_response_code(reader):
    return int(reader.readline().split()[1])


@pytest.fixture
def pending_futures():
    """The futures that the echo handler returned for PROCESS, for the test to complete."""
    return []


@pytest.fixture
def send_request(pending_futures):
    """Send bytes to an echo server on a new connection, and return a reader for the response."""

    def echo_message(parsed_request):
        if parsed_request.command != "PROCESS":
            return b"0 0 " + parsed_request.message
        pending_futures.append(future := Future())
        return future

    listener = socket.create_server(("127.0.0.1", 0))
    echo_server = server.Server(echo_message, Status())
    thread = threading.Thread(target=echo_server.run, args=([listener],))
    thread.start()
    with contextlib.ExitStack() as stack:

        def connect_and_send(request_bytes):
            client = stack.enter_context(
                socket.create_connection(listener.getsockname(), TIMEOUT_SECONDS)
            )
            client.sendall(request_bytes)
            return stack.enter_context(client.makefile("rb"))

        yield connect_and_send
    echo_server.stop()
    thread.join()


def test_stalled_clients_do_not_block_others_and_oldest_is_evicted(send_request, monkeypatch):
    monkeypatch.setattr(server, "MAX_CONNECTIONS", 4)
    oldest = send_request(build_request("CHECK", b"half")[:-2])
    send_request(build_request("CHECK", bytes(2**25)))  # this client never reads its response
    for _ in range(3):
        send_request(b"CHE")
    assert send_request(build_request("CHECK", b"mine")).read() == b"0 0 mine"
    assert read_response_code(oldest) == 75


def test_incomplete_request_times_out(send_request, monkeypatch):
    monkeypatch.setattr(server, "TIMEOUT_SECONDS", 0.1)
    assert read_response_code(send_request(b"CHECK SPAMC/1.5\r\n")) == 75


def test_buffer_limit_evicts_oldest_connection(send_request, monkeypatch):
    monkeypatch.setattr(server, "MAX_BUFFERED_BYTES", 1500)
    oldest, _ = (send_request(build_request("CHECK", bytes(2000))[:-1000]) for _ in range(2))
    assert BUFFER_LIMIT_ERROR in oldest.readline()


def test_buffer_limit_counts_queued_request_after_connection_closes(
    send_request, pending_futures, monkeypatch
):
    monkeypatch.setattr(server, "MAX_BUFFERED_BYTES", 1500)
    compressed_request = build_request("PROCESS", zlib.compress(bytes(1000)), Compress="zlib")
    reader = send_request(compressed_request)
    wait_until(lambda: pending_futures, "the request to reach the handler")
    with monkeypatch.context() as patch:
        patch.setattr(server, "TIMEOUT_SECONDS", 0)
        assert read_response_code(reader) == 75
    assert BUFFER_LIMIT_ERROR in send_request(compressed_request).readline()
    pending_futures.pop().set_result(b"")
    wait_until(
        lambda: read_response_code(send_request(build_request("CHECK", bytes(1000)))) == 0,
        "the buffered bytes to be released",
    )
    assert not pending_futures
