"""Our record batch parser, checked against kafka-python's writer."""

import tracemalloc
from itertools import chain

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kafka import errors
from kafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from streamgen.consumers.kafka.client import TopicPartition, record_batches

CODECS = [
    DefaultRecordBatch.CODEC_NONE,
    DefaultRecordBatch.CODEC_GZIP,
    DefaultRecordBatch.CODEC_LZ4,
    DefaultRecordBatch.CODEC_ZSTD,
]
OPTIONAL_BYTES = st.none() | st.binary(max_size=300)
HEADERS = st.lists(st.tuples(st.text("ab", max_size=3), OPTIONAL_BYTES), max_size=2)
#: Each record is a timestamp, a key, a value and headers.
RECORDS = st.lists(
    st.tuples(st.integers(0, 2**40), OPTIONAL_BYTES, OPTIONAL_BYTES, HEADERS), min_size=1
)


def encode_batch(records, codec=DefaultRecordBatch.CODEC_NONE):
    builder = DefaultRecordBatchBuilder(2, codec, False, -1, -1, -1, 2**25)
    for offset, record in enumerate(records):
        builder.append(offset, *record)
    return bytes(builder.build())


def decode_batch(data, start_offset=0):
    batch = DefaultRecordBatch(data)
    messages = record_batches.read_messages(batch, TopicPartition("topic", 0), start_offset)
    return [
        (message.timestamp, message.key, message.value, message.headers)
        for message in chain.from_iterable(messages)
    ]


@given(RECORDS, st.sampled_from(CODECS), st.integers(0, 3), st.sampled_from([32, 100, 2**20]))
def test_read_messages_round_trips_records(records, codec, start_offset, chunk_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(record_batches, "_CHUNK_BYTES", chunk_bytes)
        assert decode_batch(encode_batch(records, codec), start_offset) == records[start_offset:]


@pytest.mark.parametrize("missing_bytes", [1, 5, 60, 108])
def test_read_messages_rejects_truncated_batch(missing_bytes):
    with pytest.raises(errors.CorruptRecordError):
        decode_batch(encode_batch([(0, None, bytes(100), [])] * 2)[:-missing_bytes])


@pytest.mark.parametrize("codec", CODECS[1:])
def test_read_messages_does_not_load_oversized_record(codec, is_patched, monkeypatch):
    monkeypatch.setattr(record_batches, "MAX_RECORD_BYTES", 2**20)
    value_bytes = 2**24
    data = encode_batch([(0, None, bytes(value_bytes), []), (0, None, b"next", [])], codec)
    assert decode_batch(data) == [(0, None, None, []), (0, None, b"next", [])]
    tracemalloc.start()
    try:
        _ = decode_batch(data) if is_patched else list(DefaultRecordBatch(data))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (peak_bytes < value_bytes / 2) == is_patched
