"""`streamgen serve` and `streamgen publish`, run as subprocesses."""

import json
import subprocess
import sys

import pytest

import streamgen
from tests.consumers.kafka.helpers import (
    generate_readings,
    produce_messages,
    read_learned_count,
    read_output_field,
    run_until,
)
from tests.support.cli import run_cli_error, run_cli_ok, write_records
from tests.support.processes import STREAMGEN_COMMAND, WorkerProcess, get_peak_memory_bytes

pytestmark = pytest.mark.slow


def run_command(*arguments, stdin=None):
    return subprocess.run(
        [*STREAMGEN_COMMAND, *map(str, arguments)], input=stdin, capture_output=True, text=True
    )


def run_publish(stream, topic, *paths, stdin=None):
    options = "--bootstrap-servers", stream.address, "--topic", topic
    return run_command("publish", *paths, *options, stdin=stdin)


def test_serve_processes_published_file_and_saves_and_commits_on_sigterm(stream, path, tmp_path):
    csv_path = tmp_path / "readings.csv"
    rows = [f"{record['id']},{record['t']},{record['label']}" for record in generate_readings(40)]
    csv_path.write_text("\n".join(["id,t,label", *rows]))
    for topic in (stream.topics.labels, stream.topics.input):
        result = run_publish(stream, topic, csv_path)
        assert result.returncode == 0, result.stderr
        assert "40 records" in result.stdout
    stream.publish_records(stream.topics.input, [b"{broken"])

    with WorkerProcess(stream, path, "--kind", "gda", "--save-every", "3600") as worker:
        metrics = worker.wait_for_metrics(input_latency_seconds_count=41, ready=1, model_bytes=1)
        assert worker.terminate() == 0
    assert streamgen.load(path).class_counts == {"cold": 20, "hot": 20}
    assert stream.sum_committed_offsets() == 41
    expected = {"verdicts_total": 40, "labels_total": 40, "dead_letters_total": 1, "label_lag": 0}
    assert expected.items() <= metrics.items()
    assert metrics["accuracy_on_labels"] > 0.9
    assert {"log_loss_on_labels", "input_lag", "last_save_age_seconds"} <= metrics.keys()
    assert f"http://127.0.0.1:{worker.port}/metrics" in worker.log


def test_serve_relearns_unsaved_labels_after_sigkill(stream, path):
    with WorkerProcess(stream, path, "--kind", "gda", "--save-every", "3600") as worker:
        worker.wait_for_metrics(ready=1, model_bytes=1)
        stream.publish_records(stream.topics.labels, generate_readings(10))
        worker.wait_for_metrics(labels_total=10)
        worker.kill()
        assert read_learned_count(path) == 0
        worker.start()
        worker.wait_for_metrics(ready=1)
        assert worker.terminate() == 0
    assert read_learned_count(path) == 10


def test_serve_rejects_invalid_options_with_one_line(address, path):
    topics = "--input", "a", "--labels", "b", "--output", "a", "--dead-letter", "d"
    options = "--kind", "gda", "--bootstrap-servers", address, "--group=g"
    result = run_command("serve", path, *options, *topics)
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert "input and output topics are both 'a'" in result.stderr


def test_publish_sends_nothing_from_invalid_file_and_reports_progress_on_pipe(stream, tmp_path):
    topic, jsonl_path = stream.topics.input, tmp_path / "readings.jsonl"
    jsonl_path.write_text("\n".join([*map(json.dumps, generate_readings(3)), "{broken"]))
    result = run_publish(stream, topic, jsonl_path)
    assert result.returncode == 1
    assert "line 4" in result.stderr
    assert stream.read_values(topic) == []

    result = run_publish(stream, topic, stdin=jsonl_path.read_text())
    assert result.returncode == 1
    assert "the first 3 records are published" in result.stderr
    assert stream.read_values(topic) == generate_readings(3)


def test_serve_restores_saved_field_options(stream, path):
    records = [{"t": record["t"], "state": record["label"]} for record in generate_readings(10)]
    for options in (["--kind=gda", "--label-field=state"], []):
        stream.publish_records(stream.topics.labels, records)
        with WorkerProcess(stream, path, *options) as worker:
            worker.wait_for_metrics(labels_total=10)
            assert worker.terminate() == 0
    assert read_learned_count(path) == 20


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
def test_serve_bounds_memory_for_highly_compressed_inputs(stream, path):
    stream.publish_records(stream.topics.labels, generate_readings(10))
    padded = {"value": b'{"t": 1, "note": "' + b"x" * 45_000_000 + b'"}'}
    wide = {"value": json.dumps({"t": 1} | {f"f{n}": 0 for n in range(60_000)}).encode()}
    small = [{"value": b'{"t": 1}'}] * 1_000
    messages = [*[padded] * 40, *small, wide, *small]
    produce_messages(
        stream, stream.topics.input, messages, compression_type="zstd", max_request_size=10**8
    )
    with WorkerProcess(stream, path, "--kind=gda") as worker:
        worker.wait_for_metrics(verdicts_total=2_041)
        assert get_peak_memory_bytes(worker.process) < 800_000_000


def test_serve_applies_threshold_of_unseen_class_to_predictions_and_accuracy(stream, path):
    labels = [{"t": 1, "label": label} for label in ["Fault", "ok", "ok", "ok"]]
    stream.publish_records(stream.topics.labels, labels)
    stream.publish_records(stream.topics.input, [{"t": 1}])
    with WorkerProcess(stream, path, "--kind=gda", "--threshold=fault=0.2") as worker:
        metrics = worker.wait_for_metrics(verdicts_total=1, labels_total=4)
        assert worker.terminate() == 0
    assert "'fault', which the model has not learned" in worker.log
    assert read_output_field(stream, "prediction") == ["Fault"]
    assert metrics["accuracy_on_labels"] == 0
    assert streamgen.load(path).thresholds == {"Fault": 0.2}


def test_merge_prevents_learning_worker_labels_twice(stream, worker, path, tmp_path):
    stream.publish_records(stream.topics.labels, generate_readings(10))
    run_until(worker(), learned=10)
    offline_path, merged_path = tmp_path / "offline", tmp_path / "merged"
    records_path = write_records(tmp_path / "records", generate_readings(5, 10))
    run_cli_ok("train", offline_path, records_path, "--kind=gda")
    run_cli_ok("merge", merged_path, offline_path, path)
    stream.publish_records(stream.topics.labels, generate_readings(1, 15))
    run_until(worker(path=merged_path, group=f"{stream.group}-merged"), ready=True)
    assert read_learned_count(merged_path) == 16
    assert "count twice" in run_cli_error("merge", tmp_path / "merged-twice", merged_path, path)
