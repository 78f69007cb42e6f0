"""The worker's predictions, delivery guarantees and extension points."""

import dataclasses
import json
import threading

import pytest
from kafka import KafkaProducer

import streamgen
from streamgen.consumers.kafka import Record
from streamgen.persistence import model_file
from tests.consumers.kafka.helpers import (
    generate_messages,
    generate_readings,
    produce_messages,
    read_learned_count,
    read_output_field,
    run_until,
    wait_for_status,
)
from tests.spam import generated
from tests.support.processes import read_saved_offset
from tests.support.streams import TopicSet
from tests.support.waiting import TIMEOUT_SECONDS, wait_until

pytestmark = pytest.mark.slow


def test_prediction_has_key_partition_and_offset_of_input(stream, worker):
    stream.publish_records(stream.topics.labels, generate_readings(20))
    input_message = {"key": b"hall", "value": b'{"id": "q", "t": 10}'}
    produce_messages(stream, stream.topics.input, [input_message])
    run_until(worker(), scored=1)

    (message,) = stream.read_messages(stream.topics.output)
    prediction = json.loads(message.value)
    assert message.key == b"hall"
    assert prediction["probabilities"]["hot"] > 0.99
    expected = {"id": "q", "prediction": "hot", "partition": 0, "offset": 0, "labels_learned": 20}
    assert expected.items() <= prediction.items()


def test_key_is_not_used_as_id_and_empty_model_predicts_null(stream, worker):
    produce_messages(stream, stream.topics.input, [{"key": b"hall", "value": b'{"t": 10}'}])
    run_until(worker(), scored=1)
    (prediction,) = stream.read_values(stream.topics.output)
    assert prediction.get("id") is None
    assert (prediction["prediction"], prediction["labels_learned"]) == (None, 0)


def test_worker_learns_label_backlog_before_scoring(stream, worker):
    stream.publish_records(stream.topics.labels, generate_readings(500))
    stream.publish_records(stream.topics.input, generate_readings(5))
    run_until(worker(settings={"max_poll_records": 7}), scored=5)
    assert set(read_output_field(stream, "labels_learned")) == {500}


def test_restart_learns_and_scores_each_record_once(stream, worker, path):
    for start in (0, 30):
        stream.publish_records(stream.topics.labels, generate_readings(30, start))
        stream.publish_records(stream.topics.input, generate_readings(30, start))
        status = run_until(worker(), learned=30, scored=30)
        assert (status.learned, status.scored) == (30, 30)
    assert read_learned_count(path) == 60
    assert len(stream.read_values(stream.topics.output)) == 60
    assert stream.sum_committed_offsets() == 60
    assert streamgen.load(path).metadata["offsets"] == {stream.topics.labels: {"0": 60}}


def test_replicas_are_identical_regardless_of_batch_size_and_restarts(stream, worker, tmp_path):
    first_path, second_path = tmp_path / "first.model", tmp_path / "second.model"
    topic, invalid_label = stream.topics.labels, {"t": "warm", "label": "hot"}
    stream.publish_records(topic, [*generate_readings(50), invalid_label])
    run_until(worker(path=first_path, settings={"max_poll_records": 3}), learned=50, dead_letters=1)
    stream.publish_records(
        topic, [{"t": "warm", "u": 1, "label": "hot"}, *generate_readings(50, 50)]
    )
    run_until(worker(path=first_path), learned=50)
    run_until(worker(path=second_path), learned=100)
    assert first_path.read_bytes() == second_path.read_bytes()


def test_status_reports_prequential_accuracy(stream, worker):
    labels = [{"t": 0, "label": "a"}, {"t": 9, "label": "b"}, {"t": 9, "label": "b"}]
    stream.publish_records(stream.topics.labels, labels)
    status = run_until(worker(), learned=3)
    assert (status.tested, status.correct, status.accuracy) == (2, 1, 0.5)


