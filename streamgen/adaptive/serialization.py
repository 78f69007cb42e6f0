"""The mapping between an `EnsembleState` and the keys of a model file.

Every stored key is written out here, and is required on loading. "sizes" holds the capacities of
the reservoir, forest and histograms. If it differs from this release's, "grown" is not read, and
its contents are rebuilt from the stored rows.

Combiner weights are stored with their input names, so base estimators can be added or removed.
"""

import math

import numpy as np
from numpy.typing import NDArray

from ..gaussian import feature_presence
from ..jit import FloatArray, IntArray
from ..persistence.state import (
    StateDict,
    encode_posterior,
    get_ring_order,
    restore_arrays,
    restore_posterior,
)
from .combiner import Combiner
from .ensemble import DELAYED_INPUTS, GATE_INPUTS, SEQUENTIAL_INPUTS, EnsembleState
from .forest import MAX_LEAF_SIZE, MAX_NODE_COUNT, TREE_COUNT, Forest
from .histograms import CATEGORICAL_BIN_COUNT, NUMERIC_BIN_COUNT
from .novelty import CALIBRATION_ROW_COUNT, NonconformityScores
from .refit import rebuild_from_reservoir, refresh_derived_state
from .reservoir import RECENT_ROW_COUNT, SLOT_COUNT, Reservoir
from .workspace import create_handle

_SIZES = [
    SLOT_COUNT,
    RECENT_ROW_COUNT,
    TREE_COUNT,
    MAX_LEAF_SIZE,
    NUMERIC_BIN_COUNT,
    CATEGORICAL_BIN_COUNT,
]


def encode_ensemble(ensemble: EnsembleState) -> StateDict:
    """Return the statistics to save. Most of the arrays are views, not copies."""
    statistics = _map_fixed_shape_arrays(ensemble)
    statistics["archive"] |= _map_row_arrays(ensemble.reservoir)
    ring_order = get_ring_order(ensemble.nonconformity.write_count[0], CALIBRATION_ROW_COUNT)
    statistics["oddities"] |= {
        key: ring[ring_order] for key, ring in _map_ring_buffers(ensemble.nonconformity).items()
    }
    posteriors = {
        key: encode_posterior(input_names, combiner.weights, combiner.covariance)
        for key, (input_names, combiner) in _map_combiners(ensemble).items()
    }
    return statistics | {
        "mixers": posteriors,
        "sizes": _SIZES,
        "grown": _map_rebuildable_arrays(ensemble),
    }


def restore_ensemble(
    class_count: int, is_categorical: IntArray, statistics: StateDict
) -> EnsembleState:
    """Return the ensemble that `encode_ensemble` encoded as `statistics`.

    Kernels do not check bounds, so every shape and index is validated here.
    """
    ensemble = EnsembleState.create_empty(class_count, is_categorical)
    has_same_sizes = statistics["sizes"] == _SIZES
    restore_arrays(_map_fixed_shape_arrays(ensemble), statistics)
    _check_range("history.last_class", ensemble.sequence.last_class, 0, max(class_count - 1, 0))
    saved_rows = statistics["archive"]
    _restore_rows(ensemble, saved_rows if has_same_sizes else _renumber_rows(ensemble, saved_rows))
    _restore_nonconformity(ensemble.nonconformity, statistics["oddities"])
    _restore_combiners(ensemble, statistics["mixers"])
    if has_same_sizes:
        _restore_rebuildable_arrays(ensemble, statistics["grown"])
    if class_count:
        recompute_state = refresh_derived_state if has_same_sizes else rebuild_from_reservoir
        recompute_state(ensemble, create_handle(ensemble))
    return ensemble


