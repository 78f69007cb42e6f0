"""Replicates the labels topic into a model. The worker's guarantees rest on this order of steps."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Self

from streamgen.core.validation import check_positive

from ..runtime.checkpoint import Checkpoint, InputGroup
from ..runtime.checkpoint_writer import CheckpointStore, CheckpointWriter
from ..runtime.label_offsets import LabelOffsets, OffsetRange
from ..runtime.logs import log
from ..runtime.retry import ShutdownRequested
from .deserializers import RecordDeserializer
from .feedback.deduplication import DeduplicationStore
from .labels.consumer import LabelConsumer
from .processors import InputProcessor, LabelProcessor, RejectedMessage
from .session import Session, WorkerError
from .topics import check_topic_name, has_reached

# Topic checks also detect an outage. Slow ones are spaced out, to a fraction of the time.
_MIN_CHECK_INTERVAL_SECONDS = 1
_MAX_CHECK_INTERVAL_SECONDS = 10
_CHECK_TIME_FRACTION = 0.05
# After a longer gap between checks, scoring pauses until the model has caught up on labels.
_STALL_SECONDS = 30
# An iteration with fewer records is followed by a sleep, which lets the next batch grow. Not every
# broker delays its response to an empty fetch, so the sleep is longer once the topics are idle.
_FULL_ITERATION_RECORDS = 100
_BUSY_POLL_INTERVAL_SECONDS = 0.01
_IDLE_POLL_INTERVAL_SECONDS = 0.05
_IDLE_AFTER_SECONDS = 1


@dataclass(frozen=True, kw_only=True)
class ReplicaConfig:
    """The options that the worker and spamd share. `Worker` documents them."""

    topic: str
    save_every: float
    create_topics: bool
    skipped_ranges: tuple[OffsetRange, ...]
    new_labels_topic: bool

    @classmethod
    def from_options(
        cls,
        topic: str,
        *,
        save_every: float,
        create_topics: bool,
        skip_labels: Iterable[str],
        new_labels_topic: bool,
    ) -> Self:
        """Validate the user's options. Raise `ValueError` if one is invalid."""
        check_topic_name(topic)
        return cls(
            topic=topic,
            save_every=check_positive("save_every", save_every),
            create_topics=create_topics,
            skipped_ranges=tuple(map(OffsetRange.from_string, skip_labels)),
            new_labels_topic=new_labels_topic,
        )


