"""Consumes every partition of the labels topic from saved offsets, and never misses a label."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence

from kafka import errors

from ...runtime.label_offsets import DigestHistory, LabelOffsets, OffsetRange, RecordDigest
from ...runtime.logs import log
from ...runtime.retry import Retrier
from ..client import Admin, ClientFactory, Message, RecordReader, TopicConsumer, TopicMetadata
from ..session import WorkerError
from ..topics import has_reached
from .digests import compute_record_digest, compute_value_digests, extend_history
from .topic_migration import TopicMigration

# A broker with stale metadata can make the topic look like another, so a mismatch is fatal only
# once it has lasted this long.
_MISMATCH_GRACE_SECONDS = 2


class LabelConsumer:
    """Call `restore_offsets` first. `offsets` is then always just after the last `poll`."""

    offsets: LabelOffsets

    def __init__(self, clients: ClientFactory, admin: Admin, topic: str, retrier: Retrier) -> None:
        self._admin = admin
        self._topic = topic
        self._retrier = retrier
        self._consumer = TopicConsumer(clients, topic)
        self._record_reader = RecordReader(clients, admin, topic)
        #: The last stable offset of each partition, as of the last `check_topic`.
        self.end_offsets: dict[int, int] = {}
        #: Whether the model may have learned from two topics, and so must not be saved.
        self.has_diverged = False
        #: The last records as of the last `check_topic`.
        self._verified_records: dict[int, RecordDigest] = {}
        #: The topic's id and leader epochs, or else its end offsets, when they were compared.
        self._verified_topic_state: object = None
        self._mismatch_start_time = math.inf

    def close(self) -> None:
        self._consumer.close()
        self._record_reader.close()

    @property
    def lag(self) -> int:
        next_offsets = self.offsets.next_offsets
        return sum(
            max(max(high_watermark, self.end_offsets[partition]) - next_offsets[partition], 0)
            for partition, high_watermark in self._consumer.get_high_watermarks().items()
        )

    def restore_offsets(
        self,
        saved_offsets: LabelOffsets,
        *,
        skipped_ranges: Sequence[OffsetRange],
        force: bool,
        has_group_started: Callable[[], bool],
    ) -> None:
        """Seek to `saved_offsets`, or to their equivalent if the topic is a mirror of theirs.

        Raise `WorkerError` if labels are missing. `force` accepts a topic that lacks labels which
        the model has learned.
        """
        self.offsets, self._verified_records = saved_offsets, dict(saved_offsets.last_records)
        topic = self._admin.get_topic_metadata(self._topic)
        if reason := self._find_mismatch(topic, topic.get_start_offsets(), topic.get_end_offsets()):
            new_ranges = set(skipped_ranges) - saved_offsets.skipped_ranges
            if force and any(skipped.first == 0 for skipped in new_ranges):
                self.offsets = LabelOffsets(self._topic)  # the user has chosen where to start
            else:
                migration = TopicMigration(saved_offsets, topic, self._record_reader, self._retrier)
                self.offsets = migration.translate_offsets(reason, skipped_ranges, force=force)
            self._verified_records = dict(self.offsets.last_records)
        self.offsets.add_skipped_ranges(skipped_ranges)
        if not self.offsets.next_offsets:
            self._skip_deleted_labels(topic.get_start_offsets(), has_group_started)
        self.check_topic()
        self._warn_if_compacted()
        log.info("learning %s from offsets %s", self._topic, self.offsets.next_offsets)

    def poll(self) -> list[Message]:
        """Return the next messages to learn, without those that are skipped or already learned."""
        try:
            batches = self._consumer.poll()
        except errors.OffsetOutOfRangeError:
            self.check_topic()  # raises with the cause, or seeks past a skipped range
            return []
        except errors.LogTruncationError as error:
            raise _make_mismatch_error("the broker has lost labels that were learned") from error
        messages = []
        for partition, batch in batches.items():
            messages += advance_offsets(self.offsets, partition, batch)
        self.offsets.next_offsets |= self._consumer.get_positions()  # past transaction markers
        return messages

    def make_caught_up_check(self) -> Callable[[], bool]:
        """Return a function that tests whether the topic's current records have been polled."""
        end_offsets = self._admin.get_topic_metadata(self._topic).get_end_offsets()
        return lambda: has_reached(self.offsets.next_offsets, end_offsets)

    def check_topic(self) -> None:
        """Raise `WorkerError` unless polling yields each label once. Assign new partitions."""
        topic = self._admin.get_topic_metadata(self._topic)
        start_offsets, end_offsets = topic.get_start_offsets(), topic.get_end_offsets()
        if reason := self._find_mismatch(topic, start_offsets, end_offsets):
            self.has_diverged = True  # stays set if the next call raises
            self.has_diverged = self._has_consumed_from_new_topic(start_offsets, end_offsets)
            self._mismatch_start_time = min(self._mismatch_start_time, time.monotonic())
            if time.monotonic() - self._mismatch_start_time < _MISMATCH_GRACE_SECONDS:
                raise errors.StaleMetadata(reason)
            raise _make_mismatch_error(reason)
        self.end_offsets = end_offsets
        self.has_diverged = False
        self._mismatch_start_time = math.inf
        self._verified_records = dict(self.offsets.last_records)
        self.offsets.topic_id = topic.id

        next_offsets = {
            partition: self._get_resume_offset(partition, start_offset)
            for partition, start_offset in start_offsets.items()
        }
        previous_partitions = self._consumer.partitions
        self._consumer.assign(next_offsets)
        for partition, offset in next_offsets.items():
            is_new = partition not in previous_partitions
            if is_new or offset != self.offsets.next_offsets[partition]:
                self._consumer.seek(partition, offset)
        self.offsets.next_offsets = next_offsets

    def _find_mismatch(
        self, topic: TopicMetadata, start_offsets: dict[int, int], end_offsets: dict[int, int]
    ) -> str | None:
        """Return why `topic` is not the one that `offsets` refers to; None if it is."""
        offsets = self.offsets
        if offsets.topic != topic.name:
            return f"the model has learned from {offsets.topic!r}"
        if topic.id and offsets.topic_id not in (topic.id, None):
            return f"the id of {topic.name!r} has changed"
        for partition, offset in offsets.next_offsets.items():
            name = f"{topic.name}[{partition}]"
            if partition not in end_offsets:
                if topic.id and offsets.topic_id:  # a topic never loses a partition
                    raise errors.StaleMetadata(f"the broker's metadata does not include {name} yet")
                return f"{name} does not exist"
            if offset > (end_offset := end_offsets[partition]):
                return f"{name} ends at offset {end_offset}, and the model is at {offset}"
        # Under one topic id, records change only with the leader. With no id, any write may be to
        # a recreated topic.
        topic_state = (topic.id, topic.leader_epochs) if topic.id else end_offsets
        if topic_state != self._verified_topic_state:
            for partition, record in self._verified_records.items():
                is_retained = record.offset >= start_offsets[partition]
                if is_retained and self._read_digest(partition, record.offset) not in (
                    record,
                    None,
                ):
                    return f"{topic.name}[{partition}] has another record at offset {record.offset}"
            self._verified_topic_state = topic_state
        return None

    def _has_consumed_from_new_topic(
        self, start_offsets: dict[int, int], end_offsets: dict[int, int]
    ) -> bool:
        """Return whether a record polled since the last check is in the mismatched topic."""
        return any(
            start_offsets.get(partition, 0) <= record.offset < end_offsets.get(partition, 0)
            and self._read_digest(partition, record.offset) == record
            for partition, record in self.offsets.last_records.items()
            if record != self._verified_records.get(partition)
        )

    def _read_digest(self, partition: int, offset: int) -> RecordDigest | None:
        message = self._record_reader.read_record(partition, offset)
        return None if message is None else compute_record_digest(message)

    def _get_resume_offset(self, partition: int, start_offset: int) -> int:
        """Return the offset to poll next. Raise `WorkerError` if retention has passed it."""
        offset = self.offsets.next_offsets.get(partition, 0)
        required_offset = self.offsets.find_unskipped_offset(partition, offset)
        if required_offset < start_offset:
            deleted = OffsetRange(partition, required_offset, start_offset - 1)
            raise WorkerError(
                f"labels are missing: offsets {deleted.first} to {deleted.last} of "
                f"{self._topic}[{partition}] were deleted, probably by retention, before this "
                "model learned them. Start from a copy of an up-to-date worker's model file, or "
                f"continue without those labels: --skip-labels {deleted}"
            )
        return max(offset, start_offset)

    def _skip_deleted_labels(
        self, start_offsets: dict[int, int], has_group_started: Callable[[], bool]
    ) -> None:
        """Let the first worker of a new group start at the oldest retained labels."""
        deleted = [
            OffsetRange(partition, 0, start_offset - 1)
            for partition, start_offset in start_offsets.items()
            if self.offsets.find_unskipped_offset(partition, 0) < start_offset
        ]
        if deleted and not has_group_started():
            log.warning("starting without the deleted labels %s", ", ".join(map(str, deleted)))
            self.offsets.add_skipped_ranges(deleted)

    def _warn_if_compacted(self) -> None:
        with contextlib.suppress(errors.KafkaError):  # it needs the DescribeConfigs permission
            if "compact" in (self._admin.get_topic_config(self._topic).get("cleanup.policy") or ""):
                log.warning(
                    "%s is compacted, so labels that share a key can be deleted before they are "
                    "learned; set its cleanup.policy to delete",
                    self._topic,
                )


def advance_offsets(offsets: LabelOffsets, partition: int, batch: list[Message]) -> list[Message]:
    """Advance `offsets` past a non-empty `batch`, and return its messages that must be learned."""
    offsets.next_offsets[partition] = batch[-1].offset + 1
    offsets.last_records[partition] = compute_record_digest(batch[-1])
    history = offsets.histories.setdefault(partition, DigestHistory())
    history.leader_epoch = batch[-1].leader_epoch
    learned_count = extend_history(history, compute_value_digests(batch))
    messages = batch[learned_count:]
    for skipped in offsets.skipped_ranges:
        if skipped.partition == partition and messages and messages[0].offset <= skipped.last:
            messages = [m for m in messages if not skipped.first <= m.offset <= skipped.last]
    return messages


def _make_mismatch_error(reason: str) -> WorkerError:
    return WorkerError(
        f"the labels topic was recreated or cut short: {reason}. Restart the worker. It resumes "
        "if the topic has every label that the model has learned, and otherwise reports what "
        "--new-labels-topic would do"
    )
