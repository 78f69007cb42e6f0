"""The prediction index on disk: immutable segments, sorted by key, and a manifest.

It holds checksums of ids, and no content of inputs. A lost index is rebuilt from the output topic.
A segment file holds the keys alone, for binary search, followed by the entries.
"""

import os
import shutil
import zlib
from collections.abc import Collection, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from .header import JsonLabel

type EntryArray = NDArray[np.void]

#: Entries are buffered in memory until there are this many.
SEGMENT_ENTRY_COUNT = 2**17
#: The stored layout of an `IndexEntry`. The order and the types are stored; the names are not.
ENTRY_DTYPE = np.dtype(
    [
        ("key", "<u8"),
        ("partition", "<i4"),
        ("offset", "<i8"),
        ("label_index", "<u2"),
        ("timestamp_ms", "<i8"),
    ]
)
_KEY_BYTES = 8
_MANIFEST_NAME = "contents.json"
_TEMPORARY_NAME = "draft"  # reused by every write, so that a crash leaves at most one


class IndexEntry(NamedTuple):
    """One prediction of the output topic."""

    #: `compute_index_key` of its id.
    key: int
    #: The location of its input.
    partition: int
    offset: int
    #: The predicted label, as an index into `SegmentStore.labels`.
    label_index: int
    timestamp_ms: int


class _Segment(msgspec.Struct):
    """Here and in `_Manifest`, each `name` is a stored key, and never changes."""

    number: int = msgspec.field(name="number")
    size_bytes: int = msgspec.field(name="size")
    min_timestamp_ms: int = msgspec.field(name="first_time")
    #: The output topic's next offsets when the segment was written, by partition.
    end_offsets: dict[int, int] = msgspec.field(name="ends")


class _Manifest(msgspec.Struct):
    topic_identity: str = msgspec.field(name="topic")
    segments: list[_Segment] = msgspec.field(name="segments", default_factory=list)
    labels: list[JsonLabel] = msgspec.field(name="predictions", default_factory=list)


def compute_index_key(record_id: object) -> int:
    """Return a fast 64-bit checksum of an id. The ids 7 and "7" have the same key."""
    text = str(record_id).encode(errors="replace")
    return zlib.crc32(text) << 32 | zlib.crc32(text[::-1])


