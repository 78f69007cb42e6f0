"""A worker moves to a mirror of its labels topic, and learns each label once."""

import dataclasses
import json
import re

import pytest

import streamgen
from streamgen.consumers.kafka.labels import digests
from tests.consumers.kafka.helpers import (
    generate_readings,
    get_worker_error,
    produce_messages,
    read_learned_count,
    run_until,
    wait_for_status,
)

pytestmark = pytest.mark.slow

LABELS = generate_readings(130)


@pytest.fixture(autouse=True)
def hundred_labels_learned(stream, worker):
    stream.publish_records(stream.topics.labels, LABELS[:100])
    run_until(worker(), learned=100)


@pytest.fixture
def mirror(stream):
    """The same topics, except for an empty labels topic with another name, as from MirrorMaker."""
    topics = dataclasses.replace(stream.topics, labels=f"{stream.group}.mirrored")
    stream.create_topic(topics.labels)
    return topics


def assert_labels_learned_once(path):
    expected = streamgen.GDA()
    for record in LABELS:
        expected.learn_one({"t": record["t"]}, record["label"])
    model = streamgen.load(path)
    assert model.class_counts == expected.class_counts
    assert model.predict_proba_one({"t": 5.4}) == expected.predict_proba_one({"t": 5.4})


@pytest.mark.parametrize(
    "mirrored_labels",
    [LABELS, LABELS[40:], LABELS[97:], LABELS[:60] + LABELS[50:]],
    ids=["complete", "later start", "start within last run", "duplicates"],
)
@pytest.mark.parametrize("force", [False, True])
def test_mirror_is_resumed_after_last_learned_label(
    stream, worker, path, mirror, mirrored_labels, force
):
    stream.publish_records(mirror.labels, mirrored_labels)
    for _ in range(2):
        run_until(worker(topics=mirror, new_labels_topic=force), ready=True)
        assert_labels_learned_once(path)


def test_mirror_with_same_name_needs_no_option(stream, worker, path, tmp_path):
    stream.recreate_topic(stream.topics.labels)
    headers = [("provenance", b"the old cluster")]
    values = [json.dumps(record, separators=(",", ":")).encode() for record in LABELS]
    messages = [{"value": value, "headers": headers} for value in values]
    produce_messages(stream, stream.topics.labels, messages)
    new_path = tmp_path / "new.model"
    for model_path in (path, new_path):
        run_until(worker(path=model_path), ready=True)
    assert path.read_bytes() == new_path.read_bytes()


@pytest.mark.parametrize("mirrored_count", [0, 70])
def test_late_labels_of_lagging_mirror_are_not_relearned(
    stream, worker, path, mirror, mirrored_count
):
    stream.publish_records(mirror.labels, LABELS[:mirrored_count])
    assert "--new-labels-topic" in get_worker_error(worker(topics=mirror))
    run_until(worker(topics=mirror, new_labels_topic=True), ready=True)
    with worker(topics=mirror) as running:
        stream.publish_records(mirror.labels, LABELS[mirrored_count:])
        wait_for_status(running, learned=30)
    assert_labels_learned_once(path)


def test_mirror_lagging_past_history_is_rejected_until_caught_up(
    stream, worker, path, mirror, monkeypatch
):
    monkeypatch.setattr(digests, "HISTORY_LENGTH", 40)
    stream.publish_records(stream.topics.labels, LABELS[100:110])
    run_until(worker(), learned=10)
    stream.publish_records(mirror.labels, LABELS[:50])
    assert "let it catch up" in get_worker_error(worker(topics=mirror, new_labels_topic=True))
    stream.publish_records(mirror.labels, LABELS[50:])
    run_until(worker(topics=mirror), ready=True)
    assert_labels_learned_once(path)


def test_repartitioned_mirror_is_rejected_and_suggested_ranges_resume(stream, worker, path, mirror):
    stream.set_partition_count(mirror.labels, 3)
    stream.publish_records(mirror.labels, LABELS)
    message = get_worker_error(worker(topics=mirror, new_labels_topic=True))
    ranges = re.findall(r"--skip-labels (\d+:\d+-\d+)", message)
    for _ in range(2):
        run_until(worker(topics=mirror, new_labels_topic=True, skip_labels=ranges), ready=True)
        assert read_learned_count(path) == 130


def test_skipped_ranges_are_not_applied_to_mirror_with_other_offsets(stream, worker, path, mirror):
    wrong_labels = [{"t": value, "label": "wrong"} for value in range(5)]
    stream.publish_records(stream.topics.labels, wrong_labels)
    run_until(worker(skip_labels=["0:100-104"]), ready=True)
    stream.publish_records(mirror.labels, LABELS[20:100] + wrong_labels + LABELS[100:])
    assert "other offsets" in get_worker_error(worker(topics=mirror, skip_labels=["0:100-104"]))
    run_until(worker(topics=mirror), ready=True)
    assert_labels_learned_once(path)


def test_format_1_file_is_aligned_by_last_record(stream, worker, path, mirror):
    model = streamgen.load(path)
    del model.metadata["labels_topic"]["trails"]
    model.save(path)
    stream.publish_records(mirror.labels, LABELS[40:])
    run_until(worker(topics=mirror), ready=True)
    assert_labels_learned_once(path)