def _map_fixed_shape_arrays(ensemble: EnsembleState) -> StateDict:
    """Return, by stored key, the arrays whose shapes depend only on the classes and features."""
    reservoir, moments, schedule = ensemble.reservoir, ensemble.moments, ensemble.schedule
    recent_means, sequence = ensemble.recent_means, ensemble.sequence
    return {
        "attendance": feature_presence.get_saved_arrays(ensemble.presence),
        "archive": {
            "clock": reservoir.clock,
            "offered": reservoir.candidate_counts,
            "totals": reservoir.total_weights,
        },
        "moments": {
            "weights": moments.weights,
            "means": moments.means,
            "scatters": moments.scatters.matrices,
        },
        "levels": {
            "means": recent_means.means,
            "spreads": recent_means.spreads,
            "counts": recent_means.counts,
            "runs": recent_means.run_lengths,
        },
        "history": {
            "counts": sequence.class_weights,
            "streaks": sequence.decayed_counts,
            "successions": sequence.transition_counts,
            "runs": sequence.run_counts,
            "run_length": sequence.run_length,
            "last_row": sequence.last_row,
            "constants": sequence.constant_values,
            "last_class": sequence.last_class,
            "rows": sequence.row_count,
            "mean_log_weight": sequence.mean_log_weight,
        },
        "oddities": {"measured": ensemble.nonconformity.write_count},
        "period": {
            "reviews": schedule.refit_count,
            "start": schedule.last_refit_time,
            "stop": schedule.next_refit_time,
            "regret": schedule.regret,
        },
        "dice": ensemble.random_state,
    }


def _map_row_arrays(reservoir: Reservoir) -> StateDict:
    """Return the slots in use, by their key in "archive"."""
    size = reservoir.size
    return {
        "rows": reservoir.rows[:size],
        "classes": reservoir.class_indices[:size],
        "masses": reservoir.weights[:size],
        "times": reservoir.timestamps[:size],
    }


def _map_ring_buffers(nonconformity: NonconformityScores) -> dict[str, FloatArray]:
    """Return the ring buffers, by their key in "oddities". They are stored oldest first."""
    return {"distances": nonconformity.distances, "rarities": nonconformity.inverse_frequencies}


def _map_combiners(ensemble: EnsembleState) -> dict[str, tuple[list[str], Combiner]]:
    """Return each combiner's input names and state, by its key in "mixers"."""
    return {
        "far": (list(DELAYED_INPUTS), ensemble.delayed_combiner),
        "near": (list(SEQUENTIAL_INPUTS), ensemble.sequential_combiner),
        "repeat": (list(SEQUENTIAL_INPUTS), ensemble.duplicate_combiner),
        "gate": (list(GATE_INPUTS), ensemble.gate),
    }


def _map_rebuildable_arrays(ensemble: EnsembleState) -> StateDict:
    """Return the arrays that can be rebuilt from the stored rows, by their key in "grown"."""
    forest, scales, histograms = ensemble.forest, ensemble.scales, ensemble.histograms
    return {
        "used": forest.node_counts,
        "gains": forest.gains,
        "trees": {tree: _map_tree_arrays(forest, tree) for tree in range(TREE_COUNT)},
        "homes": forest.leaf_indices[: ensemble.reservoir.size],
        "used_at_review": ensemble.schedule.node_counts,
        "kept": ensemble.reservoir.retained_weights,
        "scales": {
            "lows": scales.lower_bounds,
            "highs": scales.upper_bounds,
            "spreads": scales.spreads,
            "units": scales.distance_weights,
            "reaches": scales.clip_distances,
        },
        "histograms": {
            "marks": histograms.bin_keys,
            "masses": histograms.bin_weights,
            "totals": histograms.total_weights,
        },
    }


def _map_tree_arrays(forest: Forest, tree: int) -> StateDict:
    """Return the nodes in use in `tree`, by stored key."""
    node_count = forest.node_counts[tree]
    nodes = forest.nodes[tree, :node_count]
    return {
        "cells": forest.leaf_slots[tree, :node_count],
        "crowds": forest.leaf_counts[tree, :node_count],
        "low": nodes["low"],
        "high": nodes["high"],
        "feature": nodes["feature"],
        "outside": nodes["left_child"],
    }


def _renumber_rows(ensemble: EnsembleState, saved_rows: StateDict) -> StateDict:
    """Return the newest saved rows that fit in the reservoir, with timestamps from 0.

    The clock and the refit schedule of `ensemble` are shifted to match, and a refit becomes due.
    """
    reservoir, schedule = ensemble.reservoir, ensemble.schedule
    order = np.argsort(saved_rows["times"])[-SLOT_COUNT:]
    period_length = min(reservoir.clock[0] - schedule.last_refit_time[0], RECENT_ROW_COUNT)
    schedule.last_refit_time[0] = len(order) - period_length
    reservoir.clock[0] = schedule.next_refit_time[0] = len(order)
    rows = {key: saved_rows[key][order] for key in _map_row_arrays(reservoir)}
    return rows | {"times": np.arange(len(order))}


