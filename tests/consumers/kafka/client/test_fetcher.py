"""The overrides in `fetcher.py`."""

import contextlib
import struct

import pytest
from kafka import errors
from kafka.consumer import fetcher
from kafka.protocol.consumer import FetchRequest
from kafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder
from kafka.record.legacy_records import LegacyRecordBatchBuilder

from streamgen.consumers.kafka.client import OffsetAndMetadata, TopicPartition
from streamgen.consumers.kafka.client.fetcher import Fetcher
from tests.support.fake_broker import LEADER_EPOCH, TOPIC
from tests.support.waiting import wait_until

PARTITION = TopicPartition(TOPIC, 0)
ATTRIBUTES_POSITION = 21  # in a batch's header


def encode_batch(values, base_offset=0, codec=DefaultRecordBatch.CODEC_NONE, headers=()):
    builder = DefaultRecordBatchBuilder(2, codec, False, -1, -1, -1, 2**24)
    for offset_delta, value in enumerate(values):
        builder.append(offset_delta, 0, None, value, list(headers))
    return struct.pack(">q", base_offset) + builder.build()[8:]


def encode_empty_control_batch():
    """Return what compaction leaves of a transaction marker. Its checksum is invalid."""
    builder = DefaultRecordBatchBuilder(2, 0, True, 1, 0, 0, 2**24)
    builder._first_timestamp = builder._max_timestamp = 0
    batch = builder.build()
    batch[ATTRIBUTES_POSITION + 1] |= DefaultRecordBatch.CONTROL_MASK
    return bytes(batch)


@contextlib.contextmanager
def assign_consumer(clients, **settings):
    with clients.create_consumer(**settings) as consumer:
        consumer.assign([PARTITION])
        consumer.seek(PARTITION, 0)
        yield consumer


def poll_messages(clients, **settings):
    """Return the messages of the first poll that has any."""
    with assign_consumer(clients, **settings) as consumer:
        return wait_until(lambda: consumer.poll(100))[PARTITION]


@pytest.fixture
def toggle_parser(toggle_override):
    toggle_override(Fetcher, "PartitionRecords", fetcher.Fetcher.PartitionRecords)


def test_poll_limits_decompressed_bytes(broker, clients, is_patched, toggle_parser):
    broker.record_batches = encode_batch([bytes(10_000)] * 50, codec=DefaultRecordBatch.CODEC_GZIP)
    assert len(poll_messages(clients, fetch_max_bytes=25_000)) == (3 if is_patched else 50)


def test_poll_skips_empty_control_batch(broker, clients, is_patched, toggle_parser):
    broker.record_batches = encode_empty_control_batch() + encode_batch([b"value"], base_offset=1)
    with contextlib.nullcontext() if is_patched else pytest.raises(RuntimeError):
        (message,) = poll_messages(clients, check_crcs=False)
        assert (message.offset, message.value) == (1, b"value")


def test_poll_accepts_non_utf8_header_name(broker, clients, is_patched, toggle_parser):
    batch = encode_batch([b"value"], headers=[("name", b"x")])
    broker.record_batches = batch.replace(b"name", b"nam\xe9")
    with contextlib.nullcontext() if is_patched else pytest.raises(errors.CorruptRecordError):
        (message,) = poll_messages(clients, check_crcs=False)
        assert message.headers == [("nam\N{REPLACEMENT CHARACTER}", b"x")]


def test_poll_rejects_invalid_checksum(broker, clients):
    broker.record_batches = encode_batch([b"value"]).replace(b"value", b"other")
    with pytest.raises(errors.CorruptRecordError, match="invalid checksum"):
        poll_messages(clients)


@pytest.mark.parametrize("message_format", [0, 1])
def test_poll_rejects_message_format_before_kafka_0_11(broker, clients, message_format):
    builder = LegacyRecordBatchBuilder(message_format, 0, 2**20)
    builder.append(0, 0, None, b"value")
    broker.record_batches = bytes(builder.build())
    with pytest.raises(errors.UnsupportedForMessageFormatError, match=f"format {message_format};"):
        poll_messages(clients)


def test_empty_fetch_keeps_leader_epoch(broker, clients, is_patched, toggle_override):
    toggle_override(Fetcher, "_parse_fetched_data")
    with assign_consumer(clients) as consumer:
        consumer.seek_with_epoch(PARTITION, OffsetAndMetadata(3, "", LEADER_EPOCH))
        wait_until(lambda: consumer.poll(20) or len(broker.get_requests(FetchRequest)) > 2)
        position = consumer.get_positions()[PARTITION]
    assert position == (3, "", LEADER_EPOCH if is_patched else -1)
