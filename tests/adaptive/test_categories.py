"""Samples that mix numeric, boolean and categorical features."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from streamgen.persistence.model_file import serialize_model
from tests.adaptive.support import compute_accuracy, fit_batch, fit_stream
from tests.corpora import get_data_directory
from tests.support.cli import run_cli_json


def generate_machine_samples(row_count, modes=("idle", "run", "wash"), seed=0):
    """Return X and y, where y is true if t > 1, or if the machine runs with its door shut."""
    rng = np.random.default_rng(seed)
    X = [
        {"t": rng.normal(), "mode": str(rng.choice(modes)), "shut": rng.random() < 0.5}
        for _ in range(row_count)
    ]
    return X, [x["t"] > 1 or (x["mode"].startswith("run") and x["shut"]) for x in X]


def test_model_learns_rule_over_numeric_categorical_and_boolean_features():
    model = fit_batch(*generate_machine_samples(1500))
    assert model.categories == ["mode"]
    assert compute_accuracy(model, *generate_machine_samples(500, seed=1)) > 0.97


def test_unseen_category_is_novel_until_learned():
    model = fit_batch(*generate_machine_samples(1500))
    x = {"t": 0, "mode": "run fast", "shut": True}
    assert model.novelty_one(x) > 0.99 > 0.7 > model.novelty_one(x | {"mode": "run"})
    model.learn_many(*generate_machine_samples(900, ("idle", "run", "run fast"), seed=1))
    assert model.predict_proba_one(x)[True] > 0.8
    assert model.novelty_one(x) < 0.99


def test_model_learns_high_cardinality_feature():
    device_ids = np.random.default_rng(0).integers(200, size=6000)
    X, y = [{"device": f"d{device_id}"} for device_id in device_ids], (device_ids % 3).tolist()
    assert compute_accuracy(fit_batch(X[:5000], y[:5000]), X[5000:], y[5000:]) > 0.97


@pytest.mark.slow
def test_feature_with_unique_values_does_not_affect_size_accuracy_or_novelty():
    X, y = generate_machine_samples(41_000)
    X = [x | {"ticket": f"t{i}"} for i, x in enumerate(X)]
    model = fit_batch(X[:15_000], y[:15_000])
    initial_size = len(serialize_model(model))
    model.learn_many(X[15_000:40_000], y[15_000:40_000])
    assert len(serialize_model(model)) < 1.05 * initial_size
    assert compute_accuracy(model, X[40_000:], y[40_000:]) > 0.97
    assert (model.novelty_many(X[40_000:]) > 0.99).mean() < 0.03


def test_explanation_attributes_prediction_to_decisive_category():
    model = fit_batch(*generate_machine_samples(1500))
    explanation = model.explain_one({"t": 0.3, "mode": "idle", "shut": True}, False)
    assert max(("t", "mode", "shut"), key=explanation.get) == "mode"


@pytest.mark.parametrize("batch_type", [list, pd.DataFrame, pl.DataFrame])
def test_batch_methods_match_single_sample_methods(batch_type):
    X, y = generate_machine_samples(300)
    for x in X[:5] + X[100:120]:
        x["mode"] = None
    stream_model, batch_model = fit_stream(zip(X, y, strict=True)), fit_batch(batch_type(X), y)
    assert serialize_model(batch_model) == serialize_model(stream_model)
    probabilities = np.asarray(batch_model.predict_proba_many(batch_type(X)))
    assert probabilities.tolist() == [list(stream_model.predict_proba_one(x).values()) for x in X]


def test_first_value_determines_feature_type():
    model = fit_batch([{"code": "7", "t": 1}, {"code": "E", "t": 1}] * 5, ["a", "b"] * 5)
    assert model.predict_proba_one({"code": 7.0}) == model.predict_proba_one({"code": "7"})
    assert model.predict_one({"code": 7, "unknown": "word"}) == "a"
    with pytest.raises(ValueError, match="'t' is 'warm', not a number"):
        model.learn_one({"t": "warm"}, "a")
    with pytest.raises(ValueError, match="'new' is 'warm', not a number"):
        model.learn_many([{"new": 1}, {"new": "warm"}], ["a", "b"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "max_log_loss"), [("adult", 0.32), ("ai4i", 0.075), ("steel", 0.12)]
)
def test_evaluate_command_meets_log_loss_on_real_tables_with_defaults(corpora, name, max_log_loss):
    report = run_cli_json("evaluate", get_data_directory() / "mixed" / f"{name}.csv.gz")
    assert report["log_loss"] <= max_log_loss
