"""JSON Lines. Numeric records that have the same keys are decoded as tuples, without dicts."""

import io
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import astuple

from ..batches import TupleBatch
from ..records import MAX_RECORD_BYTES, DecodedRecord, RecordError, normalize_name
from . import json

# The values of a block of this size stay in the CPU cache until they are used.
_BLOCK_BYTES = 2**18
# For fewer lines, creating a tuple decoder costs more than it saves.
_MIN_TUPLE_LINES = 16
# With more keys, a tuple decoder is slow if their order varies.
_MAX_TUPLE_KEYS = 2_000
_SCALAR_TYPE = float | int | str | bool | None


def read_json_lines(
    file: io.BufferedIOBase, string_fields: Collection[str]
) -> Iterator[DecodedRecord | tuple[int, TupleBatch]]:
    """Yield records singly or in chunks, each with its first line number.

    A number in one of `string_fields` does not make a record numeric.
    """
    first_line = 1
    for lines in _iter_line_blocks(file):
        if chunk := _decode_tuples(lines, string_fields):
            yield first_line, chunk
        else:
            yield from _decode_lines(lines, first_line)
        first_line += len(lines)


def _iter_line_blocks(file: io.BufferedIOBase) -> Iterator[list[bytes]]:
    """Yield the complete lines that are available, so that a live pipe's lines are not delayed."""
    partial_line = b""
    while block := file.read1(_BLOCK_BYTES):
        lines = io.BytesIO(block).readlines()
        lines[0] = partial_line + lines[0]
        partial_line = b"" if block.endswith(b"\n") else lines.pop()
        if not lines:
            lines, partial_line = [_complete_line(partial_line, file)], b""
        yield lines
    if partial_line:
        yield [partial_line]


def _complete_line(partial_line: bytes, file: io.BufferedIOBase) -> bytes:
    """Read the rest of a line. An oversized line is truncated to one byte over the limit."""
    line = tail = partial_line + file.readline(MAX_RECORD_BYTES + 1 - len(partial_line))
    while len(line) > MAX_RECORD_BYTES and tail and not tail.endswith(b"\n"):
        tail = file.readline(_BLOCK_BYTES)
    return line


def _decode_lines(lines: list[bytes], first_line: int) -> Iterator[DecodedRecord]:
    for line_number, line in enumerate(lines, first_line):
        try:
            if not line.isspace():
                yield line_number, json.decode_json(line)
        except RecordError as error:
            yield line_number, error


def _decode_tuples(lines: list[bytes], string_fields: Collection[str]) -> TupleBatch | None:
    """Return the lines as one batch, or None unless all are flat and have the first one's keys."""
    if len(lines) < _MIN_TUPLE_LINES:
        return None
    try:
        first_record = json.decode_json(lines[0])
        has_number = any(
            type(value) in (int, float) and normalize_name(key) not in string_fields
            for key, value in first_record.items()
        )
        if len(first_record) > _MAX_TUPLE_KEYS or not has_number:
            return None
        keys = tuple(first_record)
        rows = list(map(astuple, map(_create_decoder(keys), lines)))
    except ValueError, msgspec.DecodeError:
        return None
    return TupleBatch(keys, rows, lines, json.decode_json)


@lru_cache(8)
def _create_decoder(keys: tuple[str, ...]) -> Callable[[bytes], Any]:
    """Return a function that decodes an object with exactly `keys` into a struct."""
    keys_by_attribute = {f"field{index}": key for index, key in enumerate(keys)}
    fields: Any = [(attribute, _SCALAR_TYPE) for attribute in keys_by_attribute]
    row_type = msgspec.defstruct(
        "Row", fields, rename=keys_by_attribute, forbid_unknown_fields=True, gc=False
    )
    return msgspec.json.Decoder(row_type).decode
