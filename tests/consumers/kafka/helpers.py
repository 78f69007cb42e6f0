"""Test data and polling functions for the worker's tests."""

import json

import pytest
from kafka import KafkaProducer, TopicPartition

import streamgen
from streamgen.consumers.kafka import WorkerError
from tests.support.waiting import TIMEOUT_SECONDS


def generate_readings(count, start=0):
    """Return labeled sensor records of two well-separated classes, with ids from `start` on."""
    return [
        {"id": f"r{n}", "t": 10 * (n % 2) + n % 7 / 7, "label": "hot" if n % 2 else "cold"}
        for n in range(start, start + count)
    ]


def generate_messages(count, start=0):
    """Return `generate_readings(count, start)` in the form that `produce_messages` takes."""
    return [{"value": json.dumps(record).encode()} for record in generate_readings(count, start)]


def wait_for_status(worker, **minimums):
    """Wait until each named attribute of the worker's status has reached its minimum."""
    worker.wait(
        lambda status: all(getattr(status, name) >= value for name, value in minimums.items()),
        TIMEOUT_SECONDS,
    )


def wait_until_unready(worker, reason):
    """Wait until the worker is not ready, and one of its active errors contains `reason`."""
    worker.wait(
        lambda status: reason in "".join(status.troubles.values()) and not status.ready,
        TIMEOUT_SECONDS,
    )


def wait_for_failure(worker):
    """Wait until the worker stops with an error, and raise that error."""
    worker.wait(lambda status: False, TIMEOUT_SECONDS)


def run_until(worker, **minimums):
    """Run the worker until its status has reached `minimums`, and return the final status."""
    with worker:
        wait_for_status(worker, **minimums)
    return worker.status


def get_worker_error(worker):
    """Run the worker, and return the message of the `WorkerError` that stops it."""
    with pytest.raises(WorkerError) as exc_info, worker:
        worker.wait(lambda status: status.ready, TIMEOUT_SECONDS)
    return str(exc_info.value)


def read_learned_count(path):
    return sum(streamgen.load(path).class_counts.values())


def read_output_field(stream, name):
    """Return the field `name` of each prediction in the output topic."""
    return [prediction[name] for prediction in stream.read_values(stream.topics.output)]


def produce_messages(stream, topic, messages, **settings):
    """Send `messages`, each a dict of arguments for `KafkaProducer.send`."""
    with KafkaProducer(bootstrap_servers=stream.address, **settings) as producer:
        for future in [producer.send(topic, **message) for message in messages]:
            future.get(TIMEOUT_SECONDS)


def delete_before(stream, topic, offset):
    """Delete the records before `offset` in partition 0, as retention would."""
    with stream.create_admin() as admin:
        admin.delete_records({TopicPartition(topic, 0): offset})
