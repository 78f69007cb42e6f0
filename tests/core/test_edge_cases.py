"""Edge cases on which other libraries crash or give wrong results."""

import math
import pickle
import sys
import threading

import numpy as np
import pandas as pd
import pytest

from streamgen import GDA, BernoulliNB, CategoricalNB, MultinomialNB, Window
from tests.samples import assert_models_close, fit_model, generate_samples, parametrize_exact_models

parametrize_covariances = pytest.mark.parametrize("covariance", ["pooled", "per_class", "diagonal"])
parametrize_ridges = pytest.mark.parametrize("ridge", [0.1, 0])


def fit_univariate_gda(covariance, *pairs, ridge=0.1):
    return fit_model(GDA(covariance, ridge), [({"t": t}, label) for t, label in pairs])


@parametrize_covariances
@parametrize_ridges
def test_zero_within_class_variance_predicts_matching_class(covariance, ridge):
    assert (
        fit_univariate_gda(covariance, (2, "a"), (7, "b"), (7, "b"), ridge=ridge).predict_one(
            {"t": 2}
        )
        == "a"
    )


@parametrize_covariances
@parametrize_ridges
def test_single_sample_classes_predict_nearest_mean(covariance, ridge):
    model = fit_univariate_gda(covariance, (0, "a"), (10, "b"), ridge=ridge)
    assert all(map(math.isfinite, model.predict_proba_one({"t": 4}).values()))
    assert [model.predict_one({"t": t}) for t in (4, 6)] == ["a", "b"]


@parametrize_covariances
def test_single_class_has_probability_one(covariance):
    assert fit_univariate_gda(covariance, (1, "a"), (2, "a")).predict_proba_one({"t": 9}) == {
        "a": 1.0
    }


@parametrize_covariances
@parametrize_ridges
def test_feature_constant_within_one_class_is_handled(covariance, ridge):
    noise = np.random.default_rng(0).normal(size=(20, 3))
    rows = [({"t": a, "stuck": 5.0}, "a") for a, _, _ in noise]
    rows += [({"t": 10 + b, "stuck": 5 + c}, "b") for _, b, c in noise]
    model = fit_model(GDA(covariance, ridge), rows)
    assert all(model.predict_one(x) == y for x, y in rows)


@parametrize_covariances
def test_constant_feature_does_not_change_predictions(covariance):
    rows = generate_samples(GDA(), 40)
    expected = fit_model(GDA(covariance), rows)
    model = fit_model(GDA(covariance), [(x | {"constant": 0.1}, y, w) for x, y, w in rows])
    for x, *_ in rows[:5]:
        for value in (0.1, 99):
            assert model.predict_proba_one(x | {"constant": value}) == pytest.approx(
                expected.predict_proba_one(x), abs=1e-12
            )


@parametrize_covariances
def test_small_scale_feature_outweighs_large_scale_noise(covariance):
    rng = np.random.default_rng(0)
    rows = [
        (
            {
                "noise": rng.uniform(-1e6, 1e6),
                "small": 1 + 0.01 * (i % 2) + rng.normal(0, 1e-3),
            },
            i % 2,
        )
        for i in range(100)
    ]
    assert (
        fit_model(GDA(covariance), rows).predict_proba_one({"noise": 5e5, "small": 1.01})[1] > 0.99
    )


@parametrize_covariances
def test_outlier_predicts_nearest_class_and_missing_value_predicts_prior(covariance):
    model = fit_univariate_gda(covariance, (0, "a"), (1, "a"), (10, "b"), (11, "b"))
    assert model.predict_proba_one({"t": 20})["b"] > 0.999
    model.learn_one({"t": 10.5}, "b")
    for x in ({"t": math.nan}, {"t": None}, {}, {"other": 1}):
        assert model.predict_proba_one(x) == pytest.approx({"a": 0.4, "b": 0.6})


@pytest.mark.parametrize(
    ("empty_model", "value"),
    [(GDA(), math.inf), (GDA(), "warm"), (GDA(), "1.5"), (GDA(), 10**400), (GDA(), 1j)]
    + [
        (model, value)
        for model in (MultinomialNB(), BernoulliNB())
        for value in (math.inf, "3", -1)
    ],
)
def test_rejected_sample_leaves_model_unchanged(empty_model, value):
    model = fit_model(empty_model, [({"s": 1, "t": 2}, "a")])
    before = pickle.dumps(model)
    for x in ({"s": 1, "t": value}, {"new": 1, "t": value}):
        with pytest.raises(ValueError, match="'t'"):
            model.learn_one(x, "b")
    assert pickle.dumps(model) == before


@parametrize_covariances
def test_window_recovers_from_extreme_outlier(covariance):
    window = fit_model(
        Window(GDA(covariance), 3), [({"t": t}, "a") for t in (1, 2, 1e9, 1, 2, 3, 1, 2, 3)]
    )
    assert window.covariance_matrix("a") == pytest.approx(2 / 3, rel=1e-12)


