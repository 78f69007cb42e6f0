"""Corrections sent with `publish` take effect with any number of partitions."""

from kafka.partitioner import murmur2

import streamgen
from streamgen.consumers.io.serialization import encode_json
from streamgen.consumers.kafka import Fields
from streamgen.consumers.kafka.routing import LabelPartitioner
from tests.consumers.kafka.helpers import run_until


def test_corrections_are_learned_after_their_labels(stream, worker, path):
    topic = stream.topics.labels
    stream.set_partition_count(topic, 3)
    with_id = [{"id": n, "text": f"note number {n}", "label": "spam"} for n in range(300)]
    without_id = [{"text": f"memo number {n}", "label": "spam"} for n in range(100)]
    stream.publish_records(topic, with_id + without_id)
    stream.publish_records(topic, [{**record, "unlearn": True} for record in without_id[::-1]])
    stream.publish_records(topic, [{**record, "label": "ham"} for record in with_id[::-1]])
    run_until(worker(streamgen.SpamFilter()), learned=800)
    assert streamgen.load(path).class_counts == {False: 300, True: 0}
    assert {message.partition for message in stream.read_messages(topic)} == {0, 1, 2}


def test_partitioner_normalizes_field_names_and_values():
    partitioner = LabelPartitioner(Fields(id="ref", label="class"), 1009)

    def select_partition(record):
        return partitioner.select_partition(encode_json(record))

    label, unlearn = {"a": 1, "b": 2.5, "class": "x"}, {"class": "x", "unlearn": True}
    assert select_partition(label) == select_partition({"B": "2.5", "a": 1.0, "c": None, **unlearn})
    assert select_partition(label) != select_partition({**label, "a": 2})
    expected = (murmur2(b"7") & 0x7FFFFFFF) % 1009
    assert select_partition({**label, "ref": 7}) == expected
    assert select_partition({"Ref": " 7", **unlearn}) == expected


def test_partitioner_selects_no_partition_for_unlabeled_record():
    partitioner = LabelPartitioner(Fields(), 3)
    assert partitioner.select_partition(b'{"id": 1, "a": 2}') is None
    assert partitioner.select_partition(b"Subject: hello") is None
