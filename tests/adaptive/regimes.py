"""Evaluation regimes for sensor streams, which differ in the order and delay of the labels."""

from functools import partial
from typing import NamedTuple

import numpy as np


class RegimeResult(NamedTuple):
    accuracy_percent: float
    confidence_percent: float  # the mean probability of the predicted class


def _compute_result(predictions, labels):
    is_correct = [
        max(probabilities, key=probabilities.get, default=None) == y
        for probabilities, y in zip(predictions, labels, strict=True)
    ]
    confidences = [max(probabilities.values(), default=0) for probabilities in predictions]
    return RegimeResult(100 * np.mean(is_correct), 100 * np.mean(confidences))


def _train_and_evaluate(model, train_rows, test_rows):
    for x, y in train_rows:
        model.learn_one(x, y)
    predictions = [model.predict_proba_one(x) for x, _ in test_rows]
    return _compute_result(predictions, [y for _, y in test_rows])


def evaluate_prequential(model, stream, delay):
    """For each i from 1, predict row i + `delay` after learning the rows before i."""
    predictions = []
    for (x, y), (later_x, _) in zip(stream, stream[1 + delay :], strict=False):
        model.learn_one(x, y)
        predictions.append(model.predict_proba_one(later_x))
    return _compute_result(predictions, [y for _, y in stream[1 + delay :]])


def evaluate_temporal_holdout(model, stream):
    """Learn the first 70% of `stream`, and predict the rest without further labels."""
    train_size = int(0.7 * len(stream))
    return _train_and_evaluate(model, stream[:train_size], stream[train_size:])


def evaluate_random_holdout(model, stream, sort_by_label):
    """Predict a random 30% of `stream` after learning the rest, in time order or by label."""
    is_test = np.random.default_rng(0).random(len(stream)) < 0.3
    train_rows = [stream[i] for i in np.flatnonzero(~is_test)]
    test_rows = [stream[i] for i in np.flatnonzero(is_test)]
    if sort_by_label:
        train_rows.sort(key=lambda row: row[1])
    return _train_and_evaluate(model, train_rows, test_rows)


#: By the name that docs/benchmarks.md uses.
REGIMES = {
    "future": evaluate_temporal_holdout,
    "random": partial(evaluate_random_holdout, sort_by_label=False),
    "sorted": partial(evaluate_random_holdout, sort_by_label=True),
    "late": partial(evaluate_prequential, delay=100),
    "at once": partial(evaluate_prequential, delay=0),
}
