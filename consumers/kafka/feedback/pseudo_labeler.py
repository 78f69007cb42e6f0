"""Implicit feedback: publishes confident predictions that received no feedback as pseudo-labels."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from ..batch_producer import BatchProducer, OutgoingRecord
from ..client import RecordLocation, RecordReader
from ..deserializers import RecordDeserializer
from .deduplication import DeduplicationStore, compute_deduplication_key
from .header import FeedbackHeader, JsonLabel, build_joined_record
from .prediction_index import PredictionIndex

# The limits of one batch, during which scoring waits.
_MAX_BATCH_RECORDS = 200
_MAX_BATCH_BYTES = 2**24
_SEARCH_INTERVAL_SECONDS = 0.2  # between searches of the index, which may find nothing
# Only this many of the newest eligible predictions are considered, each once.
_MAX_CANDIDATES = 10_000


@dataclass(kw_only=True)
class PseudoLabeler:
    """Publishes spam and ham predictions that are older than `min_age_seconds`.

    It skips those with feedback, and stays within the model's confirmation budget.
    """

    min_age_seconds: float
    labels_topic: str
    deserializer: RecordDeserializer
    index: PredictionIndex
    input_reader: RecordReader
    deduplication: DeduplicationStore
    producer: BatchProducer
    #: Returns a function that tests whether the labels topic's current records are learned.
    make_caught_up_check: Callable[[], Callable[[], bool]]
    #: An ordered set of the inputs that have been considered.
    _visited: dict[RecordLocation, None] = field(default_factory=dict, init=False)
    #: Tests whether the model has learned the last batch; None before the first.
    _is_last_batch_learned: Callable[[], bool] | None = field(default=None, init=False)
    _next_search_time: float = field(default=0.0, init=False)

    def publish_batch(self) -> None:
        """Publish a batch once the last is learned, since only then is the budget current."""
        budget = self.deserializer.pipeline.get_confirmation_budget()
        if not budget or time.monotonic() < self._next_search_time:
            return
        if self._is_last_batch_learned and not self._is_last_batch_learned():
            return
        self._next_search_time = time.monotonic() + _SEARCH_INTERVAL_SECONDS
        labels = dict(islice(self._iter_eligible(), min(budget, _MAX_BATCH_RECORDS)))
        records = self._build_records(labels) if labels else []
        if len(self._visited) > 2 * _MAX_CANDIDATES:
            self._visited = dict.fromkeys(list(self._visited)[-_MAX_CANDIDATES:])
        if records:
            self.producer.deliver_records(records)
            self._is_last_batch_learned = self.make_caught_up_check()

    def _iter_eligible(self) -> Iterator[tuple[RecordLocation, JsonLabel]]:
        """Yield the input location and the label of each unvisited candidate, newest first."""
        store, remaining_count = self.index.store, _MAX_CANDIDATES
        confirmable = self.deserializer.pipeline.confirmable_verdicts
        label_indices = [index for index, label in enumerate(store.labels) if label in confirmable]
        max_timestamp_ms = int(1000 * (time.time() - self.min_age_seconds))
        for entries in store.iter_entries_until(max_timestamp_ms):
            entries = entries[np.isin(entries["label_index"], label_indices)][:remaining_count]
            for _, partition, offset, label_index, _ in entries.tolist():
                if (partition, offset) not in self._visited:
                    yield (partition, offset), store.labels[label_index]
            remaining_count -= len(entries)
            if not remaining_count:
                return

    def _build_records(self, labels: dict[RecordLocation, JsonLabel]) -> list[OutgoingRecord]:
        """Read the inputs, and join those that have an id and no feedback to their labels."""
        records, size_bytes = [], 0
        for location, message in self.input_reader.read_records(labels):
            self._visited[location] = None
            if message is None or (identity := self.deserializer.find_identity(message)) is None:
                continue
            key = compute_deduplication_key(identity.id, identity.user)
            if self.deduplication.get_feedback(key) is None:
                header = FeedbackHeader(identity.id, labels[location])
                records.append(build_joined_record(self.labels_topic, header, message, message))
                size_bytes += message.serialized_value_size
                if size_bytes > _MAX_BATCH_BYTES:
                    break
        return records
