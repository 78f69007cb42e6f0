"""The naive Bayes models against scikit-learn, with eviction, unlearning and missing values."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
from sklearn import datasets, naive_bayes

from streamgen import BernoulliNB, CategoricalNB, ComplementNB, MultinomialNB
from tests.samples import assert_models_close, fit_model, generate_samples

parametrize_model_class = pytest.mark.parametrize(
    "model_class", [MultinomialNB, BernoulliNB, ComplementNB, CategoricalNB]
)


@parametrize_model_class
@pytest.mark.parametrize("dataset_name", ["iris", "wine", "breast_cancer", "digits"])
@pytest.mark.parametrize("alpha", [1.0, 0.01])
def test_probabilities_equal_sklearn(model_class, dataset_name, alpha):
    X, y = getattr(datasets, f"load_{dataset_name}")(return_X_y=True)
    X = X[:, X.any(axis=0)]  # only scikit-learn's vocabulary includes a column of zeros
    if model_class is BernoulliNB:
        X = X * (np.median(X, axis=0) <= X)
    if model_class is CategoricalNB:
        X = np.array([np.unique(column.round(), return_inverse=True)[1] for column in X.T]).T
    w = np.random.default_rng(0).uniform(0.1, 3, len(y))
    expected = getattr(naive_bayes, model_class.__name__)(alpha=alpha).fit(X, y, w).predict_proba(X)
    rows = zip([dict(enumerate(x)) for x in X.tolist()], y, w, strict=True)
    model = fit_model(model_class(alpha), rows)
    np.testing.assert_allclose(model.predict_proba_many(X), expected, atol=1e-9)


def test_bernoulli_density_stays_exact_as_large_vocabulary_grows_and_shrinks():
    rng = np.random.default_rng(0)
    X = (rng.random((1500, 3000)) < 1.2 / np.arange(1, 3001) ** 0.7).astype(float)
    y, w = rng.integers(2, size=1500), rng.uniform(0.1, 3, 1500)
    samples = [dict.fromkeys(np.flatnonzero(x).tolist(), 1) for x in X]
    model = fit_model(BernoulliNB(), zip(samples, y, w, strict=True))
    for row_count in range(1500, 19, -1):
        if row_count % 185 == 20:
            is_known = X[:row_count].any(axis=0)
            reference = naive_bayes.BernoulliNB()
            reference.fit(X[:row_count, is_known], y[:row_count], w[:row_count])
            expected = np.logaddexp(*reference.predict_joint_log_proba(X[-1:, is_known])[0])
            assert model.log_density_one(samples[-1]) == pytest.approx(expected, abs=1e-9)
        model.unlearn_one(samples[row_count - 1], y[row_count - 1], w[row_count - 1])


@pytest.mark.parametrize(
    ("empty_model", "outcomes"),
    [
        (BernoulliNB(), list(itertools.product([0, 1], repeat=3))),
        (CategoricalNB(), list(itertools.product([0, 1], repeat=3))),
        (MultinomialNB(), np.eye(3)),
    ],
)
def test_density_sums_to_one_and_matches_generated_samples(empty_model, outcomes):
    X = [(1, 0, 0), (1, 1, 0), (1, 0, 1), (0, 1, 1), (1, 1, 1)]
    model = fit_model(empty_model, [(dict(enumerate(x)), "only") for x in X])
    density = {tuple(x): math.exp(model.log_density_one(dict(enumerate(x)))) for x in outcomes}
    assert sum(density.values()) == pytest.approx(1)
    rng = np.random.default_rng(0)
    samples = [model.sample("only", rng) for _ in range(3000)]
    counts = np.array([[x.get(j, 0) for j in range(3)] for x in samples])
    draw_count = counts.sum() if isinstance(empty_model, MultinomialNB) else len(counts)
    expected = sum(np.array(x) * probability for x, probability in density.items())
    np.testing.assert_allclose(counts.sum(0) / draw_count, expected, atol=0.03)


def test_complement_has_no_density():
    model = fit_model(ComplementNB(), [({"a": 1}, 0)])
    with pytest.raises(NotImplementedError, match=r"p\(x\)"):
        model.log_density_one({"a": 1})
    with pytest.raises(NotImplementedError, match=r"p\(x\)"):
        model.sample(0)


def test_bernoulli_unlearn_rejects_sample_without_token_common_to_class():
    model = fit_model(BernoulliNB(), [({"a": 1, "b": 1}, 0)] * 20)
    with pytest.raises(ValueError, match="lacks the token 'b', which every sample of its class"):
        model.unlearn_one({"a": 1}, 0)


@parametrize_model_class
def test_eviction_is_independent_of_batching_and_keeps_totals_consistent(model_class):
    empty_model = model_class(max_tokens=30)
    rows = [
        (x | {(i, j): 1 for j in range(12)}, y, w)
        for i, (x, y, w) in enumerate(generate_samples(empty_model, 400))
    ]
    model, batch_model = fit_model(empty_model, rows), empty_model.clone()
    batch_model.learn_many(*map(list, zip(*rows, strict=True)))
    assert_models_close(batch_model, model, rows[:20])
    model = model.merge(batch_model)
    for row in rows[:50]:  # some of their tokens have been evicted
        model.unlearn_one(*row)
    table = model._statistic.table
    assert 0 < len(model.vocabulary) == table.group_sizes.sum() <= 30
    np.testing.assert_allclose(table.group_totals.sum(axis=0), table.counts.sum(axis=0))
    assert sum(model.predict_proba_one(rows[0][0]).values()) == pytest.approx(1)


def test_vocabulary_of_max_tokens_is_not_evicted():
    model = fit_model(MultinomialNB(max_tokens=50), [({i: 1}, 0) for i in range(50)])
    assert model.vocabulary == list(range(50))


@pytest.mark.parametrize("empty_model", [MultinomialNB(), BernoulliNB(), CategoricalNB()])
def test_none_and_nan_are_treated_as_absent(empty_model):
    rows = [({"a": 1}, 0), ({"a": 2, "b": 1}, 1)]
    padded_rows = [(Counter(x | {"c": None, "d": math.nan}), y) for x, y in rows]
    assert_models_close(
        fit_model(empty_model, padded_rows), fit_model(empty_model, rows), padded_rows
    )


def test_text_sample_error_suggests_bag_of_words():
    with pytest.raises(TypeError, match="BagOfWords"):
        MultinomialNB().learn_one("win a prize", True)
