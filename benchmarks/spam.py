"""SpamFilter against its peers on the real mail streams: `python -m benchmarks.spam`."""

import email
import re
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Iterator, Sequence
from itertools import count, cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
from river import feature_extraction, naive_bayes
from sklearn.metrics import log_loss

from benchmarks import harness
from streamgen import SpamFilter
from tests.corpora import (
    Stream,
    compute_ranking_error,
    get_best_peer_error,
    list_stream_names,
    load_mail_stream,
    replay_mail_stream,
)

MAILBOX_MESSAGES = 20_000
STREAMGEN_COMMAND = str(Path(sys.executable).with_name("streamgen"))


def report_accuracy(streams: dict[str, Stream]) -> None:
    rows, ratios, ham_verdicts, spam_verdicts = [], [], [], []
    for name, stream in streams.items():
        labels, probabilities, verdicts = replay_mail_stream(stream, SpamFilter())
        error, peer_error = compute_ranking_error(labels, probabilities), get_best_peer_error(name)
        ratios.append(error / peer_error)
        ham_verdicts += list(verdicts[~labels])
        spam_verdicts += list(verdicts[labels])
        loss = log_loss(labels, probabilities)
        rows.append((name, f"{error:.3f}", f"{peer_error:.3f}", f"{ratios[-1]:.2f}", f"{loss:.3f}"))
    header = ["Stream", "1 − ROC area, %", "Best peer", "Ratio", "Log loss"]
    harness.print_table(header, rows)
    mean = statistics.geometric_mean(ratios)
    unsure_rate = (ham_verdicts + spam_verdicts).count("unsure") / len(ham_verdicts + spam_verdicts)
    harness.print_table(
        ["All streams", "Measured"],
        [
            ("Geometric mean of the ratios", f"{mean:.3f}"),
            ("Ham called spam", f"{ham_verdicts.count('spam') / len(ham_verdicts):.3%}"),
            ("Spam called spam", f"{spam_verdicts.count('spam') / len(spam_verdicts):.1%}"),
            ("Spam called ham", f"{spam_verdicts.count('ham') / len(spam_verdicts):.2%}"),
            ("Messages called unsure", f"{unsure_rate:.1%}"),
        ],
    )


def extract_text_with_stdlib(x: str | bytes) -> str:
    """Return river's input: the subject, sender and text parts, parsed by the `email` module."""
    if isinstance(x, str):
        return x
    mail = email.message_from_bytes(x)
    texts = [str(mail["subject"]), str(mail["from"])]
    for part in mail.walk():
        if part.get_content_maintype() == "text":
            content: Any = part.get_payload(decode=True)
            try:
                texts.append(content.decode(part.get_content_charset("latin-1"), "replace"))
            except LookupError:
                texts.append(content.decode("latin-1"))
    return "\n".join(texts)


def compare_with_river(streams: dict[str, Stream]) -> Iterator[Sequence[object]]:
    for name, stream in streams.items():

        def run_streamgen(stream: Stream = stream) -> None:
            harness.test_then_train(SpamFilter(), stream)

        def run_river(stream: Stream = stream) -> None:
            model = feature_extraction.BagOfWords() | naive_bayes.MultinomialNB()
            harness.test_then_train(model, ((extract_text_with_stdlib(x), y) for x, y in stream))

        yield _format_rates(
            name,
            stream,
            harness.measure_cpu_seconds(run_streamgen),
            harness.measure_cpu_seconds(run_river, 1),
        )


