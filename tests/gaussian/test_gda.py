"""GDA against batch references, with missing values, unlearning and extreme inputs."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import datasets
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.naive_bayes import GaussianNB

from streamgen import GDA
from tests.gaussian.reference_gda import ReferenceGDA
from tests.samples import assert_models_close, fit_model, generate_samples

SKLEARN_MODELS = {
    "pooled": LinearDiscriminantAnalysis(solver="svd"),
    "per_class": QuadraticDiscriminantAnalysis(tol=0),
    "diagonal": GaussianNB(var_smoothing=0),
}
DATASET_NAMES = ["iris", "wine", "breast_cancer"]
parametrize_covariance = pytest.mark.parametrize("covariance", list(SKLEARN_MODELS))


def generate_dataset(row_count=600, feature_count=4, seed=0):
    """Return `X` and `y` for three Gaussian classes with correlated features."""
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=row_count)
    noise = rng.normal(size=(row_count, feature_count))
    X = noise @ rng.normal(size=(feature_count, feature_count))
    return X + rng.normal(size=(3, feature_count))[y], y


def load_dataset(name):
    return getattr(datasets, f"load_{name}")(return_X_y=True)


def fit_incrementally(empty_model, X, y):
    """Return a clone of `empty_model` that has learned each row of `X` with `learn_one`."""
    rows = [(dict(enumerate(x)), k) for x, k in zip(X.tolist(), y.tolist(), strict=True)]
    return fit_model(empty_model, rows)


@parametrize_covariance
@pytest.mark.parametrize("offset", [0, 1e9])
def test_streamed_and_merged_statistics_equal_batch_estimate(covariance, offset):
    X, y = generate_dataset(5000)
    X += offset
    shards = [fit_incrementally(GDA(covariance), X[start::2], y[start::2]) for start in (0, 1)]
    for model in (fit_incrementally(GDA(covariance), X, y), shards[0].merge(shards[1])):
        for k in range(3):
            assert model.priors[k] == pytest.approx(np.mean(y == k), rel=1e-12)
            np.testing.assert_allclose(model.means[k], X[y == k].mean(axis=0), rtol=1e-11)
            expected = ReferenceGDA(covariance, X - offset, y).covariances[k]
            np.testing.assert_allclose(model.covariance_matrix(k), expected, rtol=1e-10)


@pytest.mark.parametrize(
    ("covariance", "dataset_name"),
    [(covariance, name) for covariance in SKLEARN_MODELS for name in DATASET_NAMES]
    # The classes of digits have constant pixels, which the other scikit-learn models cannot fit.
    + [("pooled", "digits")],
)
def test_probabilities_without_ridge_equal_sklearn(covariance, dataset_name):
    X, y = load_dataset(dataset_name)
    expected = SKLEARN_MODELS[covariance].fit(X, y).predict_proba(X)
    model = fit_incrementally(GDA(covariance, ridge=0), X, y)
    np.testing.assert_allclose(model.predict_proba_many(X), expected, atol=1e-7)


@parametrize_covariance
@pytest.mark.parametrize(
    ("feature_count", "observed"),
    [(4, [0, 1, 2, 3]), (4, [0, 2, 3]), (4, [1, 3]), (4, [2]), (80, [0, 1]), (80, [3, 41, 79])],
)
def test_missing_features_are_marginalized_exactly(covariance, feature_count, observed):
    X, y = generate_dataset(feature_count=feature_count)
    model = fit_incrementally(GDA(covariance, ridge=0), X, y)
    reference = ReferenceGDA(covariance, X, y)
    for row in X[:5]:
        x = {j: row[j] for j in observed}
        probabilities = list(model.predict_proba_one(x).values())
        assert probabilities == pytest.approx(reference.compute_posterior(x), abs=1e-9)
        assert model.log_density_one(x) == pytest.approx(reference.compute_log_density(x), rel=1e-9)


@parametrize_covariance
@pytest.mark.parametrize("half_life", [None, 30])
def test_missing_values_give_observed_moments_and_definite_covariance(covariance, half_life):
    X, y = generate_dataset(3000)
    X_missing = np.where(np.random.default_rng(1).random(X.shape) < 0.3, np.nan, X)
    model = fit_incrementally(GDA(covariance, half_life=half_life), X_missing, y)
    batch_model = model.clone()
    batch_model.learn_many(X_missing, y)
    np.testing.assert_allclose(
        batch_model.predict_proba_many(X), model.predict_proba_many(X), atol=1e-9
    )
    order = np.argsort(model.features)
    for k in range(3):
        matrix = model.covariance_matrix(k)[np.ix_(order, order)]
        assert np.linalg.eigvalsh(matrix).min() > 0
        if half_life is None:
            np.testing.assert_allclose(model.means[k][order], np.nanmean(X_missing[y == k], axis=0))
            expected = ReferenceGDA(covariance, X, y).covariances[k]
            scales = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
            assert np.abs((matrix - expected) / scales).max() < 0.15
            if covariance != "pooled":
                np.testing.assert_allclose(np.diag(matrix), np.nanvar(X_missing[y == k], axis=0))


@parametrize_covariance
def test_late_feature_is_fully_used_after_few_rows(covariance):
    rng, model = np.random.default_rng(0), GDA(covariance)
    model.learn_many(rng.normal(size=(20_000, 2)), np.arange(20_000) % 2)
    for i in range(40):
        model.learn_one(
            {0: rng.normal(), 1: rng.normal(), "new": rng.normal(50 + i % 2 * 8)}, i % 2
        )
    assert 0.4 < model.covariance_matrix(0)[2, 2] < 2
    assert model.predict_proba_one({0: 0, 1: 0, "new": 58})[1] > 0.999
    assert model.predict_proba_one({0: 0, 1: 0})[1] == pytest.approx(0.5, abs=0.02)


@parametrize_covariance
def test_unlearn_reverts_row_with_new_or_missing_features(covariance):
    rows = generate_samples(GDA(), 200)
    model, expected = fit_model(GDA(covariance), rows), fit_model(GDA(covariance), rows)
    model.learn_one(rows[0][0] | {"extra": 4}, "p")
    model.unlearn_one(rows[0][0] | {"extra": 4}, "p")
    assert_models_close(model, expected, rows[:10])
    model.learn_one({"a": 1, "b": 0}, "p")
    model.unlearn_one({"a": 1, "b": 0}, "p")
    np.testing.assert_allclose(model.means["p"], expected.means["p"])
    np.testing.assert_allclose(
        model.covariance_matrix("p"), expected.covariance_matrix("p"), atol=0.01
    )


@parametrize_covariance
def test_merge_combines_shards_with_different_features(covariance):
    X, y = generate_dataset()
    left, right = fit_incrementally(GDA(covariance), X[:300, :3], y[:300]), GDA(covariance)
    right.learn_many([{3: x[3], 1: x[1], 0: x[0]} for x in X[300:]], y[300:])
    merged = left.merge(right)
    assert merged.features == [0, 1, 2, 3]
    np.testing.assert_allclose(
        merged.means[0][[0, 3]], [X[y == 0, 0].mean(), X[300:][y[300:] == 0, 3].mean()]
    )
    assert np.linalg.eigvalsh(merged.covariance_matrix(0)).min() > 0
    assert np.mean(merged.predict_many(X) == y) > 0.5


@parametrize_covariance
def test_unlearn_rejects_extreme_outlier_unless_remaining_values_are_constant(covariance):
    model = fit_model(GDA(covariance), [({"t": t}, "a") for t in (1, 2, 1e9, 3)])
    with pytest.raises(ValueError, match="so large"):
        model.unlearn_one({"t": 1e9}, "a")
    constant_model = fit_model(GDA(covariance), [({"t": t}, "a") for t in (1e9, 0.1, 0.1)])
    constant_model.unlearn_one({"t": 1e9}, "a")
    assert (constant_model.means["a"], constant_model.covariance_matrix("a")) == (0.1, 0)


def test_unlearn_rejects_row_inconsistent_with_correlations():
    model = fit_model(GDA(), [({"a": t, "b": t + t % 2 / 100}, 0) for t in range(20)])
    with pytest.raises(ValueError, match="never learned"):
        model.unlearn_one({"a": 5, "b": 15}, 0)


@parametrize_covariance
@pytest.mark.parametrize("dataset_name", DATASET_NAMES)
def test_accuracy_is_invariant_to_feature_scale(covariance, dataset_name):
    X, y = load_dataset(dataset_name)
    rng = np.random.default_rng(0)
    order, scales = rng.permutation(len(y)), 10.0 ** rng.choice([-6, 6], X.shape[1])

    def compute_accuracy_percent(X):
        model, correct_count = GDA(covariance), 0
        for i in order:
            correct_count += model.predict_one(dict(enumerate(X[i]))) == y[i]
            model.learn_one(dict(enumerate(X[i])), y[i])
        return 100 * correct_count / len(y)

    assert abs(compute_accuracy_percent(X * scales) - compute_accuracy_percent(X)) < 0.3


@parametrize_covariance
def test_fit_handles_collinear_features_and_fewer_rows_than_features(covariance):
    X, y = generate_dataset(30, 50)
    X[:, 1], X[:, 2] = X[:, 0], X[:, 0] + X[:, 3]
    model, batch_model = fit_incrementally(GDA(covariance), X, y), GDA(covariance)
    batch_model.learn_many(X, y)
    np.testing.assert_allclose(
        model.predict_proba_many(X), batch_model.predict_proba_many(X), atol=1e-9
    )
    assert np.mean(model.predict_many(X) == y) > 0.8


@parametrize_covariance
@pytest.mark.parametrize("magnitude", [1e-70, 1e-50, 1e70])
def test_extreme_magnitudes_give_normalized_probabilities(covariance, magnitude):
    model = fit_model(GDA(covariance), [({"t": t * magnitude}, t > 5) for t in (0, 1, 10, 11)])
    for t in (magnitude, 1e75, -1e75):
        assert sum(model.predict_proba_one({"t": t}).values()) == pytest.approx(1)


def test_ridge_keeps_close_classes_separable_beside_distant_class():
    noise = np.random.default_rng(0).normal(0, 0.1, 900)
    rows = [({"t": (0, 1, 1000)[i % 3] + error}, i % 3) for i, error in enumerate(noise)]
    assert fit_model(GDA(), rows).predict_proba_one({"t": 1})[1] > 0.999


def test_logistic_form_gives_log_odds_of_second_label():
    rows = generate_samples(GDA(), 80, classes=2)
    model = fit_model(GDA(), [({**x, "far": 3}, y, w) for x, y, w in rows])
    weights, intercept = model.logistic_form()
    for x, *_ in rows[:5]:
        probabilities = model.predict_proba_one(x)
        expected = math.log(probabilities["q"] / probabilities["p"])
        vector = [x[name] for name in model.features]
        assert weights @ vector + intercept == pytest.approx(expected, abs=1e-9)
    with pytest.raises(ValueError, match="two classes"):
        fit_model(GDA(), generate_samples(GDA(), 30)).logistic_form()


@parametrize_covariance
def test_generated_samples_match_model_moments(covariance):
    model = fit_incrementally(GDA(covariance), *generate_dataset())
    rng = np.random.default_rng(0)
    samples = np.array([list(model.sample(1, rng).values()) for _ in range(3000)])
    matrix = model.covariance_matrix(1)
    np.testing.assert_allclose(samples.mean(0), model.means[1], atol=0.15)
    np.testing.assert_allclose(np.cov(samples.T), matrix, atol=0.1 * matrix.max())
    assert model.sample(1, seed=5) == model.sample(1, seed=5)


def test_feature_limit_rejects_sample_without_adding_class():
    model = GDA()
    with pytest.raises(ValueError, match="2,000"):
        model.learn_one(dict.fromkeys(range(2001), 1.0), "a")
    assert model.classes == model.features == []


@parametrize_covariance
@given(seed=st.integers(0, 10**6))
def test_unlearn_with_missing_values_keeps_model_valid(covariance, seed):
    rng, rows = np.random.default_rng(seed), generate_samples(GDA(), 25, seed)
    incomplete_rows = [
        ({name: x[name] for name in x if rng.random() < 0.6}, y, 20 * w) for x, y, w in rows
    ]
    model = fit_model(GDA(covariance), incomplete_rows)
    for row in incomplete_rows[:-1]:
        model.unlearn_one(*row)
        assert sum(model.predict_proba_one(rows[0][0]).values()) == pytest.approx(1)
        for label in model.classes if model.features else ():
            assert np.linalg.eigvalsh(model.covariance_matrix(label)).min() > -1e-6
