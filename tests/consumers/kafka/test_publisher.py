"""Errors and ordering in `publish`."""

import pytest

from streamgen.consumers.kafka import LocalBroker, publish
from tests.consumers.kafka.helpers import generate_readings

pytestmark = pytest.mark.slow


def test_publish_raises_for_rejected_record(stream):
    stream.recreate_topic(stream.topics.input, **{"max.message.bytes": "2000"})
    with pytest.raises(OSError, match="MessageSizeTooLarge"):
        stream.publish_records(stream.topics.input, [b"x" * 5000])


def test_publish_keeps_order_when_oversized_batch_is_split(stream):
    stream.recreate_topic(stream.topics.input, **{"max.message.bytes": "2000"})
    assert stream.publish_records(stream.topics.input, generate_readings(200)) == 200
    assert stream.read_values(stream.topics.input) == generate_readings(200)


def test_publish_rejects_unknown_topic(stream):
    with pytest.raises(ValueError, match="has no topic"):
        stream.publish_records(f"{stream.group}-typo", generate_readings(1))


def test_publish_error_names_unreachable_broker():
    with LocalBroker() as broker:
        broker.stop()
        with pytest.raises(ConnectionError, match=broker.address):
            publish(
                generate_readings(1),
                bootstrap_servers=broker.address,
                topic="any",
                settings={"bootstrap_timeout_ms": 200},
            )
