"""Translates a model's offsets to a labels topic that is a mirror of its own, or was truncated."""

from array import array
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ...runtime.label_offsets import DigestHistory, LabelOffsets, OffsetRange, RecordDigest
from ...runtime.logs import log
from ...runtime.retry import Retrier
from ..client import Message, RecordReader, TopicMetadata
from ..session import WorkerError
from . import digests
from .digests import Alignment

_FORCE_ADVICE = "run once with --new-labels-topic"
_EMPTY_ALIGNMENT = Alignment(0, 0)


class _PartitionScan:
    """One partition of the new topic, aligned with the same partition of the old one.

    `is_same_topic` means that the topic id is unchanged, so the log can only have been truncated.
    """

    def __init__(
        self,
        batches: Iterable[list[Message]],
        history: DigestHistory,
        last_record: RecordDigest | None,
        *,
        is_same_topic: bool,
    ) -> None:
        self.history = history
        #: The offset and the value digest of each record.
        self.offsets = array("q")
        packed_digests = bytearray()
        # The offsets of records equal to `last_record`, which is all that format 1 stores.
        matching_offsets: list[int] = []
        # The number of records that were written no later than `last_record`, in the same topic.
        surviving_count = 0
        for batch in batches:
            self.offsets.extend([message.offset for message in batch])
            packed_digests += digests.compute_value_digests(batch)
            if last_record and history.recent_digests:
                surviving_count += sum(
                    m.offset <= last_record.offset and m.leader_epoch <= history.leader_epoch
                    for m in batch
                )
            elif last_record:
                records = map(digests.compute_record_digest, batch)
                matching_offsets += [r.offset for r in records if r.digest == last_record.digest]
        self.digests = digests.unpack_digests(packed_digests)

        #: None if the partition has none of the records that the model learned last.
        self.alignment: Alignment | None
        if last_record is None:
            self.alignment = _EMPTY_ALIGNMENT
        elif last_record.offset in matching_offsets:
            self.alignment = Alignment(self.offsets.index(last_record.offset) + 1, 0)
        elif len(matching_offsets) == 1:
            self.alignment = Alignment(self.offsets.index(matching_offsets[0]) + 1, 0)
        elif is_same_topic and history.leader_epoch >= 0:
            surviving = digests.find_alignment(history, self.digests[:surviving_count])
            self.alignment = Alignment(surviving_count, surviving.history_count if surviving else 0)
        else:
            self.alignment = digests.find_alignment(history, self.digests)

    @property
    def learned_count(self) -> int:
        """The number of records, from the partition's start, that the model has already learned."""
        return self.alignment.mirror_count if self.alignment else 0


