"""A single-threaded, non-blocking spamd server, in which a slow client delays no other.

It uses `selectors` directly, because asyncio takes longer to set up and tear down a connection
than the filter takes to classify a message.
"""

import contextlib
import math
import selectors
import socket
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from selectors import EVENT_READ, EVENT_WRITE

from ..runtime.status import Status
from .protocol import EX_SOFTWARE, EX_TEMPFAIL, Request, RequestParser, SpamdError

#: Returns the response or a future of it. Either may fail with `SpamdError`.
type Handler = Callable[[Request], bytes | Future[bytes]]

#: The time that a client has to send its request and to receive the response.
TIMEOUT_SECONDS = 30
#: Beyond either limit, the oldest connection that is not waiting for the handler is evicted.
MAX_CONNECTIONS = 512
MAX_BUFFERED_BYTES = 2**29
# The time for in-flight requests after `stop`. Supervisors send SIGKILL after 10 s or more.
_SHUTDOWN_GRACE_SECONDS = 5
# Large enough for most messages, and small enough that one read does not delay other clients.
_READ_BYTES = 2**16
# The maximum delay before `stop` or an expired timeout takes effect.
_POLL_INTERVAL_SECONDS = 0.2


class _Connection:
    __slots__ = (
        "accepted_at",
        "buffered_bytes",
        "events",
        "is_awaiting_handler",
        "parser",
        "socket",
        "write_buffer",
    )

    def __init__(self, client_socket: socket.socket) -> None:
        self.socket = client_socket
        self.accepted_at = time.monotonic()
        #: None after a rejection, PING or SKIP. Further input is then read and discarded.
        self.parser: RequestParser | None = RequestParser()
        #: The unsent part of the response; None while reading.
        self.write_buffer: memoryview | None = None
        #: Whether the handler has returned a future that has not been collected yet.
        self.is_awaiting_handler = False
        #: The selector events that the socket is registered for; 0 if it is not registered.
        self.events = 0
        #: This connection's contribution to the total that `MAX_BUFFERED_BYTES` limits.
        self.buffered_bytes = 0


