"""Processes batches of messages: labels are learned, and inputs are scored."""

import contextlib
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from ..io.records import RecordError
from ..io.serialization import encode_json
from ..pipeline.record import Record
from ..pipeline.summary import explain_record
from ..runtime.status import Status
from .batch_producer import BatchProducer, OutgoingRecord
from .client import GroupConsumer, Message
from .deserializers import RecordDeserializer
from .feedback.deduplication import AppliedFeedback, DeduplicationStore, compute_deduplication_key
from .feedback.header import FEEDBACK_HEADER, FeedbackHeader, parse_feedback_header
from .feedback.join import FeedbackJoin
from .session import Session
from .topics import Topics

#: A message that cannot be used, and the reason.
type RejectedMessage = tuple[Message, str]


class LabelProcessor:
    """Applies the records of the labels topic to the model of `deserializer.pipeline`.

    `allow_unlabeled` is for a topic that also holds inputs, where a missing label is no error.
    """

    def __init__(
        self,
        deserializer: RecordDeserializer,
        deduplication: DeduplicationStore,
        status: Status,
        *,
        allow_unlabeled: bool = False,
    ) -> None:
        self._deserializer = deserializer
        self._pipeline = deserializer.pipeline
        self._deduplication = deduplication
        self._status = status
        self._allow_unlabeled = allow_unlabeled

    def learn_batch(self, messages: Sequence[Message]) -> list[RejectedMessage]:
        """Learn `messages` in order, and return those that were rejected."""
        rejected = []
        for message in messages:
            try:
                if message.headers and (header := parse_feedback_header(message)):
                    self._apply_feedback(message, header)
                elif (record := self._deserializer.parse_labeled(message)) is not None:
                    self._learn_record(record)
                elif not self._allow_unlabeled:
                    raise RecordError("the record has no label")
            except RecordError as error:
                rejected.append((message, str(error)))
        self._deserializer.log_field_usage()
        return rejected

    def _learn_record(self, record: Record) -> None:
        """Predict each label before learning it, for the prequential metrics."""
        pipeline, status = self._pipeline, self._status
        probabilities = None if record.unlearn else pipeline.predict_proba(record)
        pipeline.learn_one(record)
        status.learned += 1
        if probabilities:
            is_correct = bool(pipeline.model.choose(probabilities) == record.label)
            status.record_prequential_result(is_correct, probabilities.get(record.label, 0.0))

    def _apply_feedback(self, message: Message, header: FeedbackHeader) -> None:
        """Apply a joined record, unless it is a duplicate or newer feedback has been applied."""
        record = self._deserializer.parse_with_label(message, header.label)
        key = compute_deduplication_key(header.id, record.user)
        previous = self._deduplication.get_feedback(key)
        if header.position is None:  # a pseudo-label, which never overrides feedback
            if previous is None:
                self._pipeline.learn_pseudo_label(record)
            self._status.confirmations += 1
            return
        if previous and not header.position.is_after(previous.position):
            return
        if header.unlearn and previous is None:
            raise RecordError("cannot unlearn: no earlier feedback has labeled this id")
        is_same_input = previous and previous.input_location == header.input_location
        active_label = previous.label if previous and is_same_input else None
        undo_record = Record(record.x, active_label, id=record.id, unlearn=True, user=record.user)
        if header.unlearn and active_label is not None:
            if record.label not in (None, active_label):
                raise RecordError("cannot unlearn: earlier feedback gave this id another label")
            self._learn_record(undo_record)
        elif not header.unlearn and record.label != active_label:
            self._learn_record(record)
            if active_label is not None and not self._pipeline.replaces_labels:
                # The model may not support unlearning, or may have evicted the sample.
                with contextlib.suppress(RecordError):
                    self._pipeline.learn_one(undo_record)
        label = None if header.unlearn else record.label
        applied = AppliedFeedback(header.position, header.input_location, label)
        self._deduplication.put_feedback(key, applied)


@dataclass
class InputProcessor:
    """Does the work that a consumer group shares: it scores inputs, and joins any feedback."""

    session: Session
    _: KW_ONLY
    topics: Topics
    deserializer: RecordDeserializer
    consumer: GroupConsumer
    producer: BatchProducer
    feedback_join: FeedbackJoin | None
    explain: bool

    @property
    def is_joined(self) -> bool:
        return self.consumer.is_joined

    def process_batch(self) -> int:
        """Process inputs at least once, then feedback. Return the number of records."""
        retrier, status = self.session.retrier, self.session.status
        # 1. Poll a batch.
        messages = retrier.retry_call("reading inputs", self.consumer.poll)
        if messages:
            # 2. Build a prediction or a dead letter for each input.
            records = self._build_output_records(messages)
            # 3. Wait until the broker has acknowledged all of them.
            self.producer.deliver_records(records)
            status.input_latency.observe_timestamps([message.timestamp for message in messages])
        # 4. Only then commit the input offsets.
        retrier.try_once("committing offsets", self.consumer.commit)
        status.input_lag = self.consumer.lag
        return len(messages) + (self.feedback_join.process_batch() if self.feedback_join else 0)

    def check_topics(self) -> None:
        """A failure is not retried here, so one offline partition does not block the others."""
        self.session.retrier.try_once("checking the input topic", self.consumer.check_topic)
        if self.feedback_join:
            self.feedback_join.check_topics()

    def _build_output_records(self, messages: Sequence[Message]) -> list[OutgoingRecord]:
        if self.topics.labels == self.topics.input:  # a joined record's input is already scored
            messages = [m for m in messages if FEEDBACK_HEADER not in dict(m.headers)]
        deserializer, topic = self.deserializer, self.topics.output
        pipeline = deserializer.pipeline
        learned_count = round(sum(pipeline.model.class_counts.values()))
        records: list[OutgoingRecord] = []
        predictions = []
        for message, prediction in zip(messages, deserializer.predict_batch(messages), strict=True):
            try:
                if isinstance(prediction, RecordError):
                    raise prediction
                prediction["partition"] = message.partition
                prediction["offset"] = message.offset
                prediction["labels_learned"] = learned_count
                if self.explain:
                    record = deserializer.parse_input(message)
                    prediction["explanation"] = explain_record(pipeline, record)
                records.append(OutgoingRecord(topic, message.key, encode_json(prediction), message))
                predictions.append(prediction)
            except (ValueError, TypeError) as error:  # also an id that JSON cannot encode
                records.append(self.producer.make_dead_letter(message, str(error)))
        self.session.status.record_predictions(predictions, pipeline.get_monitored_score)
        deserializer.log_field_usage()
        return records
