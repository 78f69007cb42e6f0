"""A parser for the records of one batch, in Kafka's message format 2.

It replaces kafka-python's parser for three reasons:

- A header name that is not UTF-8 makes that parser fail, which blocks the partition.
  Test: `test_poll_accepts_non_utf8_header_name`.
- That parser decompresses a whole batch at once, without a limit on memory.
  Test: `test_read_messages_does_not_load_oversized_record`.
- Measured: consuming 150-byte records takes about a third of the CPU time.
"""

import gzip
import io
from collections.abc import Iterator
from compression import zstd
from typing import Any

import lz4.frame
import numpy as np
from kafka import codec, errors
from kafka.record.util import decode_varint

from streamgen.jit import IntArray, kernel

from ...io.records import MAX_RECORD_BYTES
from .types import Headers, Message, TopicPartition

MAX_HEADERS = 10_000  # a header can take 2 bytes in a batch, and 100 in memory
_CHUNK_BYTES = 2**20  # decompressed at a time
_MAX_PREFIX_BYTES = 32  # of a record's length, attributes, timestamp delta and offset delta
_MAX_SCAN_RECORDS = 512  # per `_scan_records` call, whatever record count a batch declares

# The columns of `spans`, which has one row per record. Starts and ends are positions in the buffer.
_OFFSET = 0  # relative to the batch's base offset
_TIMESTAMP = 1  # relative to the batch's first timestamp
_KEY_START = 2
_KEY_SIZE = 3
_VALUE_START = 4
_VALUE_SIZE = 5
_HEADERS_START = 6  # -1 for a record that was skipped
_RECORD_END = 7
_COLUMN_COUNT = 8


def read_messages(
    batch: Any, topic_partition: TopicPartition, start_offset: int
) -> Iterator[list[Message]]:
    """Yield the records of a `DefaultRecordBatch` from `start_offset` on, in lists.

    A record over `MAX_RECORD_BYTES` or `MAX_HEADERS` has no key, value or headers, but has a
    positive `serialized_value_size`.
    """
    topic, partition = topic_partition
    epoch, base_offset, timestamp_type = batch.leader_epoch, batch.base_offset, batch.timestamp_type
    is_append_time = timestamp_type == batch.LOG_APPEND_TIME
    base_timestamp = batch.max_timestamp if is_append_time else batch.first_timestamp
    stream, remaining_count = _open_records(batch), batch.records_count
    buffer, position = b"", 0
    while remaining_count > 0:
        if len(buffer) - position < _MAX_PREFIX_BYTES:
            buffer, position = buffer[position:] + stream.read(_CHUNK_BYTES), 0
        spans = np.empty((min(remaining_count, _MAX_SCAN_RECORDS), _COLUMN_COUNT), np.int64)
        record_count, position = _scan_records(buffer, position, spans)
        if record_count < 0:
            raise errors.CorruptRecordError(f"a record of {topic}[{partition}] is malformed")
        if not record_count:  # the next record extends past the buffer
            offset_delta, size, end = spans[0, [_OFFSET, _VALUE_SIZE, _RECORD_END]].tolist()
            missing_bytes = end - len(buffer)
            if size <= MAX_RECORD_BYTES and base_offset + offset_delta >= start_offset:
                if len(remainder := stream.read(missing_bytes)) < missing_bytes:
                    raise errors.CorruptRecordError(
                        f"a record of {topic}[{partition}] is truncated"
                    )
                buffer, position = buffer[position:] + remainder, 0
                continue
            stream.seek(missing_bytes, io.SEEK_CUR)
            buffer, position, record_count = b"", 0, 1
            spans[0, _HEADERS_START] = -1
        remaining_count -= record_count
        spans = spans[:record_count][spans[:record_count, _OFFSET] >= start_offset - base_offset]
        spans[:, _OFFSET] += base_offset
        spans[:, _TIMESTAMP] = base_timestamp + (0 if is_append_time else spans[:, _TIMESTAMP])
        messages = []
        for span in spans.tolist():
            offset, timestamp, key_start, key_size, value_start, size, headers_start, end = span
            if end - headers_start == 1:  # only the header count, which is 0
                headers: Headers | None = []
                header_size = -1
            else:
                headers, header_size = _read_headers(buffer, headers_start)
            if headers is None:
                contents: tuple[Any, ...] = None, None, [], None, -1, max(size, 1), -1
            else:
                key = None if key_size < 0 else buffer[key_start : key_start + key_size]
                value = None if size < 0 else buffer[value_start : value_start + size]
                contents = key, value, headers, None, key_size, size, header_size
            metadata = topic, partition, epoch, offset, timestamp, timestamp_type
            messages.append(tuple.__new__(Message, metadata + contents))
        yield messages


