"""Field options are saved with the model, and later commands use them."""

import json
import shutil
from pathlib import Path

import pytest

import streamgen
from tests.support.cli import run_cli_error, run_cli_json, run_cli_ok, write_records

RECORDS = [
    {"ref": n, "t": n % 2 * 9 + n % 5 / 5, "leak": n % 2, "room": "A", "state": n % 2}
    for n in range(40)
]
OPTIONS = "--id-field=ref", "--label-field=state", "--ignore=leak", "--missing=-9999"


@pytest.fixture
def data(tmp_path):
    return write_records(tmp_path / "data.jsonl", RECORDS)


@pytest.fixture
def model(tmp_path, data):
    run_cli_ok("train", tmp_path / "model", data, "--kind=gda", *OPTIONS)
    return tmp_path / "model"


def test_saved_options_can_be_omitted_or_repeated(model, data, tmp_path):
    run_cli_ok("train", model, data)
    run_cli_ok("train", model, data, *OPTIONS, "--label-field=STATE")
    run_cli_ok("merge", tmp_path / "merged", model)
    for path in (model, tmp_path / "merged"):
        summary = run_cli_json("inspect", path)
        assert (summary["features"], summary["classes"]) == (["t"], {"0": 60, "1": 60})
        prediction = run_cli_json("score", path, "-", stdin='{"ref": "x", "t": -9999}')
        assert (prediction["id"], prediction["probabilities"]["1"]) == ("x", pytest.approx(0.5))
    assert run_cli_json("inspect", model)["schema"] == {
        "id": "ref",
        "label": "state",
        "fields": {"t": "number"},
        "left_out": {"room": "category", "leak": "ignored"},
        "missing": ["-9999"],
        "keep_case": False,
    }


@pytest.mark.parametrize(
    "option", ["--label-field=leak", "--id-field=id", "--ignore=room", "--features=leak"]
)
def test_option_that_contradicts_schema_is_rejected(model, data, option):
    original_bytes = model.read_bytes()
    for command in ("train", "score"):
        assert "--change-schema" in run_cli_error(command, model, data, option)
    assert model.read_bytes() == original_bytes


def test_change_schema_replaces_saved_option(model, data):
    run_cli_ok("train", model, "--ignore=room", "--change-schema", stdin="")
    run_cli_ok("train", model, data)
    assert streamgen.load(model).features == ["t", "leak"]


def test_format_1_model_gets_schema_from_features(tmp_path):
    path = shutil.copy(Path(__file__).parents[2] / "model_files/version1/gda.model", tmp_path)
    x, _, probabilities = streamgen.load(path).metadata["test_then_train"][0]
    prediction = run_cli_json("score", path, "-", stdin=json.dumps({**x, "new": 1}))
    assert prediction["probabilities"] == pytest.approx(probabilities)


def test_evaluate_measures_saved_model_without_changing_it(model, tmp_path):
    records = [{"t": 0, "state": 0}, {"t": 9, "state": 1}, {"t": 9, "state": 0}, {"t": 0}] * 30
    command = "evaluate", write_records(tmp_path / "test.jsonl", records), "--model", model
    original_bytes = model.read_bytes()
    result = run_cli_json(*command, "--report", tmp_path / "report.html")
    assert (result["n"], result["accuracy"], result["roc_auc"]) == (90, 2 / 3, 0.75)
    assert "learned nothing" in (tmp_path / "report.html").read_text()
    assert model.read_bytes() == original_bytes
    assert "learns nothing" in run_cli_error(*command, "--delay=5")


def test_fixed_priors_accept_numeric_labels(tmp_path, data):
    priors = '--set=fixed_priors={"0": 0.9, "1": 0.1}'
    for _ in range(2):
        run_cli_ok("train", tmp_path / "model", data, "--kind=gda", *OPTIONS, priors)
    assert run_cli_json("inspect", tmp_path / "model")["priors"] == {"0": 0.9, "1": 0.1}


def test_train_sets_cutoff_without_records(tmp_path):
    streamgen.SpamFilter().save(tmp_path / "model")
    run_cli_ok("train", tmp_path / "model", "--set=spam_cutoff=0.8", stdin="")
    assert streamgen.load(tmp_path / "model").spam_cutoff == 0.8


def test_score_escapes_control_characters_and_replaces_surrogates(tmp_path):
    records = [{"id": "\x9b2J\u202e\udc00", "t": 1, "label": "a\ud800"}]
    data = write_records(tmp_path / "data.jsonl", records)
    run_cli_ok("train", tmp_path / "model", data)
    line = run_cli_ok("score", tmp_path / "model", data, "--json").stdout
    assert line.startswith('{"id": "\\u009b2J\\u202e\ufffd", "prediction": "a\ufffd"')
