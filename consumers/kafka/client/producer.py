"""The producer, through which every record is sent.

It has two entry points into one send queue:

- `send_record` adds a record to the partition's open batch, which is sent after `linger_ms`. It
  suits callers that cannot know when the next record comes (`publish` on a pipe, spamd's TELL), and
  it supports idempotence, because kafka-python splits an oversized batch without reordering.
- `send_batches` encodes complete batches. It is faster, but not idempotent, and suits the worker,
  which has a whole batch of results at once and delivers them at least once.
"""

import functools
import time
from collections.abc import Iterator, Sequence
from typing import Any

from kafka import KafkaProducer, errors
from kafka.producer.producer_batch import ProducerBatch
from kafka.protocol.producer import ProduceRequest
from kafka.record.memory_records import MemoryRecordsBuilder
from kafka.record.util import encode_varint

from .network import NetworkClient
from .types import RecordLocation, TopicPartition

#: Azure Event Hubs closes the connection on a request of more than 1,046,528 bytes.
MAX_REQUEST_BYTES = 1_000_000

#: A key, a value and headers.
type RecordContents = tuple[bytes | None, bytes, Sequence[tuple[str, bytes]] | None]


class PendingRecord:
    """A record that `Producer.send_record` has queued."""

    __slots__ = ("_future",)

    def __init__(self, future: Any) -> None:
        self._future = future

    def wait(self, timeout_seconds: float) -> RecordLocation:
        """Return the record's location once it is acknowledged. Raise `KafkaError` otherwise."""
        metadata = self._future.get(timeout_seconds)
        return metadata.partition, metadata.offset


class PendingBatch(ProducerBatch):  # type: ignore[misc]
    """Records that `Producer.send_batches` has queued. They succeed or fail together."""

    def __len__(self) -> int:
        return int(self.records.next_offset())

    @property
    def record_count(self) -> int:
        """Always 1, so that kafka-python does not split the batch if it is too large.

        The split requires a future per record. Without those, the batch would never complete.
        Test: `test_oversized_batch_fails_without_split`.
        """
        return 1

    @property
    def is_done(self) -> bool:
        return bool(self.produce_future.is_done)

    @property
    def error(self) -> Exception | None:
        """The delivery error of a batch that `is_done`; None if it was acknowledged."""
        error: Exception | None = self.produce_future.exception
        if error is None:
            _, _, get_record_error = self.produce_future.value
            error = get_record_error and get_record_error(0)
        return error


