"""A chaos test: injects worker and broker faults, and counts lost and duplicated records."""

import contextlib
import itertools
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import streamgen
from streamgen.consumers.kafka import LocalBroker
from streamgen.persistence import model_file
from tests.support.apache_kafka import BROKER_IDS, ApacheKafka
from tests.support.processes import WorkerProcess, suspend_workers
from tests.support.streams import TopicSet
from tests.support.waiting import wait_until

type GeneratedRecord = dict[str, Any] | bytes

INVALID_RECORD_INTERVAL = 250
INVALID_RECORDS = [b"{broken", b'{"a": "word", "b": 1, "label": "low"}', b"[" * 5000, b"null"]
SESSION_TIMEOUT_SECONDS = 6  # the minimum that Apache Kafka allows by default
_BACKGROUND_INTERVAL_SECONDS = 0.01


@dataclass
class ChaosResult:
    """Counts of violated guarantees, except for `duplicate_predictions`, which are allowed."""

    replicas_differing_from_offline_model: int = 0
    inputs_without_prediction: int = 0
    invalid_records_without_dead_letter: int = 0
    nonzero_exit_codes: int = 0
    duplicate_predictions: int = 0


def generate_records(count: int, rng: random.Random) -> list[GeneratedRecord]:
    """Return labeled records of three classes, with an invalid record at regular intervals."""
    records: list[GeneratedRecord] = []
    for index in range(count):
        level = rng.randrange(3)
        x = {"a": rng.gauss(level, 1), "b": rng.gauss(-level, 2)}
        if (index + 1) % INVALID_RECORD_INTERVAL:
            records.append({"id": f"r{index}", **x, "label": ("low", "mid", "high")[level]})
        else:
            records.append(rng.choice(INVALID_RECORDS))
    return records


def write_kafka_config(directory: Path) -> str:
    """Write a `--kafka-config` file with a short session timeout, and return its path."""
    path = directory / "kafka.toml"
    path.write_text(f"session_timeout_ms = {SESSION_TIMEOUT_SECONDS * 1000}")
    return str(path)


