"""Request parsing and response framing for the spamd protocol, versions 1.0 to 1.5."""

import re
import zlib
from dataclasses import dataclass, field

from ..io.records import MAX_NAME_LENGTH

#: A message that is larger, before or after decompression, is rejected.
MAX_MESSAGE_BYTES = 50 * 2**20
# For the request line and the headers together. Requests have only a few short headers.
_MAX_HEADER_BYTES = 2**13
_MAX_CONTENT_LENGTH_DIGITS = 19

# Response codes, from sysexits.h.
EX_DATAERR = 65
EX_UNAVAILABLE = 69
EX_SOFTWARE = 70
EX_TEMPFAIL = 75
EX_PROTOCOL = 76

_REQUEST_LINE = re.compile(
    rb"(CHECK|SYMBOLS|REPORT|REPORT_IFSPAM|PROCESS|HEADERS|TELL|PING|SKIP) SPAMC/(\d\.\d)\r?\n"
)
_END_OF_HEADERS = re.compile(rb"\n\r?\n")
# These commands are handled as soon as their request line has been received.
_BODYLESS_COMMANDS = "PING", "SKIP"


class SpamdError(Exception):
    """A rejected request. `reason` must not quote the request, because it is logged."""

    def __init__(self, code: int, reason: str) -> None:
        super().__init__(reason)
        self.code = code
        self.response = f"SPAMD/1.1 {code} {reason}\r\n".encode("ascii", "replace")


@dataclass(slots=True)
class Request:
    command: str
    version: float
    #: Values by lowercase header name.
    headers: dict[str, str] = field(default_factory=dict)
    #: The request body, decompressed.
    message: bytes = b""

    @property
    def user(self) -> str | None:
        return self.headers.get("user") or None


class RequestParser:
    """An incremental parser for the single request of a connection."""

    __slots__ = ("_chunks", "_content_length", "_decompressor", "_request", "buffered_bytes")

    def __init__(self) -> None:
        self._chunks: list[bytes] = []
        #: None until the headers are complete.
        self._request: Request | None = None
        self._content_length: int | None = None
        self._decompressor: zlib._Decompress | None = None
        #: The size of the incomplete headers or, after them, of the decompressed body so far.
        self.buffered_bytes = 0

    @property
    def has_started(self) -> bool:
        return self._request is not None or self.buffered_bytes > 0

    @property
    def consumes_all_input(self) -> bool:
        """Whether the request is read to its end. After PING or SKIP, unread bytes may remain."""
        return self._request is not None and self._request.command not in _BODYLESS_COMMANDS

    def feed_data(self, data: bytes) -> Request | None:
        """Return the request once it is complete, else None. Empty `data` means end of input.

        Raise `SpamdError` if the request is malformed or too large.
        """
        is_eof = not data
        if self._request is None:
            data = b"".join([*self._chunks, data])
            self._request, body_offset = _parse_headers(data)
            if self._request is None:
                if is_eof or len(data) > _MAX_HEADER_BYTES:
                    raise SpamdError(
                        EX_PROTOCOL,
                        f"the request headers are incomplete or exceed {_MAX_HEADER_BYTES} bytes",
                    )
                self._chunks, self.buffered_bytes = [data], len(data)
                return None
            if self._request.command in _BODYLESS_COMMANDS:
                return self._request
            self._chunks, self.buffered_bytes, data = [], 0, data[body_offset:]
            self._start_body(self._request.headers)
        self._append_body(data)
        if not self._is_body_complete(is_eof):
            return None
        self._request.message, self._chunks = self._join_body(), []
        return self._request

    def _start_body(self, headers: dict[str, str]) -> None:
        """Validate and apply the headers Content-length and Compress."""
        if (digits := headers.get("content-length")) is not None:
            is_integer = digits.isascii() and digits.isdecimal()
            if not is_integer or len(digits) > _MAX_CONTENT_LENGTH_DIGITS:
                raise SpamdError(
                    EX_PROTOCOL,
                    "Content-length must be a non-negative integer "
                    f"of at most {_MAX_CONTENT_LENGTH_DIGITS} digits",
                )
            self._content_length = int(digits)
            _check_message_size(self._content_length)
        if (compression := headers.get("compress")) is not None:
            if compression.lower() != "zlib":
                raise SpamdError(EX_PROTOCOL, "Compress must be zlib")
            self._decompressor = zlib.decompressobj()

    def _append_body(self, data: bytes) -> None:
        if self._decompressor is not None:
            max_length = MAX_MESSAGE_BYTES + 1 - self.buffered_bytes
            try:
                data = self._decompressor.decompress(data, max_length)
            except zlib.error:
                raise SpamdError(EX_DATAERR, "the message is not valid zlib data") from None
        self._chunks.append(data)
        self.buffered_bytes += len(data)
        _check_message_size(self.buffered_bytes)

    def _is_body_complete(self, is_eof: bool) -> bool:
        if self._decompressor is not None:
            is_complete = self._decompressor.eof
        elif self._content_length is not None:
            is_complete = self.buffered_bytes >= self._content_length
        else:
            is_complete = is_eof
        if is_eof and not is_complete:
            raise SpamdError(EX_PROTOCOL, "the message is truncated")
        return is_complete

    def _join_body(self) -> bytes:
        body = b"".join(self._chunks)
        if self._decompressor is not None or self._content_length is None:
            return body
        # PROCESS returns the message, so discarding anything but line endings would lose mail.
        if body[self._content_length :].strip(b"\r\n"):
            raise SpamdError(EX_PROTOCOL, "the message is longer than its Content-length")
        return body[: self._content_length]


