"""--threshold, and its effect on predictions."""

import json

import pytest

import streamgen
from tests.support.cli import run_cli_error, run_cli_json, run_cli_ok, run_cli_score, write_records


def write_imbalanced_records(path, common_label="ok", rare_label="Fault"):
    """The feature is constant, so the rare class always has a probability of about 0.25."""
    labels = [common_label, common_label, common_label, rare_label] * 10
    return write_records(path, [{"t": 1, "label": label} for label in labels])


def get_predicted_labels(*arguments):
    return {prediction["prediction"] for prediction in run_cli_score(*arguments)}


@pytest.fixture
def data(tmp_path):
    return write_imbalanced_records(tmp_path / "data")


@pytest.fixture
def model(tmp_path, data):
    run_cli_ok("train", tmp_path / "model", data, "--kind=gda")
    return tmp_path / "model"


@pytest.mark.parametrize(
    ("common_label", "rare_label", "class_name"),
    [
        ("ok", "Fault", " FAULT "),
        (0, 1, "true"),
        (False, True, "1"),
        (True, False, "0"),
        ("1", "2", "2.0"),
        ("ok", "a=b", "a=b"),
    ],
)
@pytest.mark.parametrize("window_options", [[], ["--window=20"]])
def test_class_name_matches_label_that_is_learned_later(
    tmp_path, common_label, rare_label, class_name, window_options
):
    data = write_imbalanced_records(tmp_path / "data", common_label, rare_label)
    model = tmp_path / "model"
    options = ["--kind=gda", *window_options, f"--threshold={class_name}=0.1"]
    run_cli_ok("train", model, data, *options)
    assert get_predicted_labels(model, data) == {2 if rare_label == "2" else rare_label}
    for delay in (0, 3):
        classes = run_cli_json("evaluate", data, *options, "--delay", delay)["classes"]
        assert classes[json.dumps(rare_label).strip('"')]["recall"] == 0.9


def test_train_sets_changes_and_removes_threshold_without_records(model, data):
    run_cli_ok("train", model, "--threshold=fault=0.9", "--threshold=ok=0.8", stdin="")
    run_cli_ok("train", model, "--threshold=FAULT=0.2", stdin="")
    assert run_cli_json("inspect", model)["thresholds"] == {"Fault": 0.2, "ok": 0.8}
    assert "Fault=0.2, ok=0.8" in run_cli_ok("inspect", model).stdout
    assert get_predicted_labels(model, data) == {"Fault"}
    assert "no threshold for 'falt'" in run_cli_error("train", model, "--threshold=falt=off")
    for _ in range(2):
        run_cli_ok("train", model, "--threshold=fault=off", "--threshold=ok=off", stdin="")
    assert get_predicted_labels(model, data) == {"ok"}


def test_score_and_evaluate_apply_threshold_without_saving(model, data):
    assert get_predicted_labels(model, data, "--threshold=fault=0.2") == {"Fault"}
    command = "evaluate", data, "--model", model
    assert run_cli_json(*command, "--threshold=fault=0.2")["accuracy"] == 0.25
    assert run_cli_json(*command)["accuracy"] == 0.75


def test_unknown_class_error_lists_classes_and_saves_nothing(model, data):
    original_bytes, new_model = model.read_bytes(), model.with_name("new")
    for command in (
        ["train", model],
        ["train", model, data],
        ["train", new_model, data, "--kind=gda"],
        ["score", model, data],
        ["evaluate", data, "--kind=gda"],
        ["evaluate", data, "--model", model],
    ):
        error = run_cli_error(*command, "--threshold=falt=0.2")
        assert "'falt', which the model has not learned; its classes are Fault, ok" in error
    assert model.read_bytes() == original_bytes
    assert not new_model.exists()


@pytest.mark.parametrize("value", ["0.2", "=0.2", "fault", "fault=20%", "fault=20", "fault=nan"])
def test_invalid_threshold_is_rejected(model, value):
    error = run_cli_error("train", model, "--threshold", value)
    assert "CLASS=PROBABILITY" in error or "above 0 and at most 1" in error


def test_spam_filter_threshold_error_names_cutoffs(tmp_path):
    streamgen.SpamFilter().save(tmp_path / "model")
    assert "spam_cutoff" in run_cli_error("train", tmp_path / "model", "--threshold=spam=0.9")


def test_balanced_priors_apply_to_new_and_existing_model(model, data):
    run_cli_ok("train", model.with_name("new"), data, "--kind=gda", "--set=fixed_priors=balanced")
    run_cli_ok("train", model, "--set=fixed_priors=balanced", stdin="")
    for path in (model, model.with_name("new")):
        assert run_cli_json("inspect", path)["priors"] == {"Fault": 0.5, "ok": 0.5}
    assert "'Fault' is not in" in run_cli_error("train", model, '--set=fixed_priors={"ok": 1}')


def test_merge_keeps_thresholds(model, data):
    other_model, merged_model = model.with_name("other"), model.with_name("merged")
    run_cli_ok("train", other_model, data, "--kind=gda", "--threshold=fault=0.2")
    run_cli_ok("merge", merged_model, model, other_model)
    assert get_predicted_labels(merged_model, data) == {"Fault"}
