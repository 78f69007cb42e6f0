"""AdaptiveGDA's interface: edge cases, input validation, weights, batches and explanations."""

import math
import threading
import weakref

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamgen import AdaptiveGDA
from streamgen.adaptive.classifier import MAX_FEATURE_COUNT
from streamgen.adaptive.explanation import MIDWAY
from streamgen.core.explanation import PRIOR
from streamgen.persistence.model_file import serialize_model
from tests.adaptive.support import fit_stream, generate_irregular_stream


def test_empty_model_returns_no_probabilities_and_zero_novelty():
    model = AdaptiveGDA()
    assert model.predict_proba_one({"t": 1}) == {}
    assert model.novelty_one({"t": 1}) == 0
    assert [array.shape for array in model.assess_many([{"t": 1}])] == [(1, 0), (1,)]


@pytest.mark.parametrize(
    ("samples", "query", "expected_label"),
    [
        ([(2, "a"), (7, "b"), (7, "b")], 2, "a"),
        ([(2, "a"), (7, "b")], 4, "a"),
        ([(2, "a"), (7, "b")], 5, "b"),
        ([(0, "a"), (1, "a"), (10, "b"), (11, "b")], 20, "b"),
        ([(0, "a"), (1, "a"), (10, "b"), (11, "b")], -9, "a"),
    ],
)
def test_model_with_few_samples_predicts_nearest_class(samples, query, expected_label):
    model = fit_stream(({"t": t}, y) for t, y in samples)
    assert model.predict_proba_one({"t": query})[expected_label] > 0.55


def test_single_class_has_probability_one():
    model = fit_stream([({"t": 1}, "a"), ({"t": 2}, "a")])
    assert model.predict_proba_one({"t": 9}) == {"a": 1.0}


@pytest.mark.parametrize("x", [{}, {"t": math.nan}, {"t": None}, {"unknown": 1}])
def test_uninformative_sample_gets_class_prior(x):
    model = fit_stream(({"t": t}, y) for t, y in [(0, "a"), (1, "a"), (2, "a"), (10, "b")])
    assert model.predict_proba_one(x) == {"a": 0.75, "b": 0.25}
    assert model.novelty_one(x) == 0


def test_samples_without_features_update_class_prior():
    model = fit_stream([({}, "a"), ({}, "b"), ({}, "b"), ({}, "b")])
    assert model.predict_proba_one({"t": 1}) == {"a": 0.25, "b": 0.75}


def test_feature_constant_within_one_class_still_separates_classes():
    rng = np.random.default_rng(0)
    stream = [
        ({"stuck": rng.normal(6) * (i % 2), "constant": 4, "noise": rng.normal()}, i % 2)
        for i in range(60)
    ]
    model = fit_stream(stream)
    assert all(model.predict_one(x) == y for x, y in stream)


@pytest.mark.parametrize(
    ("x", "y", "w", "message"),
    [
        ({"a": math.inf, "b": 1, "c": 1, "e": 1}, 0, 1, "'a' is inf"),
        ({"a": 1e300, "b": 1, "c": 1, "e": 1}, 0, 1, "'a' is 1e"),
        ({"a": "warm", "b": 1, "c": 1, "e": 1}, 0, 1, "not a number"),
        ({"new": ["warm"]}, "new", 1, "not a number"),
        ({"new": 1}, None, 1, "label is missing"),
        ({"new": 1}, ["list"], 1, "hashable"),
        ({"new": 1}, "new", -1, "weight"),
        (dict.fromkeys(range(MAX_FEATURE_COUNT), 1), "new", 1, "features are more than"),
    ],
)
def test_rejected_sample_leaves_model_unchanged(x, y, w, message):
    model = fit_stream(generate_irregular_stream(150))
    expected_bytes = serialize_model(model)
    with pytest.raises((ValueError, TypeError), match=message):
        model.learn_one(x, y, w)
    with pytest.raises((ValueError, TypeError), match=message):
        model.learn_many([{"valid": 1}, x], ["valid", y], [1, w])
    assert serialize_model(model) == expected_bytes


def test_learn_many_rejects_class_count_over_size_limit():
    model = AdaptiveGDA()
    with pytest.raises(ValueError, match="is the label an id"):
        model.learn_many(np.zeros((600, 200)), range(600))
    assert model.classes == model.features == []


@pytest.mark.parametrize("w", [0, 2, 3])
def test_small_integer_weight_equals_repeated_samples(w):
    stream, weighted_model = generate_irregular_stream(150), AdaptiveGDA()
    for x, y in stream:
        weighted_model.learn_one(x, y, w)
    repeated_model = fit_stream(sample for sample in stream for _ in range(w))
    assert serialize_model(weighted_model) == serialize_model(repeated_model)


