"""Dead letters, and delivery of records that the broker rejects."""

import base64
import logging

import streamgen
from streamgen.core.validation import MAX_CLASSES
from tests.consumers.kafka.helpers import (
    generate_messages,
    generate_readings,
    produce_messages,
    read_learned_count,
    run_until,
    wait_for_status,
)
from tests.support.waiting import TIMEOUT_SECONDS

INVALID_VALUES = [
    b"{broken",
    None,
    b"",
    b"[1, 2]",
    b'{"t": "warm", "label": "hot"}',
    b'{"t": 1e999, "label": "hot"}',
    b'{"t": 1, "label": "\xff"}',
    b'{"t": ' + b"[" * 100_000 + b"]" * 100_000 + b"}",
]
# A compacted topic rejects records without a key.
COMPACTED = {"cleanup.policy": "compact"}


def test_invalid_records_become_dead_letters_without_blocking(stream, worker, path):
    topics = stream.topics
    valid_values = [message["value"] for message in generate_messages(4)]
    values = [*valid_values, *INVALID_VALUES, *valid_values]
    for topic in (topics.labels, topics.input):
        produce_messages(stream, topic, [{"key": b"k", "value": value} for value in values])
    run_until(worker(), learned=8, scored=8)

    dead_letters = stream.read_values(topics.dead_letter)
    dead_letters.sort(key=lambda body: (body["topic"] == topics.input, body["offset"]))
    assert [(body["topic"], body["partition"], body["offset"]) for body in dead_letters] == [
        (topic, 0, len(valid_values) + index)
        for topic in (topics.labels, topics.input)
        for index in range(len(INVALID_VALUES))
    ]
    assert all(body["reason"] for body in dead_letters)
    quoted_values = [base64.b64decode(body["value_b64"] or "") for body in dead_letters]
    assert quoted_values == [value or b"" for value in INVALID_VALUES] * 2
    assert {message.key for message in stream.read_messages(topics.dead_letter)} == {b"k"}
    assert read_learned_count(path) == 8


def test_unlabeled_record_in_labels_topic_becomes_dead_letter(stream, worker):
    stream.publish_records(stream.topics.labels, [{"t": 1, "lable": 1}])
    run_until(worker(), dead_letters=1)
    assert "no label" in stream.read_values(stream.topics.dead_letter)[0]["reason"]


def test_labels_beyond_class_limit_become_dead_letters(stream, worker, path):
    records = [{"t": index, "label": f"id{index}"} for index in range(MAX_CLASSES + 5)]
    stream.publish_records(stream.topics.labels, records)
    run_until(worker(), dead_letters=5)
    assert len(streamgen.load(path).classes) == MAX_CLASSES
    assert "classes" in stream.read_values(stream.topics.dead_letter)[0]["reason"]


def test_log_omits_record_content(stream, worker, caplog):
    caplog.set_level(logging.DEBUG)
    topics = stream.topics
    stream.publish_records(topics.labels, [{"text": "private text", "label": "private label"}])
    stream.publish_records(topics.input, [{"id": "private id", "text": "private text"}])
    run_until(worker(streamgen.SpamFilter()), dead_letters=1, scored=1)
    assert "private label" in stream.read_values(topics.dead_letter)[0]["reason"]
    assert "offset 0 was rejected" in caplog.text
    assert "private" not in caplog.text


def test_oversized_record_becomes_minimal_dead_letter_without_blocking(stream, worker):
    for topic in (stream.topics.output, stream.topics.dead_letter):
        stream.recreate_topic(topic, **{"max.message.bytes": "2000"})
    valid = generate_messages(30)
    oversized = [{"key": b"k" * 5000, "value": b'{"t": 1}'}, {"value": b"{" + b"x" * 5000}]
    produce_messages(stream, stream.topics.input, [*valid, *oversized, *valid])
    run_until(worker(), scored=60, dead_letters=2)

    dead_letters = {body["offset"]: body for body in stream.read_values(stream.topics.dead_letter)}
    assert "too large for the output topic" in dead_letters[30]["reason"]
    assert dead_letters[31]["size"] == 5001
    assert stream.sum_committed_offsets() == 62


def test_worker_commits_nothing_while_output_topic_rejects_writes(stream, worker, caplog):
    stream.recreate_topic(stream.topics.output, **COMPACTED)
    stream.publish_records(stream.topics.input, generate_readings(10))
    with worker(settings={"metadata_max_age_ms": 200}) as running:
        running.wait(lambda status: "delivery" in status.troubles, TIMEOUT_SECONDS)
        assert (running.status.ready, running.status.scored) == (False, 0)
        assert stream.sum_committed_offsets() == 0
        stream.recreate_topic(stream.topics.output)
        wait_for_status(running, scored=10, ready=True)
    assert "waiting: delivery failed" in caplog.text
    assert stream.sum_committed_offsets() == 10


def test_label_offset_is_not_saved_before_dead_letter_is_delivered(stream, worker):
    stream.recreate_topic(stream.topics.dead_letter, **COMPACTED)
    stream.publish_records(stream.topics.labels, [b"{broken"])
    with worker(save_every=0.1) as running:
        running.wait(lambda status: "delivery" in status.troubles, TIMEOUT_SECONDS)
    stream.recreate_topic(stream.topics.dead_letter)
    assert run_until(worker(), ready=True).dead_letters == 1
