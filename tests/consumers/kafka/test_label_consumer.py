"""A worker stops with an error instead of missing a label or learning one twice."""

import dataclasses
import re
import shutil
import threading

import pytest

import streamgen
from streamgen.consumers.kafka import Record, WorkerError
from streamgen.consumers.kafka.client import Admin, RecordReader
from tests.consumers.kafka.helpers import (
    delete_before,
    generate_readings,
    get_worker_error,
    read_learned_count,
    run_until,
    wait_for_status,
)
from tests.support.streams import TopicSet
from tests.support.waiting import TIMEOUT_SECONDS, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def ten_labels_learned(stream, worker):
    """A model file that has learned ten labels, and a group with committed offsets."""
    stream.publish_records(stream.topics.labels, generate_readings(10))
    stream.publish_records(stream.topics.input, generate_readings(1))
    run_until(worker(), learned=10, scored=1)


def observe_labels_metadata(monkeypatch, stream, observer):
    """Pass each later `TopicMetadata` of the labels topic to `observer`, which may modify it."""
    original = Admin.get_topic_metadata

    def get_topic_metadata(admin, topic):
        metadata = original(admin, topic)
        if topic == stream.topics.labels:
            observer(metadata)
        return metadata

    monkeypatch.setattr(Admin, "get_topic_metadata", get_topic_metadata)


def test_retention_past_offset_stops_worker_and_skip_labels_resumes(
    stream, worker, path, ten_labels_learned
):
    stream.publish_records(stream.topics.labels, generate_readings(10, 10))
    delete_before(stream, stream.topics.labels, 15)
    original_contents = path.read_bytes()
    (skipped,) = re.findall(r"labels are missing.*--skip-labels (\S+)", get_worker_error(worker()))
    assert skipped == "0:10-14"
    assert path.read_bytes() == original_contents

    for _ in range(2):  # the option may stay in the command
        run_until(worker(skip_labels=[skipped]), ready=True)
        assert read_learned_count(path) == 15


def test_retention_up_to_offset_loses_no_label(stream, worker, path, ten_labels_learned):
    stream.publish_records(stream.topics.labels, generate_readings(5, 10))
    delete_before(stream, stream.topics.labels, 10)
    run_until(worker(), ready=True)
    assert read_learned_count(path) == 15


def test_new_model_cannot_join_started_group_after_labels_are_deleted(
    stream, worker, path, tmp_path, ten_labels_learned
):
    delete_before(stream, stream.topics.labels, 4)
    second_path = tmp_path / "second.model"
    assert "copy of an up-to-date worker's model file" in get_worker_error(worker(path=second_path))
    assert not second_path.exists()

    shutil.copy(path, second_path)
    run_until(worker(path=second_path), ready=True)
    assert read_learned_count(second_path) == 10


def test_new_group_starts_at_retained_labels_and_warns(stream, worker, path, caplog):
    stream.publish_records(stream.topics.labels, generate_readings(10))
    delete_before(stream, stream.topics.labels, 4)
    run_until(worker(), ready=True)
    assert read_learned_count(path) == 6
    assert "without the deleted labels 0:0-3" in caplog.text


@pytest.mark.parametrize("count", [0, 3, 10, 25])
def test_recreated_topic_stops_worker_and_new_labels_topic_resumes(
    stream, worker, path, ten_labels_learned, count
):
    stream.recreate_topic(stream.topics.labels)
    stream.publish_records(stream.topics.labels, generate_readings(count, 100))
    assert "--new-labels-topic" in get_worker_error(worker())
    assert read_learned_count(path) == 10

    for _ in range(2):
        run_until(worker(new_labels_topic=True), ready=True)
        assert read_learned_count(path) == 10 + count


def test_different_labels_topic_stops_worker(address, stream, worker, ten_labels_learned):
    topics = dataclasses.replace(stream.topics, labels=TopicSet(address).topics.labels)
    assert f"has learned from '{stream.topics.labels}'" in get_worker_error(worker(topics=topics))