def test_worker_accepts_one_topic_for_inputs_and_labels(stream, worker, path):
    topics = dataclasses.replace(stream.topics, labels=stream.topics.input)
    records = [*generate_readings(10), {"id": "none", "t": 1}, {"t": 1, "label": []}]
    stream.publish_records(topics.input, records)
    run_until(worker(topics=topics), scored=12, dead_letters=1)
    assert read_learned_count(path) == 10
    assert [body["offset"] for body in stream.read_values(topics.dead_letter)] == [11]


def test_raw_mail_is_labeled_by_headers_and_corrected_by_id(stream, worker, path):
    mail = b"Subject: Leeks\r\n\r\nSow them in March.\r\n"
    labels = [
        {"value": mail, "headers": [("id", b"m1"), ("label", label)]}
        for label in (b"spam", b"spam", b"ham")
    ]
    produce_messages(stream, stream.topics.labels, labels)
    produce_messages(stream, stream.topics.input, [{"value": mail, "headers": [("id", b"m2")]}])
    run_until(worker(streamgen.SpamFilter()), learned=3, scored=1)
    assert streamgen.load(path).class_counts == {False: 1, True: 0}
    assert read_output_field(stream, "id") == ["m2"]


@pytest.mark.parametrize("codec", ["gzip", "lz4", "snappy", "zstd"])
def test_worker_reads_compressed_topics(stream, worker, path, codec):
    for topic in (stream.topics.labels, stream.topics.input):
        produce_messages(
            stream, topic, generate_messages(200), compression_type=codec, linger_ms=50
        )
    run_until(worker(), learned=200, scored=200)
    assert read_learned_count(path) == 200


def test_worker_ignores_aborted_transactions(stream, worker, path):
    with KafkaProducer(bootstrap_servers=stream.address, transactional_id=stream.group) as producer:
        producer.init_transactions()
        for count, end_transaction in [
            (3, producer.abort_transaction),
            (4, producer.commit_transaction),
            (5, producer.abort_transaction),
        ]:
            producer.begin_transaction()
            for message in generate_messages(count):
                for topic in (stream.topics.labels, stream.topics.input):
                    producer.send(topic, **message)
            producer.flush()
            end_transaction()
    end_offset = 15  # 12 records and 3 transaction markers
    with worker(save_every=0.1) as running:
        wait_for_status(running, learned=4, scored=4)
        wait_until(lambda: stream.sum_committed_offsets() == read_saved_offset(path) == end_offset)
    assert read_learned_count(path) == len(stream.read_values(stream.topics.output)) == 4


def test_worker_reads_added_partitions(stream, worker, path):
    message = {"value": b'{"t": 1, "label": "cold"}', "partition": 1}
    with worker(save_every=0.1, settings={"metadata_max_age_ms": 200}) as running:
        wait_for_status(running, ready=True)
        for topic in (stream.topics.labels, stream.topics.input):
            stream.set_partition_count(topic, 2)
            produce_messages(stream, topic, [message])
        wait_for_status(running, learned=1, scored=1)
    assert streamgen.load(path).metadata["offsets"] == {stream.topics.labels: {"0": 0, "1": 1}}


def test_worker_reads_added_input_partition_unknown_to_group_leader(stream, worker):
    with worker(save_every=0.1, settings={"metadata_max_age_ms": 3_600_000}) as running:
        wait_for_status(running, ready=True)
        stream.set_partition_count(stream.topics.input, 2)
        produce_messages(stream, stream.topics.input, [{"value": b'{"t": 1}', "partition": 1}])
        wait_for_status(running, scored=1)
    assert read_output_field(stream, "partition")[0] == 1