@pytest.mark.parametrize("weight_scale", [1e-6, 1, 1e6])
def test_overlapping_classes_are_ranked_by_sample_weight(weight_scale):
    rng, model = np.random.default_rng(0), AdaptiveGDA()
    y = rng.integers(2, size=2000)
    model.learn_many(rng.normal(size=(2000, 2)), y, weight_scale * np.where(y, 0.9, 0.1))
    assert model.predict_proba_many(rng.normal(size=(200, 2)))[:, 1].mean() > 0.75


@pytest.mark.parametrize("batch_type", [list, pd.DataFrame])
def test_batch_methods_match_single_sample_methods(batch_type):
    stream = generate_irregular_stream()
    X, y = map(list, zip(*stream, strict=True))
    stream_model, batch_model = fit_stream(stream), AdaptiveGDA()
    batch_model.learn_many(batch_type(X[:30]), y[:30])
    batch_model.learn_many(batch_type(X[30:]), y[30:])
    assert serialize_model(batch_model) == serialize_model(stream_model)
    probabilities, novelties = batch_model.assess_many(batch_type(X))
    expected = [list(stream_model.predict_proba_one(x).values()) for x in X]
    assert probabilities.tolist() == expected
    assert np.asarray(batch_model.predict_proba_many(batch_type(X))).tolist() == expected
    assert novelties.tolist() == [stream_model.novelty_one(x) for x in X]
    assert list(stream_model.predict_proba_one({})) == sorted(set(y))


def test_predictions_and_key_order_do_not_affect_learned_state():
    stream, model = generate_irregular_stream(), AdaptiveGDA()
    for i, (x, y) in enumerate(stream):
        model.predict_proba_one(x if i % 3 else stream[i - 7][0])
        model.learn_one(dict(reversed(x.items())), y)
    model.explain_one(stream[0][0])
    assert serialize_model(model) == serialize_model(fit_stream(stream))


def test_resizing_frees_replaced_arrays():
    model = AdaptiveGDA()
    model.learn_many([{"a": 1, "b": 2}, {"a": 2, "b": 1}, {"a": 3}], [0, 1, 0])
    model.learn_one({"a": 0, "b": 0}, 1)
    model.predict_proba_one({"b": 1})
    references = [
        weakref.ref(model._ensemble.gaussians.snapshot.uppers),
        weakref.ref(model._ensemble.gaussians.current.uppers),
    ]
    model.learn_one({"a": 1}, 2)
    assert [reference() for reference in references] == [None, None]


def test_predictions_stay_normalized_while_another_thread_learns():
    stream, model = generate_irregular_stream(2000), fit_stream([({"a": 0}, 0)])
    thread = threading.Thread(target=lambda: [model.learn_one(x, y) for x, y in stream])
    thread.start()
    while thread.is_alive():
        probabilities = model.predict_proba_one({"a": 0, "b": 1, "c": 2, "e": 3})
        assert sum(probabilities.values()) == pytest.approx(1)
    assert serialize_model(model) == serialize_model(fit_stream([({"a": 0}, 0), *stream]))


def test_explanation_sums_to_log_odds_and_identifies_informative_feature():
    rng = np.random.default_rng(0)
    model = fit_stream(
        ({"signal": rng.normal(3 * y), "noise": rng.normal()}, int(y))
        for y in rng.integers(3, size=900)
    )
    for x in ({"signal": 6.5, "noise": 1.0}, {"signal": -0.5}):
        explanation, probabilities = model.explain_one(x), model.predict_proba_one(x)
        odds = probabilities[explanation.label] / probabilities[explanation.against]
        assert explanation.log_odds == pytest.approx(math.log(odds))
        assert set(explanation) == {*x, PRIOR, MIDWAY}
        assert explanation["signal"] > 0.5 * explanation.log_odds
    (name, score), _ = model.telling_features()[0]
    assert (name, score) == ("signal", pytest.approx(-1.1, abs=0.15))


EXTREME_VALUES = st.sampled_from([0, 1, -1e75, 1e75, 1e38, 1e-59, 1e-300, 5e-324, math.nan])
SAMPLES = st.dictionaries(
    st.sampled_from("abc"), EXTREME_VALUES | st.floats(-1e75, 1e75), min_size=2
)
WEIGHTS = st.sampled_from([1, 1, 1, 1e-300, 1e30])


@pytest.mark.slow
@given(st.lists(st.tuples(SAMPLES, st.integers(0, 2), WEIGHTS), min_size=30, max_size=80))
def test_valid_input_never_produces_nan(stream):
    model = AdaptiveGDA()
    for x, y, w in stream:
        model.learn_one(x, y, w)
        probabilities, novelties = model.assess_many([sample for sample, _, _ in stream[:8]])
        assert probabilities.sum(axis=1) == pytest.approx(1)
        assert ((novelties >= 0) & (novelties < 1)).all()
    assert math.isfinite(model.explain_one(stream[0][0]).log_odds)
