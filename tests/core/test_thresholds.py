"""Decision thresholds: the rule, validation, and persistence."""

import copy
import math
import pickle

import pytest

import streamgen
from streamgen import GDA, SpamFilter, Window
from tests.samples import ALL_MODELS, fit_model, generate_samples

THRESHOLD_MODELS = {
    name: empty_model
    for name, empty_model in ALL_MODELS.items()
    if not isinstance(empty_model, SpamFilter)
}
parametrize_threshold_models = pytest.mark.parametrize(
    "empty_model", THRESHOLD_MODELS.values(), ids=THRESHOLD_MODELS
)


@pytest.mark.parametrize(
    ("thresholds", "expected"),
    [
        pytest.param({}, "ok", id="no thresholds"),
        pytest.param({"worn": 0.25}, "worn", id="reached exactly"),
        pytest.param({"worn": 0.26}, "ok", id="not reached"),
        pytest.param({"worn": 0.2, "fire": 0.05}, "fire", id="largest ratio"),
        pytest.param({"worn": 0.05, "fire": 0.05}, "worn", id="equal thresholds"),
        pytest.param({"ok": 0.9}, "worn", id="most probable class below threshold"),
        pytest.param({"ok": 0.9, "worn": 0.3}, "fire", id="one class without threshold"),
        pytest.param({"ok": 0.9, "worn": 0.3, "fire": 0.5}, "worn", id="all below thresholds"),
        pytest.param({"flood": 0.01}, "ok", id="unknown class"),
    ],
)
def test_choose_applies_decision_rule(thresholds, expected):
    model = GDA()
    model.thresholds = thresholds
    assert model.choose({"fire": 0.1, "ok": 0.65, "worn": 0.25}) == expected


@parametrize_threshold_models
def test_predictions_use_threshold_set_before_learning(empty_model):
    all_rows = generate_samples(empty_model, 500, classes=2)
    rows, test_rows = all_rows[:200], all_rows[200:]
    model, default_model = (
        fit_model(empty_model.clone({"thresholds": {"q": 0.2}}), rows),
        fit_model(empty_model, rows),
    )
    samples = [x for x, *_ in test_rows]
    expected = ["q" if default_model.predict_proba_one(x)["q"] >= 0.2 else "p" for x in samples]
    assert expected != list(default_model.predict_many(samples))
    assert expected == list(model.predict_many(samples)) == list(map(model.predict_one, samples))
    assert (model.predict_proba_many(samples) == default_model.predict_proba_many(samples)).all()


@parametrize_threshold_models
def test_empty_model_with_thresholds_predicts_none(empty_model):
    model, x = empty_model.clone({"thresholds": {"q": 0.2}}), generate_samples(empty_model, 1)[0][0]
    assert [model.predict_one(x), *model.predict_many([x])] == [None, None]


@parametrize_threshold_models
def test_thresholds_are_saved_copied_and_cleared(empty_model, tmp_path):
    model = fit_model(empty_model, generate_samples(empty_model, 20))
    model.thresholds = {"q": 0.2, 1: 1}
    model.save(tmp_path / "model")
    copies = [streamgen.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))]
    copies += [copy.deepcopy(model), model.clone(), model.clone(include_attributes=True)]
    model.thresholds = None
    assert all(other.thresholds == {"q": 0.2, 1: 1} for other in copies)
    assert (
        model.thresholds == empty_model.thresholds == copies[0].clone({"thresholds": {}}).thresholds
    )
    assert not model.thresholds


def test_window_shares_thresholds_with_model():
    window = Window(GDA().clone({"thresholds": {"a": 0.1}}), 5)
    assert window.thresholds == {"a": 0.1}
    window.thresholds = {"b": 0.3}
    assert window.model.thresholds == {"b": 0.3}


def test_merge_combines_thresholds_and_rejects_conflicts():
    a, b, c = (GDA().clone({"thresholds": t}) for t in ({"a": 0.1}, {"b": 0.2}, {"a": 0.3}))
    assert a.merge(b).thresholds == {"a": 0.1, "b": 0.2}
    with pytest.raises(ValueError, match="threshold of 'a' differs"):
        a.merge(c)


@pytest.mark.parametrize(
    "thresholds",
    [0.2, {None: 0.2}, *({"a": 0.5, "b": p} for p in (0, 1.1, math.nan, "0.2", True, None))],
)
def test_invalid_thresholds_leave_model_unchanged(thresholds):
    model = GDA().clone({"thresholds": {"a": 0.1}})
    with pytest.raises((ValueError, TypeError), match="threshold"):
        model.thresholds = thresholds
    with pytest.raises(TypeError, match="assign a new one"):
        model.thresholds["a"] = 7
    assert model.thresholds == {"a": 0.1}


def test_spam_filter_rejects_thresholds_and_names_cutoffs():
    with pytest.raises(ValueError, match="spam_cutoff and ham_cutoff"):
        SpamFilter().thresholds = {True: 0.9}
