"""At-least-once delivery of the worker's predictions, joined labels and dead letters."""

import base64
import contextlib
import json
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter

import msgspec
from kafka import errors

from ..io.serialization import encode_json
from ..runtime.retry import Retrier
from ..runtime.status import Status
from .client import (
    MAX_REQUEST_BYTES,
    REQUEST_TIMEOUT_MS,
    ClientFactory,
    Message,
    PendingBatch,
    select_partition,
)
from .topics import Topics

_MAX_QUOTED_BYTES = 512 * 1024  # in base64, this fits Kafka's default record limit of 1 MB
_MAX_REASON_LENGTH = 500  # a reason may quote the record, and a minimal dead letter must be small
_OPERATION = "delivery"  # the key in `Status.troubles`
_SIZE_ERRORS = errors.MessageSizeTooLargeError, errors.RecordListTooLargeError
_get_topic = attrgetter("topic")
_get_contents = attrgetter("key", "value", "headers")


class OutgoingRecord(msgspec.Struct, gc=False):
    """A record for `BatchProducer` to deliver."""

    topic: str
    key: bytes | None
    value: bytes
    #: The consumed message that this record results from.
    source: Message
    headers: list[tuple[str, bytes]] | None = None
    #: Selects the partition instead of `key`.
    routing_key: bytes | None = None


@dataclass
class _Attempt:
    """The state of one attempt to deliver a sequence of records."""

    batches: list[tuple[PendingBatch, list[OutgoingRecord]]] = field(default_factory=list)
    #: The records for the next attempt.
    undelivered: list[OutgoingRecord] = field(default_factory=list)
    #: The last error that requires a backoff before the next attempt.
    error: str | None = None

    def record_failure(
        self, topic: str, records: Iterable[OutgoingRecord], error: Exception
    ) -> None:
        self.undelivered += records
        self.error = f"{topic}: {type(error).__name__}"