class SegmentStore:
    """The index in `directory`. It is cleared if it is corrupt or has another `topic_identity`."""

    def __init__(self, directory: Path, topic_identity: str) -> None:
        self._directory = directory
        self._buffer: EntryArray = np.zeros(0, ENTRY_DTYPE)
        #: The part of `_buffer` that is in use: the entries that are in no segment yet.
        self._buffered_entries = self._buffer
        try:
            encoded_manifest = (directory / _MANIFEST_NAME).read_bytes()
            self._manifest = msgspec.json.decode(encoded_manifest, type=_Manifest)
            is_valid = self._manifest.topic_identity == topic_identity and all(
                self._get_path(segment).stat().st_size == segment.size_bytes
                for segment in self._manifest.segments
            )
        except OSError, ValueError:
            is_valid = False
        if not is_valid:
            self.reset_store(topic_identity)

    @property
    def topic_identity(self) -> str:
        return self._manifest.topic_identity

    @property
    def labels(self) -> list[JsonLabel]:
        """The distinct predicted labels. The caller appends new ones."""
        return self._manifest.labels

    @property
    def end_offsets(self) -> dict[int, int]:
        """The offsets of the output topic up to which entries are on disk."""
        segments = self._manifest.segments
        return dict(segments[-1].end_offsets) if segments else {}

    @property
    def size_bytes(self) -> int:
        """The size of the segments on disk."""
        return sum(segment.size_bytes for segment in self._manifest.segments)

    def reset_store(self, topic_identity: str) -> None:
        """Delete every entry, and start the index of another topic."""
        shutil.rmtree(self._directory, ignore_errors=True)
        self._manifest = _Manifest(topic_identity)
        self._buffered_entries = self._buffer[:0]

    def add_entries(self, entries: EntryArray) -> None:
        start = len(self._buffered_entries)
        end = start + len(entries)
        if end > len(self._buffer):
            self._buffer = np.resize(self._buffer, end + SEGMENT_ENTRY_COUNT)
        self._buffer[start:end] = entries
        self._buffered_entries = self._buffer[:end]

    def flush_if_full(self, end_offsets: dict[int, int]) -> None:
        """Write a full buffer as a segment. It must have every entry before `end_offsets`."""
        if len(self._buffered_entries) < SEGMENT_ENTRY_COUNT:
            return
        entries = self._buffered_entries[np.argsort(self._buffered_entries["key"])]
        data = entries["key"].tobytes() + entries.tobytes()
        segments = self._manifest.segments
        segment = _Segment(
            number=segments[-1].number + 1 if segments else 0,
            size_bytes=len(data),
            min_timestamp_ms=int(entries["timestamp_ms"].min()),
            end_offsets=dict(end_offsets),
        )
        self._write_atomically(self._get_path(segment), data)
        self._write_manifest([*segments, segment])
        self._buffered_entries = self._buffer[:0]

    def delete_expired_segments(self, start_offsets: dict[int, int]) -> None:
        """Delete the segments whose predictions are all before the topic's `start_offsets`."""
        segments = self._manifest.segments
        expired = [
            segment
            for segment in segments
            if all(end <= start_offsets.get(p, end) for p, end in segment.end_offsets.items())
        ]
        if expired:
            self._write_manifest(segments[len(expired) :])
        for segment in expired:
            self._get_path(segment).unlink(missing_ok=True)

    def find_entries(
        self, keys: Collection[int], exhaustive_keys: Collection[int]
    ) -> dict[int, list[IndexEntry]]:
        """Return the entries of each of `keys`, newest first.

        The search for a key ends at the newest segment that has it, unless it is one of
        `exhaustive_keys`.
        """
        remaining_keys = np.fromiter(keys, np.uint64)
        exhaustive = np.fromiter(exhaustive_keys, np.uint64)
        matches = [self._buffered_entries[np.isin(self._buffered_entries["key"], remaining_keys)]]
        for segment in reversed(self._manifest.segments):
            matched_keys = matches[-1]["key"]
            resolved_keys = matched_keys[~np.isin(matched_keys, exhaustive)]
            remaining_keys = np.setdiff1d(remaining_keys, resolved_keys)
            if not len(remaining_keys):
                break
            segment_keys, entries = self._map_segment(segment)
            starts = segment_keys.searchsorted(remaining_keys, "left")
            stops = segment_keys.searchsorted(remaining_keys, "right")
            spans = zip(starts, stops, strict=True)
            ranges = [range(start, stop) for start, stop in spans if start < stop]
            matches.append(entries[list(chain.from_iterable(ranges))])
        entries_by_key: dict[int, list[IndexEntry]] = {}
        for entry in map(IndexEntry._make, _sort_newest_first(np.concatenate(matches)).tolist()):
            entries_by_key.setdefault(entry.key, []).append(entry)
        return entries_by_key

    def iter_entries_until(self, timestamp_ms: int) -> Iterator[EntryArray]:
        """Yield the entries up to `timestamp_ms`, one segment at a time, newest first."""
        segments = reversed(self._manifest.segments)
        stored = (self._map_segment(s)[1] for s in segments if s.min_timestamp_ms <= timestamp_ms)
        for entries in chain([self._buffered_entries], stored):
            yield _sort_newest_first(entries[entries["timestamp_ms"] <= timestamp_ms])

    def _map_segment(self, segment: _Segment) -> tuple[NDArray[np.uint64], EntryArray]:
        """Memory-map a segment, and return its keys and its entries."""
        data = np.asarray(np.memmap(self._get_path(segment), np.uint8, "r"))
        keys_end = len(data) // (_KEY_BYTES + ENTRY_DTYPE.itemsize) * _KEY_BYTES
        return data[:keys_end].view("<u8"), data[keys_end:].view(ENTRY_DTYPE)

    def _get_path(self, segment: _Segment) -> Path:
        return self._directory / f"{segment.number}.entries"

    def _write_manifest(self, segments: list[_Segment]) -> None:
        manifest = msgspec.structs.replace(self._manifest, segments=segments)
        self._write_atomically(self._directory / _MANIFEST_NAME, msgspec.json.encode(manifest))
        self._manifest = manifest

    def _write_atomically(self, path: Path, data: bytes) -> None:
        self._directory.mkdir(0o700, exist_ok=True)
        temporary_path = self._directory / _TEMPORARY_NAME
        with open(temporary_path, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)


def _sort_newest_first(entries: EntryArray) -> EntryArray:
    return entries[np.lexsort((entries["offset"], entries["timestamp_ms"]))[::-1]]
