"""The CPU time that each performance override in `consumers/kafka/client/` saves.

python -m benchmarks.kafka_patches

Each workload runs on the local broker, with the override and with kafka-python's own code.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

from kafka.consumer import fetcher as stock_fetcher
from kafka.net.transport import KafkaTCPTransport

from benchmarks.harness import compare_cpu_seconds, print_table
from streamgen.consumers.kafka import LocalBroker
from streamgen.consumers.kafka.client import ClientFactory, Producer, TopicConsumer, network
from streamgen.consumers.kafka.client.fetcher import Fetcher
from tests.support.streams import TopicSet

REPEAT_COUNT = 3
READING_COUNT = 50_000
READING_BYTES = 150
MAIL_COUNT = 8_000
# The local broker ignores fetch size limits, so a topic of one fetch is read repeatedly.
MAIL_PER_FETCH = 400
MAIL_BYTES = 10_000
IDLE_POLL_COUNT = 2_000
SEND_BATCH_RECORDS = 2_000


class Comparison(NamedTuple):
    override: str
    unit: str
    unit_count: int
    run_patched: Callable[[], object]
    run_stock: Callable[[], object]


def consume_records(clients: ClientFactory, topic: str, end_offset: int, record_count: int) -> None:
    """Read `topic` from its start to `end_offset`, until `record_count` records are consumed."""
    with contextlib.closing(TopicConsumer(clients, topic)) as consumer:
        consumer.assign([0])
        while record_count > 0:
            consumer.seek(0, 0)
            while consumer.get_positions()[0] < end_offset:
                record_count -= len(consumer.poll(100).get(0, ()))


def poll_empty_topic(clients: ClientFactory, topic: str) -> None:
    with contextlib.closing(TopicConsumer(clients, topic)) as consumer:
        consumer.assign([0])
        consumer.seek(0, 0)
        for _ in range(IDLE_POLL_COUNT):
            consumer.poll()


def send_in_batches(producer: Producer, topic: str) -> None:
    records = [(None, bytes(READING_BYTES), None)] * SEND_BATCH_RECORDS
    for _ in range(READING_COUNT // SEND_BATCH_RECORDS):
        list(producer.send_batches(topic, 0, records, producer.batch_bytes))
        producer.flush()


def send_individually(producer: Producer, topic: str) -> None:
    for _ in range(READING_COUNT // SEND_BATCH_RECORDS):
        for _ in range(SEND_BATCH_RECORDS):
            producer.send(topic, bytes(READING_BYTES), partition=0)
        producer.flush()


def replace_attribute(
    workload: Callable[[], object], owner: object, name: str, replacement: Any
) -> Callable[[], object]:
    """Return `workload` wrapped so that `owner.name` is `replacement` while it runs."""
    return mock.patch.object(owner, name, replacement)(workload)


def build_comparisons(topic_set: TopicSet, producer: Producer) -> Iterator[Comparison]:
    clients, topics = ClientFactory(topic_set.address, None), topic_set.topics
    topic_set.publish_records(topics.input, [bytes(READING_BYTES)] * READING_COUNT)
    topic_set.publish_records(topics.labels, [bytes(MAIL_BYTES)] * MAIL_PER_FETCH)
    read_readings = functools.partial(
        consume_records, clients, topics.input, READING_COUNT, READING_COUNT
    )
    read_mail = functools.partial(
        consume_records, clients, topics.labels, MAIL_PER_FETCH, MAIL_COUNT
    )
    poll_idle = functools.partial(poll_empty_topic, clients, topics.dead_letter)
    reading, mail = f"record of {READING_BYTES} bytes", f"record of {MAIL_BYTES:,} bytes"

    stock_parser = stock_fetcher.Fetcher.PartitionRecords
    run_stock = replace_attribute(read_readings, Fetcher, "PartitionRecords", stock_parser)
    yield Comparison("`read_messages`", reading, READING_COUNT, read_readings, run_stock)

    run_stock = replace_attribute(read_mail, network, "FrameParser", lambda protocol: protocol)
    yield Comparison("`FrameParser`", mail, MAIL_COUNT, read_mail, run_stock)

    run_stock = replace_attribute(read_mail, network, "TcpTransport", KafkaTCPTransport)
    yield Comparison("`TcpTransport`", mail, MAIL_COUNT, read_mail, run_stock)

    stock_send_fetches = stock_fetcher.Fetcher.send_fetches
    run_stock = replace_attribute(poll_idle, Fetcher, "send_fetches", stock_send_fetches)
    yield Comparison("`Fetcher.send_fetches`", "empty poll", IDLE_POLL_COUNT, poll_idle, run_stock)

    producer.get_partition_count(topics.output)
    run_patched = functools.partial(send_in_batches, producer, topics.output)
    run_stock = functools.partial(send_individually, producer, topics.output)
    yield Comparison("`Producer.send_batches`", reading, READING_COUNT, run_patched, run_stock)


def measure_comparison(comparison: Comparison) -> list[str]:
    seconds = compare_cpu_seconds(
        comparison.run_patched, comparison.run_stock, repeats=REPEAT_COUNT
    )
    microseconds = (f"{1e6 * total / comparison.unit_count:.1f}" for total in seconds)
    return [comparison.override, comparison.unit, *microseconds]


def main() -> None:
    with LocalBroker() as broker:
        clients = ClientFactory(broker.address, None)
        with clients.create_producer(enable_idempotence=False) as producer:
            comparisons = build_comparisons(TopicSet(broker.address), producer)
            header = ["Override", "Per", "CPU µs with it", "CPU µs without it"]
            print_table(header, map(measure_comparison, comparisons))


if __name__ == "__main__":
    main()
