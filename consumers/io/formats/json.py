"""JSON: a single object, or a document of many."""

import json
import re
from collections.abc import Iterator
from typing import IO

import msgspec

from ..records import (
    MAX_DEPTH,
    MAX_RECORD_BYTES,
    DecodedRecord,
    FormatError,
    RawRecord,
    RecordError,
    build_size_error,
)

#: A value that is two bytes of text can take 100 bytes of memory once it is decoded.
MAX_VALUES = 500_000
_CHUNK_CHARACTERS = 2**18
_DEPTH_ERROR = f"the record is nested more than {MAX_DEPTH} deep"
_TYPE_ERROR = "the record must be a JSON object, as in {...}"

_decode = msgspec.json.Decoder().decode
_OBJECT_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{")
_SEPARATOR = re.compile(r"[\s,]*")


def is_json(value: bytes) -> bool:
    """Return whether `value` starts like a JSON object."""
    return _OBJECT_START.match(value) is not None


def decode_json(value: bytes) -> RawRecord:
    """Decode one JSON object, or raise `RecordError`."""
    if len(value) > MAX_VALUES:
        _check_size(value)
    try:
        try:
            raw_record = _decode(value)
        except msgspec.DecodeError:  # msgspec rejects NaN, lone surrogates and a byte-order mark
            raw_record = json.loads(value.decode("utf-8-sig"))
    except RecursionError:
        raise RecordError(_DEPTH_ERROR) from None
    except ValueError as error:
        raise RecordError(f"the record is not valid JSON: {error}") from None
    if not isinstance(raw_record, dict):
        raise RecordError(_TYPE_ERROR)
    return raw_record


def read_document(text: IO[str]) -> Iterator[DecodedRecord]:
    """Yield the objects of an array, or concatenated objects, with any white space."""
    decode_prefix = json.JSONDecoder().raw_decode
    buffer = text.read(_CHUNK_CHARACTERS)
    in_array = buffer.lstrip().startswith("[")
    offset = buffer.index("[") + 1 if in_array else 0
    line, line_offset = 1, 0  # `line` is the line number at `line_offset`
    while True:
        offset = _SEPARATOR.match(buffer, offset).end()  # type: ignore[union-attr]
        line, line_offset = line + buffer.count("\n", line_offset, offset), offset
        if in_array and buffer.startswith("]", offset):
            in_array, offset = False, offset + 1
            continue
        try:
            value, offset = decode_prefix(buffer, offset)
        except RecursionError:
            raise FormatError(_DEPTH_ERROR, line) from None
        except json.JSONDecodeError as error:
            remainder = buffer[offset:]
            is_truncated = error.pos > len(buffer) - 16 or error.msg.startswith("Unterminated")
            if is_truncated and (chunk := _read_next_chunk(text, remainder, line)):
                buffer, offset, line_offset = remainder + chunk, 0, 0
                continue
            if remainder or in_array:
                line += buffer.count("\n", offset, error.pos)
                raise FormatError(f"the file is not valid JSON: {error.msg}", line) from None
            return
        yield line, value if isinstance(value, dict) else RecordError(_TYPE_ERROR)


def _read_next_chunk(text: IO[str], partial_record: str, line: int) -> str:
    """Read at least as much as `partial_record`, or raise `FormatError` if it grows too large."""
    chunk = text.read(max(len(partial_record), _CHUNK_CHARACTERS))
    try:
        if len(partial_record) > _CHUNK_CHARACTERS:  # then one record is at least half of the two
            _check_size((partial_record + chunk).encode(errors="replace")[: MAX_RECORD_BYTES + 1])
    except RecordError as error:
        raise FormatError(str(error), line) from None
    return chunk


def _check_size(value: bytes) -> None:
    """Raise `RecordError` if a record has too many bytes or values, without decoding it."""
    if len(value) > MAX_RECORD_BYTES:
        raise build_size_error()
    if _count_delimiters(value) <= MAX_VALUES:
        return
    # Count again without the strings, which are the segments at odd indices.
    segments = value.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', 4 * MAX_VALUES)
    if _count_delimiters(b"".join(segments[::2])) > MAX_VALUES:
        raise RecordError(f"the record holds more than {MAX_VALUES:,} values")


def _count_delimiters(value: bytes) -> int:
    return sum(map(value.count, (b",", b"[", b"{")))
