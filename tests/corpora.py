"""The real streams, and the metrics that tests and benchmarks compute on them."""

import base64
import csv
import gzip
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
lazy from sklearn.metrics import roc_auc_score

type Stream = Sequence[tuple[Any, Any]]
MIN_PROBABILITY = 1e-3  # log loss is clipped here, as it is for the peers


def get_data_directory() -> Path:
    if "STREAMGEN_DATA" not in os.environ:
        sys.exit("set STREAMGEN_DATA to the directory of real streams (see docs/benchmarks.md)")
    return Path(os.environ["STREAMGEN_DATA"])


def list_stream_names(family: str) -> list[str]:
    """Return the names of the streams of the `family` "mail", "sensor" or "mixed"."""
    return sorted(path.name.split(".")[0] for path in (get_data_directory() / family).glob("*.gz"))


def load_mail_stream(name: str) -> list[tuple[str | bytes, bool]]:
    with gzip.open(get_data_directory() / "mail" / f"{name}.jsonl.gz") as lines:
        return [
            (
                base64.b64decode(record["raw_b64"]) if "raw_b64" in record else record["text"],
                record["label"] == "spam",
            )
            for record in map(json.loads, lines)
        ]


def load_sensor_stream(name: str) -> list[tuple[dict[str, float], str]]:
    with gzip.open(get_data_directory() / "sensor" / f"{name}.csv.gz", "rt") as lines:
        return [
            ({key: float(cell) for key, cell in row.items() if key != "label"}, row["label"])
            for row in csv.DictReader(lines)
        ]


def load_peer_scores(family: str) -> list[dict[str, str]]:
    """Return the peers' recorded scores on a family of streams."""
    with open(get_data_directory() / family / "peers.csv") as lines:
        return list(csv.DictReader(lines))


def replay_mail_stream(stream: Stream, model: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Evaluate prequentially; return the labels, the spam probabilities and the verdicts."""
    probabilities, verdicts = [], []
    for x, y in stream:
        probabilities.append(model.predict_proba_one(x)[True])
        verdicts.append(model.verdict(probabilities[-1]))
        model.learn_one(x, y)
    return np.array([y for _, y in stream]), np.array(probabilities), np.array(verdicts)


def compute_ranking_error(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """Return (1 − ROC area) in %."""
    return 100 * (1 - roc_auc_score(labels, probabilities))


def get_best_peer_error(name: str) -> float:
    peer_scores = load_peer_scores("mail")
    return min(float(row["one_minus_roca_pct"]) for row in peer_scores if row["stream"] == name)


def compute_hits_and_losses(
    model: Any, stream: Stream, delay: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Score row i + delay once the rows before i are learned, for each i from 1."""
    hits, label_probabilities = [], []
    for (x, y), (later_x, later_y) in zip(stream, stream[1 + delay :], strict=False):
        model.learn_one(x, y)
        probabilities = model.predict_proba_one(later_x)
        hits.append(max(probabilities, key=probabilities.get, default=None) == later_y)
        label_probabilities.append(probabilities.get(later_y, 0.0))
    return 100.0 * np.array(hits), -np.log(np.maximum(label_probabilities, MIN_PROBABILITY))