def build_response(request: Request, header: str, body: bytes | None = None) -> bytes:
    """Return a success response in the format of `request.version`.

    Before version 1.3 a response has at most one header: Content-length for PROCESS and HEADERS,
    and `header` for the other commands.
    """
    returns_message = request.command in ("PROCESS", "HEADERS")
    if returns_message and request.version < 1.2:
        return b"SPAMD/1.0 0 EX_OK\r\n" + (body or b"")
    lines = ["SPAMD/1.1 0 EX_OK"]
    if body is not None and (returns_message or request.version >= 1.3):
        lines.append(f"Content-length: {len(body)}")
    if header and not (returns_message and request.version < 1.3):
        lines.append(header)
    return "\r\n".join([*lines, "\r\n"]).encode() + (body or b"")


def _parse_headers(data: bytes) -> tuple[Request | None, int]:
    """Return the request without its body, and the body's offset; (None, 0) if incomplete."""
    if not (request_line := _REQUEST_LINE.match(data)):
        if b"\n" in data:
            raise SpamdError(EX_PROTOCOL, "the request line must be COMMAND SPAMC/VERSION")
        return None, 0
    request = Request(request_line[1].decode(), float(request_line[2]))
    headers_offset = request_line.end()
    if request.version <= 1.0 or request.command in _BODYLESS_COMMANDS:
        return request, headers_offset
    if not (terminator := _END_OF_HEADERS.search(data, headers_offset - 1, _MAX_HEADER_BYTES)):
        return None, 0
    for line in data[headers_offset : terminator.start()].splitlines():
        name, colon, value = line.decode(errors="replace").partition(":")
        if not colon:
            raise SpamdError(EX_PROTOCOL, "a request header has no colon")
        request.headers[name.strip().lower()] = value.strip()
    if len(request.user or "") > MAX_NAME_LENGTH:
        raise SpamdError(EX_PROTOCOL, f"User must be at most {MAX_NAME_LENGTH} characters")
    return request, terminator.end()


def _check_message_size(size_bytes: int) -> None:
    if size_bytes > MAX_MESSAGE_BYTES:
        raise SpamdError(EX_DATAERR, f"the message exceeds the limit of {MAX_MESSAGE_BYTES} bytes")
