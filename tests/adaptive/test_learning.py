"""AdaptiveGDA's accuracy under outliers, concept drift, missing values and class imbalance."""

import numpy as np
import pytest

from streamgen import AdaptiveGDA
from tests.adaptive.support import compute_accuracy, fit_batch
from tests.corpora import compute_hits_and_losses


def generate_blobs(row_count, class_count=3, feature_count=4, separation=3.0, seed=0):
    """Return X and y for unit Gaussians at 5, with class k shifted by `separation` in feature k."""
    rng = np.random.default_rng(seed)
    y = rng.integers(class_count, size=row_count)
    X = 5 + rng.normal(size=(row_count, feature_count))
    return X + separation * np.eye(class_count, feature_count)[y], y


def compute_prequential_hits(X, y):
    """For each row after the first, return 100 if it is predicted correctly, and otherwise 0."""
    stream = [(dict(enumerate(x)), k) for x, k in zip(X.tolist(), y.tolist(), strict=True)]
    hits, _ = compute_hits_and_losses(AdaptiveGDA(), stream)
    return hits


@pytest.mark.parametrize("outlier", [1e12, -1e70])
@pytest.mark.parametrize("rows", [[0], [1], [4], [1000], range(500, 510), range(3, 2000, 200)])
def test_outliers_reduce_accuracy_by_less_than_one_point(rows, outlier):
    X, y = generate_blobs(2000)
    baseline_hits = compute_prequential_hits(X, y)
    X[rows] = outlier
    drops = baseline_hits - compute_prequential_hits(X, y)
    inlier_drops = np.delete(drops, [row - 1 for row in rows if row])
    assert inlier_drops[rows[0] :].mean() < 1


@pytest.mark.parametrize("features", [[0], [0, 1, 2, 3]])
@pytest.mark.parametrize(
    ("scale", "shift"), [(1, 8), (1, 1e12), (10, 0), (1e6, 0), (0.1, 0), (1e-6, 0), (-1, 0)]
)
def test_accuracy_recovers_500_rows_after_feature_shift(scale, shift, features):
    accuracy_drops = []
    for seed in range(4):  # the sampling error for one stream is almost a point
        X, y = generate_blobs(4000, seed=seed)
        baseline_hits = compute_prequential_hits(X, y)
        X[3000:, features] = scale * X[3000:, features] + shift
        accuracy_drops.append((baseline_hits - compute_prequential_hits(X, y))[3500:].mean())
    assert np.mean(accuracy_drops) < 2


def test_accuracy_recovers_500_rows_after_label_swap():
    X, y = generate_blobs(4000)
    swapped_y = np.concatenate([y[:3000], np.array([1, 0, 2])[y[3000:]]])
    drops = compute_prequential_hits(X, y) - compute_prequential_hits(X, swapped_y)
    assert drops[3500:].mean() < 2
    assert drops[3100:3500].mean() < 8


@pytest.mark.parametrize("row", [0, 500])
def test_huge_sample_weight_does_not_prevent_later_learning(row):
    X, y = generate_blobs(2000, separation=6)
    X[1000:] += 3
    model = AdaptiveGDA()
    model.learn_many(X[:1500], y[:1500], np.where(np.arange(1500) == row, 1e30, 1))
    assert compute_accuracy(model, X[1500:], y[1500:]) > 0.98


def test_accuracy_is_invariant_to_feature_scale_and_offset():
    X, y = generate_blobs(1500)
    rescaled_X = X * [1e-6, 1, 1e6, 1] + [0, 1e9, 0, -1e9]
    expected = compute_prequential_hits(X, y).mean()
    assert compute_prequential_hits(rescaled_X, y).mean() == pytest.approx(expected, abs=0.3)


def test_model_learns_nonlinear_boundary_among_noise_features():
    X = np.random.default_rng(0).uniform(size=(4000, 10))
    checkerboard_y = (3 * X[:, :2]).astype(int).sum(axis=1) % 2
    assert compute_prequential_hits(X, checkerboard_y)[3000:].mean() > 85


def test_model_predicts_runs_of_duplicate_rows():
    y = np.arange(3000) // 50 % 2
    X = np.random.default_rng(0).normal(size=(60, 2)).repeat(50, axis=0)
    assert compute_prequential_hits(X, y).mean() > 95


@pytest.mark.parametrize("separation", [5, 1e4])
@pytest.mark.parametrize("row_count", [60, 6000])
def test_class_incremental_learning_retains_all_classes(row_count, separation):
    X, y = generate_blobs(row_count, separation=separation)
    model = fit_batch(X[np.argsort(y)], np.sort(y))
    assert compute_accuracy(model, *generate_blobs(500, separation=separation, seed=1)) > 0.95