def run_chaos_test(
    cluster: ApacheKafka | LocalBroker,
    directory: Path,
    record_count: int,
    worker_count: int,
    kill_count: int,
    restore_offsets: bool = True,
) -> ChaosResult:
    """Publish `record_count` records as labels and as inputs, in chunks with one fault each.

    `restore_offsets=False` is the negative control: a killed worker loses its saved offsets.
    """
    rng = random.Random(6)
    records = generate_records(record_count, rng)
    broker_faults = ["broker restart"] if isinstance(cluster, LocalBroker) else list(BROKER_FAULTS)
    faults = ["kill"] * kill_count + ["suspend"] + broker_faults
    rng.shuffle(faults)
    chunk_count = len(faults) + 1
    boundaries = [record_count * (index + 1) // chunk_count for index in range(chunk_count)]
    options = "--kind=gda", "--save-every=0.1", "--kafka-config", write_kafka_config(directory)

    with contextlib.ExitStack() as stack:
        stream = TopicSet(cluster.address, partitions=2 * worker_count)
        topics = stream.topics.labels, stream.topics.input
        workers = []
        for index in range(worker_count):
            worker = WorkerProcess(stream, directory / f"{index}.model", *options)
            workers.append(stack.enter_context(worker))
            # On the local broker, two nearly simultaneous joins of a new group can both hang.
            if isinstance(cluster, LocalBroker):
                worker.wait_for_metrics(ready=1)
        # Every worker first learns some labels. Before that, "word" would be a valid input value.
        stream.publish_records(stream.topics.labels, records[: boundaries[0]])
        for worker in workers:
            worker.wait_for_metrics(labels_total=1)
        stream.publish_records(stream.topics.input, records[: boundaries[0]])
        for fault, (start, stop) in zip(faults, itertools.pairwise(boundaries), strict=True):
            target = rng.choice(workers)
            target.wait_for_saved_offset(start)
            target.wait_for_metrics(ready=1)
            if isinstance(cluster, ApacheKafka) and fault in BROKER_FAULTS:
                with publish_in_background(stream, records[start:stop], *topics):
                    BROKER_FAULTS[fault](cluster, stream)
                continue
            with suspend_workers([target]):  # so that the fault occurs during a backlog
                for topic in topics:
                    stream.publish_records(topic, records[start:stop])
            time.sleep(rng.uniform(0, 0.25))
            if fault == "kill":
                kill_and_restart_worker(target, restore_offsets)
            elif fault == "suspend":
                expire_session(target)
            else:
                assert isinstance(cluster, LocalBroker)
                restart_local_broker(cluster, workers)

        for worker in workers:
            worker.wait_for_saved_offset(record_count)
        wait_for_commits(stream, workers, record_count)
        nonzero_exit_codes = sum(worker.terminate() != 0 for worker in workers)
        return _count_violations(
            stream, records, [worker.path for worker in workers], nonzero_exit_codes
        )


def wait_for_commits(
    stream: TopicSet, workers: Sequence[WorkerProcess], offset_sum: int, group_suffix: str = ""
) -> None:
    """Wait until the group's committed offsets add up to `offset_sum`. Raise if a worker exits."""
    wait_until(
        lambda: (
            all(worker.get_metrics() for worker in workers)
            and stream.sum_committed_offsets(group_suffix) >= offset_sum
        ),
        f"{offset_sum} committed records",
    )


def kill_and_restart_worker(worker: WorkerProcess, restore_offsets: bool) -> None:
    worker.kill()
    if not restore_offsets:
        model = streamgen.load(worker.path)
        model.metadata.clear()
        model.save(worker.path)
    worker.start()


def expire_session(worker: WorkerProcess) -> None:
    """Suspend `worker` until the coordinator has removed it from the group."""
    with suspend_workers([worker]):
        time.sleep(SESSION_TIMEOUT_SECONDS + 1)


def restart_local_broker(broker: LocalBroker, workers: Sequence[WorkerProcess]) -> None:
    with suspend_workers(workers):  # the local broker loses records that arrive during shutdown
        broker.stop()
    time.sleep(1)
    broker.start()


def restart_each_broker(cluster: ApacheKafka, stream: TopicSet) -> None:
    for broker_id in BROKER_IDS:
        cluster.stop_nodes(broker_id)
        cluster.restore_brokers()


def kill_labels_leader(cluster: ApacheKafka, stream: TopicSet) -> None:
    leader_id = cluster.get_leader_id(stream.topics.labels)
    cluster.kill_nodes(leader_id)
    wait_until(lambda: cluster.get_leader_id(stream.topics.labels) != leader_id, "a new leader")
    cluster.restore_brokers()


def elect_preferred_leaders(cluster: ApacheKafka, stream: TopicSet) -> None:
    topic = stream.topics.labels
    preferred_id = cluster.describe_partitions(topic)[0]["replica_nodes"][0]
    cluster.stop_nodes(preferred_id)  # so that the election changes the leader
    cluster.restore_brokers()
    cluster.elect_preferred_leaders()
    wait_until(lambda: cluster.get_leader_id(topic) == preferred_id, "the preferred leader")
    time.sleep(2)


BROKER_FAULTS: dict[str, Callable[[ApacheKafka, TopicSet], None]] = {
    "rolling restart": restart_each_broker,
    "SIGKILL of the labels topic's leader": kill_labels_leader,
    "preferred-leader election": elect_preferred_leaders,
}


@contextlib.contextmanager
def publish_in_background(
    stream: TopicSet, records: Iterable[GeneratedRecord], *topics: str
) -> Iterator[None]:
    """Publish `records` to each topic: 100 per second during the block, then the remainder."""
    block_exited = threading.Event()

    def throttle_records() -> Iterator[GeneratedRecord]:
        for record in records:
            block_exited.wait(_BACKGROUND_INTERVAL_SECONDS)
            yield record

    with ThreadPoolExecutor() as executor:
        futures = [
            executor.submit(stream.publish_records, topic, throttle_records()) for topic in topics
        ]
        try:
            yield
        finally:
            block_exited.set()
        for future in futures:
            future.result()


def _count_violations(
    stream: TopicSet, records: list[GeneratedRecord], paths: list[Path], nonzero_exit_codes: int
) -> ChaosResult:
    valid_records = [record for record in records if isinstance(record, dict)]
    offline_model = streamgen.GDA()
    for record in valid_records:
        offline_model.learn_one({"a": record["a"], "b": record["b"]}, record["label"])
    replicas = [streamgen.load(path) for path in paths]
    for replica in replicas:
        replica.metadata.clear()

    scored_ids = [prediction["id"] for prediction in stream.read_values(stream.topics.output)]
    invalid_locations = {
        (topic, message.partition, message.offset)
        for topic in (stream.topics.input, stream.topics.labels)
        for message in stream.read_messages(topic)
        if message.value in INVALID_RECORDS
    }
    if len(invalid_locations) != 2 * (len(records) - len(valid_records)):
        raise RuntimeError("the broker itself has lost or duplicated records")
    rejected_locations = {
        (dead_letter["topic"], dead_letter["partition"], dead_letter["offset"])
        for dead_letter in stream.read_values(stream.topics.dead_letter)
    }
    return ChaosResult(
        replicas_differing_from_offline_model=sum(
            model_file.serialize_model(replica) != model_file.serialize_model(offline_model)
            for replica in replicas
        ),
        inputs_without_prediction=len({record["id"] for record in valid_records} - set(scored_ids)),
        invalid_records_without_dead_letter=len(invalid_locations - rejected_locations),
        nonzero_exit_codes=nonzero_exit_codes,
        duplicate_predictions=len(scored_ids) - len(set(scored_ids)),
    )
