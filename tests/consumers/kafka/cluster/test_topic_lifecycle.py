"""Topic creation, deletion and compaction, open transactions, and fencing."""

import dataclasses
import time

import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource

from streamgen.consumers.kafka import Topics, WorkerError
from tests.consumers.kafka.helpers import (
    generate_messages,
    generate_readings,
    produce_messages,
    read_learned_count,
    read_output_field,
    run_until,
    wait_for_failure,
    wait_for_status,
    wait_until_unready,
)
from tests.support.waiting import TIMEOUT_SECONDS, wait_until


def read_config_overrides(stream, topic):
    """Return the settings that are set on `topic` itself, without the cluster's defaults."""
    with stream.create_admin() as admin:
        entries = admin.describe_configs([ConfigResource("topic", topic)])["topic"][topic]
    return {name: entry["value"] for name, entry in entries.items()}


def assert_topic_stays_deleted(stream, worker, topic):
    wait_until_unready(worker, topic)
    time.sleep(1)  # spans several metadata requests, any of which could create the topic
    with stream.create_admin() as admin:
        assert topic not in admin.list_topics()


def create_transactional_producer(stream):
    producer = KafkaProducer(bootstrap_servers=stream.address, transactional_id=stream.group)
    producer.init_transactions()
    return producer


@pytest.mark.parametrize("stopped_broker_ids", [(), (2,)])
def test_created_topics_are_replicated_and_labels_have_unlimited_retention(
    cluster, stream, worker, stopped_broker_ids
):
    topics = Topics(*(f"{name}-new" for name in dataclasses.astuple(stream.topics)))
    cluster.stop_nodes(*stopped_broker_ids)
    run_until(worker(topics=topics, create_topics=True), ready=True)

    durability = {"cleanup.policy": "delete", "min.insync.replicas": "2"}
    for topic in dataclasses.astuple(topics):
        (partition,) = cluster.describe_partitions(topic)
        assert len(partition["replica_nodes"]) == 3
        assert durability.items() <= read_config_overrides(stream, topic).items()
    unlimited_retention = {"retention.ms": "-1", "retention.bytes": "-1"}
    assert unlimited_retention.items() <= read_config_overrides(stream, topics.labels).items()


@pytest.mark.parametrize("role", ["input", "output"])
def test_worker_reports_deleted_topic_and_waits_without_recreating_it(stream, worker, role):
    topic, later_inputs = getattr(stream.topics, role), generate_readings(8, 5)
    with worker(settings={"metadata_max_age_ms": 200}) as running:
        stream.publish_records(stream.topics.input, generate_readings(5))
        wait_until(lambda: stream.sum_committed_offsets() == 5)
        stream.delete_topic(topic)
        if role == "output":
            stream.publish_records(stream.topics.input, later_inputs)
        assert_topic_stays_deleted(stream, running, topic)
        stream.create_topic(topic)
        if role == "input":
            stream.publish_records(topic, later_inputs)
        expected_ids = {record["id"] for record in later_inputs}
        wait_until(lambda: expected_ids <= set(read_output_field(stream, "id")))
        wait_for_status(running, ready=True)


def test_worker_saves_labels_of_deleted_topic_without_recreating_it(stream, worker, path):
    with worker(settings={"metadata_max_age_ms": 200}, save_every=3600) as running:
        wait_for_status(running, ready=True)
        stream.publish_records(stream.topics.labels, generate_readings(5))
        wait_for_status(running, learned=5)
        stream.delete_topic(stream.topics.labels)
        assert_topic_stays_deleted(stream, running, stream.topics.labels)
    assert read_learned_count(path) == 5


@pytest.mark.parametrize("is_committed", [True, False])
def test_open_transaction_blocks_labels_but_not_predictions(stream, worker, path, is_committed):
    topic, expected_count = stream.topics.labels, 15 if is_committed else 14
    stream.publish_records(topic, generate_readings(4))
    with create_transactional_producer(stream) as producer:
        producer.begin_transaction()
        producer.send(topic, **generate_messages(1, 4)[0]).get(TIMEOUT_SECONDS)
        stream.publish_records(topic, generate_readings(10, 5))
        stream.publish_records(stream.topics.input, generate_readings(1))
        with worker() as running:
            wait_for_status(running, scored=1, ready=True, label_lag=11)
            assert running.status.learned == 4
            if is_committed:
                producer.commit_transaction()
            else:
                producer.abort_transaction()
            wait_for_status(running, learned=expected_count)
    assert read_learned_count(path) == expected_count


def test_worker_skips_empty_control_batches_after_compaction(stream, worker):
    topic, (cold_message, hot_message) = stream.topics.labels, generate_messages(2)
    eager_compaction = {
        "cleanup.policy": "compact",
        "segment.ms": "100",
        "delete.retention.ms": "0",
        "min.cleanable.dirty.ratio": "0",
    }
    stream.recreate_topic(topic, **eager_compaction)
    with create_transactional_producer(stream) as producer:
        producer.begin_transaction()
        producer.send(topic, key=b"key", **cold_message).get(TIMEOUT_SECONDS)
        # A new producer aborts the transaction. Compaction then empties the marker's batch.
        create_transactional_producer(stream).close()

    def does_unpatched_consumer_fail():
        produce_messages(stream, topic, [{"key": b"key", **cold_message}])  # rolls the segment
        with KafkaConsumer(
            bootstrap_servers=stream.address,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
        ) as consumer:
            consumer.assign([TopicPartition(topic, 0)])
            try:
                consumer.poll(1000)
            except RuntimeError:
                return True
        time.sleep(0.2)
        return False

    wait_until(does_unpatched_consumer_fail, "an empty control batch")
    produce_messages(stream, topic, [{"key": b"last", **hot_message}])
    with worker() as running:
        wait_for_status(running, ready=True)
        assert running.model.class_counts["hot"] == 1


def test_duplicate_instance_id_fences_idle_worker(worker, tmp_path):
    settings = {"group_instance_id": "duplicate"}
    first = worker(settings=settings)
    with pytest.raises(WorkerError, match="give each its own group_instance_id"), first:
        wait_for_status(first, ready=True)
        with worker(path=tmp_path / "second.model", settings=settings) as second:
            wait_for_status(second, ready=True)
            wait_for_failure(first)
    assert not first.status.ready
