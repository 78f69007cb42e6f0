"""Indexes the whole output topic, so that any worker can find the input of any prediction."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
from kafka import errors

from ...runtime.logs import log
from ..client import Message, TopicConsumer
from ..session import Session
from ..topics import has_reached
from .header import Int64, JsonLabel, Partition
from .segment_store import ENTRY_DTYPE, EntryArray, SegmentStore, compute_index_key

_MAX_POLL_SECONDS = 0.25  # bounds the delay that indexing adds to other work
_MAX_LABEL_COUNT = 2**16 - 1  # an entry stores its label's index in two bytes
_WRITE_OPERATION = "indexing verdicts"


class _PredictionValue(msgspec.Struct, gc=False):
    """The fields that the index reads from a value of the output topic."""

    partition: Partition = msgspec.field(name="partition")
    offset: Int64 = msgspec.field(name="offset")
    id: str | int | None = msgspec.field(name="id", default=None)
    label: JsonLabel = msgspec.field(name="prediction", default=None)


_decode_prediction = msgspec.json.Decoder(_PredictionValue).decode


class PredictionIndex:
    """Consumes `topic` into a `SegmentStore` in `directory`, which `check_topic` first opens."""

    store: SegmentStore

    def __init__(self, session: Session, topic: str, directory: Path) -> None:
        self._admin = session.admin
        self._status = session.status
        self._topic = topic
        self._directory = directory
        self._consumer = TopicConsumer(session.clients, topic)
        self._next_offsets: dict[int, int] = {}
        #: The topic's end offsets when the store was opened; None before that.
        self._initial_end_offsets: dict[int, int] | None = None
        self._label_indices: dict[JsonLabel, int] = {}

    def close(self) -> None:
        self._consumer.close()

    @property
    def is_built(self) -> bool:
        """Whether it has every prediction that existed when the store was opened."""
        return self._initial_end_offsets is not None and self.has_reached(self._initial_end_offsets)

    def has_reached(self, end_offsets: dict[int, int]) -> bool:
        return has_reached(self._next_offsets, end_offsets)

    def fetch_end_offsets(self) -> dict[int, int]:
        return self._admin.get_topic_metadata(self._topic).get_end_offsets()

    def check_topic(self) -> None:
        """Follow new partitions and retention. Rebuild the index if the topic was recreated."""
        topic = self._admin.get_topic_metadata(self._topic)
        start_offsets, end_offsets = topic.get_start_offsets(), topic.get_end_offsets()
        topic_identity = f"{topic.name} {topic.id}"
        if self._initial_end_offsets is None:
            self.store = SegmentStore(self._directory, topic_identity)
            self._resume_from_store(end_offsets)
        is_past_end = any(
            offset > end_offsets.get(partition, offset)
            for partition, offset in self._next_offsets.items()
        )
        if topic_identity != self.store.topic_identity or is_past_end:
            self.store.reset_store(topic_identity)
            self._resume_from_store(end_offsets)
        self._consumer.assign(start_offsets)
        positions = self._consumer.get_positions()
        for partition, start_offset in start_offsets.items():
            offset = max(self._next_offsets.get(partition, 0), start_offset)
            self._next_offsets[partition] = offset
            if positions.get(partition) != offset:
                self._consumer.seek(partition, offset)
        with self._report_write_error():
            self.store.delete_expired_segments(start_offsets)

    def index_new_predictions(self) -> list[int]:
        """Index the predictions that have arrived, and return their keys."""
        keys: list[int] = []
        deadline = time.monotonic() + _MAX_POLL_SECONDS
        while self._initial_end_offsets is not None and time.monotonic() < deadline:
            try:
                batches = self._consumer.poll()
            except errors.OffsetOutOfRangeError:
                self.check_topic()
                break
            except errors.LogTruncationError as error:  # the lost predictions are made again
                self._consumer.seek_to_divergence(error)
                continue
            self._next_offsets |= self._consumer.get_positions()
            messages = [message for batch in batches.values() for message in batch]
            if not messages:
                break
            entries = self._build_entries(messages)
            self.store.add_entries(entries)
            with self._report_write_error():
                self.store.flush_if_full(self._next_offsets)
            keys += entries["key"].tolist()
        return keys

    def _resume_from_store(self, end_offsets: dict[int, int]) -> None:
        self._next_offsets = self.store.end_offsets
        self._initial_end_offsets = end_offsets
        self._label_indices = {label: index for index, label in enumerate(self.store.labels)}
        lag = sum(end - self._next_offsets.get(p, 0) for p, end in end_offsets.items())
        log.info("indexing %s, with %s offsets to read", self._topic, f"{max(lag, 0):,}")

    def _build_entries(self, messages: list[Message]) -> EntryArray:
        rows, label_indices = [], self._label_indices
        for message in messages:
            try:
                value = _decode_prediction(message.value or b"")
            except msgspec.DecodeError, UnicodeError:
                continue  # another producer's record
            if value.id is not None:
                if (label_index := label_indices.get(value.label)) is None:
                    label_index = self._add_label(value.label)
                key = compute_index_key(value.id)
                rows.append((key, value.partition, value.offset, label_index, message.timestamp))
        return np.array(rows, ENTRY_DTYPE)

    def _add_label(self, label: JsonLabel) -> int:
        """Return the index of a new label. Past the limit, all share the last index."""
        labels = self.store.labels
        if len(labels) < _MAX_LABEL_COUNT:
            self._label_indices[label] = len(labels)
            labels.append(label)
        return len(labels) - 1

    @contextlib.contextmanager
    def _report_write_error(self) -> Iterator[None]:
        """Report an `OSError` instead of raising it. On a full disk, entries stay in memory."""
        try:
            yield
        except OSError as error:
            message = f"cannot write {self._directory} ({error.strerror}); retrying later"
            self._status.set_error(_WRITE_OPERATION, message)
        else:
            self._status.clear_error(_WRITE_OPERATION)
        self._status.index_bytes = self.store.size_bytes
