"""--label-file: labels that are joined to the records by id."""

import pytest

import streamgen
from tests.support.cli import run_cli_error, run_cli_json, run_cli_ok, write_records


@pytest.fixture
def data(tmp_path):
    path = tmp_path / "records.csv"
    path.write_text("Ticket,t\n" + "".join(f"{n},{10 * (n % 2) + n % 3}\n" for n in range(40)))
    return path


def test_label_file_equals_training_on_joined_records(data, tmp_path):
    labels = [{"id": n, "label": "hot" if n % 2 else "cold"} for n in reversed(range(32))]
    labels += [{"id": "0", "label": "hot"}, {"id": 1, "unlearn": True}, {"id": 99, "label": "hot"}]
    label_file = write_records(tmp_path / "labels.jsonl", labels)
    options = "--kind", "gda", "--id-field", "ticket", "--label-file", label_file
    stderr = run_cli_ok("train", tmp_path / "model", data, *options).stderr
    expected = streamgen.GDA()
    for n in [0, *range(2, 32)]:
        expected.learn_one({"t": 10 * (n % 2) + n % 3}, "hot" if n % 2 or not n else "cold")
    model = streamgen.load(tmp_path / "model")
    assert model.predict_proba_one({"t": 4}) == pytest.approx(expected.predict_proba_one({"t": 4}))
    assert "1 labels of" in stderr
    assert "skipped 9 records that have no label" in stderr
    assert run_cli_json("evaluate", data, *options)["n"] == 31


@pytest.mark.parametrize(
    ("content", "message"),
    [("id,label\n1,hot\n", "--id-field"), ("number,label\n1,hot\n", "line 2: feedback needs")],
)
def test_label_file_without_matching_id_is_rejected(data, tmp_path, content, message):
    label_file = tmp_path / "labels.csv"
    label_file.write_text(content)
    assert message in run_cli_error("train", tmp_path / "model", data, "--label-file", label_file)
    assert not (tmp_path / "model").exists()