class Replica:
    """Learns every label exactly once, and writes checkpoints of the model to `store`.

    Call `restore_offsets`, then `run`. The model is that of `deserializer.pipeline`. With
    `allow_unlabeled`, a record without a label is ignored instead of rejected.
    """

    def __init__(
        self,
        session: Session,
        config: ReplicaConfig,
        deserializer: RecordDeserializer,
        store: CheckpointStore,
        *,
        allow_unlabeled: bool = False,
    ) -> None:
        self._session = session
        self._config = config
        self._deserializer = deserializer
        self._status = session.status
        self._retrier = session.retrier
        self._checkpoint = Checkpoint.from_model(deserializer.pipeline.model)
        self._checkpoint_writer = CheckpointWriter(store, session.status)
        self.deduplication = DeduplicationStore(self._checkpoint.deduplication)
        self._label_processor = LabelProcessor(
            deserializer, self.deduplication, session.status, allow_unlabeled=allow_unlabeled
        )
        self.label_consumer = session.open_client(
            lambda: LabelConsumer(session.clients, session.admin, config.topic, session.retrier)
        )
        #: The consumer's offsets advance when a batch is polled, and these once it is learned.
        self._learned_offsets: dict[int, int] = {}
        #: Scoring waits until the labels before these offsets are learned.
        self._catch_up_offsets: dict[int, int] = {}
        #: True from the poll of a batch until it is learned and its dead letters are delivered.
        self._is_batch_in_progress = False
        self._last_check_time = self._next_check_time = -math.inf
        self._last_save_time = self._last_busy_time = -math.inf

    def restore_offsets(self, has_group_started: Callable[[], bool]) -> None:
        """Position the label consumer after the last label that the model has learned.

        A model with no offsets may start after deleted labels only if not `has_group_started()`.
        """
        saved_offsets = self._checkpoint.label_offsets or LabelOffsets(self._config.topic)
        self._session.retry_startup(
            lambda: self.label_consumer.restore_offsets(
                saved_offsets,
                skipped_ranges=self._config.skipped_ranges,
                force=self._config.new_labels_topic,
                has_group_started=has_group_started,
            )
        )
        self._learned_offsets = dict(self.label_consumer.offsets.next_offsets)

    def register_input_group(self, input_group: InputGroup) -> bool:
        """Store `input_group` in later checkpoints. Return whether it is new to the model."""
        is_new = not self._checkpoint.has_started_group(input_group)
        self._checkpoint = replace(self._checkpoint, input_group=input_group)
        return is_new

    def has_learned(self, end_offsets: dict[int, int]) -> bool:
        """Return whether the model has the labels before `end_offsets`. Any thread may ask."""
        return has_reached(self._learned_offsets, end_offsets)

    def run(
        self,
        report_rejected: Callable[[list[RejectedMessage]], None],
        input_processor: InputProcessor | None = None,
    ) -> None:
        """Alternate batches of labels and of inputs, so that neither starves, until shutdown.

        A batch of labels is complete only once `report_rejected` has returned.
        """
        with contextlib.closing(self._checkpoint_writer):
            try:
                while not self._retrier.is_shutting_down:
                    self._run_iteration(report_rejected, input_processor)
                self._check_topics(input_processor)
            except ShutdownRequested:
                log.warning("stopping while the broker is unavailable; the next start resumes")
            except WorkerError:  # the labels that were learned may no longer be in any topic
                self._write_final_checkpoint()
                raise
            self._write_final_checkpoint()

    def _run_iteration(
        self,
        report_rejected: Callable[[list[RejectedMessage]], None],
        input_processor: InputProcessor | None,
    ) -> None:
        """Labels are exactly-once because the model and its offsets share one checkpoint."""
        self._status.record_heartbeat()
        now = time.monotonic()
        is_save_due = now - self._last_save_time >= self._config.save_every

        # 1. Verify that the labels topic is still the one that the model has learned from.
        if is_save_due or now >= self._next_check_time:
            self._check_topics(input_processor)

        # 2. Write a checkpoint. Between batches, the model and its offsets agree.
        self._checkpoint_writer.poll_write()
        if is_save_due:
            self._checkpoint_writer.start_write(self._build_checkpoint())
            self._last_save_time = time.monotonic()

        # 3. Learn a batch of labels, and report the rejected ones.
        record_count = self._process_labels(report_rejected)

        # 4. Score a batch of inputs, once the model has caught up.
        is_caught_up = self._is_caught_up()
        if is_caught_up and input_processor:
            record_count += input_processor.process_batch()
        self._status.scoring = is_caught_up and (not input_processor or input_processor.is_joined)

        if record_count:
            self._last_busy_time = now
        if record_count < _FULL_ITERATION_RECORDS:
            is_busy = now - self._last_busy_time < _IDLE_AFTER_SECONDS
            time.sleep(_BUSY_POLL_INTERVAL_SECONDS if is_busy else _IDLE_POLL_INTERVAL_SECONDS)

    def _process_labels(self, report_rejected: Callable[[list[RejectedMessage]], None]) -> int:
        messages = self._retrier.retry_call("reading labels", self.label_consumer.poll)
        if messages:
            self._is_batch_in_progress = True
            rejected = self._label_processor.learn_batch(messages)
            self._status.label_latency.observe_timestamps([m.timestamp for m in messages])
            report_rejected(rejected)
            self._is_batch_in_progress = False
        self._learned_offsets = dict(self.label_consumer.offsets.next_offsets)
        self._status.label_lag = self.label_consumer.lag
        return len(messages)

    def _is_caught_up(self) -> bool:
        return has_reached(self.label_consumer.offsets.next_offsets, self._catch_up_offsets)

    def _check_topics(self, input_processor: InputProcessor | None) -> None:
        start_time = time.monotonic()
        self._retrier.retry_call("checking the labels topic", self.label_consumer.check_topic)
        if input_processor and not self._retrier.is_shutting_down:
            input_processor.check_topics()
        now = time.monotonic()
        if now - self._last_check_time > _STALL_SECONDS:  # also true at the first check
            self._catch_up_offsets = self.label_consumer.end_offsets
        interval = min((now - start_time) / _CHECK_TIME_FRACTION, _MAX_CHECK_INTERVAL_SECONDS)
        if not self._is_caught_up():  # no prediction is made in the meantime
            interval = _MAX_CHECK_INTERVAL_SECONDS
        self._last_check_time = now
        self._next_check_time = now + max(interval, _MIN_CHECK_INTERVAL_SECONDS)

    def _build_checkpoint(self) -> Checkpoint:
        return replace(
            self._checkpoint,
            schema=self._deserializer.export_schema(),
            label_offsets=self.label_consumer.offsets,
            deduplication=self.deduplication.export_state(),
        )

    def _write_final_checkpoint(self) -> None:
        if not self._is_batch_in_progress and not self.label_consumer.has_diverged:
            self._checkpoint_writer.flush_checkpoint(self._build_checkpoint())