@pytest.mark.parametrize("count", [3, 25])
def test_labels_of_topic_recreated_while_running_are_not_saved(
    stream, worker, path, ten_labels_learned, count
):
    is_blocked, is_released = threading.Event(), threading.Event()

    def read_message(message):
        if message.topic == stream.topics.input:
            is_blocked.set()
            is_released.wait(TIMEOUT_SECONDS)
        return Record({"t": 1.0}, "cold")

    running = worker(read=read_message, save_every=1)
    with pytest.raises(WorkerError, match="recreated"), running:
        stream.publish_records(stream.topics.input, generate_readings(1))
        is_blocked.wait(TIMEOUT_SECONDS)
        stream.recreate_topic(stream.topics.labels)
        stream.publish_records(stream.topics.labels, generate_readings(count, 100))
        is_released.set()
        running.wait(lambda status: False, TIMEOUT_SECONDS)
    assert read_learned_count(path) == 10


def test_learned_labels_are_saved_when_topic_is_recreated_empty(stream, worker, path):
    with pytest.raises(WorkerError, match="recreated"), worker(save_every=3600) as running:
        wait_for_status(running, ready=True)
        stream.publish_records(stream.topics.labels, generate_readings(10))
        wait_for_status(running, learned=10)
        stream.recreate_topic(stream.topics.labels)
        running.wait(lambda status: False, TIMEOUT_SECONDS)
    assert read_learned_count(path) == 10


def test_skip_labels_rolls_back_range_from_backup(
    stream, worker, path, tmp_path, ten_labels_learned
):
    backup_path = shutil.copy(path, tmp_path / "backup.model")
    wrong_labels = [{"t": 0, "label": "wrong"}] * 5
    stream.publish_records(stream.topics.labels, [*wrong_labels, *generate_readings(10, 10)])
    run_until(worker(), learned=15)
    with pytest.raises(ValueError, match="start from a backup"):
        worker(skip_labels=["0:10-14"]).run()

    shutil.copy(backup_path, path)
    run_until(worker(skip_labels=["0:10-14"]), ready=True)
    assert streamgen.load(path).class_counts == {"cold": 10, "hot": 10}


def test_model_without_offsets_learns_topic_from_start(stream, worker, path):
    model = streamgen.GDA()
    model.learn_one({"t": 5.0}, "mild")
    model.save(path)
    stream.publish_records(stream.topics.labels, generate_readings(4))
    run_until(worker(), ready=True)
    assert streamgen.load(path).class_counts == {"cold": 2, "hot": 2, "mild": 1}


def test_compacted_labels_topic_logs_warning(stream, worker, caplog):
    stream.recreate_topic(stream.topics.labels, **{"cleanup.policy": "compact"})
    run_until(worker(), ready=True)
    assert "is compacted" in caplog.text


def test_inputs_deleted_before_scoring_log_warning(stream, worker, caplog, ten_labels_learned):
    stream.publish_records(stream.topics.input, generate_readings(10))
    delete_before(stream, stream.topics.input, 8)
    run_until(worker(), scored=3)
    assert "unprocessed records may have been deleted" in caplog.text


@pytest.mark.parametrize("offset_range", ["5", "0:9-3", "1-2", "0:a-b"])
def test_malformed_offset_range_is_rejected(worker, offset_range):
    with pytest.raises(ValueError, match="PARTITION:FIRST-LAST"):
        worker(skip_labels=[offset_range])


def test_stale_metadata_without_new_partition_does_not_stop_worker(stream, worker, monkeypatch):
    stream.set_partition_count(stream.topics.labels, 2)
    was_stale = threading.Event()

    def remove_partition_once(metadata):
        if not was_stale.is_set():
            metadata.partitions.remove(1)
            was_stale.set()

    with worker() as running:
        wait_for_status(running, ready=True)
        observe_labels_metadata(monkeypatch, stream, remove_partition_once)
        wait_until(was_stale.is_set)
        stream.publish_records(stream.topics.labels, generate_readings(10))
        wait_for_status(running, learned=10, ready=True)


def test_idle_worker_does_not_refetch_last_label(stream, worker, ten_labels_learned, monkeypatch):
    fetches, checks = [], []
    with worker(save_every=0.05) as running:
        wait_for_status(running, ready=True)
        monkeypatch.setattr(RecordReader, "read_record", lambda *args: fetches.append(args))
        observe_labels_metadata(monkeypatch, stream, checks.append)
        wait_until(lambda: len(checks) > 3)
    assert not fetches
