"""Conversion of model files from older format versions to the current one.

The old layouts and all stored keys are written out here. These functions use no constant of the
estimators, since those may change. A migration supplies every key of the current format, with
initial values for the statistics that the old one lacks. A migrated model has no cache.
"""

import numpy as np

from .state import StateDict, encode_posterior, get_ring_order

# The stored names of the spam filter's token groups and calibration features, in version 1's order.
_TOKEN_GROUPS = [
    *("header words", "header pairs", "header shapes"),
    *("words", "pairs", "grams", "shapes", "markup"),
]
_CALIBRATION_FEATURE_NAMES = [
    *("bias", "length", "mean evidence"),
    *(f"{prefix} of {group}" for prefix in ("deviation", "novelty") for group in _TOKEN_GROUPS),
]


def migrate_version_1(saved: StateDict) -> StateDict:
    """Extract the statistics from a file of version 1, which stored every array of the kernels."""
    statistics = _migrate_statistics(saved["kind"], saved["params"], saved["state"])
    return {**_select_keys(saved, "kind", "params", "metadata"), "statistics": statistics}


def _migrate_statistics(kind: str, params: StateDict, state: StateDict) -> StateDict:
    match kind:
        case "window":
            model_kind, model_params = params["model"]
            return {**state, "model": _migrate_statistics(model_kind, model_params, state["model"])}
        case "gda":
            return _migrate_gda(state)
        case "adaptive-gda":
            return _migrate_adaptive_gda(state)
        case "spam":
            return _migrate_spam_filter(state)
        case _:
            return _migrate_naive_bayes(state)


def _migrate_gda(state: StateDict) -> StateDict:
    moments = state["moments"]
    queues = zip(moments["scatters.queues"], moments["scatters.lengths"], strict=True)
    return {
        **_select_keys(state, "labels", "features", "tally"),
        **_select_keys(moments, "weights", "means", "mean_errors", "spreads"),
        **_select_keys(moments, "fingerprints", "peaks", "gappy"),
        "scatters": moments["scatters.matrices"],
        "pending": {group: queue[:length] for group, (queue, length) in enumerate(queues)},
        "attendance": _estimate_presence(moments["weights"] / 2 ** state["tally"]["doublings"]),
    }


def _estimate_presence(weights: np.ndarray, row_count: int | None = None) -> StateDict:
    """Estimate the number of rows that had each feature, which version 1 lacks, from `weights`.

    Weights that have decayed are rescaled so that the largest equals `row_count`.
    """
    totals = weights.sum(axis=0)
    if row_count is not None and totals.any():
        totals = totals / totals.max() * row_count
    present_counts = np.ceil(totals).clip(1, 1e15).astype(np.int64)
    return {"seen": present_counts, "absent": np.zeros_like(present_counts)}


def _migrate_naive_bayes(state: StateDict) -> StateDict:
    return {
        **_select_keys(state, "labels", "tokens", "tally", "evicted", "peak"),
        **_select_keys(state["table"], "counts", "arrivals", "samples"),
    }