class BatchProducer:
    """Blocks until each call's records are acknowledged, which bounds memory during an outage."""

    def __init__(
        self, clients: ClientFactory, topics: Topics, status: Status, retrier: Retrier
    ) -> None:
        # After one rejected record, an idempotent producer rejects all later ones. Duplicates are
        # allowed here, and a single request in flight preserves the order.
        self._producer = clients.create_producer(
            enable_idempotence=False, max_in_flight_requests_per_connection=1
        )
        self._max_record_bytes = min(clients.settings["max_request_size"], MAX_REQUEST_BYTES)
        #: The reduced batch size of each topic that has rejected a batch in the current call.
        self._batch_bytes_by_topic: dict[str, int] = {}
        self._topics = topics
        self._status = status
        self._retrier = retrier

    def close(self) -> None:
        self._producer.force_close()  # the sources of undelivered records are not committed

    def make_dead_letter(self, message: Message, reason: str, quote: bool = True) -> OutgoingRecord:
        """Return the dead letter for `message`; with its key, value and headers if `quote`."""
        topic = self._topics.dead_letter
        location = f"{message.topic}[{message.partition}] offset {message.offset}"
        # `reason` may quote the record, so it is not logged.
        self._status.log_throttled_warning(
            f"dead letters from {message.topic}",
            f"{location} was rejected; the reason is in the topic {topic}",
        )
        body: dict[str, object] = {
            "reason": reason[:_MAX_REASON_LENGTH],
            "topic": message.topic,
            "partition": message.partition,
            "offset": message.offset,
            "size": max(message.serialized_value_size, 0),
        }
        if not quote:
            return OutgoingRecord(topic, location.encode(), encode_json(body), message)
        body["headers_b64"] = [(name, _encode_base64(value)) for name, value in message.headers]
        body["value_b64"] = _encode_base64(message.value)
        return OutgoingRecord(topic, message.key, encode_json(body), message)

    def deliver_dead_letters(self, rejected: Iterable[tuple[Message, str]]) -> None:
        """Deliver a dead letter for each pair of a message and the reason for rejecting it."""
        self.deliver_records(
            [self.make_dead_letter(message, reason) for message, reason in rejected]
        )

    def deliver_records(self, records: Sequence[OutgoingRecord]) -> None:
        """Retry until all `records` are acknowledged, or the retrier raises `ShutdownRequested`.

        A record that is too large for its topic is replaced by a minimal dead letter.
        """
        while records:
            attempt = _Attempt()
            for topic, topic_records in groupby(sorted(records, key=_get_topic), _get_topic):
                self._send_records(attempt, topic, topic_records)
            self._wait_for_batches([batch for batch, _ in attempt.batches])
            for batch, batch_records in attempt.batches:
                self._handle_result(attempt, batch_records, batch.error)
            records = attempt.undelivered
            if attempt.error:
                self._retrier.back_off(_OPERATION, attempt.error)
        self._batch_bytes_by_topic.clear()
        self._status.clear_error(_OPERATION)

    def _send_records(
        self, attempt: _Attempt, topic: str, records: Iterable[OutgoingRecord]
    ) -> None:
        """Partition and queue the `records` of one `topic`."""
        try:
            partition_count = self._producer.get_partition_count(topic)
        except errors.KafkaError as error:
            attempt.record_failure(topic, records, error)
            return
        # A joined label is as large as its input, so only its topic's limit applies.
        max_bytes = math.inf if topic == self._topics.labels else self._max_record_bytes
        records_by_partition = defaultdict(list)
        for record in records:
            if len(record.value) + len(record.key or b"") > max_bytes:
                attempt.undelivered.append(self._make_minimal_dead_letter(record) or record)
            elif (key := record.routing_key or record.key) is None:  # keeps the source's order
                records_by_partition[record.source.partition % partition_count].append(record)
            else:
                records_by_partition[select_partition(key, partition_count)].append(record)
        batch_bytes = self._batch_bytes_by_topic.get(topic, self._producer.batch_bytes)
        for partition, partition_records in records_by_partition.items():
            start, contents = 0, list(map(_get_contents, partition_records))
            for batch in self._producer.send_batches(topic, partition, contents, batch_bytes):
                attempt.batches.append((batch, partition_records[start : start + len(batch)]))
                start += len(batch)

    def _wait_for_batches(self, batches: list[PendingBatch]) -> None:
        start_time, reason = time.monotonic(), "the broker has not acknowledged the last batch"
        self._producer.pop_retry_error()
        while not all(batch.is_done for batch in batches):
            if time.monotonic() - start_time > REQUEST_TIMEOUT_MS / 1000:
                reason = self._producer.pop_retry_error() or reason
                self._retrier.back_off(_OPERATION, reason)
            with contextlib.suppress(errors.KafkaError):  # each batch has its own result
                self._producer.flush(timeout=1)

    def _handle_result(
        self, attempt: _Attempt, records: list[OutgoingRecord], error: Exception | None
    ) -> None:
        """Count the `records` of an acknowledged batch, or schedule those of a failed one."""
        topic, is_too_large = records[0].topic, isinstance(error, _SIZE_ERRORS)
        if error is None:
            if topic == self._topics.output:
                self._status.scored += len(records)
            elif topic == self._topics.dead_letter:
                self._status.dead_letters += len(records)
        elif is_too_large and len(records) > 1:
            self._batch_bytes_by_topic[topic] = sum(len(record.value) for record in records) // 2
            attempt.undelivered += records
        elif is_too_large and (dead_letter := self._make_minimal_dead_letter(records[0])):
            attempt.undelivered.append(dead_letter)
        else:
            attempt.record_failure(topic, records, error)

    def _make_minimal_dead_letter(self, record: OutgoingRecord) -> OutgoingRecord | None:
        """Return a dead letter of bounded size for an oversized `record`; None if it is one."""
        if record.topic == self._topics.output:
            reason = "its id or key makes the prediction too large for the output topic"
        elif record.topic == self._topics.labels:
            reason = "the input is too large for the labels topic; raise its max.message.bytes"
        else:
            reason = json.loads(record.value)["reason"]
        dead_letter = self.make_dead_letter(record.source, reason, quote=False)
        return None if dead_letter == record else dead_letter


def _encode_base64(value: bytes | None) -> str | None:
    return None if value is None else base64.b64encode(value[:_MAX_QUOTED_BYTES]).decode()
