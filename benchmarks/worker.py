"""The Kafka worker on Apache Kafka: throughput, scaling, latency, idle CPU and memory.

python -m benchmarks.worker [throughput] [scaling] [latency] [memory] [end_to_end]
"""

import base64
import contextlib
import itertools
import json
import re
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from kafka import KafkaConsumer, TopicPartition

import streamgen
from benchmarks.harness import get_data_directory, print_table
from benchmarks.kafka_baseline import run_river_baseline
from benchmarks.kafka_harness import (
    JsonRecord,
    create_topics,
    load_mail_records,
    load_sensor_records,
    repeat_records,
    run_benchmarks,
)
from streamgen.consumers.kafka import Worker
from streamgen.consumers.kafka.client import ClientFactory
from tests.support.apache_kafka import ApacheKafka
from tests.support.processes import STREAMGEN_COMMAND, WorkerProcess, suspend_workers
from tests.support.streams import TopicSet

#: Consumes a number of labels and a number of inputs with a model of the given type.
type WorkerLoop = Callable[[TopicSet, Path, str, int, int], None]

REPEAT_COUNT = 3
WARMUP_RECORD_COUNT = 2_000
IDLE_SECONDS = 10
CPU_METRIC = "process_cpu_seconds_total"


class Workload(NamedTuple):
    name: str
    model_type: str
    records: list[JsonRecord]
    publish_records: Callable[[TopicSet, str, Iterable[JsonRecord]], object]


def publish_raw_mail(stream: TopicSet, topic: str, records: Iterable[JsonRecord]) -> None:
    """Publish each message as the value, with its id and label in headers."""
    with ClientFactory(stream.address, None).create_producer() as producer:
        for record in records:
            headers = [(name, str(record[name]).encode()) for name in ("id", "label")]
            producer.send(topic, base64.b64decode(record["raw_b64"]), headers=headers)


def run_worker(
    stream: TopicSet, directory: Path, model_type: str, label_count: int, input_count: int
) -> None:
    with Worker(
        directory / "model",
        streamgen.estimator_class(model_type)(),
        bootstrap_servers=stream.address,
        topics=stream.topics,
        group=stream.group,
    ) as worker:
        worker.wait(
            lambda status: status.scored == input_count and status.learned == label_count, 600
        )


def measure_throughput(
    cluster: ApacheKafka, loop: WorkerLoop, workload: Workload, label_count: int, input_count: int
) -> float:
    """Return records per CPU-second of all threads, including connecting and the final save."""
    with create_topics(cluster) as (stream, directory):
        for topic, count in (stream.topics.labels, label_count), (stream.topics.input, input_count):
            workload.publish_records(stream, topic, repeat_records(workload.records, count))
        start_time = time.process_time()
        loop(stream, directory, workload.model_type, label_count, input_count)
        return (label_count + input_count) / (time.process_time() - start_time)