def test_model_predicts_rare_distant_class():
    X, y = generate_blobs(5000)
    X[100::250, 3] += 1e4
    y[100::250] = 3
    assert compute_prequential_hits(X, y)[349::250].mean() > 90


def test_model_uses_added_feature_and_tolerates_removed_feature():
    X, y = generate_blobs(3000, class_count=2, feature_count=2, separation=4)
    X[:1000, 0] = X[2000:, 1] = np.nan
    hits = compute_prequential_hits(X, y)
    assert hits[1200:2000].mean() > 99 > hits[:1000].mean()
    assert hits[2000:].mean() > 96


def test_accuracy_with_missing_values_is_near_bayes_optimal():
    X, y = generate_blobs(4000, class_count=2, feature_count=2, separation=2)
    X[np.random.default_rng(1).random(X.shape) < 0.3] = np.nan
    optimal_y = np.nansum((X - 6) * [-1, 1], axis=1) > 0
    assert compute_prequential_hits(X, y)[1000:].mean() > 100 * (optimal_y == y)[1001:].mean() - 2


def test_outlier_in_one_feature_does_not_mask_other_features():
    model = fit_batch(*generate_blobs(2000))
    X, y = generate_blobs(500, seed=1)
    X[:, 3] = 1e12
    assert compute_accuracy(model, X, y) > 0.85


def test_adding_many_classes_and_features_preserves_accuracy():
    X, y = generate_blobs(1500, class_count=40, feature_count=40, separation=8)
    X[:300, 30:], y[:300] = np.nan, y[:300] % 30
    noise, _ = generate_blobs(300, class_count=30, feature_count=30, separation=0)
    X[:300, :30] = noise + 8 * np.eye(30)[y[:300]]
    assert compute_prequential_hits(X, y)[500:].mean() > 97


def test_novelty_is_uniform_on_stationary_stream():
    test_X, _ = generate_blobs(5000, seed=1)
    novelties = fit_batch(*generate_blobs(3000)).novelty_many(test_X)
    assert (novelties > 0.99).mean() == pytest.approx(0.01, abs=0.007)
    assert np.quantile(novelties, [0.1, 0.5, 0.9]) == pytest.approx([0.1, 0.5, 0.9], abs=0.05)


def test_novelty_flags_samples_outside_every_class():
    X, y = generate_blobs(2000, class_count=2, separation=20)
    X[:, 2], X[:, 3] = X[:, 0] + X[:, 2] / 10, 1.0  # 2 is correlated with 0, and 3 is constant
    model = fit_batch(X, y)
    inlier = [25, 5, 25.5, 1.0]
    between_classes = [15, 15, 15.5, 1]
    broken_correlation = [26, 5, 24.5, 1]
    changed_constant = [25, 5, 25.5, 2]
    assert model.novelty_many(np.array([inlier]))[0] < 0.1
    anomalies = np.array([between_classes, broken_correlation, changed_constant])
    assert model.novelty_many(anomalies).min() > 0.99


def test_full_reservoir_retains_rare_class():
    X, y = generate_blobs(60_000, class_count=2, separation=6)
    X[:2000:100, 3] += 8
    y[:2000:100] = 2
    test_X, _ = generate_blobs(200, class_count=2, separation=6, seed=1)
    test_X[:, 3] += 8
    assert (fit_batch(X, y).predict_many(test_X) == 2).mean() > 0.8


@pytest.mark.parametrize("priors", ["balanced", {0: 0.8, 1: 0.2}], ids=str)
def test_fixed_priors_match_analytic_posterior(priors):
    rng = np.random.default_rng(0)
    y = (rng.random(6000) < 0.05).astype(int)
    model = fit_batch(rng.normal(2 * y)[:, None], y)
    queries = np.linspace(0, 2, 50)
    odds = np.exp(2 * queries - 2) * (1 if priors == "balanced" else 0.25)
    model.fixed_priors = priors
    errors = model.predict_proba_many(queries[:, None])[:, 1] - odds / (1 + odds)
    assert abs(errors.mean()) < 0.04
    assert abs(errors).mean() < 0.13  # a leaf has few rows of the rare class
    assert model.predict_proba_one({})[1] == pytest.approx(0.5 if priors == "balanced" else 0.2)


def test_learn_many_rejects_label_without_fixed_prior():
    model = AdaptiveGDA(fixed_priors={"a": 1})
    with pytest.raises(ValueError, match="not in fixed_priors"):
        model.learn_many([{"t": 1}, {"t": 2}], ["a", "b"])
    assert model.classes == []
