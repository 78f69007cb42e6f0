"""Publishes records to a topic, exactly once and in order."""

import contextlib
import time
from collections.abc import Iterable, Mapping
from typing import Any

from kafka import errors

from ..io.serialization import encode_json
from ..pipeline.fields import Fields
from .client import ClientFactory, PendingRecord, Producer, describe_kafka_error, ensure_topics
from .routing import LabelPartitioner
from .topics import check_topic_name

# kafka-python's send queue is unbounded, so these limit the unacknowledged records.
_MAX_PENDING_RECORDS = 10_000
_MAX_PENDING_BYTES = 16 * 1024 * 1024


def publish(
    records: Iterable[Mapping[str, Any] | bytes],
    *,
    bootstrap_servers: str | None = None,
    topic: str,
    settings: Mapping[str, Any] | None = None,
    create_topic: bool = False,
    fields: Fields | None = None,
) -> int:
    """Send records to a Kafka topic, and wait until the broker has acknowledged them all.

    The producer is idempotent, so a retry adds no duplicate. A label and its corrections go to the
    same partition, which preserves their order.

    Parameters
    ----------
    records
        Mappings, which are sent as JSON, or bytes, which are sent unchanged. They are read lazily.
    bootstrap_servers
        Comma-separated `HOST:PORT` addresses of brokers. Required unless `settings` has them.
    topic
        The topic to write to.
    settings
        kafka-python settings, such as those for TLS and SASL.
    create_topic
        Whether to create `topic` if it does not exist, with one partition and unlimited retention.
    fields
        The names of the id and label fields, which select a label's partition.

    Returns
    -------
    int
        The number of records published.

    Raises
    ------
    ValueError
        If `topic` is invalid or does not exist, a setting is invalid, or a record cannot be read
        or encoded. For a record, the message gives the number published before it.
    ConnectionError
        If no broker is reachable.
    OSError
        If the cluster rejects a record or does not acknowledge it in time. The message gives the
        number of records known to be published.
    """
    check_topic_name(topic)
    clients = ClientFactory(bootstrap_servers, settings)
    try:
        # A duplicate label would be learned twice.
        producer = clients.create_producer(enable_idempotence=True)
    except errors.KafkaError as error:
        servers = clients.settings["bootstrap_servers"]
        raise ConnectionError(f"cannot connect to Kafka at {servers}: {error}") from error
    sender = _BoundedSender(producer, topic)
    try:
        partition_count = _fetch_partition_count(clients, topic, create_topic)
        partitioner = LabelPartitioner(fields or Fields(), partition_count)
        try:
            for record in records:
                value = record if isinstance(record, bytes) else encode_json(record)
                sender.send_record(value, partitioner.select_partition(value))
        except ValueError as error:
            sender.flush_records()
            raise ValueError(f"{error} ({sender.progress})") from error
        sender.flush_records()
    except errors.KafkaError as error:
        retry_error = isinstance(error, errors.KafkaTimeoutError) and producer.pop_retry_error()
        reason = f"it timed out after {retry_error}" if retry_error else describe_kafka_error(error)
        raise OSError(
            f"cannot publish to {topic}: {reason} ({sender.progress}, and later ones may be)"
        ) from error
    finally:
        producer.force_close()
    return sender.published_count


def _fetch_partition_count(clients: ClientFactory, topic: str, create: bool) -> int:
    """Retry until `bootstrap_timeout_ms`, because the selected broker may be restarting."""
    deadline = time.monotonic() + clients.settings["bootstrap_timeout_ms"] / 1000
    while True:
        try:
            with contextlib.closing(clients.create_admin()) as admin:
                ensure_topics(admin, [topic], labels_topic=topic, create=create)
                return len(admin.get_topic_metadata(topic).partitions)
        except errors.RetriableError:
            if time.monotonic() > deadline:
                raise
            time.sleep(clients.settings.get("retry_backoff_ms", 100) / 1000)


class _BoundedSender:
    """Limits the unacknowledged records, and counts the acknowledged ones in order."""

    def __init__(self, producer: Producer, topic: str) -> None:
        self._producer = producer
        self._topic = topic
        # kafka-python does not enforce this timeout before the producer has received its id.
        self._timeout_seconds = producer.delivery_timeout_seconds
        self._pending_records: list[PendingRecord] = []
        self._pending_bytes = 0
        self.published_count = 0

    @property
    def progress(self) -> str:
        return f"the first {self.published_count:,} records are published"

    def send_record(self, value: bytes, partition: int | None) -> None:
        self._pending_records.append(self._producer.send_record(self._topic, value, partition))
        self._pending_bytes += len(value)
        if (
            len(self._pending_records) >= _MAX_PENDING_RECORDS
            or self._pending_bytes >= _MAX_PENDING_BYTES
        ):
            self.flush_records()

    def flush_records(self) -> None:
        """Wait for each pending record, because `Producer.flush` does not raise delivery errors."""
        # `flush` raises `UnknownError` for a batch that was split. Its records are still tracked.
        with contextlib.suppress(errors.UnknownError):
            self._producer.flush(self._timeout_seconds)
        for record in self._pending_records:
            record.wait(self._timeout_seconds)
            self.published_count += 1
        self._pending_records, self._pending_bytes = [], 0
