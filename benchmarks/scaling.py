"""How CPU time and model size scale with the rows, width, classes and vocabulary of a stream."""

from collections.abc import Iterator
from functools import partial
from itertools import product

from benchmarks import generated
from benchmarks.harness import (
    compare_cpu_seconds,
    learn_each,
    measure_cpu_seconds,
    print_table,
    test_then_train,
)
from benchmarks.operations import ESTIMATOR_PAIRS
from streamgen import BernoulliNB, ComplementNB, MultinomialNB
from streamgen.core.estimator import Estimator
from streamgen.persistence.model_file import serialize_model

MESSAGE_COUNT = 3000
BASELINE_SHAPE = frozendict(row_count=3000, width=30, class_count=3)


def measure_cost(
    empty_model: Estimator, row_count: int, width: int, class_count: int
) -> tuple[float, int]:
    """Return the CPU seconds of a prequential run, and the length of the serialized model."""
    stream = generated.STREAMS[empty_model.input_type](row_count, width, class_count)
    model = empty_model

    def run_stream() -> None:
        nonlocal model
        model = empty_model.clone()
        test_then_train(model, stream)

    seconds = measure_cpu_seconds(run_stream, repeats=2)
    return seconds, len(serialize_model(model))


def measure_tenfold_growth() -> Iterator[list[str]]:
    """Multiply each dimension of `BASELINE_SHAPE` by 10, and report the time and size ratios."""
    for name, (empty_model, _) in ESTIMATOR_PAIRS.items():
        baseline_seconds, baseline_size = measure_cost(empty_model, **BASELINE_SHAPE)
        cells = []
        for dimension, baseline in BASELINE_SHAPE.items():
            if dimension == "class_count" and empty_model.kind == "spam":
                cells.append("")
                continue
            seconds, size = measure_cost(empty_model, **BASELINE_SHAPE | {dimension: 10 * baseline})
            cells.append(f"{seconds / baseline_seconds:.1f}x, {size / baseline_size:.1f}x")
        yield [name, *cells]


def measure_vocabulary_growth() -> Iterator[list[str]]:
    """Compare the prequential time per message with 1,000 and with 1,000,000 known tokens."""
    generators = {
        "Zipf's law": partial(generated.generate_counts, class_count=2),
        "uniformly": generated.generate_uniform_counts,
    }
    for (distribution, generate_stream), model_class in product(
        generators.items(), (MultinomialNB, BernoulliNB, ComplementNB)
    ):
        workloads = []
        for vocabulary_size in (1000, 1_000_000):
            model = model_class()
            learn_each(model, generated.generate_full_vocabulary(vocabulary_size))
            stream = generate_stream(MESSAGE_COUNT, 100, vocabulary_size=vocabulary_size)
            workloads.append(partial(test_then_train, model, stream))
        small_us, large_us = (
            1e6 * seconds / MESSAGE_COUNT for seconds in compare_cpu_seconds(*workloads)
        )
        yield [
            f"`{model_class.__name__}`",
            distribution,
            f"{small_us:.1f}",
            f"{large_us:.1f}",
            f"{large_us / small_us:.2f}x",
        ]


def main() -> None:
    print_table(
        ("Growth of time, and of size", "10x rows", "10x width", "10x classes"),
        measure_tenfold_growth(),
    )
    print_table(
        ("Predict + learn, µs", "100 tokens drawn", "1,000 tokens known", "1,000,000", "Ratio"),
        measure_vocabulary_growth(),
    )


if __name__ == "__main__":
    main()
