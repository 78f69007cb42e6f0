"""Shared benchmark utilities: CPU timing, training loops and table output."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tests.corpora import get_data_directory as get_data_directory
from tests.corpora import load_mail_stream as load_mail_stream
from tests.corpora import load_sensor_stream as load_sensor_stream


def measure_cpu_seconds(workload: Callable[[], object], repeats: int = 3) -> float:
    """Return the minimum CPU time of `repeats` calls of `workload`, summed over all threads."""
    durations = []
    for _ in range(repeats):
        start_time = time.process_time()
        workload()
        durations.append(time.process_time() - start_time)
    return min(durations)


def compare_cpu_seconds(*workloads: Callable[[], object], repeats: int = 3) -> list[float]:
    """Return each workload's minimum CPU time. Runs are interleaved to equalize machine load."""
    rounds = [[measure_cpu_seconds(workload, 1) for workload in workloads] for _ in range(repeats)]
    return [min(durations) for durations in zip(*rounds, strict=True)]


def learn_each(model: Any, stream: Iterable[tuple[Any, Any]]) -> None:
    for x, y in stream:
        model.learn_one(x, y)


def test_then_train(model: Any, stream: Iterable[tuple[Any, Any]]) -> None:
    for x, y in stream:
        model.predict_proba_one(x)
        model.learn_one(x, y)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, flushing each row as `rows` yields it."""
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
