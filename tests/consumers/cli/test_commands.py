"""The commands train, score, merge, inspect and evaluate."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from river import evaluate, metrics

import streamgen
from streamgen import GDA, AdaptiveGDA, SpamFilter
from streamgen.persistence import model_file
from tests.samples import assert_models_close, fit_model, generate_samples
from tests.support.cli import run_cli_error, run_cli_json, run_cli_ok, run_cli_score, write_records

EXECUTABLE = str(Path(sys.executable).with_name("streamgen"))
ROWS = [(x, y) for x, y, _ in generate_samples(GDA(), 1200)]


def write_samples(path, rows):
    """Write pairs of a sample and a label as records, and return `path`."""
    records = (({"text": x} if isinstance(x, str) else x) | {"label": y} for x, y in rows)
    return write_records(path, records)


@pytest.fixture
def data(tmp_path):
    return write_samples(tmp_path / "data.jsonl", ROWS)


@pytest.fixture
def model(tmp_path, data):
    run_cli_ok("train", tmp_path / "model", data, "--kind", "gda")
    return tmp_path / "model"


def test_train_continues_model_and_reports_used_fields(model, data):
    assert "using the fields a, b, c, switch, far" in run_cli_ok("train", model, data).stderr
    assert_models_close(streamgen.load(model), fit_model(GDA(), ROWS * 2), ROWS[:5])


def test_train_infers_kind_and_applies_parameters(tmp_path, data):
    run_cli_ok("train", tmp_path / "a", data)
    assert isinstance(streamgen.load(tmp_path / "a"), AdaptiveGDA)
    options = "--kind=gda", "--set=covariance=diagonal", "--window=50"
    run_cli_ok("train", tmp_path / "b", data, *options)
    expected = fit_model(GDA("diagonal"), ROWS[-50:])
    assert_models_close(streamgen.load(tmp_path / "b"), expected, ROWS[:5])


def test_train_rejects_settings_that_do_not_match_model(model, data):
    assert "kind gda, not spam" in run_cli_error("train", model, data, "--kind", "spam")
    assert "cannot be changed" in run_cli_error("train", model, data, "--set", "half_life=9")
    assert "no parameter 'alpha'" in run_cli_error("train", model, data, "--set", "alpha=1")
    new_model = model.with_name("new")
    assert "no record has" in run_cli_error("train", new_model, data, "--features", "a,typo")


def test_train_changes_cutoffs_of_existing_spam_filter(tmp_path):
    mail = write_samples(tmp_path / "mail", (row[:2] for row in generate_samples(SpamFilter(), 50)))
    run_cli_ok("train", tmp_path / "model", mail)
    run_cli_ok("train", tmp_path / "model", mail, "--set=spam_cutoff=0.02", "--set=ham_cutoff=0.01")
    model = streamgen.load(tmp_path / "model")
    assert (model.spam_cutoff, model.ham_cutoff) == (0.02, 0.01)
    assert sum(model.class_counts.values()) == 100


def test_failed_train_reports_line_and_keeps_model(model, data):
    original_bytes = model.read_bytes()
    data.write_text(data.read_text() + '{"a": 1e300, "label": "p"}\n')
    assert "data.jsonl, line 1201: the feature 'a'" in run_cli_error("train", model, data)
    with model_file.ModelFileWriter(model):
        assert "another process" in run_cli_error("train", model, data)
    assert model.read_bytes() == original_bytes


@pytest.mark.slow
def test_interrupted_train_keeps_model(model, data):
    original_bytes = model.read_bytes()
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([EXECUTABLE, "train", model, "-"], **pipes) as process:
        process.stdin.write(data.read_bytes())
        process.stdin.flush()
        assert b"using the fields" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
        assert b"Traceback" not in process.stderr.read()
    assert model.read_bytes() == original_bytes


def test_score_matches_library_and_contributions_sum_to_log_odds(model, data):
    loaded_model = streamgen.load(model)
    for prediction, (x, _) in zip(run_cli_score(model, data, "--explain"), ROWS, strict=True):
        assert prediction["probabilities"] == loaded_model.predict_proba_one(x)
        assert prediction["prediction"] == prediction["explanation"]["label"]
    explanation = prediction["explanation"]
    assert sum(explanation["contributions"].values()) == pytest.approx(explanation["log_odds"])


@pytest.mark.slow
def test_score_responds_to_live_pipe_immediately(model):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([EXECUTABLE, "score", model], **pipes) as process:
        for record_id in ("r1", "r2"):
            process.stdin.write(json.dumps({"id": record_id, "a": 1}).encode() + b"\n")
            assert json.loads(process.stdout.readline())["id"] == record_id


def test_score_rejects_records_without_known_features(model, tmp_path):
    other_data = write_records(tmp_path / "other.jsonl", [{"z": 1}])
    assert "none of the model's features" in run_cli_error("score", model, other_data)


def test_merge_equals_single_pass_and_rejects_invalid_arguments(tmp_path, model):
    shards = [tmp_path / f"shard{index}" for index in range(3)]
    for index, shard in enumerate(shards):
        run_cli_ok("train", shard, write_samples(tmp_path / "part", ROWS[index::3]), "--kind=gda")
    run_cli_ok("merge", tmp_path / "all", *shards)
    assert_models_close(streamgen.load(tmp_path / "all"), streamgen.load(model), ROWS[:5])
    assert "would be overwritten" in run_cli_error("merge", *shards)
    assert "twice" in run_cli_error("merge", tmp_path / "x", model, model)
    GDA("diagonal").save(shards[0])
    SpamFilter().save(shards[1])
    assert "covariance differs" in run_cli_error("merge", tmp_path / "x", model, shards[0])
    assert "only exact models" in run_cli_error("merge", tmp_path / "x", shards[1])


def test_merge_keeps_row_number_field_excluded(tmp_path):
    records = [{"n": n, "t": n // 25 % 2 + n % 7 / 7, "label": n // 25 % 2} for n in range(400)]
    data = write_records(tmp_path / "data", records)
    shards, merged_model = [tmp_path / "a", tmp_path / "b"], tmp_path / "merged"
    for shard in shards:
        run_cli_ok("train", shard, data, "--kind=gda")
    run_cli_ok("merge", merged_model, *shards)
    assert run_cli_json("inspect", merged_model)["schema"]["left_out"] == {"n": "row number"}
    expected_accuracy = run_cli_json("evaluate", data, "--model", shards[0])["accuracy"]
    assert run_cli_json("evaluate", data, "--model", merged_model)["accuracy"] == expected_accuracy


@pytest.mark.parametrize("other_record", [{"T": 2, "label": "hot"}, {"t": 2, "label": "Hot"}])
def test_merge_rejects_different_spelling_of_field_or_class(tmp_path, other_record):
    for name, record in ("a", {"t": 1, "label": "hot"}), ("b", other_record):
        run_cli_ok("train", tmp_path / name, write_records(tmp_path / "d", [record]), "--kind=gda")
    assert "one spelling" in run_cli_error("merge", *(tmp_path / name for name in "cab"))


def test_merge_keeps_offsets_and_metadata_of_single_worker_file(tmp_path, model):
    worker_model = streamgen.load(model)
    worker_model.metadata |= {"offsets": {"labels": {"0": 60}}, "owner": "ann"}
    worker_model.save(tmp_path / "worker")
    run_cli_ok("merge", tmp_path / "merged", model, tmp_path / "worker")
    assert run_cli_json("inspect", tmp_path / "merged")["offsets"] == {"labels": {"0": 60}}
    assert streamgen.load(tmp_path / "merged").metadata["owner"] == "ann"


def test_inspect_reports_kind_classes_and_priors(model, data):
    summary = run_cli_json("inspect", model)
    assert (summary["kind"], summary["offsets"]) == ("gda", {})
    assert summary["classes"] == {label: sum(y == label for _, y in ROWS) for label in "pqr"}
    assert summary["priors"]["p"] == summary["classes"]["p"] / 1200
    assert "not a streamgen model" in run_cli_error("inspect", data)


def test_inspect_reports_means_missing_rates_and_score_description(tmp_path):
    rows = [({"t": 1}, "a"), ({"t": 2}, "a"), ({"t": 7, "u": 30_000}, "b"), ({"t": 9}, "b")]
    run_cli_ok("train", tmp_path / "model", write_samples(tmp_path / "data", rows), "--kind=gda")
    summary = run_cli_json("inspect", tmp_path / "model")
    assert summary["class_means"] == {"a": {"t": 1.5}, "b": {"t": 8, "u": 30_000}}
    assert summary["gap_shares"] == {"t": 0, "u": 0.75}
    output = run_cli_ok("inspect", tmp_path / "model").stdout
    assert "field gaps a b t 0.0% 1.5 8 u 75.0% 30,000" in " ".join(output.split())
    assert "standard deviations" in output


@pytest.mark.parametrize("kind", [kind for kind in streamgen.KINDS if kind != "window"])
def test_inspect_accepts_empty_model(tmp_path, kind):
    streamgen.estimator_class(kind)().save(tmp_path / "model")
    assert kind in run_cli_ok("inspect", tmp_path / "model").stdout


@pytest.mark.parametrize("delay", [0, 1, 25])
@pytest.mark.parametrize(("kind", "class_count"), [("gda", 3), ("adaptive-gda", 2), ("spam", 2)])
def test_evaluate_equals_river_progressive_validation(tmp_path, kind, class_count, delay):
    empty_model = streamgen.estimator_class(kind)()
    rows = [(x, y) for x, y, _ in generate_samples(empty_model, 300, classes=class_count)]
    data = write_samples(tmp_path / "data", rows)
    result = run_cli_json("evaluate", data, "--kind", kind, "--delay", delay)
    river_metrics = {
        "accuracy": metrics.Accuracy(),
        "macro_f1": metrics.MacroF1(),
        "log_loss": metrics.LogLoss() if kind == "spam" else metrics.CrossEntropy(),
    }
    if class_count == 2:
        river_metrics["roc_auc"] = metrics.ROCAUC(pos_val=True if kind == "spam" else "q")
    assert result["n"] == 300
    for name, metric in river_metrics.items():
        evaluate.progressive_val_score(rows, empty_model.clone(), metric, delay=delay or None)
        assert result[name] == pytest.approx(metric.get(), abs=1e-12)


def test_evaluate_skips_record_for_all_kinds_if_one_rejects_it(tmp_path):
    records = [{"t": -1 if n % 10 == 9 else n % 7, "label": n % 2} for n in range(100)]
    data = write_records(tmp_path / "data", records)
    result = run_cli_json("evaluate", data, "--kind=gda", "--kind=multinomial-nb", "--skip-bad")
    assert [model["n"] for model in result["models"]] == [90, 90]


def test_evaluate_compares_kinds_with_baselines(tmp_path):
    data = write_records(tmp_path / "data", [{"t": 1, "label": y} for y in "aaaabbb"])
    result = run_cli_json("evaluate", data, "--kind=gda", "--kind=categorical-nb", "--set=alpha=2")
    assert [model["kind"] for model in result["models"]] == ["gda", "categorical-nb"]
    assert result["baselines"] == [
        {"kind": "majority", "accuracy": 3 / 6},
        {"kind": "repeat-last", "accuracy": 5 / 6},
    ]


def test_untrusted_text_is_escaped_in_report_and_terminal(tmp_path):
    labels = {"p": "<script>$x^$", "q": "\x1b[2Jq", "r": "\x1b[2Jq"}
    data = write_samples(tmp_path / "<b>.jsonl", ((x, labels[y]) for x, y in ROWS))
    run_cli_ok("evaluate", data, "--kind=gda", "--report", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert not any(text in page for text in ("<script", "<b>", "http"))
    assert page.count('src="data:image/svg+xml') == 5
    run_cli_ok("train", tmp_path / "model", data)
    assert "\\x1b[2Jq" in run_cli_ok("inspect", tmp_path / "model").stdout


@pytest.mark.slow
def test_help_imports_no_large_library():
    script = (
        "import sys; from streamgen.consumers.cli import main; "
        "main(['--help'], standalone_mode=False); "
        "assert not {'numpy', 'numba', 'river', 'kafka', 'rich'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