def benchmark_throughput(cluster: ApacheKafka) -> None:
    """Compare with the baseline. Runs are interleaved, and each side's best is reported."""

    def generate_rows() -> Iterator[list[object]]:
        mail, readings = 2 * load_mail_records(), 10 * load_sensor_records("occupancy")
        for workload in [
            Workload("spamassassin, raw", "spam", mail, publish_raw_mail),
            Workload("spamassassin, base64 in JSON", "spam", mail, TopicSet.publish_records),
            Workload("occupancy (gda)", "gda", readings, TopicSet.publish_records),
        ]:
            input_count = len(workload.records)
            measure_throughput(cluster, run_worker, workload, WARMUP_RECORD_COUNT, 100)
            for label_count in (input_count, input_count // 10):
                rounds = [
                    [
                        measure_throughput(cluster, loop, workload, label_count, input_count)
                        for loop in (run_worker, run_river_baseline)
                    ]
                    for _ in range(REPEAT_COUNT)
                ]
                rate, baseline_rate = np.max(rounds, axis=0)
                cells = f"{rate:,.0f}", f"{baseline_rate:,.0f}", f"{rate / baseline_rate:.1f}x"
                yield [workload.name, f"{label_count:,} + {input_count:,}", *cells]

    header = ["Stream", "Labels + inputs", "Records per CPU-second"]
    print_table([*header, "confluent-kafka and river", "Ratio"], generate_rows())


def measure_group_throughput(
    cluster: ApacheKafka, worker_count: int, input_count: int = 300_000
) -> tuple[float, float]:
    """Return a group's predictions per second, and per CPU-second of its workers."""
    records = load_sensor_records("occupancy")
    with (
        create_topics(cluster, partitions=4) as (stream, directory),
        contextlib.ExitStack() as stack,
    ):
        stream.publish_records(stream.topics.labels, records)
        paths = [directory / f"{index}.model" for index in range(worker_count)]
        workers = [
            stack.enter_context(WorkerProcess(stream, path, "--kind=adaptive-gda"))
            for path in paths
        ]

        def sum_metric(name: str) -> float:
            return sum(worker.get_metrics()[name] for worker in workers)

        for worker in workers:
            worker.wait_for_metrics(ready=1)
        while not all(worker.get_metrics()["verdicts_total"] for worker in workers):
            stream.publish_records(stream.topics.input, records[:100])  # loads the kernels
        time.sleep(2)
        initial_count, initial_cpu_seconds = sum_metric("verdicts_total"), sum_metric(CPU_METRIC)
        with suspend_workers(workers):  # builds up a backlog
            stream.publish_records(stream.topics.input, repeat_records(records, input_count))
        start_time = time.monotonic()
        while sum_metric("verdicts_total") < initial_count + input_count:
            time.sleep(0.1)
        seconds = time.monotonic() - start_time
        return input_count / seconds, input_count / (sum_metric(CPU_METRIC) - initial_cpu_seconds)


def benchmark_scaling(cluster: ApacheKafka) -> None:
    single_rate, single_cpu_rate = measure_group_throughput(cluster, worker_count=1)
    pair_rate, pair_cpu_rate = measure_group_throughput(cluster, worker_count=2)
    print_table(
        ["Workers", "Predictions per second (adaptive-gda)", "Per worker CPU-second", "Ratio"],
        [
            [1, f"{single_rate:,.0f}", f"{single_cpu_rate:,.0f}", ""],
            [2, f"{pair_rate:,.0f}", f"{pair_cpu_rate:,.0f}", f"{pair_rate / single_rate:.2f}x"],
        ],
    )


def measure_latencies(
    stream: TopicSet, records: list[JsonRecord], pair_count: int, pairs_per_second: int
) -> tuple[float, float]:
    """Send each record as a label and as an input, and time the output that a consumer receives.

    Return the 99th percentiles, in seconds, from an input to its prediction, and from a label to
    the first prediction of a model that has learned it.
    """
    send_times: list[float] = []
    receive_times: list[float] = []
    predictions: list[dict[str, Any]] = []

    def receive_predictions(consumer: KafkaConsumer) -> None:
        while len(predictions) < pair_count:
            for message in itertools.chain(*consumer.poll().values()):
                receive_times.append(time.monotonic())
                predictions.append(json.loads(message.value))
            time.sleep(0.002)

    initial_label_count = len(stream.read_messages(stream.topics.labels))
    with (
        stream.open_consumer(stream.topics.output) as consumer,
        ClientFactory(stream.address, {"linger_ms": 5}).create_producer() as producer,
    ):
        for partition, end_offset in consumer.end_offsets(list(consumer.assignment())).items():
            consumer.seek(partition, end_offset)
        receiver = threading.Thread(target=receive_predictions, args=[consumer], daemon=True)
        receiver.start()
        start_time = time.monotonic()
        for index, record in enumerate(repeat_records(records, pair_count)):
            time.sleep(max(start_time + index / pairs_per_second - time.monotonic(), 0))
            value = json.dumps({**record, "id": f"timed-{index}"}).encode()
            send_times.append(time.monotonic())
            producer.send(stream.topics.labels, value)
            producer.send(stream.topics.input, value)
        receiver.join()

    learned_counts = (
        np.array([body["labels_learned"] for body in predictions]) - initial_label_count
    )
    first_indices = np.searchsorted(learned_counts, np.arange(1, learned_counts[-1] + 1))
    input_latencies = np.array(receive_times) - send_times
    label_latencies = np.array(receive_times)[first_indices] - send_times[: len(first_indices)]
    return float(np.percentile(input_latencies, 99)), float(np.percentile(label_latencies, 99))


def measure_idle_cpu_fraction(worker: WorkerProcess) -> float:
    time.sleep(2)
    initial_cpu_seconds = worker.get_metrics()[CPU_METRIC]
    time.sleep(IDLE_SECONDS)
    return (worker.get_metrics()[CPU_METRIC] - initial_cpu_seconds) / IDLE_SECONDS


def benchmark_latency(cluster: ApacheKafka) -> None:
    def measure_row(model_type: str, records: list[JsonRecord]) -> list[str]:
        with (
            create_topics(cluster) as (stream, directory),
            WorkerProcess(stream, directory / "worker.model", "--kind", model_type) as worker,
        ):
            for topic in (stream.topics.labels, stream.topics.input):
                stream.publish_records(topic, records[:WARMUP_RECORD_COUNT])
            worker.wait_for_metrics(
                verdicts_total=WARMUP_RECORD_COUNT, labels_total=WARMUP_RECORD_COUNT, ready=1
            )
            # 35 seconds, so that the measurement includes a checkpoint.
            latencies = measure_latencies(stream, records, pair_count=17_500, pairs_per_second=500)
            idle_fraction = measure_idle_cpu_fraction(worker)
        cells = (f"{seconds * 1000:.0f} ms" for seconds in latencies)
        return [model_type, *cells, f"{idle_fraction:.1%}"]

    workloads = [("spam", load_mail_records()), ("adaptive-gda", load_sensor_records("occupancy"))]
    header = ["At 500 inputs and 500 labels per second", "Input to prediction, p99"]
    header += ["Label to effect, p99", "CPU when idle"]
    print_table(header, itertools.starmap(measure_row, workloads))


def benchmark_memory(
    cluster: ApacheKafka, round_count: int = 20, round_size: int = 125_000
) -> None:
    """Report resident memory over `round_count` rounds of `round_size` labels and inputs each."""
    values = [json.dumps(record).encode() for record in load_sensor_records("occupancy")]

    def generate_rows() -> Iterator[list[str]]:
        with (
            create_topics(cluster) as (stream, directory),
            WorkerProcess(stream, directory / "worker.model", "--kind", "gda") as worker,
            ClientFactory(stream.address, None).create_producer() as producer,
            stream.create_admin() as admin,
        ):
            topics = stream.topics
            for round_number in range(1, round_count + 1):
                for value in repeat_records(values, round_size):
                    producer.send(topics.labels, value, partition=0)
                    producer.send(topics.input, value, partition=0)
                count = round_number * round_size
                metrics = worker.wait_for_metrics(labels_total=count, verdicts_total=count)
                names = topics.labels, topics.input, topics.output
                admin.delete_records({TopicPartition(name, 0): count for name in names})  # for disk
                if round_number % 2 == 0:
                    megabytes = metrics["process_resident_memory_bytes"] / 1e6
                    yield [f"{2 * count:,}", f"{megabytes:.0f}"]

    print_table(["Records (gda)", "Resident MB"], generate_rows())


def benchmark_end_to_end(cluster: ApacheKafka) -> None:
    """Run `streamgen publish` for both topics and then `streamgen serve`, as a user would."""

    def measure_row(model_type: str, file_name: str, record_count: int) -> list[str]:
        with create_topics(cluster, partitions=3) as (stream, directory):
            for topic in (stream.topics.labels, stream.topics.input):
                command = [*STREAMGEN_COMMAND, "publish", str(get_data_directory() / file_name)]
                command += ["--bootstrap-servers", stream.address, "--topic", topic]
                subprocess.run(command, check=True, capture_output=True)
            with WorkerProcess(stream, directory / "worker.model", "--kind", model_type) as worker:
                start_time = time.monotonic()
                metrics = worker.wait_for_metrics(
                    verdicts_total=record_count, labels_total=record_count
                )
                rate = 2 * record_count / (time.monotonic() - start_time)
                worker.terminate()
                (accuracy,) = re.findall(r"test-then-train accuracy (\S+)", worker.log)
        names = "labels_total", "verdicts_total", "dead_letters_total"
        counts = (f"{metrics[name]:,.0f}" for name in names)
        return [file_name, model_type, *counts, accuracy, f"{rate:,.0f}"]

    workloads = [
        ("spam", "mail/spamassassin.jsonl.gz", len(load_mail_records())),
        ("adaptive-gda", "sensor/occupancy.csv.gz", len(load_sensor_records("occupancy"))),
    ]
    header = ["Published file", "Model", "Labels", "Predictions", "Dead letters", "Accuracy"]
    header += ["Records per second, with start-up"]
    print_table(header, itertools.starmap(measure_row, workloads))


if __name__ == "__main__":
    run_benchmarks(
        throughput=benchmark_throughput,
        scaling=benchmark_scaling,
        latency=benchmark_latency,
        memory=benchmark_memory,
        end_to_end=benchmark_end_to_end,
    )