def compare_with_bogofilter(streams: dict[str, Stream]) -> Iterator[Sequence[object]]:
    """Train both on half of each stream, then time a process that scores one mbox, with startup."""
    for name, stream in streams.items():
        training_samples = stream[: len(stream) // 2]
        test_samples = list(islice(cycle(stream), MAILBOX_MESSAGES))
        with tempfile.TemporaryDirectory() as directory:
            model_path, test_path = f"{directory}/model", f"{directory}/test"
            spam_path, ham_path = f"{directory}/spam", f"{directory}/ham"
            bogofilter = ["bogofilter", "-C", "-d", directory, "-M"]
            for path, flag, label in (spam_path, "-s", True), (ham_path, "-n", False):
                _write_mbox(path, [x for x, y in training_samples if y == label])
                _run_command([*bogofilter, flag, "-I", path])
            _run_command(
                [STREAMGEN_COMMAND, "train", model_path, "--spam", spam_path, "--ham", ham_path]
            )
            _write_mbox(test_path, [x for x, _ in test_samples])
            commands = (
                [STREAMGEN_COMMAND, "score", model_path, test_path],
                [*bogofilter, "-T", "-I", test_path],
            )
            runs = [
                [_run_command(command, max_success_code=2) for command in commands]
                for _ in range(2)
            ]
        if any(output.count(b"\n") != MAILBOX_MESSAGES for _, output in runs[0]):
            raise RuntimeError(f"expected {MAILBOX_MESSAGES} lines of output from each command")
        yield _format_rates(
            name, test_samples, *(min(run[index][0] for run in runs) for index in range(2))
        )


def _write_mbox(path: str, messages: list[str | bytes]) -> None:
    with open(path, "wb") as file:
        for x in messages:
            raw = re.sub(rb"\AFrom .*\n", b"", x if isinstance(x, bytes) else b"\n" + x.encode())
            quoted = re.sub(rb"(?m)^From ", b">From ", raw).rstrip(b"\n")
            file.write(b"From sender Mon Jan  4 10:00:00 2027\n%b\n\n" % quoted)


def _run_command(command: list[str], max_success_code: int = 0) -> tuple[float, bytes]:
    """Run `command`, and return its CPU seconds and its output."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    result = subprocess.run(command, input=b"", capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if not 0 <= result.returncode <= max_success_code:
        raise RuntimeError(f"{command[0]} failed: {result.stderr.decode()}")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, result.stdout


def _format_rates(
    name: str, stream: Stream, seconds: float, peer_seconds: float
) -> Sequence[object]:
    return (
        name,
        f"{len(stream) / seconds:,.0f}",
        f"{len(stream) / peer_seconds:,.0f}",
        f"{peer_seconds / seconds:.1f}x",
    )


def measure_full_filter() -> Iterator[Sequence[object]]:
    """Fill the count table and the undo log from 100,000 users; measure memory and load time."""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model")
        tracemalloc.start()
        model = SpamFilter()
        for id in count():
            if id > model.max_history and model.token_count > 0.99 * model.max_tokens:
                break
            model.learn_one(rng.bytes(12).hex(" ", 3), id % 2, id=id, user=id % 100_000)
        current_bytes = tracemalloc.get_traced_memory()[0]
        model.save(path)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield "Memory, MB", f"{current_bytes / 1e6:.0f}"
        yield "Peak memory, saving included, MB", f"{peak_bytes / 1e6:.0f}"
        yield "File, MB", f"{path.stat().st_size / 1e6:.0f}"
        program = f"import streamgen; streamgen.load({str(path)!r}).verdict_one(b'To: a\\n\\nHi')"
        seconds = min(_run_command([sys.executable, "-c", program])[0] for _ in range(3))
        yield "Start, load and score one message, CPU-seconds", f"{seconds:.2f}"


def main() -> None:
    streams: dict[str, Stream] = {
        name: load_mail_stream(name) for name in list_stream_names("mail")
    }
    report_accuracy(streams)
    header = ["Score + learn, per CPU-second", "SpamFilter", "river", "Ratio"]
    harness.print_table(header, compare_with_river(streams))
    if shutil.which("bogofilter"):
        header = ["Messages per CPU-second", "`streamgen score`", "`bogofilter -M`", "Ratio"]
        harness.print_table(header, compare_with_bogofilter(streams))
    else:
        print("\nbogofilter is not installed, so scoring was not compared with it.")
    harness.print_table(["A full filter", "Measured"], measure_full_filter())


if __name__ == "__main__":
    main()
