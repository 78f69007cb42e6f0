"""The start offsets of the input topic, and the limits on its records."""

import pytest

from streamgen.consumers.kafka.client import MAX_HEADERS, record_batches
from tests.consumers.kafka.helpers import (
    generate_messages,
    generate_readings,
    produce_messages,
    read_output_field,
    run_until,
    wait_for_status,
)

LATEST = {"auto_offset_reset": "latest"}


def read_scored_ids(stream):
    return set(read_output_field(stream, "id"))


def test_latest_skips_only_inputs_older_than_group(stream, worker):
    stream.publish_records(stream.topics.input, generate_readings(5))
    run_until(worker(settings=LATEST), ready=True)
    stream.publish_records(stream.topics.input, generate_readings(1, 5))
    run_until(worker(settings=LATEST), scored=1)
    assert read_scored_ids(stream) == {"r5"}


@pytest.mark.parametrize("is_running", [True, False])
def test_latest_reads_added_partition_from_start(stream, worker, is_running):
    def add_partition():
        stream.set_partition_count(stream.topics.input, 2)
        message = {"value": b'{"id": "a", "t": 1}', "partition": 1}
        produce_messages(stream, stream.topics.input, [message])

    with worker(settings=LATEST) as running:
        wait_for_status(running, ready=True)
        if is_running:
            add_partition()
            wait_for_status(running, scored=1)
    if not is_running:
        add_partition()
        run_until(worker(settings=LATEST), scored=1)
    assert read_scored_ids(stream) == {"a"}


def test_latest_skips_nothing_after_group_offsets_expire(stream, worker):
    run_until(worker(settings=LATEST), ready=True)
    with stream.create_admin() as admin:  # expiry also deletes a group without members
        admin.delete_groups([stream.group])
    stream.publish_records(stream.topics.input, generate_readings(2))
    run_until(worker(settings=LATEST), scored=2)
    assert read_scored_ids(stream) == {"r0", "r1"}


def test_latest_applies_to_new_group_with_existing_model_file(stream, worker):
    run_until(worker(settings=LATEST), ready=True)
    stream.publish_records(stream.topics.input, generate_readings(5))
    with worker(settings=LATEST, group=f"{stream.group}-other") as running:
        wait_for_status(running, ready=True)
        stream.publish_records(stream.topics.input, generate_readings(1, 5))
        wait_for_status(running, scored=1)
    assert read_scored_ids(stream) == {"r5"}


def test_worker_accepts_non_utf8_header_name(stream, worker):
    class Latin1String(str):
        def encode(self, *args, **kwargs):
            return super().encode("latin-1")

    message = {"value": b'{"t": 1}', "headers": [(Latin1String("é"), b"x"), ("label", b"hot")]}
    for topic in (stream.topics.labels, stream.topics.input):
        produce_messages(stream, topic, [message])
    assert run_until(worker(), learned=1, scored=1).dead_letters == 0


@pytest.mark.parametrize("codec", [None, "gzip", "lz4", "snappy", "zstd"])
def test_record_over_limits_becomes_dead_letter_and_rest_of_batch_is_scored(
    stream, worker, monkeypatch, codec
):
    monkeypatch.setattr(record_batches, "MAX_RECORD_BYTES", 100_000)
    monkeypatch.setattr(record_batches, "_CHUNK_BYTES", 100)
    oversized = {"value": b'{"t": 1}' + b" " * 100_000}
    too_many_headers = {"value": b'{"t": 1}', "headers": [("h", b"")] * (MAX_HEADERS + 1)}
    messages = [*generate_messages(10), oversized, too_many_headers, *generate_messages(10, 10)]
    single_batch = {"linger_ms": 200, "batch_size": 500_000}
    produce_messages(stream, stream.topics.input, messages, compression_type=codec, **single_batch)
    run_until(worker(), scored=20, dead_letters=2)
    dead_letters = stream.read_values(stream.topics.dead_letter)
    assert [body["offset"] for body in dead_letters] == [10, 11]
    assert all("limits" in body["reason"] for body in dead_letters)
