"""A spam filter's users and corrections, through the commands."""

import pytest

from tests.spam.generated import HAM, build_mail, generate_texts
from tests.support.cli import run_cli_error, run_cli_json, run_cli_ok, run_cli_score, write_records


@pytest.fixture
def model(tmp_path):
    records = [{"text": x, "label": y, "user": 7} for x, y in generate_texts(300)]
    run_cli_ok("train", tmp_path / "model", write_records(tmp_path / "all.jsonl", records))
    return tmp_path / "model"


def test_user_comes_from_record_or_option(model, tmp_path):
    reports = write_records(tmp_path / "reports.jsonl", [{"text": HAM, "label": "spam"}] * 5)
    run_cli_ok("train", model, reports, "--user", "ann")
    inputs = write_records(tmp_path / "new.jsonl", [{"text": HAM}, {"text": HAM, "User": "bob"}])
    ann_result, bob_result = run_cli_score(model, inputs, "--user=ann", "--explain")
    assert (ann_result["prediction"], bob_result["prediction"]) == ("spam", "ham")
    explanation = ann_result["explanation"]
    assert sum(explanation["parts"].values()) == pytest.approx(explanation["log_odds"])
    assert run_cli_json("evaluate", reports, "--model", model, "--user=ann")["spam_caught"] == 1
    assert run_cli_json("inspect", model)["wrong_label_share"] < 0.02


def test_label_file_matches_user_from_option(model, tmp_path):
    inbox = write_records(tmp_path / "inbox.jsonl", [{"id": n, "text": HAM} for n in (1, 2)])
    labels = [{"id": 1, "label": "spam", "user": "Ann"}, {"id": 2, "label": "spam", "user": "bob"}]
    label_file = write_records(tmp_path / "labels.jsonl", labels)
    result = run_cli_ok("train", model, inbox, "--label-file", label_file, "--user=ann")
    assert "learned 1 " in result.stdout


def test_repeated_training_deduplicates_and_corrects_mail(tmp_path):
    def train_and_count(*options):
        run_cli_ok("train", tmp_path / "model", *options)
        return run_cli_json("inspect", tmp_path / "model")["classes"]

    message = tmp_path / "a.eml"
    message.write_bytes(build_mail(HAM, "From: ann@example.org", "Message-ID: <1@example.org>"))
    for _ in range(2):
        assert train_and_count("--spam", message) == {"ham": 0, "spam": 1}
    assert train_and_count("--ham", message) == {"ham": 1, "spam": 0}
    assert train_and_count("--ham", message, "--unlearn") == {"ham": 0, "spam": 0}


def test_user_is_ordinary_field_for_other_models(tmp_path):
    data = write_records(tmp_path / "data.jsonl", [{"t": 1, "user": 2, "label": "a"}])
    assert "for a spam filter" in run_cli_error("train", tmp_path / "model", data, "--user=ann")
    assert "t, user" in run_cli_ok("train", tmp_path / "model", data).stderr
