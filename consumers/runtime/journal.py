"""The write-ahead log of the labels that a model file does not contain yet.

    entry = payload size (uint32) | CRC-32 of the payload (uint32) | payload

Integers are little-endian. The payload is the MessagePack array
`[sequence number, [message, is_spam, user]]`.
"""

import fcntl
import os
import struct
import time
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from streamgen.persistence.model_file import sync_directory

from .backend import LabelRequest

_ENTRY_HEADER = struct.Struct("<II")
_PAYLOAD_DECODER = msgspec.msgpack.Decoder(tuple[int, tuple[bytes, bool | None, str | None]])


class JournalEntry(NamedTuple):
    #: Greater than that of every earlier entry. A checkpoint stores the last one it contains.
    sequence_number: int
    request: LabelRequest


class Journal:
    """The file `MODEL.journal`, which is locked until `close`."""

    def __init__(self, model_path: Path) -> None:
        self.path = model_path.with_name(f"{model_path.name}.journal")
        self._descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._descriptor)
            raise OSError(
                f"another daemon is running on {model_path}; give each its own model file"
            ) from None
        sync_directory(model_path.parent)
        #: The size of the complete entries. Bytes after them are a write that was never
        #: acknowledged.
        self.size_bytes = 0
        self._last_sequence_number = 0
        for entry, end_offset in self._scan_entries():
            self._last_sequence_number, self.size_bytes = entry.sequence_number, end_offset

    def close(self) -> None:
        os.close(self._descriptor)

    def read_entries(self, after: int) -> Iterator[JournalEntry]:
        """Yield the entries whose sequence number exceeds `after`, as all new ones then will."""
        self._last_sequence_number = max(self._last_sequence_number, after)
        for entry, end_offset in self._scan_entries():
            if entry.sequence_number > after and end_offset <= self.size_bytes:
                yield entry

    def append_requests(self, requests: Sequence[LabelRequest]) -> list[JournalEntry]:
        """Append `requests` with one fsync, and return their entries."""
        # Starting from the clock also exceeds the position in a file from another daemon.
        first_number = max(self._last_sequence_number + 1, time.time_ns())
        entries = [JournalEntry(*pair) for pair in enumerate(requests, first_number)]
        data = b"".join(map(_encode_entry, entries))
        os.ftruncate(self._descriptor, self.size_bytes)
        written = 0
        while written < len(data):
            written += os.pwrite(self._descriptor, data[written:], self.size_bytes + written)
        os.fsync(self._descriptor)
        self.size_bytes += len(data)
        self._last_sequence_number = entries[-1].sequence_number
        return entries

    def clear_entries(self) -> None:
        os.ftruncate(self._descriptor, 0)
        self.size_bytes = 0

    def _scan_entries(self) -> Iterator[tuple[JournalEntry, int]]:
        """Yield each entry with the offset of its end, up to the first that is corrupt."""
        offset, file_size = 0, os.fstat(self._descriptor).st_size
        while offset + _ENTRY_HEADER.size < file_size:
            header = os.pread(self._descriptor, _ENTRY_HEADER.size, offset)
            size, checksum = _ENTRY_HEADER.unpack(header)
            payload = os.pread(self._descriptor, min(size, file_size), offset + _ENTRY_HEADER.size)
            if not size or zlib.crc32(payload) != checksum:
                return
            offset += _ENTRY_HEADER.size + size
            yield _decode_payload(payload), offset


def _encode_entry(entry: JournalEntry) -> bytes:
    request = entry.request
    fields = [entry.sequence_number, [request.message, request.is_spam, request.user]]
    payload = msgspec.msgpack.encode(fields)
    return _ENTRY_HEADER.pack(len(payload), zlib.crc32(payload)) + payload


def _decode_payload(payload: bytes) -> JournalEntry:
    sequence_number, (message, is_spam, user) = _PAYLOAD_DECODER.decode(payload)
    return JournalEntry(sequence_number, LabelRequest(message=message, is_spam=is_spam, user=user))