def test_unknown_tokens_are_ignored():
    model = fit_model(MultinomialNB(), [({"hi": 100}, "ham"), ({"buy": 10}, "spam")])
    with_unseen = model.predict_proba_one({"hi": 1, "x": 1, "y": 1, "z": 1})
    assert with_unseen == model.predict_proba_one({"hi": 1})


@parametrize_exact_models
def test_model_of_empty_samples_predicts_prior(empty_model):
    model = fit_model(empty_model, [({}, "a"), ({}, "a"), ({}, "b")])
    assert model.predict_proba_one({"a": 1}) == pytest.approx({"a": 2 / 3, "b": 1 / 3})


@parametrize_exact_models
def test_prediction_ignores_unknown_feature_and_stores_nothing(empty_model):
    rows = generate_samples(empty_model, 20)
    model = fit_model(empty_model, rows)
    before, x = pickle.dumps(model), rows[0][0]
    assert model.predict_proba_one(x | {"unseen": 7}) == model.predict_proba_one(x)
    assert pickle.dumps(model) == before


def test_unknown_category_is_ignored():
    model = fit_model(CategoricalNB(), [({"sky": "clear"}, "a"), ({"sky": "rain"}, "b", 3)])
    assert model.predict_proba_one({"sky": "snow"}) == pytest.approx(model.priors)


@parametrize_exact_models
def test_batch_and_single_labels_share_classes(empty_model):
    model = empty_model.clone()
    model.learn_many(pd.DataFrame({"a": [1, 2]}), pd.Series([0, 1]))
    model.learn_one({"a": 1}, 0)
    assert model.class_counts == {0: 2, 1: 1}
    assert {type(label) for label in model.classes} == {int}


@parametrize_exact_models
def test_new_class_is_accepted_midstream(empty_model):
    rows = sorted(generate_samples(empty_model, 60), key=lambda row: row[1] == "p")
    model = fit_model(empty_model, rows)
    assert model.classes == ["p", "q", "r"]
    assert_models_close(model, fit_model(empty_model, rows[::-1]), rows)


@parametrize_exact_models
def test_input_frame_is_not_modified(empty_model):
    model = fit_model(empty_model, [({"a": 1, "b": 2}, 0), ({"a": 2, "b": 1}, 1)])
    frame = pd.DataFrame({"a": [1.0, math.nan], "c": [3.0, 4.0]})
    original = frame.copy()
    model.predict_proba_many(frame)
    model.learn_many(frame, [0, 1])
    pd.testing.assert_frame_equal(frame, original)


def test_bernoulli_prediction_does_not_read_absent_token_counts():
    rows = [({f"t{100 * i + j}": 1 for j in range(100)} | {"the": 1}, i % 2) for i in range(1000)]
    model = fit_model(BernoulliNB(), rows)
    expected = model.predict_proba_one(rows[0][0])
    table, token_rows = model._statistic.table, model._statistic.vocabulary.rows
    table.counts[[row for token, row in token_rows.items() if token not in rows[0][0]]] = math.nan
    assert model.predict_proba_one(rows[0][0]) == expected


@parametrize_exact_models
def test_label_correction_equals_fit_with_correct_label(empty_model):
    rows = generate_samples(empty_model, 30)
    model, (x, y, w) = fit_model(empty_model, rows[1:]), rows[0]
    model.learn_one(x, "wrong", w)
    model.unlearn_one(x, "wrong", w)
    model.learn_one(x, y, w)
    assert_models_close(model, fit_model(empty_model, rows), rows)


@pytest.mark.parametrize("model_class", [MultinomialNB, BernoulliNB, CategoricalNB])
@pytest.mark.slow
def test_unbounded_vocabulary_uses_bounded_memory_and_keeps_frequent_tokens(model_class):
    model, sizes = model_class(max_tokens=200), []
    for i in range(3000):
        model.learn_one({f"once{i}": 1, f"only{i}": 1, f"often{i % 10}": 1}, i % 2)
        sizes += [len(pickle.dumps(model))] * (i % 50 == 0)
    assert len(model.vocabulary) <= 200
    assert max(sizes[30:]) < 1.3 * max(sizes[:30])
    assert model.token_counts(("often3", 1) if model_class is CategoricalNB else "often3") == {
        0: 0,
        1: 300,
    }


@parametrize_exact_models
def test_concurrent_predictions_match_intermediate_models(empty_model):
    rows = [
        (x | {f"new{i % 20}": i}, y, w)
        for i, (x, y, w) in enumerate(generate_samples(empty_model, 150, classes=6))
    ]
    test_sample, model, predictions = rows[0][0], empty_model.clone(), []
    valid_predictions = [{}]
    for row in rows:
        model.learn_one(*row)
        valid_predictions.append(model.predict_proba_one(test_sample))
    model = empty_model.clone()
    learner = threading.Thread(target=lambda: [model.learn_one(*row) for row in rows])
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        learner.start()
        while learner.is_alive() or not predictions:
            predictions.append(model.predict_proba_one(test_sample))
    finally:
        sys.setswitchinterval(interval)
    assert all(prediction in valid_predictions for prediction in predictions)
    assert model.predict_proba_one(test_sample) == valid_predictions[-1]
