"""AdaptiveGDA: accuracy in each evaluation regime, speed, robustness, novelty and memory."""

import json
import time
import tracemalloc
from collections.abc import Callable, Iterator
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

import numpy as np
from click.testing import CliRunner
from river import datasets, forest
from river.datasets import synth
from river.dummy import NoChangeClassifier
from sklearn.datasets import load_iris

from benchmarks.harness import print_table, test_then_train
from streamgen import GDA, AdaptiveGDA
from streamgen.consumers.cli import main as cli
from tests.adaptive.regimes import REGIMES
from tests.corpora import (
    compute_hits_and_losses,
    get_data_directory,
    list_stream_names,
    load_peer_scores,
    load_sensor_stream,
)

type Stream = list[tuple[dict[Any, float], Any]]
type TableRows = Iterator[list[str]]

#: AdaptiveGDA first, then the river forests that it is compared with.
MODEL_FACTORIES: dict[str, Callable[[], Any]] = {
    "AdaptiveGDA": AdaptiveGDA,
    "ARF": lambda: forest.ARFClassifier(n_models=10, seed=1),
    "AMF": lambda: forest.AMFClassifier(n_estimators=10, seed=1),
}
OUTLIER_VALUE = 1e12
RECOVERY_ROW_COUNT = 500
ROBUSTNESS_ROW_COUNT = 3000
TIMING_CHUNK_ROW_COUNT = 1000


class Perturbation(NamedTuple):
    name: str
    stream: Stream
    first_scored_row: int


def measure_regime_accuracy(streams: dict[str, Stream]) -> TableRows:
    """Yield a column for each regime, and a last one for "at once" with `label_delay=0`."""
    evaluators = [*REGIMES.values(), REGIMES["at once"]]
    label_delays = [None] * len(REGIMES) + [0]

    def evaluate_model(create_model: Callable[[float | None], Any]) -> np.ndarray:
        """Return [accuracy or confidence, stream, column], in percent."""
        results = [
            [
                evaluate(create_model(label_delay), stream)
                for evaluate, label_delay in zip(evaluators, label_delays, strict=True)
            ]
            for stream in streams.values()
        ]
        return np.moveaxis(results, -1, 0)

    accuracies, confidences = evaluate_model(AdaptiveGDA)
    gda_accuracies, _ = evaluate_model(lambda _: GDA())
    no_change_accuracies, _ = evaluate_model(lambda _: NoChangeClassifier())
    rows = dict(zip(streams, accuracies, strict=True)) | {
        "**mean**": accuracies.mean(axis=0),
        "mean calibration error (confidence against accuracy)": abs(confidences - accuracies).mean(
            axis=0
        ),
        "minimum lead over `GDA`": (accuracies - gda_accuracies).min(axis=0),
        "`GDA`, mean": gda_accuracies.mean(axis=0),
        "repeating the last label, mean": no_change_accuracies.mean(axis=0),
    }
    for name, values in rows.items():
        yield [name, *(f"{value:.1f}" for value in values)]


def measure_mixed_log_loss() -> TableRows:
    """Compare `streamgen evaluate` on each mixed-type table with the best recorded peer."""
    peer_scores = [row for row in load_peer_scores("mixed") if "streamgen" not in row["peer"]]
    for name in list_stream_names("mixed"):
        command = ["evaluate", str(get_data_directory() / "mixed" / f"{name}.csv.gz"), "--json"]
        report = json.loads(CliRunner().invoke(cli, command).stdout)
        best = min(
            (row for row in peer_scores if row["stream"] == name),
            key=lambda row: float(row["log_loss"]),
        )
        yield [name, f"{report['log_loss']:.3f}", f"{best['log_loss']} ({best['peer']})"]


def measure_speed(streams: dict[str, Stream]) -> TableRows:
    """Time the models on alternating chunks, so that system load affects all of them equally."""
    speedups = []
    for name, stream in streams.items():
        models = [create_model() for create_model in MODEL_FACTORIES.values()]
        seconds = np.zeros(len(models))
        for start in range(0, len(stream), TIMING_CHUNK_ROW_COUNT):
            for index, model in enumerate(models):
                start_time = time.process_time()
                test_then_train(model, stream[start : start + TIMING_CHUNK_ROW_COUNT])
                seconds[index] += time.process_time() - start_time
        speedups.append(seconds[1:].min() / seconds[0])
        row_microseconds = 1e6 * seconds / len(stream)
        yield [name, *(f"{value:.1f}" for value in row_microseconds), f"{speedups[-1]:.1f}x"]
    yield ["**geometric mean**", "", "", "", f"{geometric_mean(speedups):.1f}x"]


def measure_robustness(streams: dict[str, Stream]) -> TableRows:
    """Yield the accuracy points lost to each perturbation, against the same rows unperturbed."""
    drops_by_perturbation: dict[str, dict[str, float]] = {}
    for name, full_stream in streams.items():
        stream = full_stream[:ROBUSTNESS_ROW_COUNT]
        baseline_hits, _ = compute_hits_and_losses(AdaptiveGDA(), stream)
        for perturbation in iter_perturbations(stream):
            hits, _ = compute_hits_and_losses(AdaptiveGDA(), perturbation.stream)
            drop = (baseline_hits - hits)[perturbation.first_scored_row - 1 :].mean()
            drops_by_perturbation.setdefault(perturbation.name, {})[name] = drop
    for perturbation_name, drops in drops_by_perturbation.items():
        worst = max(drops, key=drops.__getitem__)
        yield [perturbation_name, f"{fmean(drops.values()):.2f}", f"{drops[worst]:.2f} ({worst})"]


