"""The parameter `fixed_priors`."""

import pickle

import pytest

import streamgen
from streamgen import GDA
from tests.samples import assert_models_close, fit_model, generate_samples, parametrize_exact_models


@parametrize_exact_models
def test_balanced_priors_are_equal_for_any_class_count(empty_model, tmp_path):
    rows = generate_samples(empty_model, 60)
    fit_model(empty_model.clone({"fixed_priors": "balanced"}), rows).save(tmp_path / "model")
    expected = fit_model(empty_model.clone({"fixed_priors": dict.fromkeys("pqr", 1 / 3)}), rows)
    assert_models_close(streamgen.load(tmp_path / "model"), expected, rows)


@parametrize_exact_models
@pytest.mark.parametrize("priors", [None, "balanced", {"p": 8, "q": 1, "r": 1}])
def test_assigned_priors_equal_constructor_priors(empty_model, priors):
    rows = generate_samples(empty_model, 60)
    model = fit_model(empty_model.clone({"fixed_priors": {"p": 1, "q": 2, "r": 3}}), rows)
    model.fixed_priors = priors
    assert_models_close(model, fit_model(empty_model.clone({"fixed_priors": priors}), rows), rows)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"p": 1, "q": 1}, "'r' is not in fixed_priors"),
        ("equal", "must be 'balanced' or a dict"),
        ([0.5, 0.5], "must be 'balanced' or a dict"),
        ({"p": 1, "q": 1, "r": 0}, "the prior of 'r'"),
    ],
)
def test_invalid_priors_leave_model_unchanged(priors, message):
    model = fit_model(GDA(), generate_samples(GDA(), 30))
    before = pickle.dumps(model)
    with pytest.raises((ValueError, TypeError), match=message):
        model.fixed_priors = priors
    assert pickle.dumps(model) == before
