"""The speed and memory use of the exact estimators, compared with river and scikit-learn."""

import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from river import feature_extraction
from river import naive_bayes as river
from sklearn import discriminant_analysis
from sklearn import naive_bayes as sklearn

import streamgen
from benchmarks import generated
from benchmarks.generated import LabeledStream
from benchmarks.harness import (
    compare_cpu_seconds,
    learn_each,
    load_mail_stream,
    print_table,
    test_then_train,
)
from streamgen import GDA, CategoricalNB, MultinomialNB

type TableRow = tuple[str, ...]
#: (X, y) pairs.
type Batches = list[tuple[Any, Any]]


def format_row(workload: str, peer: str, seconds: Sequence[float], sample_count: int) -> TableRow:
    """Format the `seconds` of streamgen and of `peer` as µs per sample, with the speedup."""
    streamgen_us, peer_us = (1e6 * total / sample_count for total in seconds)
    speedup = peer_us / streamgen_us
    return workload, peer, f"{streamgen_us:,.2f}", f"{peer_us:,.2f}", f"{speedup:,.1f}x"


def compare_on_stream(
    create_model: Callable[[], Any],
    create_peer: Callable[[], Any],
    stream: LabeledStream,
    run_loop: Callable[[Any, LabeledStream], None] = test_then_train,
) -> list[float]:
    """Return the CPU seconds that `run_loop` takes on `stream`, for an empty model and its peer."""
    return compare_cpu_seconds(
        lambda: run_loop(create_model(), stream), lambda: run_loop(create_peer(), stream)
    )


def measure_prequential() -> Iterator[TableRow]:
    """Time `predict_proba_one` followed by `learn_one`."""
    shapes = ((2, 2), (7, 2), (13, 5), (40, 10), (100, 2))
    for covariance in ("pooled", "per_class", "diagonal"):
        for feature_count, class_count in shapes[1:2] if covariance == "diagonal" else shapes:
            stream = generated.generate_numbers(3000, feature_count, class_count)
            seconds = compare_on_stream(partial(GDA, covariance), river.GaussianNB, stream)
            workload = f"`GDA` {covariance}, d = {feature_count}, {class_count} classes"
            yield format_row(workload, "river `GaussianNB`", seconds, len(stream))
    count_words = feature_extraction.BagOfWords().transform_one
    for stream_name in ("sms", "enron1"):
        stream = [(count_words(text), y) for text, y in load_mail_stream(stream_name)]
        seconds = compare_on_stream(MultinomialNB, river.MultinomialNB, stream)
        yield format_row(f"`MultinomialNB`, {stream_name}", "river's", seconds, len(stream))
    stream = generated.generate_categories(4000, 10)
    seconds = compare_on_stream(CategoricalNB, river.CategoricalNB, stream)
    yield format_row("`CategoricalNB`, d = 10", "river's", seconds, len(stream))
    for class_name in ("BernoulliNB", "ComplementNB"):
        model, peer = getattr(streamgen, class_name)(), getattr(river, class_name)()
        for estimator in (model, peer):
            learn_each(estimator, generated.generate_full_vocabulary(100_000))
        stream = generated.generate_counts(1000, 100)
        peer_stream = stream[:5]  # river's cost per sample is proportional to the vocabulary
        model_seconds, peer_seconds = compare_cpu_seconds(
            partial(test_then_train, model, stream), partial(test_then_train, peer, peer_stream)
        )
        seconds = [model_seconds / len(stream), peer_seconds / len(peer_stream)]
        yield format_row(f"`{class_name}`, 100,000 tokens known", "river's", seconds, 1)


def describe_river_overhead() -> str:
    """Estimate river's fixed cost per prediction, from its times for 1 and for 10 features."""

    def predict_each(model: river.GaussianNB, stream: LabeledStream) -> None:
        for x, _ in stream:
            model.predict_proba_one(x)

    sample_count, workloads = 2000, []
    for feature_count in (1, 10):
        stream = generated.generate_numbers(sample_count, feature_count, 2)
        learn_each(model := river.GaussianNB(), stream)
        workloads.append(partial(predict_each, model, stream))
    narrow_us, wide_us = (1e6 * total / sample_count for total in compare_cpu_seconds(*workloads))
    fixed_us = narrow_us - (wide_us - narrow_us) / 9
    return (
        f"river's `GaussianNB` predicts two classes in {narrow_us:.1f} µs at d = 1 and "
        f"{wide_us:.1f} µs at d = 10, so {fixed_us:.1f} µs ({fixed_us / wide_us:.0%} at d = 10) "
        "does not depend on the features."
    )


def measure_learn_one() -> Iterator[TableRow]:
    """Time `learn_one` without predictions."""
    stream = generated.generate_numbers(20_000, 10)
    for covariance in ("pooled", "per_class", "diagonal"):
        seconds = compare_on_stream(partial(GDA, covariance), river.GaussianNB, stream, learn_each)
        yield format_row(f"`GDA` {covariance}, d = 10", "river `GaussianNB`", seconds, len(stream))
    count_stream = generated.generate_counts(20_000, 10)
    for class_name, stream, sample_size in [
        ("MultinomialNB", count_stream, "10 words"),
        ("BernoulliNB", count_stream, "10 words"),
        ("ComplementNB", count_stream, "10 words"),
        ("CategoricalNB", generated.generate_categories(20_000, 10), "d = 10"),
    ]:
        model_class, peer_class = getattr(streamgen, class_name), getattr(river, class_name)
        seconds = compare_on_stream(model_class, peer_class, stream, learn_each)
        yield format_row(f"`{class_name}`, {sample_size}", "river's", seconds, len(stream))


