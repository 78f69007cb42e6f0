"""The overrides in `producer.py`."""

import contextlib

import pytest
from kafka import errors
from kafka.producer.producer_batch import ProducerBatch
from kafka.protocol.producer import ProduceRequest
from kafka.record.memory_records import MemoryRecords

from streamgen.consumers.kafka.client import MAX_REQUEST_BYTES, PendingBatch, Producer
from tests.support.fake_broker import TOPIC
from tests.support.waiting import TIMEOUT_SECONDS, wait_until


@contextlib.contextmanager
def open_producer(clients, **settings):
    producer = clients.create_producer(enable_idempotence=False, **settings)
    try:
        producer.get_partition_count(TOPIC)
        yield producer
    finally:
        producer.force_close()


def get_sent_batches(request):
    return [bytes(partition.records) for partition in request.topic_data[0].partition_data]


def test_send_batches_encodes_records_in_order(broker, clients):
    keyed_records = [(b"key", bytes([n]) * 100, [("name", b"x")]) for n in range(5)]
    records = [*keyed_records, (None, b"", [])]
    with open_producer(clients) as producer:
        batches = list(producer.send_batches(TOPIC, 0, records, max_batch_bytes=250))
        producer.flush(TIMEOUT_SECONDS)
    assert [(len(batch), batch.error) for batch in batches] == [(2, None)] * 3
    assert records == [
        (record.key, record.value, record.headers)
        for request in broker.get_requests(ProduceRequest)
        for batch in MemoryRecords(*get_sent_batches(request))
        for record in batch
    ]


def test_oversized_batch_fails_without_split(broker, clients, is_patched, toggle_override):
    toggle_override(PendingBatch, "record_count", ProducerBatch.record_count)
    broker.error_codes[ProduceRequest] = errors.MessageSizeTooLargeError.errno
    with open_producer(clients) as producer:
        (batch,) = producer.send_batches(TOPIC, 0, [(None, b"value", None)] * 2, 1000)
        with contextlib.suppress(errors.KafkaTimeoutError):
            producer.flush(TIMEOUT_SECONDS if is_patched else 0.1)
        wait_until(lambda: not producer._accumulator.has_incomplete)
        assert len(broker.get_requests(ProduceRequest)) == (1 if is_patched else 3)
        assert batch.is_done == is_patched
        if is_patched:
            assert isinstance(batch.error, errors.MessageSizeTooLargeError)


def test_request_size_is_limited_independently_of_record_size(
    broker, clients, is_patched, toggle_override
):
    toggle_override(Producer, "_limit_request_size", lambda self: None)
    broker.partition_count = 12
    with open_producer(clients, linger_ms=60_000) as producer:
        for partition in range(broker.partition_count):
            producer.send_record(TOPIC, bytes(100_000), partition)
        producer.flush(TIMEOUT_SECONDS)
        requests = broker.get_requests(ProduceRequest)
        max_request_bytes = max(sum(map(len, get_sent_batches(request))) for request in requests)
        assert (max_request_bytes <= MAX_REQUEST_BYTES) == is_patched
        record = producer.send_record(TOPIC, bytes(2 * MAX_REQUEST_BYTES), 3)
        producer.flush(TIMEOUT_SECONDS)
        assert record.wait(TIMEOUT_SECONDS) == (3, 0)


def test_producer_reports_retried_error(broker, clients):
    broker.error_codes[ProduceRequest] = errors.NotEnoughReplicasError.errno
    with open_producer(clients) as producer:
        record = producer.send_record(TOPIC, b"value", 0)
        assert wait_until(producer.pop_retry_error) == f"{TOPIC}: NotEnoughReplicasError"
        with pytest.raises(errors.KafkaTimeoutError) as exc_info:
            record.wait(0.01)
    assert "NotEnoughReplicas" not in str(exc_info.value)  # kafka-python does not report it


def test_force_close_stops_sender_with_undelivered_records(broker, clients):
    broker.error_codes[ProduceRequest] = errors.NotEnoughReplicasError.errno
    with open_producer(clients) as producer:
        producer.send_record(TOPIC, b"value", 0)
        with pytest.raises(errors.KafkaTimeoutError):
            producer.close(timeout=0.01)
        assert producer._sender.is_alive()
    assert not producer._sender.is_alive()
