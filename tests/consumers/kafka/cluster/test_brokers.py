"""Broker shutdowns, crashes and replication failures."""

import contextlib
import threading

import pytest
from kafka.admin import ConfigResource

from streamgen.consumers.kafka import WorkerError
from tests.consumers.kafka.helpers import (
    generate_readings,
    get_worker_error,
    read_learned_count,
    read_output_field,
    run_until,
    wait_for_failure,
    wait_for_status,
    wait_until_unready,
)
from tests.support.apache_kafka import BROKER_IDS
from tests.support.chaos import ChaosResult, run_chaos_test
from tests.support.feedback_chaos import FeedbackChaosResult, run_feedback_chaos_test
from tests.support.waiting import wait_until

UNCLEAN_ELECTION = {"unclean.leader.election.enable": "true", "min.insync.replicas": "1"}


def find_coordinator_id(stream):
    with stream.create_admin() as admin:
        return admin._manager.run(admin._find_coordinator_id, stream.group)


@contextlib.contextmanager
def lose_writes_in_unclean_election(cluster, topic):
    """Let the block's writes to `topic` reach only broker 1, and then elect broker 2."""
    cluster.stop_nodes(2)
    yield
    cluster.stop_nodes(1)
    cluster.start_nodes(2)
    wait_until(lambda: cluster.get_leader_id(topic) == 2, "an unclean election")


def test_guarantees_hold_through_worker_and_broker_faults(cluster, tmp_path):
    result = run_chaos_test(cluster, tmp_path, record_count=100_000, worker_count=3, kill_count=10)
    assert result == ChaosResult(duplicate_predictions=result.duplicate_predictions)


def test_feedback_is_learned_once_through_worker_disk_and_broker_faults(cluster, tmp_path):
    result = run_feedback_chaos_test(
        cluster, tmp_path, record_count=100_000, worker_count=3, kill_count=10
    )
    assert result == FeedbackChaosResult(duplicate_joins=result.duplicate_joins)
    assert result.duplicate_joins > 0


def test_worker_reports_insufficient_replicas_and_commits_nothing(cluster, stream, worker):
    stream.recreate_topic(stream.topics.output, broker_ids=[1, 2], **{"min.insync.replicas": "2"})
    with worker() as running:
        wait_for_status(running, ready=True)
        cluster.stop_nodes(2)
        stream.publish_records(stream.topics.input, generate_readings(10))
        wait_until_unready(running, f"{stream.topics.output}: NotEnoughReplicas")
        assert stream.sum_committed_offsets() == 0
        cluster.restore_brokers()
        wait_for_status(running, scored=10, ready=True)
    assert stream.sum_committed_offsets() == 10


def test_worker_is_unready_while_commits_fail(cluster, stream, worker):
    def set_min_offset_replicas(replica_count):
        config = {"min.insync.replicas": str(replica_count)}
        with stream.create_admin() as admin:
            admin.alter_configs([ConfigResource("topic", "__consumer_offsets", config)])

    with worker() as running, contextlib.ExitStack() as stack:
        wait_for_status(running, ready=True)
        set_min_offset_replicas(3)
        stack.callback(set_min_offset_replicas, 1)
        cluster.stop_nodes(1 if find_coordinator_id(stream) != 1 else 2)
        stream.publish_records(stream.topics.input, generate_readings(10))
        wait_until_unready(running, "committing offsets failed")
        cluster.restore_brokers()
        wait_for_status(running, scored=10, ready=True)
    assert stream.sum_committed_offsets() == 10


@pytest.mark.parametrize("role", ["input", "labels"])
def test_worker_reports_leaderless_partition_and_resumes(cluster, stream, worker, role):
    leaderless_topic = getattr(stream.topics, role)
    stream.recreate_topic(leaderless_topic, broker_ids=[3])
    with worker() as running:
        wait_for_status(running, ready=True)
        cluster.stop_nodes(3)
        wait_until_unready(running, f"{leaderless_topic}[0] has no leader")
        cluster.restore_brokers()
        for topic in (stream.topics.input, stream.topics.labels):
            stream.publish_records(topic, generate_readings(10))
        wait_for_status(running, learned=10, scored=10, ready=True)


def test_labels_lost_in_unclean_election_stay_learned_exactly_once(cluster, stream, worker, path):
    topic = stream.topics.labels
    stream.recreate_topic(topic, broker_ids=[1, 2], **UNCLEAN_ELECTION)
    stream.publish_records(topic, generate_readings(100))
    with pytest.raises(WorkerError, match="cut short"), worker(save_every=3600) as running:
        with lose_writes_in_unclean_election(cluster, topic):
            stream.publish_records(topic, generate_readings(20, 100))
            wait_for_status(running, learned=120)
        stream.publish_records(topic, generate_readings(30, 200))
        wait_for_failure(running)
    assert read_learned_count(path) == 120

    assert "lacks the labels that the model learned last" in get_worker_error(worker())
    run_until(worker(new_labels_topic=True), ready=True)
    assert read_learned_count(path) == 150


@pytest.mark.parametrize("is_restarted", [False, True])
def test_worker_scores_only_new_inputs_after_unclean_election(
    cluster, stream, worker, is_restarted
):
    topic = stream.topics.input
    stream.recreate_topic(topic, broker_ids=[1, 2], **UNCLEAN_ELECTION)
    stream.publish_records(topic, generate_readings(100))
    with contextlib.ExitStack() as stack:
        stack.enter_context(worker())
        with lose_writes_in_unclean_election(cluster, topic):
            stream.publish_records(topic, generate_readings(20, 100))
            wait_until(lambda: stream.sum_committed_offsets() == 120)
            if is_restarted:
                stack.close()
        stream.publish_records(topic, generate_readings(30, 200))
        if is_restarted:
            stack.enter_context(worker())
        wait_until(lambda: stream.sum_committed_offsets() == 130)
    expected_ids = [record["id"] for record in generate_readings(120) + generate_readings(30, 200)]
    assert read_output_field(stream, "id") == expected_ids


def test_worker_leaves_group_after_coordinator_moves(cluster, stream, worker):
    with worker() as running:
        wait_for_status(running, ready=True)
        cluster.stop_nodes(find_coordinator_id(stream))
        stream.publish_records(stream.topics.input, generate_readings(1))
        wait_until(lambda: stream.sum_committed_offsets() == 1)
    with stream.create_admin() as admin:
        assert admin.describe_groups([stream.group])[stream.group]["members"] == []


def test_worker_waits_for_unavailable_cluster_without_leaking_threads(cluster, stream, worker):
    cluster.stop_nodes(*BROKER_IDS)
    initial_threads = set(threading.enumerate())
    with worker(settings={"bootstrap_timeout_ms": 500}) as running:
        wait_until_unready(running, "ECONNREFUSED")
        cluster.restore_brokers()
        stream.publish_records(stream.topics.input, generate_readings(1))
        wait_for_status(running, scored=1, ready=True)
    wait_until(lambda: set(threading.enumerate()) <= initial_threads, "the worker's threads to end")


def test_publish_respects_event_hubs_request_size_limit(cluster, stream):
    topic = stream.topics.input
    cluster.stop_nodes(3)
    cluster.start_nodes(3, **{"socket.request.max.bytes": 1_046_528})
    stream.recreate_topic(topic, partitions=12, broker_ids=[3])
    records = [{"id": index, "text": "x" * 50_000, "label": "ham"} for index in range(200)]
    assert stream.publish_records(topic, records) == len(stream.read_messages(topic))
    cluster.stop_nodes(3)
