"""Feedback by id on Apache Kafka: its CPU cost, its latency with a large index, and spam accuracy.

python -m benchmarks.feedback [cost] [large_index] [regimes]
"""

import base64
import contextlib
import json
import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import numpy as np

import streamgen
from benchmarks.harness import load_mail_stream, print_table
from benchmarks.kafka_harness import (
    JsonRecord,
    create_topics,
    load_mail_records,
    load_sensor_records,
    repeat_records,
    run_benchmarks,
)
from streamgen.consumers.kafka import Status, Worker
from streamgen.consumers.kafka.client import ClientFactory, Producer
from tests.spam import regimes
from tests.support.apache_kafka import ApacheKafka
from tests.support.chaos import publish_in_background
from tests.support.processes import WorkerProcess
from tests.support.streams import TopicSet
from tests.support.waiting import TIMEOUT_SECONDS

#: "Buttons": users report a fraction of the errors. "Sparse": random messages get a label.
type Regime = Literal["Buttons", "Sparse"]

REPEAT_COUNT = 3
INITIAL_LABEL_COUNT = 2_000
STEP_MESSAGE_COUNT = 100
STEP_SECONDS = 1.0
ERROR_REPORT_PROBABILITY = 0.3
SPARSE_LABEL_PROBABILITY = 0.05


def generate_inputs(records: list[JsonRecord], start: int, stop: int) -> Iterator[JsonRecord]:
    """Cycle through `records` without their labels, with the ids `range(start, stop)`."""
    samples = [{name: record[name] for name in record if name != "label"} for record in records]
    for record_id, sample in enumerate(repeat_records(samples, stop - start), start):
        yield sample | {"id": record_id}


def create_feedback_topic(stream: TopicSet) -> str:
    topic = f"{stream.group}-feedback"
    stream.create_topic(topic)
    return topic