def _migrate_adaptive_gda(state: StateDict) -> StateDict:
    """Seed the reservoir with the stored rows, and the moments and means with the Gaussians."""

    def select_arrays(prefix: str) -> StateDict:
        arrays = state["bank"].items()
        return {key.split(".")[-1]: array for key, array in arrays if key.startswith(prefix)}

    history, scales = select_arrays("history."), select_arrays("gauge.")
    long_term, recent = select_arrays("lasting."), select_arrays("recent.")
    rows, counts = _extract_stored_rows(select_arrays("memory.")), history["counts"]
    totals, clock = counts * history["rows"] / (counts.sum() or 1), np.array([len(rows["times"])])
    ring_order = get_ring_order(history["measured"][0], len(history["distances"]))
    distances = history["distances"][ring_order]
    return {
        **_select_keys(state, "labels", "features"),
        "categories": [],
        "attendance": _estimate_presence(long_term["weights"], history["rows"][0]),
        "archive": {**rows, "clock": clock, "totals": totals, "offered": totals.astype(np.int64)},
        "moments": {
            **_select_keys(long_term, "weights", "means"),
            "scatters": _compute_scatters(long_term),
        },
        "levels": {
            "means": np.stack([recent["means"]] * 2),
            "spreads": np.stack([scales["spreads"]] * 2),
            "counts": np.ceil(recent["weights"]),
            "runs": np.zeros_like(recent["weights"]),
        },
        "history": {
            **_select_keys(history, "counts", "streaks", "successions", "last_row", "last_class"),
            **_select_keys(history, "rows", "mean_log_weight"),
            "runs": np.full(len(counts), history["runs"][0] // max(len(counts), 1)),
            "run_length": np.array([1]),
            "constants": np.where(scales["spreads"] > 0, np.inf, scales["latest"]),
        },
        "oddities": {
            **_select_keys(history, "measured"),
            "distances": distances,
            "rarities": np.zeros_like(distances),
        },
        "period": {"reviews": np.array([0]), "start": clock, "stop": clock, "regret": np.zeros(1)},
        "dice": np.array([0]),
        "mixers": {
            **_migrate_combiners(select_arrays("mixer.")["weights"]),
            "gate": encode_posterior([], np.zeros(0), np.zeros((0, 0))),  # starts at its prior
        },
        "sizes": [],  # matches no release, so the trees and histograms are rebuilt from the rows
    }


def _migrate_combiners(weights: np.ndarray) -> StateDict:
    """Initialize each combiner with version 1's total weights for Gaussians and for neighbors."""
    long_term, recent, _, narrow, wide, recency_weighted = weights[:6]
    gaussian_weight = max(long_term + recent, 0)
    neighbor_weight = max(narrow + wide + recency_weighted, 0)
    means = np.array([gaussian_weight, neighbor_weight * 2 / 3, neighbor_weight / 3])
    return {
        key: encode_posterior(["gaussians", "cells", "close"], means, np.eye(3) * deviation**2)
        for key, deviation in {"far": 0.12, "near": 0.3, "repeat": 0.3}.items()
    }


def _extract_stored_rows(buffers: StateDict) -> StateDict:
    """Return the rows of every class's ring buffer, approximately in order of arrival."""
    write_counts, capacity = buffers["stored"][:, None], buffers["masses"].shape[1]
    classes, slots = np.nonzero(np.arange(capacity) < write_counts)
    ages = ((write_counts - 1 - np.arange(capacity)) % capacity)[classes, slots]
    order = np.lexsort((-ages, buffers["recencies"][classes, slots]))
    classes, slots = classes[order], slots[order]
    return {
        "rows": buffers["rows"][classes, :, slots] + buffers["origins"][classes],
        "classes": classes,
        "masses": buffers["masses"][classes, slots],
        "times": np.arange(len(order)),
    }


def _compute_scatters(gaussians: StateDict) -> np.ndarray:
    """Return the scatter matrices Uᵀ D U from their factors, decayed as the means were."""
    weights, has_varied = gaussians["weights"], gaussians["ridges"] > 0
    uppers = np.triu(gaussians["uppers"], 1) + np.eye(weights.shape[1])
    uppers *= np.sqrt(weights / np.maximum(gaussians["totals"], 1)[:, None])[:, None]
    return np.asarray(np.triu(uppers.mT * (gaussians["pivots"] * has_varied)[:, None] @ uppers))


def _migrate_spam_filter(state: StateDict) -> StateDict:
    undo_log, top_tokens = dict(state["history"]), state["names"]
    undo_log["inputs"] = dict(zip(_CALIBRATION_FEATURE_NAMES, undo_log["inputs"].T, strict=True))
    record_count = len(undo_log["time"])
    undo_log["inputs"]["strongest tokens"] = np.zeros(record_count)
    undo_log |= {key: np.zeros(record_count) for key in ("taste_step", "trust", "tallied")}
    undo_log |= {key: np.zeros(record_count, np.int64) for key in ("user", "credit")}
    undo_log["confirmed"] = np.zeros(record_count, bool)
    # Version 1 lacks the last coefficient. A mean and a variance of 0 hold it at 0.
    mean, covariance = (np.pad(state["calibration"][key], (0, 1)) for key in ("mean", "covariance"))
    coefficient_names = [*_CALIBRATION_FEATURE_NAMES, "strongest tokens"]
    return {
        **_select_keys(state, "learned", "run", "tokens"),
        "totals": dict(zip(_TOKEN_GROUPS, state["totals"], strict=True)),
        "calibration": encode_posterior(coefficient_names, mean, covariance),
        "receipts": undo_log,
        "credit": 0,
        "flips": np.zeros((2, 2)),
        "names": {
            **top_tokens,
            "view": [_TOKEN_GROUPS[group] for group in top_tokens["view"]],
        },
    }


def _select_keys(state: StateDict, *keys: str) -> StateDict:
    return {key: state[key] for key in keys}