def iter_perturbations(stream: Stream) -> Iterator[Perturbation]:
    """Yield copies of `stream` with an outlier, a shift in level or scale, or swapped labels."""
    drift_row = len(stream) - 2 * RECOVERY_ROW_COUNT
    for row_name, row in {"row 1": 0, "row 2": 1, "row 10": 9, "a late row": drift_row}.items():
        perturbed, (x, y) = list(stream), stream[row]
        perturbed[row] = (dict.fromkeys(x, OUTLIER_VALUE), y)
        yield Perturbation(f"10¹² in every feature of {row_name}", perturbed, row + 1)

    head, tail = stream[:drift_row], stream[drift_row:]
    recovered_row = drift_row + RECOVERY_ROW_COUNT
    deviations = {name: float(np.std([x[name] for x, _ in stream])) for name in stream[0][0]}
    for name, (scale, shift) in {
        "level + 10 deviations": (1, 10),
        "level + 10⁶ deviations": (1, 1e6),
        "scale × 10": (10, 0),
        "scale × 1,000": (1000, 0),
        "scale ÷ 10": (0.1, 0),
        "scale ÷ 1,000": (0.001, 0),
    }.items():
        shifted = [({j: scale * x[j] + shift * deviations[j] for j in x}, y) for x, y in tail]
        yield Perturbation(name, head + shifted, recovered_row)

    labels = [y for _, y in stream]
    first, second = sorted(dict.fromkeys(labels), key=labels.count)[-2:]
    swapped = [(x, {first: second, second: first}.get(y, y)) for x, y in tail]
    yield Perturbation("the two most frequent classes swap", head + swapped, recovered_row)


def iter_untuned_streams() -> Iterator[tuple[str, Stream]]:
    """Yield the streams that were not used to choose the design or its hyperparameters."""
    X, y = load_iris(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    yield "iris", [(dict(enumerate(X[i].tolist())), int(y[i])) for i in order]
    yield "phishing", list(datasets.Phishing())
    yield "yeast, first label", [(x, y["Class1"]) for x, y in datasets.Yeast()]
    generators = {
        "SEA, with drift": synth.ConceptDriftStream(
            synth.SEA(0, 0.1, seed=1), synth.SEA(2, 0.1, seed=2), 2000, width=100, seed=3
        ),
        "Sine, reversed": synth.ConceptDriftStream(
            synth.Sine(2, seed=1, has_noise=True),
            synth.Sine(3, seed=2, has_noise=True),
            2000,
            width=100,
            seed=3,
        ),
        "Agrawal": synth.Agrawal(2, seed=1, perturbation=0.05),
        "Hyperplane": synth.Hyperplane(seed=1, mag_change=0.001),
        "LED": synth.LED(seed=1, noise_percentage=0.1, irrelevant_features=True),
        "RandomTree": synth.RandomTree(1, 2, n_classes=3, n_num_features=8, n_cat_features=0),
        "Mixed": synth.Mixed(seed=1),
        "STAGGER": synth.STAGGER(classification_function=2, seed=1),
    }
    for name, generator in generators.items():
        rows = [({j: float(x[j]) for j in x}, y) for x, y in generator.take(4000)]
        yield f"{name} (generated)", rows


def measure_untuned_accuracy() -> TableRows:
    def format_row(name: str, model_metrics: np.ndarray) -> list[str]:
        return [name, *(f"{accuracy:.1f} / {loss:.3f}" for accuracy, loss in model_metrics)]

    stream_metrics = []
    for name, stream in iter_untuned_streams():
        results = [compute_hits_and_losses(create(), stream) for create in MODEL_FACTORIES.values()]
        stream_metrics.append(np.array([(hits.mean(), losses.mean()) for hits, losses in results]))
        yield format_row(name, stream_metrics[-1])
    yield format_row("**mean**", np.mean(stream_metrics, axis=0))


def measure_novelty_rates(streams: dict[str, Stream]) -> TableRows:
    for name, stream in streams.items():
        model, novelties = AdaptiveGDA(), []
        for x, y in stream:
            novelties.append(model.novelty_one(x))
            model.learn_one(x, y)
        rates = [np.mean(np.array(novelties) > threshold) for threshold in (0.9, 0.99)]
        yield [name, *(f"{100 * rate:.1f}" for rate in rates)]
    yield ["expected on a stationary stream", "10", "1"]


def measure_memory(stream: Stream) -> TableRows:
    tracemalloc.start()
    model = AdaptiveGDA()
    for pass_count in range(1, 11):
        test_then_train(model, stream)
        if pass_count in (1, 10):
            allocated_bytes, _ = tracemalloc.get_traced_memory()
            yield [f"{pass_count * len(stream):,}", f"{allocated_bytes / 1e3:.0f}"]
    tracemalloc.stop()


def main() -> None:
    streams = {name: load_sensor_stream(name) for name in list_stream_names("sensor")}
    print_table(
        ["Accuracy %", *REGIMES, "at once, `label_delay=0`"], measure_regime_accuracy(streams)
    )
    print_table(
        ["Log loss through `evaluate`", "AdaptiveGDA", "Best peer"], measure_mixed_log_loss()
    )
    print_table(
        ["Predict + learn, µs per row", *MODEL_FACTORIES, "Speedup over the faster forest"],
        measure_speed(streams),
    )
    print_table(["Points of accuracy lost", "Mean", "Worst stream"], measure_robustness(streams))
    print_table(
        ["Untuned data: accuracy % / log loss", *MODEL_FACTORIES], measure_untuned_accuracy()
    )
    print_table(["Novelty: % of rows", "Above 0.9", "Above 0.99"], measure_novelty_rates(streams))
    print_table(["Rows of weather learned", "kB allocated"], measure_memory(streams["weather"]))


if __name__ == "__main__":
    main()
