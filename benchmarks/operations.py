"""The CPU time of every operation of every estimator, on narrow and wide samples, and river's."""

import pickle
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import polars as pl
from river import feature_extraction, forest, naive_bayes

import streamgen
from benchmarks import generated
from benchmarks.harness import learn_each, measure_cpu_seconds, print_table, test_then_train

ROW_COUNT = 2000
RIVER_ROW_COUNT = 100
EXPLAINED_ROW_COUNT = 100
WINDOW_SIZE = 500
#: By column name: an empty estimator, and the closest one in river.
ESTIMATOR_PAIRS: dict[str, tuple[Any, Any]] = {
    "GDA": (streamgen.GDA(), naive_bayes.GaussianNB()),
    "GDA per class": (streamgen.GDA("per_class"), naive_bayes.GaussianNB()),
    "GDA diagonal": (streamgen.GDA("diagonal"), naive_bayes.GaussianNB()),
    "Adaptive": (streamgen.AdaptiveGDA(), forest.ARFClassifier(seed=0)),
    "Multinomial": (streamgen.MultinomialNB(), naive_bayes.MultinomialNB()),
    "Bernoulli": (streamgen.BernoulliNB(), naive_bayes.BernoulliNB()),
    "Complement": (streamgen.ComplementNB(), naive_bayes.ComplementNB()),
    "Categorical": (streamgen.CategoricalNB(), naive_bayes.CategoricalNB()),
    "Spam": (streamgen.SpamFilter(), feature_extraction.BagOfWords() | naive_bayes.MultinomialNB()),
}


class Operation(NamedTuple):
    #: The row label. Trailing spaces make repeated labels unique.
    name: str
    workload: Callable[[], object]
    #: The number of samples or calls that the time is divided by.
    unit_count: int = ROW_COUNT


def generate_operations(
    empty_model: Any, empty_river_model: Any, width: int, directory: Path
) -> Iterator[Operation]:
    """Yield the operations that `empty_model` supports. They share one trained model."""
    stream = generated.STREAMS[empty_model.input_type](ROW_COUNT, width)
    X, y = map(list, zip(*stream, strict=True))
    model, river_model = empty_model.clone(), empty_river_model.clone()
    learn_each(model, stream)
    learn_each(river_model, stream)

    yield Operation("`predict_proba_one`", lambda: [model.predict_proba_one(x) for x in X])
    yield Operation(
        "↳ river",
        lambda: [river_model.predict_proba_one(x) for x in X[:RIVER_ROW_COUNT]],
        RIVER_ROW_COUNT,
    )
    yield Operation("`learn_one`", partial(learn_each, model, stream))
    workload = partial(learn_each, river_model, stream[:RIVER_ROW_COUNT])
    yield Operation("↳ river ", workload, RIVER_ROW_COUNT)

    batches: dict[str, Any] = {"list": X}
    if empty_model.input_type in ("numbers", "mixed", "categories"):
        batches |= {"pandas": pd.DataFrame(X), "polars": pl.DataFrame(X)}
    for name, batch in batches.items():
        yield Operation(f"`predict_proba_many`, {name}", partial(model.predict_proba_many, batch))
        yield Operation(f"`learn_many`, {name}", partial(model.learn_many, batch, y))

    if empty_model.input_type in ("numbers", "mixed"):
        incomplete_stream = [
            ({name: x[name] for j, name in enumerate(x) if (i + j) % 10}, label)
            for i, (x, label) in enumerate(stream)
        ]
        yield Operation(
            "predict + learn, 10% missing values",
            lambda: test_then_train(empty_model.clone(), incomplete_stream),
        )
        workload = partial(test_then_train, river_model, incomplete_stream[:RIVER_ROW_COUNT])
        yield Operation("↳ river  ", workload, RIVER_ROW_COUNT)

    yield Operation(
        "`explain_one`",
        lambda: [model.explain_one(x) for x in X[:EXPLAINED_ROW_COUNT]],
        EXPLAINED_ROW_COUNT,
    )
    if hasattr(model, "unlearn_one"):
        yield Operation("`unlearn_one`", lambda: [model.unlearn_one(*sample) for sample in stream])
    if hasattr(model, "merge"):
        yield Operation(
            "predict + learn, `half_life`",
            lambda: test_then_train(empty_model.clone({"half_life": WINDOW_SIZE}), stream),
        )
        yield Operation(
            "predict + learn, `Window`",
            lambda: test_then_train(streamgen.Window(empty_model.clone(), WINDOW_SIZE), stream),
        )
        yield Operation("`merge` (per call)", lambda: model.merge(model), 1)

    path, river_path = directory / "model", directory / "river.pickle"
    yield Operation("`save` (per call)", lambda: model.save(path), 1)
    yield Operation("↳ river, pickle", lambda: river_path.write_bytes(pickle.dumps(river_model)), 1)
    yield Operation("`load` (per call)", lambda: streamgen.load(path), 1)
    yield Operation("↳ river, pickle ", lambda: pickle.loads(river_path.read_bytes()), 1)


def measure_operations(empty_model: Any, empty_river_model: Any, width: int) -> dict[str, str]:
    """Return the microseconds per unit of each operation, formatted for the table."""
    cells = {}
    with tempfile.TemporaryDirectory() as directory:
        for operation in generate_operations(
            empty_model, empty_river_model, width, Path(directory)
        ):
            seconds = measure_cpu_seconds(operation.workload, repeats=2)
            cells[operation.name] = f"{1e6 * seconds / operation.unit_count:,.1f}"
    return cells


def main() -> None:
    for width in (10, 100):
        columns = [measure_operations(*pair, width) for pair in ESTIMATOR_PAIRS.values()]
        print_table(
            (f"µs per sample of {width} features or words", *ESTIMATOR_PAIRS),
            ([name.strip(), *(column.get(name, "") for column in columns)] for name in columns[0]),
        )


if __name__ == "__main__":
    main()