@kernel
def _scan_records(buffer: bytes, position: int, spans: IntArray) -> tuple[int, int]:
    """Fill `spans` for the complete records from `position` on. Return their count and their end.

    The count is -1 for malformed data. It is 0 if the first record is incomplete; `_VALUE_SIZE`
    of row 0 then holds the size of that record.
    """
    for row in range(len(spans)):
        size, start = _decode_varint(buffer, position)
        timestamp_delta, cursor = _decode_varint(buffer, start + 1)
        offset_delta, cursor = _decode_varint(buffer, cursor)
        spans[row, _OFFSET], spans[row, _TIMESTAMP] = offset_delta, timestamp_delta
        spans[row, _VALUE_SIZE], spans[row, _RECORD_END] = size, start + size
        if cursor > len(buffer) or not 0 < size <= len(buffer) - start:
            return (row if row or (0 < size < 2**31 and cursor <= len(buffer)) else -1), position
        for start_column, size_column in ((_KEY_START, _KEY_SIZE), (_VALUE_START, _VALUE_SIZE)):
            length, cursor = _decode_varint(buffer, cursor)
            spans[row, start_column], spans[row, size_column] = cursor, length
            cursor += min(max(length, 0), size)
        if cursor >= start + size:
            return -1, position
        spans[row, _HEADERS_START], position = cursor, start + size
    return len(spans), position


@kernel
def _decode_varint(buffer: bytes, position: int) -> tuple[int, int]:
    """Return a zigzag varint and its end. The end is past `buffer` if the varint is incomplete."""
    value = 0
    for shift in range(0, 63, 7):
        if position >= len(buffer):
            break
        value |= (buffer[position] & 0x7F) << shift
        position += 1
        if buffer[position - 1] < 0x80:
            return (value >> 1) ^ -(value & 1), position
    return 0, len(buffer) + 1


def _read_headers(buffer: bytes, position: int) -> tuple[Headers | None, int]:
    """Return a record's headers and their size; None if it was skipped or has too many."""
    if position < 0:
        return None, -1
    header_count, position = decode_varint(buffer, position)
    if header_count > MAX_HEADERS:
        return None, -1
    headers: Headers = []
    header_size = 0
    for _ in range(header_count):
        name_size, position = decode_varint(buffer, position)
        # Kafka's Java client also replaces invalid bytes.
        name = buffer[position : position + name_size].decode(errors="replace")
        value_size, position = decode_varint(buffer, position + name_size)
        value = buffer[position : position + value_size] if value_size >= 0 else None
        headers.append((name, value))
        position += max(value_size, 0)
        header_size += name_size + max(value_size, 0)
    return headers, header_size


def _open_records(batch: Any) -> io.BufferedIOBase:
    """Return the records of `batch` as a stream that decompresses only what is read."""
    payload = bytes(memoryview(batch._buffer)[batch.HEADER_STRUCT.size :])
    match batch.compression_type:
        case batch.CODEC_GZIP:
            return gzip.open(io.BytesIO(payload))
        case batch.CODEC_LZ4:
            stream: io.BufferedIOBase = lz4.frame.open(io.BytesIO(payload))
            return stream
        case batch.CODEC_ZSTD:
            return zstd.open(io.BytesIO(payload))
        case batch.CODEC_SNAPPY:  # expands by a factor of about 20 at most
            return io.BytesIO(codec.snappy_decode(payload))
    return io.BytesIO(payload)