def _restore_rows(ensemble: EnsembleState, saved_rows: StateDict) -> None:
    """Fill the reservoir, and recompute its recent slots and its totals by class."""
    reservoir, schedule, class_count = ensemble.reservoir, ensemble.schedule, ensemble.class_count
    now, size = int(reservoir.clock[0]), reservoir.size
    _check_range("period.start", schedule.last_refit_time, 0, now)
    max_refit_time = int(schedule.last_refit_time[0]) + RECENT_ROW_COUNT
    _check_range("period.stop", schedule.next_refit_time, now, max_refit_time)
    restore_arrays(_map_row_arrays(reservoir), saved_rows)

    timestamps, class_indices = reservoir.timestamps[:size], reservoir.class_indices[:size]
    recent_slots = np.flatnonzero(timestamps >= now - RECENT_ROW_COUNT)
    recent_times = range(max(now - RECENT_ROW_COUNT, 0), now)
    if not np.array_equal(np.sort(timestamps[recent_slots]), recent_times):
        raise ValueError(
            f"archive.times is out of range: with archive.clock={now}, its newest values must be "
            f"those of {recent_times}, once each; got {np.sort(timestamps[recent_slots])}"
        )
    _check_range("archive.classes", class_indices, 0, class_count - 1)
    reservoir.recent_slots[timestamps[recent_slots] % RECENT_ROW_COUNT] = recent_slots
    sampled_classes = np.delete(class_indices, recent_slots)
    reservoir.sample_counts[:] = np.bincount(sampled_classes, minlength=class_count)
    reservoir.retained_weights[:] = np.bincount(
        class_indices, reservoir.weights[:size], class_count
    )


def _restore_nonconformity(nonconformity: NonconformityScores, saved: StateDict) -> None:
    """Fill the ring buffers. If they are longer than the saved ones, the newest scores repeat."""
    _check_range("oddities.measured", nonconformity.write_count, 0)
    ring_order = get_ring_order(nonconformity.write_count[0], CALIBRATION_ROW_COUNT)
    for key, ring in _map_ring_buffers(nonconformity).items():
        newest_first = np.resize(saved[key][::-1], len(ring_order))
        ring[ring_order] = newest_first[::-1]


def _restore_combiners(ensemble: EnsembleState, saved: StateDict) -> None:
    for key, (input_names, combiner) in _map_combiners(ensemble).items():
        restore_posterior(input_names, combiner.weights, combiner.covariance, saved[key])


def _restore_rebuildable_arrays(ensemble: EnsembleState, saved: StateDict) -> None:
    forest = ensemble.forest
    restore_arrays({"used": forest.node_counts}, saved)  # first, since it sets the trees' shapes
    _check_range("grown.used", forest.node_counts, 1, MAX_NODE_COUNT)
    restore_arrays(_map_rebuildable_arrays(ensemble), saved)

    max_feature, max_slot = max(ensemble.feature_count - 1, 0), max(ensemble.reservoir.size - 1, 0)
    _check_range("grown.homes", forest.leaf_indices, 0, MAX_NODE_COUNT - 1)
    for tree, node_count in enumerate(forest.node_counts):
        nodes, leaf_slots = forest.nodes[tree, :node_count], forest.leaf_slots[tree, :node_count]
        prefix = f"grown.trees.{tree}"
        _check_range(f"{prefix}.feature", nodes["feature"], 0, max_feature)
        # A child before its parent would make `find_leaves` loop forever.
        child_offsets = nodes["left_child"] - np.arange(node_count)
        _check_range(f"{prefix}.outside minus the node index", child_offsets, 0)
        _check_range(f"{prefix}.cells[:, :-1]", leaf_slots[:, :-1], 0, max_slot)
        _check_range(f"{prefix}.cells[:, -1]", leaf_slots[:, -1], 0, MAX_LEAF_SIZE)


def _check_range(
    key: str, values: NDArray[np.integer], minimum: int, maximum: float = math.inf
) -> None:
    """Raise `ValueError` unless all `values`, saved under `key`, are in [`minimum`, `maximum`]."""
    invalid = values[(values < minimum) | (values > maximum)]
    if invalid.size:
        raise ValueError(
            f"{key} is out of range: expected a value in [{minimum}, {maximum}]; got {invalid[0]}"
        )