def measure_scoring_rate(
    cluster: ApacheKafka,
    model_type: str,
    records: list[JsonRecord],
    input_count: int,
    has_feedback: bool,
) -> float:
    """Return predictions per CPU-second of the worker process, after the first tenth."""
    with create_topics(cluster, partitions=3) as (stream, directory):
        options = ["--kind", model_type]
        if has_feedback:
            options += ["--feedback", create_feedback_topic(stream)]
        stream.publish_records(stream.topics.labels, records[:INITIAL_LABEL_COUNT])
        stream.publish_records(stream.topics.input, generate_inputs(records, 0, input_count))
        with WorkerProcess(stream, directory / "model", *options) as worker:
            initial = worker.wait_for_metrics(verdicts_total=input_count // 10)
            final = worker.wait_for_metrics(verdicts_total=input_count)
    cpu_seconds = final["process_cpu_seconds_total"] - initial["process_cpu_seconds_total"]
    return (final["verdicts_total"] - initial["verdicts_total"]) / cpu_seconds


def benchmark_cost(cluster: ApacheKafka) -> None:
    """Compare scoring with and without `--feedback`, each as the best of interleaved runs."""

    def generate_rows() -> Iterator[list[str]]:
        for model_type, records, input_count in (
            ("gda", load_sensor_records("occupancy"), 400_000),
            ("spam", load_mail_records(), 40_000),
        ):
            rounds = [
                [
                    measure_scoring_rate(cluster, model_type, records, input_count, has_feedback)
                    for has_feedback in (False, True)
                ]
                for _ in range(REPEAT_COUNT)
            ]
            base_rate, rate = np.max(rounds, axis=0)
            yield [model_type, f"{base_rate:,.0f}", f"{rate:,.0f}", f"{rate / base_rate:.0%}"]

    header = ["Predictions per CPU-second", "Without `--feedback`", "With it", "Ratio"]
    print_table(header, generate_rows())


def benchmark_large_index(
    cluster: ApacheKafka, input_count: int = 5_000_000, sample_count: int = 200
) -> None:
    """Time feedback for random ids among all earlier inputs, during 100 new inputs per second."""
    records, rng = load_sensor_records("occupancy"), random.Random(0)

    def measure_latency(
        producer: Producer, topic: str, worker: WorkerProcess, id_count: int
    ) -> float:
        label_count = worker.get_metrics()["labels_total"]
        feedback = {"id": rng.randrange(id_count), "label": 1}
        time.sleep(rng.random() / 20)
        start_time = time.monotonic()
        producer.send_record(topic, json.dumps(feedback).encode(), None).wait(TIMEOUT_SECONDS)
        worker.wait_for_metrics(labels_total=label_count + 1)
        return time.monotonic() - start_time

    def generate_rows() -> Iterator[list[str]]:
        with (
            create_topics(cluster, partitions=3) as (stream, directory),
            contextlib.ExitStack() as stack,
        ):
            stream.publish_records(stream.topics.labels, records[:INITIAL_LABEL_COUNT])
            topic, input_topic = create_feedback_topic(stream), stream.topics.input
            worker = WorkerProcess(stream, directory / "model", "--kind=gda", "--feedback", topic)
            stack.enter_context(worker)
            producer = ClientFactory(stream.address, None).create_producer(linger_ms=0)
            stack.callback(producer.close)
            chunk_size = input_count // 5
            for stop in range(chunk_size, input_count + 1, chunk_size):
                stream.publish_records(
                    input_topic, generate_inputs(records, stop - chunk_size, stop)
                )
                worker.wait_for_metrics(verdicts_total=stop)
                if stop not in (chunk_size, input_count):
                    continue
                with publish_in_background(stream, generate_inputs(records, -4000, 0), input_topic):
                    latencies = [
                        measure_latency(producer, topic, worker, stop) for _ in range(sample_count)
                    ]
                metrics = worker.get_metrics()
                yield [
                    f"{stop:,}",
                    f"{metrics['process_resident_memory_bytes'] / 1e6:.0f}",
                    f"{metrics['index_bytes'] / stop:.0f}",
                    *(f"{1000 * seconds:.0f}" for seconds in np.quantile(latencies, [0.5, 0.99])),
                ]

    header = ["Inputs", "Memory, MB", "Index, bytes per input", "Feedback to effect: median, ms"]
    print_table([*header, "99th percentile"], generate_rows())


def encode_mail_input(record_id: int, message: str | bytes) -> bytes:
    if isinstance(message, str):
        return json.dumps({"id": record_id, "text": message}).encode()
    return json.dumps({"id": record_id, "raw_b64": base64.b64encode(message).decode()}).encode()


def get_feedback_probability(regime: Regime, is_spam: bool, verdict: str) -> float:
    if regime == "Sparse":
        return SPARSE_LABEL_PROBABILITY
    return ERROR_REPORT_PROBABILITY if is_spam != (verdict == "spam") else 0


def replay_mail_stream(
    cluster: ApacheKafka, name: str, regime: Regime, has_pseudo_labels: bool
) -> list[float]:
    """Send the stream in steps, each with the feedback on the previous one. Return the metrics.

    A verdict without feedback can become a pseudo-label one step after that.
    """
    messages, rng, model = load_mail_stream(name), random.Random(0), streamgen.SpamFilter()
    warmup_count, feedback_count = regimes.WARM_UP, 0
    outcomes = [(y, "") for _, y in messages[:warmup_count]]
    for x, y in messages[:warmup_count]:
        model.learn_one(x, y)
    with create_topics(cluster) as (stream, directory), contextlib.ExitStack() as stack:
        feedback_topic = create_feedback_topic(stream)
        worker = Worker(
            directory / "model",
            model,
            bootstrap_servers=stream.address,
            topics=stream.topics,
            group=stream.group,
            feedback=feedback_topic,
            confirm_after=2 * STEP_SECONDS if has_pseudo_labels else "off",
        )
        stack.enter_context(worker).wait(lambda status: status.ready, TIMEOUT_SECONDS)
        producer = stack.enter_context(ClientFactory(stream.address, None).create_producer())
        consumer = stack.enter_context(stream.open_consumer(stream.topics.output))

        def has_learned_feedback(status: Status) -> bool:
            return status.learned == feedback_count

        for start in range(warmup_count, len(messages), STEP_MESSAGE_COUNT):
            deadline = time.monotonic() + STEP_SECONDS
            step = messages[start : start + STEP_MESSAGE_COUNT]
            for record_id, (x, _) in enumerate(step, start):
                producer.send(stream.topics.input, encode_mail_input(record_id, x))
            outcomes += [(y, json.loads(next(consumer).value)["prediction"]) for _, y in step]
            for record_id in range(max(start - STEP_MESSAGE_COUNT, warmup_count), start):
                y, verdict = outcomes[record_id]
                if rng.random() < get_feedback_probability(regime, y, verdict):
                    producer.send(
                        feedback_topic, json.dumps({"id": record_id, "label": y}).encode()
                    )
                    feedback_count += 1
            worker.wait(has_learned_feedback, TIMEOUT_SECONDS)
            time.sleep(max(deadline - time.monotonic(), 0))
    miss_rate = float(np.mean([verdict == "ham" for y, verdict in outcomes[warmup_count:] if y]))
    verdict_rates = regimes.compute_verdict_rates(outcomes)
    return [*verdict_rates, 100 * miss_rate, feedback_count, worker.status.confirmations]


def benchmark_regimes(cluster: ApacheKafka) -> None:
    """Report the means over all mail streams, with and without pseudo-labels."""

    def measure_row(regime: Regime, has_pseudo_labels: bool) -> list[str]:
        with ThreadPoolExecutor(len(regimes.STREAMS)) as executor:
            futures = [
                executor.submit(replay_mail_stream, cluster, name, regime, has_pseudo_labels)
                for name in regimes.STREAMS
            ]
        means = np.mean([future.result() for future in futures], axis=0)
        cells = (
            f"{mean:.{digits}f}" for mean, digits in zip(means, (1, 2, 1, 1, 0, 0), strict=True)
        )
        return [regime + ("" if has_pseudo_labels else ", `--confirm-after off`"), *cells]

    names: list[Regime] = ["Buttons", "Sparse"]
    rows = (measure_row(regime, enabled) for regime in names for enabled in (True, False))
    rates = ["Spam caught, %", "Ham called spam", "Ham called unsure", "Spam called ham"]
    print_table(["Through the worker", *rates, "Feedback", "Confirmations"], rows)


if __name__ == "__main__":
    run_benchmarks(
        cost=benchmark_cost, large_index=benchmark_large_index, regimes=benchmark_regimes
    )
