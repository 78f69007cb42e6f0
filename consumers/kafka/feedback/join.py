"""Joins this worker's partitions of the feedback topic to their inputs."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, field
from typing import NamedTuple

from ...io.records import RecordError, normalize_name
from ..batch_producer import BatchProducer, OutgoingRecord
from ..client import GroupConsumer, Message, RecordLocation, RecordReader
from ..deserializers import InputIdentity, RecordDeserializer
from ..session import Session
from ..topics import Topics
from .header import FeedbackHeader, FeedbackPosition, build_joined_record
from .join_buffer import JoinBuffer, PendingFeedback
from .prediction_index import PredictionIndex
from .pseudo_labeler import PseudoLabeler
from .segment_store import IndexEntry, compute_index_key

# The limits of one batch, so that scoring continues and large inputs do not accumulate in memory.
_MAX_BATCH_SECONDS = 0.5
_MAX_BATCH_BYTES = 2**24
# Feedback is only an id and a label. This bounds the memory of the join buffer.
_MAX_FEEDBACK_BYTES = 2**14
# At most this many inputs with one id are read in search of a user's input.
_MAX_MISMATCHED_INPUTS = 1_000


class _Candidate(NamedTuple):
    """Feedback, and a prediction whose input may be the one that it refers to."""

    feedback: PendingFeedback
    entry: IndexEntry


class _JoinResult(NamedTuple):
    feedback: PendingFeedback
    #: The joined record, or a dead letter.
    record: OutgoingRecord


@dataclass
class FeedbackJoin:
    """Writes each feedback record's input to the labels topic, or a dead letter, at least once."""

    session: Session
    _: KW_ONLY
    topics: Topics
    deserializer: RecordDeserializer
    #: The consumer of the feedback topic.
    consumer: GroupConsumer
    index: PredictionIndex
    input_reader: RecordReader
    buffer: JoinBuffer
    producer: BatchProducer
    pseudo_labeler: PseudoLabeler | None
    #: The records that the current batch has processed, which count even if it then fails.
    _record_count: int = field(default=0, init=False)

    def check_topics(self) -> None:
        self.session.retrier.try_once("checking the output topic", self.index.check_topic)
        self.session.retrier.try_once("checking the feedback topic", self.consumer.check_topic)

    def process_batch(self) -> int:
        """Return the number of records processed. The next call retries whatever fails."""
        self._record_count = 0
        self.session.retrier.try_once("joining feedback", self._join_batch)
        self.session.status.feedback_waiting = len(self.buffer)
        self.session.status.feedback_lag = self.consumer.lag
        return self._record_count

    def _join_batch(self) -> None:
        buffer, consumer = self.buffer, self.consumer
        # 1. Index new predictions. Until the index is built, other workers take the feedback.
        new_keys = self.index.index_new_predictions()
        buffer.schedule_lookups(new_keys)
        if not self.index.is_built:
            self._record_count = len(new_keys)
            return

        # 2. Poll feedback into the buffer.
        messages = consumer.poll(fetch=buffer.has_capacity)
        buffer.retain_partitions(consumer.partitions)
        self.producer.deliver_records(self._buffer_messages(messages))
        self._record_count = len(messages) + len(buffer.scheduled)

        # 3. Deliver joined records, and dead letters for expired feedback.
        if buffer.scheduled:
            self._deliver_results(self._join_scheduled())
        self._deliver_results(map(self._reject_unknown_id, buffer.get_expired()))

        # 4. Only then commit, up to the oldest feedback that is still pending.
        consumer.commit(buffer.get_oldest_offsets())

        # Only the owner of partition 0 publishes pseudo-labels, so that one worker does.
        if self.pseudo_labeler and consumer.is_joined and 0 in consumer.partitions:
            self.pseudo_labeler.publish_batch()

    def _buffer_messages(self, messages: list[Message]) -> list[OutgoingRecord]:
        """Add valid feedback to the buffer, and return dead letters for the rest."""
        dead_letters = []
        for message in messages:
            try:
                self.buffer.add_feedback(self._parse_message(message))
            except RecordError as error:
                dead_letters.append(self.producer.make_dead_letter(message, str(error)))
        return dead_letters

    def _parse_message(self, message: Message) -> PendingFeedback:
        if message.serialized_value_size + message.serialized_header_size > _MAX_FEEDBACK_BYTES:
            raise RecordError(
                f"feedback must be an id and a label, in at most {_MAX_FEEDBACK_BYTES:,} bytes; "
                "send complete records to the labels topic"
            )
        feedback = self.deserializer.parse_feedback(message)
        position = FeedbackPosition(message.partition, message.offset, message.timestamp)
        header = FeedbackHeader(feedback.id, feedback.label, feedback.unlearn, position)
        return PendingFeedback(message, header, feedback.user, compute_index_key(feedback.id))

    def _deliver_results(self, results: Iterable[_JoinResult]) -> None:
        """Deliver results, even if iterating fails part way, and then remove their feedback."""
        completed = []
        try:
            for result in results:
                completed.append(result)
        finally:
            self.producer.deliver_records([result.record for result in completed])
            for result in completed:
                self.buffer.remove_feedback(result.feedback)

    def _join_scheduled(self) -> Iterator[_JoinResult]:
        """Read the candidate inputs of the scheduled feedback, up to the limits of a batch."""
        candidates = self._find_candidates()
        if not candidates:
            return
        size_bytes, deadline = 0, time.monotonic() + _MAX_BATCH_SECONDS
        for location, input_message in self.input_reader.read_records(candidates):
            identity = input_message and self.deserializer.find_identity(input_message)
            for feedback, entry in candidates[location]:
                if input_message is None:
                    yield self._reject_deleted_input(feedback, location)
                elif identity and _is_matching_input(feedback, identity):
                    self._record_metrics(feedback, entry)
                    size_bytes += input_message.serialized_value_size
                    record = build_joined_record(
                        self.topics.labels, feedback.header, input_message, feedback.message
                    )
                    yield _JoinResult(feedback, record)
                else:
                    feedback.mismatched_inputs += (location,)
            if size_bytes > _MAX_BATCH_BYTES or time.monotonic() > deadline:
                return

    def _find_candidates(self) -> dict[RecordLocation, list[_Candidate]]:
        """Pair each scheduled feedback with its newest untried input, by that input's location."""
        scheduled = [feedback for _, feedback in sorted(self.buffer.scheduled.items())]
        entries_by_key = self.index.store.find_entries(
            keys={feedback.index_key for feedback in scheduled},
            exhaustive_keys={f.index_key for f in scheduled if f.mismatched_inputs},
        )
        candidates: dict[RecordLocation, list[_Candidate]] = {}
        for feedback in scheduled:
            can_retry = len(feedback.mismatched_inputs) < _MAX_MISMATCHED_INPUTS
            for entry in entries_by_key.get(feedback.index_key, ()) if can_retry else ():
                if (location := (entry.partition, entry.offset)) not in feedback.mismatched_inputs:
                    candidates.setdefault(location, []).append(_Candidate(feedback, entry))
                    break
            else:
                self.buffer.defer_lookup(feedback)
        return candidates

    def _record_metrics(self, feedback: PendingFeedback, entry: IndexEntry) -> None:
        format_name, header = self.deserializer.format_class_name, feedback.header
        self.session.status.record_feedback(
            prediction=format_name(self.index.store.labels[entry.label_index]),
            label="withdrawn" if header.unlearn else format_name(header.label),
            delay_seconds=(feedback.message.timestamp - entry.timestamp_ms) / 1000,
        )

    def _reject_deleted_input(
        self, feedback: PendingFeedback, location: RecordLocation
    ) -> _JoinResult:
        partition, offset = location
        reason = (
            f"the input with this id has left retention: {self.topics.input}[{partition}] "
            f"no longer has offset {offset}"
        )
        return _JoinResult(feedback, self.producer.make_dead_letter(feedback.message, reason))

    def _reject_unknown_id(self, feedback: PendingFeedback) -> _JoinResult:
        reason = f"the id is unknown: no prediction in {self.topics.output} has it"
        if feedback.user is not None:
            reason += " for this user"
        return _JoinResult(feedback, self.producer.make_dead_letter(feedback.message, reason))


def _is_matching_input(feedback: PendingFeedback, identity: InputIdentity) -> bool:
    return str(identity.id) == str(feedback.header.id) and (
        feedback.user is None
        or normalize_name(str(feedback.user)) == normalize_name(str(identity.user))
    )