class TopicMigration:
    """Reads all of `topic`, and compares it with the digests in `old_offsets`."""

    def __init__(
        self,
        old_offsets: LabelOffsets,
        topic: TopicMetadata,
        record_reader: RecordReader,
        retrier: Retrier,
    ) -> None:
        log.info("searching %s for the labels that the model has learned", topic.name)
        self._old_offsets = old_offsets
        self._topic = topic
        self._record_reader = record_reader
        self._is_same_topic = topic.id is not None and topic.id == old_offsets.topic_id
        start_offsets, end_offsets = topic.get_start_offsets(), topic.get_end_offsets()

        def read_partition(partition: int) -> Iterator[list[Message]]:
            start, end = start_offsets[partition], end_offsets[partition]
            for batch in record_reader.read_range(partition, start, end):
                retrier.check_shutdown()
                yield batch

        self._scans = {
            partition: _PartitionScan(
                read_partition(partition),
                old_offsets.histories.get(partition, DigestHistory()),
                old_offsets.last_records.get(partition),
                is_same_topic=self._is_same_topic,
            )
            for partition in start_offsets
        }
        #: The partitions that lack labels which the model has learned.
        self._incomplete_partitions = [
            partition
            for partition in old_offsets.last_records
            if not (alignment := self._get_alignment(partition))
            or len(digests.get_unaligned_digests(old_offsets.histories[partition], alignment))
        ]

    def translate_offsets(
        self, mismatch_reason: str, skipped_ranges: Sequence[OffsetRange], *, force: bool
    ) -> LabelOffsets:
        """Return the offsets in the new topic that follow the last learned label.

        Raise `WorkerError` if they are ambiguous, or if the topic lacks learned labels and `force`
        is false.
        """
        problem = (
            f"the labels topic was recreated or cut short, or is another one: {mismatch_reason}"
        )
        if self._is_ambiguous():
            raise WorkerError(f"{problem}. {self._format_ambiguous_advice()}")
        if self._incomplete_partitions and not force:
            raise WorkerError(f"{problem}. {self._format_incomplete_advice()}")
        old_offsets, offsets = self._old_offsets, self._build_offsets()
        if offsets.last_records == old_offsets.last_records:  # the offsets are unchanged
            offsets.skipped_ranges = set(old_offsets.skipped_ranges)
        elif offsets.next_offsets and (stale := old_offsets.skipped_ranges & set(skipped_ranges)):
            raise WorkerError(
                f"--skip-labels {min(stale)} refers to other offsets than those of "
                f"{offsets.topic}; remove it, or give the range's offsets in this topic"
            )
        log.warning("keeping the model, and continuing with %s", offsets.topic)
        return offsets

    def _get_alignment(self, partition: int) -> Alignment | None:
        return self._scans[partition].alignment if partition in self._scans else None

    def _build_offsets(self) -> LabelOffsets:
        offsets = LabelOffsets(self._topic.name, self._topic.id)
        for partition, scan in self._scans.items():
            if scan.history.record_count or scan.history.pending_digests:
                offsets.histories[partition] = digests.migrate_history(
                    scan.history, scan.digests, scan.alignment or _EMPTY_ALIGNMENT
                )
            if scan.learned_count:
                last_offset = scan.offsets[scan.learned_count - 1]
                offsets.next_offsets[partition] = last_offset + 1
                if message := self._record_reader.read_record(partition, last_offset):
                    offsets.last_records[partition] = digests.compute_record_digest(message)
                    offsets.histories[partition].leader_epoch = message.leader_epoch
        return offsets

    def _is_ambiguous(self) -> bool:
        """Return whether consuming from the alignments could learn a label a second time."""
        if self._is_same_topic:
            return any(self._get_alignment(p) is None for p in self._incomplete_partitions)
        for partition in self._incomplete_partitions:
            history = self._old_offsets.histories[partition]
            alignment = self._get_alignment(partition)
            unaligned = digests.get_unaligned_digests(history, alignment)
            for scan in self._scans.values():
                remaining = scan.digests[scan.learned_count :]
                if digests.has_significant_overlap(unaligned, remaining):
                    return True
                if alignment is None and digests.has_same_start(history, remaining):
                    return True
        return False

    def _format_incomplete_advice(self) -> str:
        if not any(scan.learned_count for scan in self._scans.values()):
            return (
                "It has none of the labels that the model learned last. Check --labels and "
                "--bootstrap-servers, and let a mirror catch up. To keep the model and learn this "
                f"topic from its start, {_FORCE_ADVICE}; to start with a new model, move the "
                "model file away"
            )
        return (
            f"{self._topic.name}[{self._incomplete_partitions[0]}] lacks the labels that the model "
            "learned last. To keep them in the model and resume after the last one in the topic, "
            f"{_FORCE_ADVICE}. Then give the other workers a copy of this model file, because "
            "they may have learned fewer"
        )

    def _format_ambiguous_advice(self) -> str:
        histories = self._old_offsets.histories.values()
        learned = np.concatenate([digests.unpack_digests(h.recent_digests) for h in histories])
        ranges = [
            str(OffsetRange(partition, 0, scan.offsets[indices[-1]]))
            for partition, scan in self._scans.items()
            if len(indices := np.flatnonzero(np.isin(scan.digests, learned)))
        ]
        options = " ".join(f"--skip-labels {text}" for text in ranges or ["PARTITION:0-LAST"])
        return (
            "It has labels that the model has learned, but in other partitions or another order, "
            f"or it lacks more than the last {digests.HISTORY_LENGTH:,}. If it is a mirror, let it "
            f"catch up. Otherwise, specify the learned offsets: {_FORCE_ADVICE} {options}. Or move "
            "the model file away"
        )
