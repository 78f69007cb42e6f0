"""The cluster, topics and records that the Kafka benchmarks share."""

import base64
import contextlib
import itertools
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import load_mail_stream, load_sensor_stream
from tests.support.apache_kafka import ApacheKafka
from tests.support.streams import TopicSet

type JsonRecord = dict[str, Any]


def run_benchmarks(**benchmarks: Callable[[ApacheKafka], None]) -> None:
    """Start a cluster, and run the `benchmarks` named on the command line, or all of them."""
    selected = [benchmarks[name] for name in sys.argv[1:] or benchmarks]
    with ApacheKafka() as cluster:
        for benchmark in selected:
            benchmark(cluster)


@contextlib.contextmanager
def create_topics(cluster: ApacheKafka, partitions: int = 1) -> Iterator[tuple[TopicSet, Path]]:
    """Yield new topics and a directory for model files. Both are deleted afterwards."""
    with tempfile.TemporaryDirectory() as directory:
        stream = TopicSet(cluster.address, partitions)
        yield stream, Path(directory)
    for topic in vars(stream.topics).values():
        stream.delete_topic(topic)


def load_mail_records() -> list[JsonRecord]:
    return [
        {"id": index, "raw_b64": base64.b64encode(x).decode(), "label": "spam" if y else "ham"}
        for index, (x, y) in enumerate(load_mail_stream("spamassassin"))
        if isinstance(x, bytes)  # true for every message of this stream
    ]


def load_sensor_records(name: str) -> list[JsonRecord]:
    return [{"id": index, **x, "label": y} for index, (x, y) in enumerate(load_sensor_stream(name))]


def repeat_records[RecordT](records: Iterable[RecordT], count: int) -> Iterator[RecordT]:
    """Cycle through `records` until `count` have been yielded."""
    return itertools.islice(itertools.cycle(records), count)