class Server:
    """Reads one request from each connection, and writes the response that `handler` returns."""

    def __init__(self, handler: Handler, status: Status) -> None:
        self._handler = handler
        self._status = status
        self._selector = selectors.DefaultSelector()
        #: An ordered set, oldest first.
        self._connections: dict[_Connection, None] = {}
        self._buffered_bytes = 0
        #: Other threads append to this queue, then write to `_wakeup_writer`.
        self._completed_futures: deque[tuple[_Connection, Future[bytes]]] = deque()
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._shutdown_deadline = math.inf

    def stop(self) -> None:
        """Make `run` finish the in-flight requests and return. Safe in a signal handler."""
        deadline = time.monotonic() + _SHUTDOWN_GRACE_SECONDS
        self._shutdown_deadline = min(self._shutdown_deadline, deadline)

    def run(self, listeners: Sequence[socket.socket]) -> None:
        """Serve connections on `listeners` until `stop` is called, then close `listeners`."""
        selector = self._selector
        for server_socket in (*listeners, self._wakeup_reader, self._wakeup_writer):
            server_socket.setblocking(False)
        for listener in listeners:
            selector.register(listener, EVENT_READ, partial(self._accept_connection, listener))
        selector.register(self._wakeup_reader, EVENT_READ, self._process_completed_futures)
        with selector, self._wakeup_reader, self._wakeup_writer:
            while self._shutdown_deadline == math.inf:
                self._process_events()
            for listener in listeners:
                selector.unregister(listener)
                listener.close()
            while self._connections and time.monotonic() < self._shutdown_deadline:
                self._process_events()
            for connection in list(self._connections):
                self._abort_connection(connection, "the daemon is shutting down")

    def _process_events(self) -> None:
        """Run one iteration of the event loop, then abort the connections that have timed out."""
        for key, _ in self._selector.select(_POLL_INTERVAL_SECONDS):
            key.data()
        self._status.last_heartbeat = now = time.monotonic()
        while self._connections:
            oldest = next(iter(self._connections))
            if oldest.accepted_at >= now - TIMEOUT_SECONDS:
                break
            self._abort_connection(oldest, f"the request timed out after {TIMEOUT_SECONDS} seconds")

    def _accept_connection(self, listener: socket.socket) -> None:
        try:
            client_socket, _ = listener.accept()
        except BlockingIOError, ConnectionError:
            return
        except OSError:  # out of file descriptors
            self._evict_connection("too many open connections")
            return
        client_socket.setblocking(False)
        connection = _Connection(client_socket)
        self._connections[connection] = None
        if len(self._connections) > MAX_CONNECTIONS:
            self._evict_connection(f"open connections exceed the limit of {MAX_CONNECTIONS}")
        self._perform_io(connection)

    def _perform_io(self, connection: _Connection) -> None:
        """Do one non-blocking read or write, depending on the state of `connection`."""
        if connection not in self._connections:
            return
        try:
            if connection.write_buffer is None:
                self._read_request(connection)
            else:
                self._write_response(connection, connection.write_buffer)
        except BlockingIOError:
            events = EVENT_READ if connection.write_buffer is None else EVENT_WRITE
            self._set_events(connection, events)
        except OSError:
            self._close_connection(connection)

    def _read_request(self, connection: _Connection) -> None:
        """Read available input, and call the handler if it completes the request."""
        data = connection.socket.recv(_READ_BYTES)
        parser = connection.parser
        if parser is None or not (data or parser.has_started):
            if data:
                self._set_events(connection, EVENT_READ)
            else:
                self._close_connection(connection)
            return
        try:
            request = parser.feed_data(data)
            self._set_buffered_bytes(connection, parser.buffered_bytes)
            if connection not in self._connections:  # evicted by `MAX_BUFFERED_BYTES`
                return
            response = None if request is None else self._handler(request)
        except Exception as error:
            self._reject_request(connection, error)
            return
        if response is None:
            self._set_events(connection, EVENT_READ)
        elif isinstance(response, bytes):
            self._start_response(connection, response)
        else:
            connection.is_awaiting_handler = True
            self._set_events(connection, 0)
            response.add_done_callback(partial(self._enqueue_completed_future, connection))

    def _enqueue_completed_future(self, connection: _Connection, future: Future[bytes]) -> None:
        """Pass `future` to the event loop. This may run on any thread."""
        self._completed_futures.append((connection, future))
        with contextlib.suppress(OSError):
            self._wakeup_writer.send(b"!")

    def _process_completed_futures(self) -> None:
        self._wakeup_reader.recv(_READ_BYTES)
        while self._completed_futures:
            connection, future = self._completed_futures.popleft()
            connection.is_awaiting_handler = False
            if connection not in self._connections:
                self._set_buffered_bytes(connection, 0)
            elif error := future.exception():
                self._reject_request(connection, error)
            else:
                self._start_response(connection, future.result())

    def _reject_request(self, connection: _Connection, error: BaseException) -> None:
        if not isinstance(error, SpamdError):  # its message might quote the mail
            error = SpamdError(EX_SOFTWARE, f"internal error in the filter: {type(error).__name__}")
        self._status.refused += 1
        self._status.log_throttled_warning(f"rejected {error.code}", f"rejected a request: {error}")
        connection.parser = None
        self._start_response(connection, error.response)

    def _start_response(self, connection: _Connection, response: bytes) -> None:
        connection.write_buffer = memoryview(response)
        self._perform_io(connection)
        if connection in self._connections:
            self._set_buffered_bytes(connection, len(response))

    def _write_response(self, connection: _Connection, write_buffer: memoryview) -> None:
        connection.write_buffer = write_buffer[connection.socket.send(write_buffer) :]
        if connection.write_buffer:
            self._set_events(connection, EVENT_WRITE)
        elif connection.parser is not None and connection.parser.consumes_all_input:
            self._status.input_latency.observe([time.monotonic() - connection.accepted_at])
            self._close_connection(connection)
        else:
            # Closing with unread input resets the connection, which can discard the response.
            # So half-close it, and read until the client closes its side.
            connection.parser = connection.write_buffer = None
            connection.socket.shutdown(socket.SHUT_WR)
            self._set_events(connection, EVENT_READ)

    def _set_events(self, connection: _Connection, events: int) -> None:
        """Register `connection` for the selector `events`, or unregister it if they are 0."""
        if events != connection.events:
            if connection.events:
                self._selector.unregister(connection.socket)
            if events:
                callback = partial(self._perform_io, connection)
                self._selector.register(connection.socket, events, callback)
            connection.events = events

    def _set_buffered_bytes(self, connection: _Connection, byte_count: int) -> None:
        """Record the memory that `connection` uses, and enforce `MAX_BUFFERED_BYTES`.

        A request stays in the handler's queue even if its connection is closed, so its bytes are
        counted until its future completes.
        """
        if connection.is_awaiting_handler:
            return
        self._buffered_bytes += byte_count - connection.buffered_bytes
        connection.buffered_bytes = byte_count
        while self._buffered_bytes > MAX_BUFFERED_BYTES:
            reason = f"buffered messages exceed the limit of {MAX_BUFFERED_BYTES} bytes"
            if not self._evict_connection(reason, min_buffered_bytes=1):
                break

    def _evict_connection(self, reason: str, min_buffered_bytes: int = 0) -> bool:
        """Abort the oldest connection that is not awaiting the handler. Return whether one was."""
        candidates = (
            connection
            for connection in self._connections
            if not connection.is_awaiting_handler
            and connection.buffered_bytes >= min_buffered_bytes
        )
        if (oldest := next(candidates, None)) is not None:
            self._abort_connection(oldest, reason)
        return oldest is not None

    def _abort_connection(self, connection: _Connection, reason: str) -> None:
        """Close `connection`, after sending EX_TEMPFAIL unless a response has already started."""
        if connection.write_buffer is None and connection.parser is not None:
            self._reject_request(connection, SpamdError(EX_TEMPFAIL, reason))
        if connection in self._connections:
            self._close_connection(connection)

    def _close_connection(self, connection: _Connection) -> None:
        self._set_events(connection, 0)
        del self._connections[connection]
        connection.socket.close()
        if not connection.is_awaiting_handler:
            self._buffered_bytes -= connection.buffered_bytes
