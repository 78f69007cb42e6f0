import contextlib

import pytest

from streamgen.consumers.kafka.client import ClientFactory, RecordReader
from tests.consumers.kafka.helpers import delete_before

RECORD_COUNT = 2_000


@pytest.fixture
def reader(stream):
    """A reader of a topic in which each value is its offset, and offsets 0 to 9 are deleted."""
    topic, clients = stream.topics.input, ClientFactory(stream.address, None)
    stream.publish_records(topic, [b"%d" % offset for offset in range(RECORD_COUNT)])
    delete_before(stream, topic, 10)
    with (
        clients.create_admin() as admin,
        contextlib.closing(RecordReader(clients, admin, topic)) as record_reader,
    ):
        yield record_reader


def test_read_record_and_read_range_return_requested_offsets(reader):
    assert reader.read_record(0, 15).value == b"15"
    values = [message.value for messages in reader.read_range(0, 20, 23) for message in messages]
    assert values == [b"20", b"21", b"22"]


def test_read_records_sorts_locations_and_returns_none_for_absent_records(reader):
    present = [(0, 1_900), (0, 12), (0, 300), (0, 13)]
    absent = [(0, 3), (0, RECORD_COUNT), (1, 0)]
    for _ in range(2):  # the second call reuses the consumer
        results = list(reader.read_records(present + absent))
        assert [location for location, _ in results] == sorted(present + absent)
        values = {location: message.value for location, message in results if message}
        assert values == {(partition, offset): b"%d" % offset for partition, offset in present}
