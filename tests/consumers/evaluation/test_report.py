"""The per-class metrics of `evaluate`: in JSON, on the terminal and in the HTML report."""

import html
import re

import numpy as np
import pytest
from sklearn import metrics

import streamgen
from tests.support.cli import run_cli_error, run_cli_json, run_cli_ok, write_records


def generate_records(labels, priors, record_count=400):
    """Return records whose feature `t` is normal, with the index of the label as its mean."""
    rng = np.random.default_rng(0)
    class_indices = rng.choice(len(labels), record_count, p=priors).tolist()
    return [{"t": rng.normal(k), "note": "x", "label": labels[k]} for k in class_indices]


def read_visible_text(html_path):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", html_path.read_text())).split())


@pytest.mark.parametrize(
    ("labels", "priors", "positive_label"),
    [
        (["fault", "ok"], [0.1, 0.9], "fault"),
        ([0, 1], [0.1, 0.9], 1),
        (["fault", "ok", "worn"], [0.1, 0.7, 0.2], None),
    ],
)
def test_saved_model_metrics_with_threshold_match_sklearn(tmp_path, labels, priors, positive_label):
    records = generate_records(labels, priors)
    data_path, model_path = write_records(tmp_path / "data", records), tmp_path / "model"
    run_cli_ok("train", model_path, data_path, "--kind=gda", f"--threshold={labels[0]}=0.15")
    result = run_cli_json("evaluate", data_path, "--model", model_path)

    model = streamgen.load(model_path)
    X = [{"t": record["t"]} for record in records]
    y = [record["label"] for record in records]
    scores, predictions = model.predict_proba_many(X), model.predict_many(X)
    assert (predictions != np.array(labels)[scores.argmax(axis=1)]).any()
    assert result["accuracy"] == pytest.approx(metrics.accuracy_score(y, predictions))
    precision, recall, _, support = metrics.precision_recall_fscore_support(
        y, predictions, average=None
    )
    pr_aucs = {}
    for k, label in enumerate(labels):
        pr_aucs[label] = metrics.average_precision_score(np.array(y) == label, scores[:, k])
        assert result["classes"][str(label)] == pytest.approx(
            {
                "scored": support[k],
                "threshold": None if k else 0.15,
                "precision": precision[k],
                "recall": recall[k],
                "pr_auc": pr_aucs[label],
                "roc_auc": metrics.roc_auc_score(np.array(y) == label, scores[:, k]),
            }
        )
    assert result["positive"] == (positive_label and str(positive_label))
    expected_pr_auc = pr_aucs.get(positive_label, np.mean([*pr_aucs.values()]))
    assert result["pr_auc"] == pytest.approx(expected_pr_auc)

    report_path = tmp_path / "report.html"
    output = run_cli_ok(
        "evaluate", data_path, "--model", model_path, "--report", report_path
    ).stdout
    label = labels[0]
    row = f"{label} {support[0]} 0.15 {precision[0]:.2%} {recall[0]:.2%} {pr_aucs[label]:.4f}"
    assert row in " ".join(output.split())
    for text in (row, "Precision and recall", "Rolling accuracy", "chance", "number fields t"):
        assert text in read_visible_text(report_path)


def test_precision_is_none_for_class_never_predicted(tmp_path):
    data_path = write_records(tmp_path / "data", [{"t": 1, "label": y} for y in "aaaab"])
    class_metrics = run_cli_json("evaluate", data_path, "--kind=gda")["classes"]["b"]
    assert (class_metrics["precision"], class_metrics["recall"]) == (None, 0)


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("labels", ["a", "aa", "ab", "abc", [*range(50)] * 3])
def test_report_renders_with_few_records_or_many_classes(tmp_path, labels):
    records = [{"t": index % 7, "label": y} for index, y in enumerate(labels)]
    data_path, report_path = write_records(tmp_path / "data", records), tmp_path / "report.html"
    run_cli_ok("evaluate", data_path, "--kind=gda", "--report", report_path)
    text = read_visible_text(report_path)
    assert f"{len(labels)} records" in text
    assert ("40 most frequent of 50 classes" in text) == (len(labels) > 50)


def test_report_escapes_field_and_class_names(tmp_path):
    labels = ['"><img onerror=x>' * 3, "_$\\bad^$", "故障"]
    records = [{"<svg onload=x>": index % 5, "label": labels[index % 3]} for index in range(30)]
    data_path, report_path = write_records(tmp_path / "data", records), tmp_path / "report.html"
    threshold_option = f"--threshold={labels[0]}=0.3"
    run_cli_ok("evaluate", data_path, "--kind=gda", threshold_option, "--report", report_path)
    assert not any(tag in report_path.read_text() for tag in ("<img onerror", "<svg"))
    assert all(name in read_visible_text(report_path) for name in [*labels, "<svg onload=x>"])


@pytest.mark.parametrize(
    ("report_name", "expected_error"),
    [("missing/report.html", "missing does not exist"), ("data", "path of an .html file")],
)
def test_invalid_report_path_is_rejected_before_reading(tmp_path, report_name, expected_error):
    data_path = tmp_path / "data"
    data_path.write_text("{not a record")
    assert expected_error in run_cli_error(
        "evaluate", data_path, "--report", tmp_path / report_name
    )
    assert data_path.read_text() == "{not a record"
