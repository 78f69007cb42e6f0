"""SpamFilter under a mail server's labelling conditions: `python -m benchmarks.spam_regimes`."""

import random
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import print_table
from streamgen import SpamFilter
from tests.corpora import Stream, load_mail_stream
from tests.spam import regimes

SEEDS = range(3)
# bogofilter is a separate process, so it scores this many messages and then learns them.
_BOGOFILTER_BATCH_MESSAGES = 50
_BOGOFILTER_VERDICTS = {"S": "spam", "H": "ham", "U": "unsure"}


def simulate_bogofilter_label_noise(stream: Stream, noise_rate: float) -> np.ndarray:
    """Return the result of `regimes.simulate_label_noise` for bogofilter."""
    rng, outcomes = random.Random(0), []
    with tempfile.TemporaryDirectory() as directory:

        def run_bogofilter(flag: str, indices: list[int]) -> list[str]:
            paths = "".join(f"{directory}/{index}.eml\n" for index in indices)
            command = ["bogofilter", "-C", "-d", directory, "-b", flag]
            result = subprocess.run(command, input=paths, capture_output=True, text=True)
            return result.stdout.splitlines()

        for index, (x, _) in enumerate(stream):
            raw = x if isinstance(x, bytes) else b"\n" + x.encode()
            Path(directory, f"{index}.eml").write_bytes(raw)
        for start in range(0, len(stream), _BOGOFILTER_BATCH_MESSAGES):
            batch = list(range(start, min(start + _BOGOFILTER_BATCH_MESSAGES, len(stream))))
            codes = ["U"] * len(batch)  # there is no database until the first batch is learned
            if start:
                codes = [line.split()[1] for line in run_bogofilter("-T", batch)]
            outcomes += [
                (stream[index][1], _BOGOFILTER_VERDICTS[code])
                for index, code in zip(batch, codes, strict=True)
            ]
            labels = {index: stream[index][1] != (rng.random() < noise_rate) for index in batch}
            for flag, label in (("-s", True), ("-n", False)):
                run_bogofilter(flag, [index for index in batch if labels[index] == label])
    return regimes.compute_verdict_rates(outcomes)


def format_mean_rates(runs: list[np.ndarray]) -> str:
    return "{:.1f} / {:.2f} / {:.1f}".format(*np.mean(runs, axis=0))


def measure_label_regimes(streams: list[Stream]) -> Iterator[list[str]]:
    for name, noise_rate in [("Clean", 0), ("2% label noise", 0.02), ("5% label noise", 0.05)]:
        runs = [
            regimes.simulate_label_noise(SpamFilter(), stream, noise_rate, seed)
            for stream in streams
            for seed in SEEDS
        ]
        peer_rates = ""
        if shutil.which("bogofilter"):
            peer_runs = [simulate_bogofilter_label_noise(stream, noise_rate) for stream in streams]
            peer_rates = format_mean_rates(peer_runs)
        yield [name, format_mean_rates(runs), peer_rates]
    for name, confirm in [("with", True), ("without", False)]:
        runs = [
            regimes.simulate_error_reports(SpamFilter(), stream, confirm, seed)
            for stream in streams
            for seed in SEEDS
        ]
        yield [f"Error reports, {name} confirmations", format_mean_rates(runs), ""]


def measure_ham_padding(streams: list[Stream]) -> Iterator[list[str]]:
    for name, prepend in [("Ham appended", False), ("Ham prepended", True)]:
        rates = [regimes.simulate_ham_padding(SpamFilter(), stream, prepend) for stream in streams]
        yield [name, *(f"{rate:.1f}" for rate in [*rates, np.mean(rates)])]


def measure_personalization(stream: Stream) -> Iterator[list[str]]:
    for name, others_only_confirm in [("Label every message", False), ("Only confirm", True)]:
        rates = regimes.simulate_five_users(SpamFilter(), stream, others_only_confirm)
        yield [name, *(f"{rate:.1f}%" for rate in rates)]


def main() -> None:
    streams = {name: load_mail_stream(name) for name in regimes.STREAMS}
    print_table(
        ["Labels", "Spam caught / ham called spam / ham unsure, %", "bogofilter"],
        measure_label_regimes(list(streams.values())),
    )
    print_table(
        ["Spam called ham, %", *streams, "Mean"], measure_ham_padding(list(streams.values()))
    )
    print_table(
        ["The other four users", "List called spam for its reporter", "For the others"],
        measure_personalization(streams["spamassassin"]),
    )


if __name__ == "__main__":
    main()
