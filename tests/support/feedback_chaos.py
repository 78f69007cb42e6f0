"""The chaos test for feedback by id, some of which is early, duplicated or for an unknown id."""

import contextlib
import itertools
import random
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import streamgen
from streamgen.consumers.kafka import LocalBroker
from streamgen.persistence import model_file
from tests.support import chaos
from tests.support.apache_kafka import ApacheKafka
from tests.support.processes import WorkerProcess
from tests.support.streams import TopicSet

_EARLY_FRACTION = 0.05
_DUPLICATE_FRACTION = 0.05
_UNKNOWN_FRACTION = 0.002


@dataclass
class FeedbackChaosResult:
    """Counts of violated guarantees, except for `duplicate_joins`, which are allowed."""

    replicas_differing_from_offline_model: int = 0
    replicas_differing_from_first_replica: int = 0
    unknown_ids_without_dead_letter: int = 0
    unexpected_dead_letters: int = 0
    duplicate_joins: int = 0


def run_feedback_chaos_test(
    cluster: ApacheKafka | LocalBroker,
    directory: Path,
    record_count: int,
    worker_count: int,
    kill_count: int,
) -> FeedbackChaosResult:
    """Publish `record_count` inputs and their feedback, in chunks with one fault each."""
    rng = random.Random(15)
    levels = [rng.randrange(3) for _ in range(record_count)]
    inputs = [
        {"id": f"r{index}", "a": rng.gauss(level, 1), "b": rng.gauss(-level, 2)}
        for index, level in enumerate(levels)
    ]
    labels = [{"id": f"r{index}", "label": "lmh"[level]} for index, level in enumerate(levels)]
    faults = ["kill"] * kill_count + ["disk loss", "suspend"]
    faults += list(chaos.BROKER_FAULTS) if isinstance(cluster, ApacheKafka) else []
    rng.shuffle(faults)
    boundaries = [record_count * index // len(faults) for index in range(len(faults) + 1)]

    stream = TopicSet(cluster.address, partitions=2 * worker_count)
    feedback_topic = f"{stream.group}-feedback"
    stream.create_topic(feedback_topic, worker_count)
    options = ["--kind=gda", "--save-every=0.5", "--feedback-wait=20s"]
    options += ["--feedback", feedback_topic, "--kafka-config", chaos.write_kafka_config(directory)]
    unknown_count = feedback_count = 0
    with contextlib.ExitStack() as stack:
        workers = []
        for index in range(worker_count):
            path = directory / f"disk{index}" / "gda.model"
            path.parent.mkdir()
            workers.append(stack.enter_context(WorkerProcess(stream, path, *options)))
        for fault, (start, stop) in zip(faults, itertools.pairwise(boundaries), strict=True):
            feedback = labels[start:stop]
            feedback += rng.sample(labels[:stop], int(_DUPLICATE_FRACTION * len(feedback)))
            for _ in range(1 + int(_UNKNOWN_FRACTION * len(feedback))):
                feedback.append({"id": f"unknown{unknown_count}", "label": "l"})
                unknown_count += 1
            rng.shuffle(feedback)
            feedback_count += len(feedback)
            early_count, target = int(_EARLY_FRACTION * len(feedback)), rng.choice(workers)
            target.wait_for_metrics(ready=1)
            stream.publish_records(feedback_topic, feedback[:early_count])
            time.sleep(0.5)
            stream.publish_records(stream.topics.input, inputs[start:stop])
            if isinstance(cluster, ApacheKafka) and fault in chaos.BROKER_FAULTS:
                with chaos.publish_in_background(stream, feedback[early_count:], feedback_topic):
                    chaos.BROKER_FAULTS[fault](cluster, stream)
                continue
            stream.publish_records(feedback_topic, feedback[early_count:])
            time.sleep(rng.uniform(0, 1))
            _inject_worker_fault(target, fault)

        chaos.wait_for_commits(stream, workers, feedback_count, group_suffix=".feedback")
        join_count = len(stream.read_messages(stream.topics.labels))
        for worker in workers:
            worker.wait_for_saved_offset(join_count)

    replicas = [streamgen.load(worker.path) for worker in workers]
    for replica in replicas:
        replica.metadata.clear()
    dead_letters = stream.read_values(stream.topics.dead_letter)
    unknown_locations = [
        (dead_letter["partition"], dead_letter["offset"])
        for dead_letter in dead_letters
        if "is unknown" in dead_letter["reason"]
    ]
    serialized_replicas = set(map(model_file.serialize_model, replicas))
    return FeedbackChaosResult(
        replicas_differing_from_offline_model=_count_differing_replicas(replicas, inputs, labels),
        replicas_differing_from_first_replica=len(serialized_replicas) - 1,
        unknown_ids_without_dead_letter=unknown_count - len(set(unknown_locations)),
        unexpected_dead_letters=len(dead_letters) - len(unknown_locations),
        duplicate_joins=join_count - (feedback_count - unknown_count),
    )


def _inject_worker_fault(worker: WorkerProcess, fault: str) -> None:
    if fault == "suspend":
        chaos.expire_session(worker)
        return
    worker.kill()
    if fault == "disk loss":
        shutil.rmtree(worker.path.parent)
        worker.path.parent.mkdir()
    worker.start()


def _count_differing_replicas(
    replicas: list[streamgen.Estimator[Any]],
    inputs: list[dict[str, Any]],
    labels: list[dict[str, str]],
) -> int:
    """Compare with an offline fit, up to rounding: the replicas learn in another order."""
    samples = [{"a": record["a"], "b": record["b"]} for record in inputs]
    offline_model = streamgen.GDA()
    offline_model.learn_many(samples, [record["label"] for record in labels])
    expected = offline_model.predict_proba_many(samples[:100])
    return sum(
        replica.class_counts != offline_model.class_counts
        or not np.allclose(replica.predict_proba_many(samples[:100]), expected, atol=1e-9, rtol=0)
        for replica in replicas
    )
