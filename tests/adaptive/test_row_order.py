"""AdaptiveGDA exploits temporal order where it holds, and is robust to sorted or delayed data."""

import numpy as np
import pytest
from sklearn import datasets

from streamgen import GDA, AdaptiveGDA
from tests.adaptive.regimes import REGIMES
from tests.adaptive.support import compute_accuracy, fit_batch
from tests.corpora import list_stream_names, load_sensor_stream


@pytest.mark.parametrize("batch_count", [1, 2])
@pytest.mark.parametrize("name", ["wine", "breast_cancer", "digits"])
def test_batches_sorted_by_label_train_every_class(name, batch_count):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    model = AdaptiveGDA()
    for offset in range(batch_count):
        rows = np.arange(offset, len(y), 3)
        rows = rows[np.argsort(y[rows], stable=True)]
        model.learn_many(X[rows], y[rows])
    assert compute_accuracy(model, X[2::3], y[2::3]) > 0.88


def test_rows_long_after_last_label_are_not_predicted_as_last_class():
    times = np.arange(6000)
    signal = np.sin(times / 30) + np.random.default_rng(0).normal(0, 0.01, len(times))
    X, y = np.column_stack([signal, np.cos(times / 30)]), np.sin((times - 6) / 30) > 0
    assert compute_accuracy(fit_batch(X[:5000], y[:5000]), X[5000:], y[5000:]) > 0.95


def test_rows_sorted_by_feature_train_entire_feature_range():
    X = np.random.default_rng(0).uniform(size=(31_000, 2))
    y = (4 * X).astype(int).sum(axis=1) % 2
    order = np.argsort(X[:30_000, 0])
    assert compute_accuracy(fit_batch(X[order], y[order]), X[30_000:], y[30_000:]) > 0.93


def test_label_autocorrelation_dominates_only_with_zero_label_delay():
    X, y = np.random.default_rng(0).normal(size=(4000, 2)), np.arange(4000) // 50 % 2
    model = fit_batch(X[:3490], y[:3490])
    assert model.predict_proba_many(X[3500:])[:, 1].mean() < 0.7
    model.label_delay = 0
    assert model.predict_proba_many(X[3500:])[:, 1].mean() > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("regime", "min_accuracy"),
    [("future", 88.3), ("random", 93.5), ("sorted", 93.5), ("late", 86), ("at once", 92.5)],
)
def test_model_is_accurate_and_calibrated_on_real_streams(corpora, regime, min_accuracy):
    streams = [load_sensor_stream(name) for name in list_stream_names("sensor")]
    evaluate = REGIMES[regime]
    accuracies, confidences = np.transpose([evaluate(AdaptiveGDA(), stream) for stream in streams])
    gda_accuracies = np.array([evaluate(GDA(), stream).accuracy_percent for stream in streams])
    # Rounding differs between CPUs, and the trees amplify the difference.
    assert accuracies.mean() >= min_accuracy - 0.15
    assert abs(confidences - accuracies).mean() < 5
    assert (gda_accuracies - accuracies).max() < 3


@pytest.mark.parametrize("sort_columns", [(2,), (2, 1, 0), (1, 0, 2)], ids=str)
def test_sorted_table_with_few_distinct_rows_preserves_class_probabilities(sort_columns):
    rng, true_probabilities = np.random.default_rng(0), np.array([[0.1, 0.9, 0.3], [0.8, 0.2, 0.6]])
    table = np.column_stack([rng.integers(n, size=12_000) for n in (2, 3, 1)])
    table[:, 2] = rng.random(len(table)) < true_probabilities[table[:, 0], table[:, 1]]
    table = table[np.lexsort(table[:, sort_columns].T)]
    model = fit_batch(table[:, :2], table[:, 2])
    # The last row is excluded, because the duplicate combiner would predict it.
    queries = [row for row in np.ndindex(2, 3) if row != tuple(table[-1, :2])]
    probabilities = model.predict_proba_many(np.array(queries))[:, 1]
    assert abs(probabilities - [true_probabilities[row] for row in queries]).mean() < 0.1


def test_label_runs_do_not_trigger_excessive_refits():
    X, y = np.random.default_rng(0).normal(size=(10_000, 3)), np.arange(10_000) // 50 % 2
    assert fit_batch(X, y)._ensemble.schedule.refit_count[0] < 120
