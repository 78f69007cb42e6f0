"""Broker and disk failures. A test that stops a broker starts its own."""

import errno
import os
import threading

import pytest

from streamgen.consumers.kafka import LocalBroker
from tests.consumers.kafka.helpers import (
    generate_readings,
    read_learned_count,
    run_until,
    wait_for_status,
)
from tests.support.chaos import ChaosResult, run_chaos_test
from tests.support.processes import read_saved_offset
from tests.support.streams import TopicSet
from tests.support.waiting import TIMEOUT_SECONDS, wait_until

pytestmark = pytest.mark.slow


def publish_labels_and_inputs(stream, count):
    for topic in (stream.topics.labels, stream.topics.input):
        stream.publish_records(topic, generate_readings(count))


def test_worker_logs_broker_outage_and_resumes_after_restart(worker, path, caplog):
    with LocalBroker() as broker:
        stream = TopicSet(broker.address)
        broker.stop()
        settings = {"bootstrap_timeout_ms": 1000}
        with worker(stream=stream, save_every=0.1, settings=settings) as running:
            for count in (5, 10):  # one outage at startup, and one later
                running.wait(lambda status: status.troubles and not status.ready, TIMEOUT_SECONDS)
                broker.start()
                publish_labels_and_inputs(stream, 5)
                wait_for_status(running, learned=count, scored=count, ready=True)
                broker.stop()
        assert read_learned_count(path) == 10  # the worker stopped during an outage
    assert "waiting: connecting failed" in caplog.text


def test_full_disk_keeps_last_valid_model_file(stream, worker, path, monkeypatch):
    def raise_disk_full(file_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with worker(save_every=0.1) as running:
        stream.publish_records(stream.topics.labels, generate_readings(5))
        wait_until(lambda: read_saved_offset(path) == 5)
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", raise_disk_full)
            publish_labels_and_inputs(stream, 5)
            wait_for_status(running, failed_saves=2, learned=10, scored=5)
            assert "No space left" in running.status.troubles["saving"]
            assert read_learned_count(path) == 5
        wait_until(lambda: read_saved_offset(path) == 10)
        wait_for_status(running, ready=True)

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="the last good file is kept"):
        run_until(worker(), failed_saves=1)


def test_slow_save_blocks_neither_scoring_nor_learning(stream, worker, path, monkeypatch):
    fsync_allowed = threading.Event()
    monkeypatch.setattr(os, "fsync", lambda file_descriptor: fsync_allowed.wait(TIMEOUT_SECONDS))
    with worker(save_every=0.1) as running:
        publish_labels_and_inputs(stream, 5)
        wait_for_status(running, learned=5, scored=5)
        assert not path.exists()
        fsync_allowed.set()
    assert read_learned_count(path) == 5


def test_guarantees_hold_through_kills_suspension_and_broker_restart(tmp_path):
    with LocalBroker() as broker:
        result = run_chaos_test(broker, tmp_path, record_count=6_000, worker_count=2, kill_count=3)
    assert result == ChaosResult(duplicate_predictions=result.duplicate_predictions)


def test_chaos_test_detects_unrestored_offsets(tmp_path):
    with LocalBroker() as broker:
        result = run_chaos_test(
            broker,
            tmp_path,
            record_count=1_000,
            worker_count=1,
            kill_count=1,
            restore_offsets=False,
        )
    assert result.replicas_differing_from_offline_model == 1