def test_workers_rebalance_inputs_on_join_and_leave(address, worker, tmp_path):
    stream = TopicSet(address, partitions=2)
    sent_count = 0

    def send_to_both_partitions():
        nonlocal sent_count
        messages = [
            {**message, "partition": partition}
            for partition, message in enumerate(generate_messages(2, sent_count))
        ]
        produce_messages(stream, stream.topics.input, messages)
        sent_count += 2
        wait_until(lambda: stream.sum_committed_offsets() == sent_count)

    with worker(stream=stream) as first:
        send_to_both_partitions()
        with worker(stream=stream, path=tmp_path / "second.model") as second:
            wait_for_status(second, ready=True)
            scored_before = first.status.scored
            send_to_both_partitions()
            assert (first.status.scored - scored_before, second.status.scored) == (1, 1)
        send_to_both_partitions()
    assert len(set(read_output_field(stream, "id"))) == sent_count


def test_backlog_in_one_topic_does_not_starve_other_topic(stream, worker):
    topic_order, backlog_ready = [], threading.Event()

    def parse_message(message):
        backlog_ready.wait(TIMEOUT_SECONDS)
        topic_order.append(message.topic)
        return Record({"t": 1.0}, "cold")

    topics = stream.topics.input, stream.topics.labels
    with worker(read=parse_message, settings={"max_poll_records": 10}) as running:
        wait_for_status(running, ready=True)
        for topic in topics:
            stream.publish_records(topic, [b"x"] * 2000)
        backlog_ready.set()
        wait_for_status(running, learned=2000, scored=2000)
    assert set(topic_order[:2000]) == set(topic_order[2000:]) == set(topics)


def test_custom_deserializer_converts_messages_to_records(stream, worker):
    def parse_message(message):
        value, _, label = message.value.decode().partition(",")
        return Record({"t": float(value)}, label or None)

    stream.publish_records(stream.topics.labels, [b"1,cold", b"oops,hot", b"20,hot"])
    stream.publish_records(stream.topics.input, [b"19", b"inf", b"2"])
    run_until(worker(read=parse_message), scored=2, dead_letters=2)
    assert read_output_field(stream, "prediction") == ["hot", "cold"]
    assert "could not convert" in stream.read_values(stream.topics.dead_letter)[0]["reason"]


def test_deserializer_error_unrelated_to_record_stops_worker(stream, worker, path):
    def parse_message(message):
        if message.offset == 3:
            raise ConnectionError("the feature store is down")
        return Record({"t": 1.0}, "cold")

    stream.publish_records(stream.topics.labels, generate_readings(6))
    with pytest.raises(ConnectionError, match="feature store"):
        worker(read=parse_message).run()
    run_until(worker(), ready=True)
    assert read_learned_count(path) == 6


def test_worker_rejects_locked_model_file(worker, path):
    with (
        model_file.ModelFileWriter(path),
        pytest.raises(streamgen.ModelFileError, match="another process"),
    ):
        worker().run()


def test_worker_rejects_model_file_of_other_type(worker, path):
    streamgen.SpamFilter().save(path)
    with pytest.raises(ValueError, match="holds a spam model, not gda"):
        worker().run()


def test_worker_creates_missing_topic_only_with_create_topics(stream, worker):
    topics = dataclasses.replace(stream.topics, output=f"{stream.group}-typo")
    with pytest.raises(ValueError, match=f"no topic '{topics.output}'.*--create-topics"):
        worker(topics=topics).run()
    with stream.create_admin() as admin:
        assert topics.output not in admin.list_topics()
    stream.publish_records(topics.input, generate_readings(1))
    run_until(worker(topics=topics, create_topics=True), scored=1)
    assert len(stream.read_messages(topics.output)) == 1


def test_worker_reads_user_from_field_or_header(stream, worker):
    shared_labels = [{"text": x, "label": y} for x, y in generated.generate_texts(300)]
    user_labels = [{"text": generated.HAM, "label": "spam", "user": "ann"}] * 5
    stream.publish_records(stream.topics.labels, shared_labels + user_labels)
    value = json.dumps({"text": generated.HAM}).encode()
    inputs = [{"value": value, "headers": [("user", user)]} for user in (b"ann", b"bob")]
    produce_messages(stream, stream.topics.input, inputs)
    run_until(worker(streamgen.SpamFilter()), scored=2)
    assert read_output_field(stream, "prediction") == ["spam", "ham"]
