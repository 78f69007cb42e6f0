"""`streamgen train` and `score` against the library on the same records, and start-up times."""

import base64
import csv
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import streamgen
from benchmarks import generated
from benchmarks.harness import (
    learn_each,
    load_mail_stream,
    load_sensor_stream,
    measure_cpu_seconds,
    print_table,
)

COMMAND = Path(sys.executable).with_name("streamgen")


def time_command(*arguments: object) -> tuple[float, float]:
    """Return a command's CPU seconds and wall seconds, start-up included."""
    usage_before, start_time = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(
        [COMMAND, *arguments], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    usage_after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return sum(usage_after[:2]) - sum(usage_before[:2]), time.perf_counter() - start_time


def write_stream(path: Path, stream: list) -> None:
    def build_record(x, y) -> dict:
        x = {"raw_b64": base64.b64encode(x).decode()} if isinstance(x, bytes) else x
        return ({"text": x} if isinstance(x, str) else x) | {"label": y}

    with open(path, "w", newline="") as file:
        if path.suffix == ".csv":
            writer = csv.DictWriter(file, list(build_record(*stream[0])))
            writer.writeheader()
            writer.writerows(build_record(*sample) for sample in stream)
        else:
            file.writelines(json.dumps(build_record(*sample)) + "\n" for sample in stream)


def measure_throughput(directory: Path) -> Iterator[tuple]:
    X, y = generated.generate_table(20_000, 50)
    narrow_stream, wide_stream = (
        load_sensor_stream("occupancy") * 50,
        generated.convert_to_stream(X.round(4), y) * 20,
    )
    for kind, description, stream, suffixes in [
        ("spam", "raw mail", load_mail_stream("spamassassin") * 8, [".jsonl"]),
        ("spam", "SMS", load_mail_stream("sms") * 60, [".jsonl"]),
        ("adaptive-gda", "d = 5", narrow_stream, [".csv"]),
        ("gda", "d = 5", narrow_stream, [".csv", ".jsonl"]),
        ("gda", "d = 50", wide_stream, [".csv", ".jsonl"]),
    ]:
        model = streamgen.estimator_class(kind)()
        learn_each(model.clone(), stream[:10])
        learn_seconds = measure_cpu_seconds(partial(learn_each, model, stream), repeats=1)
        predict_seconds = measure_cpu_seconds(
            lambda m=model, s=stream: all(m.predict_proba_one(x) for x, _ in s), 1
        )
        for suffix in suffixes:
            data_path, model_path = (
                directory / f"data{suffix}",
                directory / f"{kind} {description}{suffix}.model",
            )
            write_stream(data_path, stream)
            train_seconds, score_seconds = (
                time_command("train", model_path, data_path, "--kind", kind)[0],
                time_command("score", model_path, data_path)[0],
            )
            yield (
                f"`{kind}`, {description}, {len(stream):,} records, {suffix}",
                *(f"{len(stream) / train_seconds:,.0f}", f"{learn_seconds / train_seconds:.2f}x"),
                *(f"{len(stream) / score_seconds:,.0f}", f"{predict_seconds / score_seconds:.2f}x"),
            )


def measure_start_up(directory: Path) -> Iterator[tuple]:
    write_stream(directory / "one.jsonl", load_mail_stream("spamassassin")[:1])
    one_message = "score", directory / "spam raw mail.jsonl.model", directory / "one.jsonl"
    for name, arguments in ("`--help`", ["--help"]), ("`score`, one message", one_message):
        yield name, f"{min(time_command(*arguments)[1] for _ in range(5)):.2f}"
    for kind, generate_stream in [
        ("gda", generated.generate_numbers),
        ("multinomial-nb", generated.generate_messages),
        ("spam", generated.generate_messages),
        ("adaptive-gda", generated.generate_numbers),
    ]:
        write_stream(data_path := directory / "first.jsonl", generate_stream(100, 10))
        with (
            tempfile.TemporaryDirectory() as cache_directory,
            mock.patch.dict(os.environ, NUMBA_CACHE_DIR=cache_directory),
        ):
            steps = (
                ("train", f"{cache_directory}/m", data_path, "--kind", kind),
                ("score", f"{cache_directory}/m", data_path),
            )
            seconds = sum(time_command(*step)[1] for step in steps)
        yield f"The first `train` and `score` after an install, `{kind}`", f"{seconds:.1f}"


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        header = (
            "File",
            "`train`, per second",
            "Of `learn_one`",
            "`score`, per second",
            "Of `predict_proba_one`",
        )
        print_table(header, measure_throughput(Path(name)))
        print_table(("Start-up", "Seconds"), measure_start_up(Path(name)))


if __name__ == "__main__":
    main()
