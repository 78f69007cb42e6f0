"""Mail files: a single message, Apple Mail's emlx, and mbox."""

import re
from collections.abc import Iterator
from typing import IO

from ..records import MAX_RECORD_BYTES, RAW_MAIL_FIELD, DecodedRecord, RecordError, build_size_error

_MAIL_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:From |[A-Za-z][\w.-]*[ \t]*:)")
# Not every program escapes "From " in a body. A real separator has a time or only a sender, and is
# followed by headers.
_SEPARATOR = re.compile(
    rb"\nFrom (?:(?=[^\n]{0,400}? \d\d?:\d\d)(?=[^\n]{0,400}? \d{4})[^\n]{0,500}+"
    rb"|\S{0,400}+ ?\r?)\n(?:[!-9;-~]{1,100}+[ \t]?:|>From )"
    rb"|\nFrom \S{1,400}+ {1,2}\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4}\r?\n"
)
_MAX_SEPARATOR_BYTES = 1024
_BLANK_LINE = re.compile(rb"\n\r?\n")
_CONTENT_LENGTH = re.compile(rb"\n(?i:content-length):[ \t]*(\d{1,9})\s")
_HEADER_SCAN_BYTES = 2**16
_CHUNK_BYTES = 2**18
_EMLX_FLAGS = re.compile(rb"<key>flags</key>\s*<integer>(\d{1,20})<")
_EMLX_DELETED_FLAG = 2


def is_mail(value: bytes) -> bool:
    """Return whether `value` starts with a mail header or an mbox `From ` line."""
    return _MAIL_START.match(value) is not None


def extract_header_block(message: bytes | bytearray) -> bytes:
    """Return a message's headers, with a newline before the first and after the last."""
    match = _BLANK_LINE.search(message, 0, _HEADER_SCAN_BYTES)
    return b"\n" + message[: match.end() if match else _HEADER_SCAN_BYTES]


def read_message(file: IO[bytes]) -> Iterator[DecodedRecord]:
    """Yield the record of a file that is one message."""
    message = file.read(MAX_RECORD_BYTES + 1)
    if not is_mail(message) and b"\0" in message[:1024]:
        yield 0, RecordError("the file is not mail but binary data, which may be encrypted")
    elif len(message) > MAX_RECORD_BYTES:
        yield 0, build_size_error()
    else:
        yield 0, {RAW_MAIL_FIELD: message}


def read_emlx(file: IO[bytes]) -> Iterator[DecodedRecord]:
    """Yield the message of an emlx file, unless it is deleted.

    The file has a line with the message's size, then the message, and then its flags.
    """
    size = file.readline(100).strip()
    if not size.isdigit():
        yield 0, RecordError("the file is not valid .emlx: its first line is not a size")
    elif int(size) > MAX_RECORD_BYTES:
        yield 0, build_size_error()
    else:
        message = file.read(int(size))
        flags = _EMLX_FLAGS.search(file.read(_HEADER_SCAN_BYTES))
        if not (flags and int(flags[1]) & _EMLX_DELETED_FLAG):
            yield 0, {RAW_MAIL_FIELD: message}


def read_mbox(file: IO[bytes]) -> Iterator[DecodedRecord]:
    """Yield the messages of an mbox. The standard `mailbox` module cannot read a pipe or gzip."""
    buffer, line = bytearray(), 1
    while _fill_buffer(buffer, file, _HEADER_SCAN_BYTES) or buffer:
        first_line = line
        discarded_bytes = search_offset = 0
        end = _find_end_by_content_length(buffer, file)
        while not end:
            if separator := _SEPARATOR.search(buffer, search_offset):
                end = separator.start() + 1
                break
            search_offset = max(len(buffer) - _MAX_SEPARATOR_BYTES, 0)
            if discarded_bytes + search_offset > MAX_RECORD_BYTES:
                # The message will be rejected, so only its size and its line count are needed.
                discarded_bytes += search_offset
                line += buffer.count(b"\n", 0, search_offset)
                del buffer[:search_offset]
                search_offset = 0
            if not _fill_buffer(buffer, file, len(buffer) + 1):
                end = len(buffer)
        is_oversized = discarded_bytes + end > MAX_RECORD_BYTES
        content = (
            build_size_error()
            if is_oversized
            else {RAW_MAIL_FIELD: bytes(memoryview(buffer)[:end])}
        )
        line += buffer.count(b"\n", 0, end)
        del buffer[:end]
        yield first_line, content


def _find_end_by_content_length(buffer: bytearray, file: IO[bytes]) -> int:
    """Return the offset at which the first message ends, according to its `Content-Length`.

    Return 0 if it has no such header, or if neither a message nor the end of the file is there.
    """
    headers = extract_header_block(buffer)
    match = _CONTENT_LENGTH.search(headers)
    if not match or (end := len(headers) - 1 + int(match[1])) > MAX_RECORD_BYTES:
        return 0
    _fill_buffer(buffer, file, end + _MAX_SEPARATOR_BYTES)
    if end <= len(buffer) <= end + 2 and not buffer[end:].strip():
        return len(buffer)
    separator = _SEPARATOR.search(buffer, end - 1, end + _MAX_SEPARATOR_BYTES)
    return separator.start() + 1 if separator and not buffer[end : separator.start()].strip() else 0


def _fill_buffer(buffer: bytearray, file: IO[bytes], min_bytes: int) -> bool:
    """Read until `buffer` has `min_bytes`. Return False if the file ends first."""
    while len(buffer) < min_bytes and (chunk := file.read(_CHUNK_BYTES)):
        buffer += chunk
    return len(buffer) >= min_bytes