class Producer(KafkaProducer):  # type: ignore[misc]
    """`KafkaProducer` with typed send methods. Any thread may use it."""

    def __init__(self, **configs: Any) -> None:
        super().__init__(**configs, kafka_client=NetworkClient)
        self._last_retry_error: str | None = None
        self._sender._client._manager.set_response_listener(
            ProduceRequest, self._record_retry_error
        )
        self._limit_request_size()

    @property
    def batch_bytes(self) -> int:
        """The setting `batch_size`."""
        return int(self.config["batch_size"])

    @property
    def delivery_timeout_seconds(self) -> float:
        """The setting `delivery_timeout_ms`, in seconds."""
        return float(self.config["delivery_timeout_ms"]) / 1000

    def get_partition_count(self, topic: str) -> int:
        """Return the number of partitions of `topic`, waiting up to `max_block_ms` for metadata."""
        return len(self.partitions_for(topic))

    def send_record(self, topic: str, value: bytes, partition: int | None) -> PendingRecord:
        """Queue a record without a key, for any partition if `partition` is None.

        Raise `ValueError` if `partition` does not exist, as when the topic has just been deleted.
        """
        return PendingRecord(self.send(topic, value, partition=partition))

    def send_batches(
        self, topic: str, partition: int, records: Sequence[RecordContents], max_batch_bytes: int
    ) -> Iterator[PendingBatch]:
        """Queue `records` in order, in batches of about `max_batch_bytes`. Call `flush` afterwards.

        This requires `enable_idempotence=False`. Measured: for 150-byte records, it takes about a
        tenth of the CPU time of `send`, which creates a future per record.
        """
        topic_partition, accumulator = TopicPartition(topic, partition), self._accumulator
        for record_count, payload in _encode_batches(records, max_batch_bytes):
            memory_records = MemoryRecordsBuilder(2, self.config["compression_attrs"], batch_size=0)
            memory_records._next_offset = record_count
            builder = memory_records._builder
            builder._buffer += payload
            builder._first_timestamp = builder._max_timestamp = int(time.time() * 1000)
            builder._num_records, builder._last_offset = record_count, record_count - 1
            batch = PendingBatch(topic_partition, memory_records)
            with accumulator._tp_lock(topic_partition):
                accumulator._batches[topic_partition].append(batch)
                accumulator._incomplete.add(batch)
            yield batch

    def pop_retry_error(self) -> str | None:
        """Return the last retriable send error since the previous call, as "TOPIC: ErrorType"."""
        error, self._last_retry_error = self._last_retry_error, None
        return error

    def force_close(self) -> None:
        """Close immediately, and discard undelivered records.

        With undeliverable records, kafka-python's `close` raises and leaves its thread sending.
        Test: `test_force_close_stops_sender_with_undelivered_records`.
        """
        self._sender.force_close()
        self._sender.join()
        self.close()

    def _limit_request_size(self) -> None:
        """Keep requests under `MAX_REQUEST_BYTES`; a larger record is sent in its own request.

        In kafka-python, `max_request_size` limits both a record and a request.
        Test: `test_request_size_is_limited_independently_of_record_size`.
        """
        limit = min(self.config["max_request_size"], MAX_REQUEST_BYTES)
        self._sender.config["max_request_size"] = limit

    def _record_retry_error(self, request: Any, response: Any) -> None:
        """kafka-python does not report an error that it retries; its caller sees only a timeout.

        Test: `test_producer_reports_retried_error`.
        """
        if isinstance(response, Exception):
            failures = [(topic.name, type(response)) for topic in request.topic_data]
        else:
            failures = [
                (topic.name, errors.for_code(partition.error_code))
                for topic in response.responses
                for partition in topic.partition_responses
                if partition.error_code
            ]
        for topic, error_type in failures:
            if issubclass(error_type, errors.RetriableError) and not issubclass(
                error_type, errors.KafkaTimeoutError
            ):
                self._last_retry_error = f"{topic}: {error_type.__name__}"


def _encode_batches(
    records: Sequence[RecordContents], max_batch_bytes: int
) -> Iterator[tuple[int, bytes]]:
    """Yield the record count and the records of each batch, in Kafka's message format 2."""
    encoded_records: list[bytes] = []
    batch_bytes = 0
    for key, value, headers in records:
        encoded_key = _NULL_KEY if key is None else _prefix_length(key)
        encoded_headers = _encode_headers(headers) if headers else _NO_HEADERS
        body = b"".join((encoded_key, _encode_varint(len(value)), value, encoded_headers))
        if encoded_records and batch_bytes + len(body) > max_batch_bytes:
            yield len(encoded_records), b"".join(encoded_records)
            encoded_records, batch_bytes = [], 0
        offset_delta = _encode_varint(len(encoded_records))
        length = _encode_varint(2 + len(offset_delta) + len(body))
        # The two zero bytes are the attributes and the timestamp delta.
        encoded_records.append(b"%b\0\0%b%b" % (length, offset_delta, body))
        batch_bytes += len(encoded_records[-1])
    if encoded_records:
        yield len(encoded_records), b"".join(encoded_records)


def _encode_headers(headers: Sequence[tuple[str, bytes]]) -> bytes:
    pairs = (_prefix_length(name.encode()) + _prefix_length(value) for name, value in headers)
    return b"".join([_encode_varint(len(headers)), *pairs])


def _prefix_length(data: bytes) -> bytes:
    return _encode_varint(len(data)) + data


@functools.lru_cache(2**14)
def _encode_varint(number: int) -> bytes:
    encoded = bytearray()
    encode_varint(number, encoded.append)
    return bytes(encoded)


_NULL_KEY = _encode_varint(-1)
_NO_HEADERS = _encode_varint(0)