def measure_missing_values() -> Iterator[TableRow]:
    """Time GDA on a stream with 10% missing values, and on the complete stream."""

    def run_stream(covariance: str, stream: LabeledStream) -> None:
        test_then_train(GDA(covariance), stream)

    complete_stream = generated.generate_numbers(3000, 100)
    incomplete_stream = generated.drop_random_features(complete_stream, 0.1)
    for covariance in ("pooled", "per_class"):
        seconds = compare_cpu_seconds(
            partial(run_stream, covariance, incomplete_stream),
            partial(run_stream, covariance, complete_stream),
        )
        incomplete_us, complete_us = (1e6 * total / len(complete_stream) for total in seconds)
        yield (
            f"`GDA` {covariance}, d = 100",
            f"{incomplete_us:.2f}",
            f"{complete_us:.2f}",
            f"{incomplete_us / complete_us:.1f}x",
        )


def measure_batches() -> Iterator[TableRow]:
    """Time `learn_many` and `predict_proba_many` on dense and sparse matrices."""
    lda = discriminant_analysis.LinearDiscriminantAnalysis(solver="lsqr")
    for row_count, feature_count in ((200_000, 10), (200_000, 50), (30_000, 120)):
        X, y = generated.generate_table(row_count, feature_count)
        seconds = compare_cpu_seconds(
            partial(learn_batches, GDA(), [(X, y)]), partial(lda.fit, X, y)
        )
        workload = f"`GDA.learn_many`, {row_count:,} × {feature_count}"
        yield format_row(workload, "scikit-learn LDA `fit`, lsqr", seconds, row_count)
    for batch_size, batch_count in ((10, 50), (1000, 20), (20_000, 5)):
        X, y = generated.generate_count_matrix(batch_size * batch_count, 100, 100_000)
        batches = [
            (X[i : i + batch_size], y[i : i + batch_size]) for i in range(0, len(y), batch_size)
        ]
        for class_name in ("MultinomialNB", "BernoulliNB", "ComplementNB"):
            model, peer = getattr(streamgen, class_name)(), getattr(sklearn, class_name)()
            learn_seconds = compare_cpu_seconds(
                partial(learn_batches, model, batches), partial(fit_sklearn_batches, peer, batches)
            )
            predict_seconds = compare_cpu_seconds(
                partial(predict_batches, learn_batches(model, batches).predict_proba_many, batches),
                partial(predict_batches, fit_sklearn_batches(peer, batches).predict_proba, batches),
            )
            for method, peer_method, seconds in [
                ("learn_many", "partial_fit", learn_seconds),
                ("predict_proba_many", "predict_proba", predict_seconds),
            ]:
                workload = f"`{class_name}.{method}`, {batch_size:,} sparse rows a batch"
                yield format_row(workload, f"scikit-learn `{peer_method}`", seconds, len(y))


def learn_batches(empty_model: Any, batches: Batches) -> Any:
    model = empty_model.clone()
    for X, y in batches:
        model.learn_many(X, y)
    return model


def fit_sklearn_batches(empty_model: Any, batches: Batches) -> Any:
    model = type(empty_model)()
    for X, y in batches:
        model.partial_fit(X, y, classes=[0, 1])
    return model


def predict_batches(predict: Callable[[Any], Any], batches: Batches) -> None:
    for X, _ in batches:
        predict(X)


def measure_bytes_per_token(create_model: Callable[[], Any], token_count: int) -> float:
    """Return the memory that a model allocates per token, including the token strings."""
    tracemalloc.start()
    model = create_model()
    for k in (0, 1):  # half of the tokens occur in both classes
        for start in range(0, token_count // (k + 1), 100):
            model.learn_one({f"w{j}": 1 for j in range(start, start + 100)}, k)
    allocated_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return allocated_bytes / token_count


def measure_memory() -> Iterator[TableRow]:
    for token_count in (100_000, 300_000):
        model_bytes = measure_bytes_per_token(MultinomialNB, token_count)
        peer_bytes = measure_bytes_per_token(river.MultinomialNB, token_count)
        ratio = peer_bytes / model_bytes
        yield f"{token_count:,}", f"{model_bytes:.0f}", f"{peer_bytes:.0f}", f"{ratio:.1f}x"


def main() -> None:
    timing_columns = ("Against", "µs a sample", "Peer's", "Ratio")
    print_table(("Predict + learn on dicts", *timing_columns), measure_prequential())
    print(f"\n{describe_river_overhead()}")
    print_table(("`learn_one` alone", *timing_columns), measure_learn_one())
    print_table(
        ("Predict + learn", "µs with 10% missing values", "Without", "Ratio"),
        measure_missing_values(),
    )
    print_table(("Batches", *timing_columns), measure_batches())
    print_table(
        ("Tokens in `MultinomialNB`", "Bytes a token", "river's", "Ratio"), measure_memory()
    )


if __name__ == "__main__":
    main()
