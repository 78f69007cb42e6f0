"""JSON Lines give the same results whether they are decoded in chunks or one at a time."""

import io
import json

import pytest

from streamgen.consumers.io.formats.json_lines import read_json_lines
from tests.support.cli import run_cli_json, run_cli_ok, run_cli_score

IRREGULAR_LINES = [
    "",
    '{"b": 2, "label": "x", "a": 1, "id": "reordered"}',
    '{"id": 123456789012345678901234567890, "a": 1, "b": 2, "label": "x"}',
    '{"id": 1.5, "a": 1, "b": 2, "label": "x"}',
    '{"id": "missing", "a": null, "b": "NA", "label": null}',
    '{"id": "quoted", "a": "1.5", "b": true, "label": "X"}',
    '{"id": "nan", "a": NaN, "b": 2, "label": "x"}',
    '{"id": "text", "a": "broken", "b": 2, "label": "x"}',
    '{"id": "outlier", "a": 1e20, "b": 2, "label": "x"}',
    '{"id": "nested", "a": {"c": 1}, "b": 2, "label": "x"}',
    '{"id": "fewer", "a": 1, "label": "x"}',
    '{"id": "more", "a": 1, "b": 2, "c": 3, "label": "new"}',
    '{"id": "one", "a": 1, "b": 2, "label": "x"} {"id": "two", "a": 1, "b": 2, "label": "x"}',
    '{"id": "truncated", "a": 1,',
]


@pytest.mark.parametrize("irregular_line", IRREGULAR_LINES)
def test_chunked_decoding_equals_decoding_by_line(tmp_path, irregular_line):
    """With blank lines between them, the records are decoded one at a time."""
    records = ({"id": n, "a": n % 7 / 3, "b": n % 11, "label": "xy"[n % 2]} for n in range(300))
    lines = list(map(json.dumps, records))
    lines.insert(200, irregular_line)
    results, probabilities = [], []
    for stride in (1, 2):
        data, model = tmp_path / "data.jsonl", tmp_path / f"{stride}.model"
        data.write_text(("\n" * stride).join(lines))
        run_cli_ok("train", model, data, "--kind=gda", "--skip-bad")
        predictions = run_cli_score(model, data, "--skip-bad")
        summary = run_cli_json("inspect", model)
        locations = [(result["id"], (result["line"] - 1) / stride) for result in predictions]
        results.append((locations, summary["schema"], summary["classes"], summary["class_means"]))
        probabilities.append([result["probabilities"]["x"] for result in predictions])
    assert results[0] == results[1]
    assert probabilities[0] == pytest.approx(probabilities[1], rel=1e-12)
    assert locations[-1] == (299, 300)


@pytest.mark.parametrize("max_read_bytes", [1, 7, 1000, 10**6])
def test_lines_are_reassembled_from_partial_reads(max_read_bytes):
    class Pipe(io.BytesIO):
        def read1(self, size):
            return super().read1(min(size, max_read_bytes))

    records = [{"t": n, 'say "a"' if n > 150 else "°C": "x" * (n % 30)} for n in range(300)]
    pipe = Pipe("\r\n".join(map(json.dumps, records)).encode())
    records_by_line = {}
    for line, content in read_json_lines(pipe, ()):
        decoded_records = [content] if isinstance(content, dict) else content.to_records()
        records_by_line |= enumerate(decoded_records, line)
    assert records_by_line == dict(enumerate(records, 1))
