"""The periodic refit: regrow a tree, estimate the feature scales and refit the densities.

A period is a third of the rows stored so far, up to 1,024, so the amortized cost per row is
constant. A parameter `handle` must come from `create_handle` on the accompanying `ensemble`.
"""

from collections.abc import Iterable

import numpy as np

from ..jit import FloatArray, Signed, kernel, make_struct_handle
from .ensemble import EnsembleState
from .forest import TREE_COUNT, TreeWorkspace, regrow_tree
from .gaussians import decay_moments, fit_gaussians, update_gaussian, update_moments
from .histograms import reset_bins, update_histograms, update_normalizers
from .reservoir import SLOT_COUNT, Reservoir, count_rows, get_recent_slot
from .scales import estimate_scales
from .workspace import EnsembleHandle

_PERIOD_DIVISOR = 3
_MAX_PERIOD_ROW_COUNT = 1024
# Scales are estimated from this many rows across the reservoir, plus this many of the newest.
_SPACED_SAMPLE_ROW_COUNT = 224
_RECENT_SAMPLE_ROW_COUNT = 32
# Histograms get new bin edges once in this many refits. Warm-up lasts while the periods grow.
_REFITS_PER_REBIN = 8
_WARMUP_REFITS_PER_REBIN = 3
# A low-discrepancy sequence in [0, 1): multiples of the golden ratio are evenly spaced, and do not
# alias with any cycle in the stream.
_SAMPLE_FRACTIONS = np.arange(_SPACED_SAMPLE_ROW_COUNT) * (5**0.5 - 1) / 2 % 1


def refit_ensemble(ensemble: EnsembleState, handle: EnsembleHandle) -> None:
    """End the current period and schedule the next refit."""
    schedule, now = ensemble.schedule, int(ensemble.reservoir.clock[0])
    refit_index = int(schedule.refit_count[0])
    period_length = min(max(now // _PERIOD_DIVISOR, 1), _MAX_PERIOD_ROW_COUNT)
    is_warmup = period_length < _MAX_PERIOD_ROW_COUNT
    trees = [refit_index % TREE_COUNT]
    if is_warmup:
        trees.append((refit_index + TREE_COUNT // 2) % TREE_COUNT)
    sorted_columns = _regrow_trees_and_scales(ensemble, trees)
    should_rebin = refit_index % (_WARMUP_REFITS_PER_REBIN if is_warmup else _REFITS_PER_REBIN) == 0
    _learn_period_rows(handle, sorted_columns, ensemble.reservoir.clock[0], should_rebin)
    ensemble.recent_means.take_snapshot()
    schedule.refit_count[0] += 1
    schedule.last_refit_time[0], schedule.next_refit_time[0] = now, now + period_length
    refresh_derived_state(ensemble, handle)


def rebuild_from_reservoir(ensemble: EnsembleState, handle: EnsembleHandle) -> None:
    """Recompute all trees, the scales and the histograms, without ending the period."""
    sorted_columns = _regrow_trees_and_scales(ensemble, range(TREE_COUNT))
    _learn_period_rows(handle, sorted_columns, ensemble.schedule.last_refit_time[0], True)
    refresh_derived_state(ensemble, handle)


def refresh_derived_state(ensemble: EnsembleState, handle: EnsembleHandle) -> None:
    """Recompute the Gaussian factors and histogram normalizers, which are not saved."""
    fit_gaussians(ensemble.gaussians, ensemble.moments, ensemble.scales)
    _update_densities(handle)


def _regrow_trees_and_scales(ensemble: EnsembleState, trees: Iterable[int]) -> FloatArray:
    """Regrow `trees` and estimate the scales. Return the sorted sample used for the scales."""
    workspace = make_struct_handle(TreeWorkspace.create_empty(ensemble.class_count, SLOT_COUNT))
    forest, reservoir = make_struct_handle(ensemble.forest), make_struct_handle(ensemble.reservoir)
    is_categorical = ensemble.scales.is_categorical
    for tree in trees:
        regrow_tree(forest, reservoir, tree, is_categorical, workspace, ensemble.random_state)
    ensemble.schedule.node_counts[:] = ensemble.forest.node_counts
    sorted_columns = _sample_sorted_columns(ensemble.reservoir)
    estimate_scales(ensemble.scales, sorted_columns, ensemble.forest.gains.sum(axis=0))
    return sorted_columns


def _sample_sorted_columns(reservoir: Reservoir) -> FloatArray:
    """Return a sample of the stored rows as [feature, value], sorted along the last axis."""
    now = int(reservoir.clock[0])
    slots = np.arange(min(now, _SPACED_SAMPLE_ROW_COUNT + _RECENT_SAMPLE_ROW_COUNT))
    if now > len(slots):
        recent_times = np.arange(now - _RECENT_SAMPLE_ROW_COUNT, now)
        slots[:_SPACED_SAMPLE_ROW_COUNT] = _SAMPLE_FRACTIONS * reservoir.size
        slots[_SPACED_SAMPLE_ROW_COUNT:] = reservoir.recent_slots.take(recent_times, mode="wrap")
    columns: FloatArray = reservoir.rows[slots].T.copy()
    columns.sort()
    return columns


@kernel
def _learn_period_rows(
    handle: EnsembleHandle, sorted_columns: FloatArray, stop_time: int, should_rebin: bool
) -> None:
    """Add the rows between the last refit and `stop_time` to the moments and the histograms.

    With `should_rebin`, the histograms get new edges from `sorted_columns`, and are recounted from
    all stored rows before `stop_time`.
    """
    ensemble = handle.ensemble
    reservoir, scales, histograms = ensemble.reservoir, ensemble.scales, ensemble.histograms
    is_categorical, start_time = scales.is_categorical, ensemble.schedule.last_refit_time[0]
    buffer = handle.workspace.buffers[0, : len(is_categorical)]
    for timestamp in range(start_time, stop_time):
        slot = get_recent_slot(reservoir, timestamp)
        k, weight = Signed(reservoir.class_indices[slot]), reservoir.weights[slot]
        update_moments(ensemble.moments, scales, reservoir.rows[slot], k, weight, buffer)
    decay_moments(ensemble.moments, scales)
    if should_rebin:
        reset_bins(histograms, is_categorical, sorted_columns)
    for i in range(count_rows(reservoir) if should_rebin else stop_time - start_time):
        slot = i if should_rebin else get_recent_slot(reservoir, start_time + i)
        if reservoir.timestamps[slot] < stop_time:
            k, weight = Signed(reservoir.class_indices[slot]), reservoir.weights[slot]
            update_histograms(histograms, is_categorical, reservoir.rows[slot], k, weight)


@kernel
def _update_densities(handle: EnsembleHandle) -> None:
    """Normalize the histograms, and replay this period's rows into the current Gaussians."""
    ensemble = handle.ensemble
    reservoir = ensemble.reservoir
    buffer = handle.workspace.buffers[0, : len(ensemble.scales.is_categorical)]
    update_normalizers(ensemble.histograms)
    for timestamp in range(ensemble.schedule.last_refit_time[0], reservoir.clock[0]):
        slot = get_recent_slot(reservoir, timestamp)
        k = Signed(reservoir.class_indices[slot])
        update_gaussian(ensemble.gaussians, ensemble.scales, reservoir.rows[slot], k, buffer)
