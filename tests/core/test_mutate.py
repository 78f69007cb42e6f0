"""Changing parameters with `mutate`, which keeps what a model has learned."""

import pickle

import pytest
from river import preprocessing

from streamgen import GDA, BernoulliNB, SpamFilter, Window
from tests.samples import EXACT_MODELS, assert_models_close, fit_model, generate_samples

MODELS = EXACT_MODELS | {
    "decaying-gda": GDA(half_life=50),
    "decaying-bernoulli": BernoulliNB(half_life=50),
}


@pytest.mark.parametrize("learned_count", [0, 60])
@pytest.mark.parametrize("empty_model", MODELS.values(), ids=MODELS)
def test_mutated_model_equals_model_created_with_new_parameters(empty_model, learned_count):
    rows = generate_samples(empty_model, 90)
    new_params = {
        "ridge" if isinstance(empty_model, GDA) else "alpha": 30.0,
        "fixed_priors": "balanced",
    }
    model = fit_model(empty_model, rows[:learned_count])
    model.mutate(new_params)
    assert_models_close(model, fit_model(empty_model.clone(new_params), rows[:learned_count]), rows)
    for row in rows[learned_count:]:
        model.learn_one(*row)
    assert_models_close(
        pickle.loads(pickle.dumps(model)), fit_model(empty_model.clone(new_params), rows), rows
    )


@pytest.mark.parametrize(
    ("invalid_params", "message"),
    [
        ({"half_life": 5}, "half_life cannot be changed"),
        ({"rige": 5}, "no parameter 'rige'.*fixed_priors, ridge, thresholds"),
        ({"ridge": -1}, "ridge must be"),
        ({"fixed_priors": {"p": 1}}, "'q' is not in fixed_priors"),
    ],
)
def test_invalid_value_leaves_all_parameters_unchanged(invalid_params, message):
    rows = generate_samples(GDA(), 30)
    model = fit_model(GDA(), rows)
    with pytest.raises(ValueError, match=message):
        model.mutate({"thresholds": {"p": 0.1}, "ridge": 9} | invalid_params)
    assert (model.thresholds, model.ridge) == ({}, 0.1)
    assert_models_close(model, fit_model(GDA(), rows), rows)


def test_spam_cutoffs_are_validated_together():
    spam_filter = SpamFilter()
    spam_filter.mutate({"spam_cutoff": 0.02, "ham_cutoff": 0.01})
    with pytest.raises(ValueError, match="cutoffs"):
        spam_filter.mutate({"ham_cutoff": 0.0, "spam_cutoff": 2})
    assert (spam_filter.spam_cutoff, spam_filter.ham_cutoff) == (0.02, 0.01)


def test_window_forwards_parameters_to_model():
    rows = generate_samples(GDA(), 60)
    window = fit_model(Window(GDA(), 20), rows)
    window.mutate({"model": {"ridge": 5}, "thresholds": {"p": 0.1}})
    assert_models_close(window, fit_model(GDA(ridge=5), rows[-20:]), rows)
    assert window.thresholds == {"p": 0.1}
    for invalid_params in ({"size": 5}, {"model": GDA()}):
        with pytest.raises(ValueError, match="cannot be"):
            window.mutate(invalid_params)


def test_river_pipeline_forwards_parameters():
    pipeline = preprocessing.StandardScaler() | GDA()
    pipeline.mutate({"GDA": {"ridge": 5}})
    assert pipeline["GDA"].ridge == 5
