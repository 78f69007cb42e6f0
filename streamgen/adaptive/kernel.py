"""The entry kernel, which predicts or learns a batch of rows."""

import math

from ..gaussian.feature_presence import has_stale_features, record_row
from ..jit import FloatArray, kernel
from .forest import insert_row, remove_row
from .gaussians import update_gaussian
from .label_sequence import update_label_sequence
from .meta_learning import update_combiners
from .novelty import record_nonconformity
from .recent_means import update_recent_means
from .reservoir import (
    MAX_SLOT_WEIGHT,
    SLOT_COUNT,
    add_duplicate_weight,
    allocate_slot,
    are_rows_equal,
    get_recent_slot,
    store_row,
)
from .scoring import score_row, write_prediction
from .workspace import EnsembleHandle, KernelBatch

# A weighted row is learned as at most this many repeats, which bounds its cost.
_MAX_REPEAT_COUNT = 4


@kernel
def process_batch(handle: EnsembleHandle, batch: KernelBatch) -> int:
    """Predict or learn the rows of `batch` in order, and return the number processed.

    Learning stops before a row that requires a refit or the removal of stale features.

    Because one kernel both predicts and learns, scoring is compiled once, and the model is bit for
    bit the same whether or not a row is predicted before it is learned.
    """
    rows, class_indices, weights = batch.rows, batch.class_indices, batch.weights
    for i in range(len(rows)):
        if len(weights) and _needs_maintenance(handle, rows[i], class_indices[i]):
            return i
        repeat_count = int(min(max(weights[i], 1.0), _MAX_REPEAT_COUNT)) if len(weights) else 1
        for _ in range(repeat_count):
            score_row(handle, rows[i])
            if len(weights):
                _learn_row(handle, rows[i], class_indices[i], weights[i] / repeat_count)
            else:
                write_prediction(handle, batch, i)
    return len(rows)


@kernel
def _needs_maintenance(handle: EnsembleHandle, row: FloatArray, k: int) -> bool:
    """Return whether a refit or the removal of stale features must precede learning `row`."""
    ensemble = handle.ensemble
    is_refit_due = ensemble.reservoir.clock[0] >= ensemble.schedule.next_refit_time[0]
    if is_refit_due and not _is_duplicate(handle, row, k):
        handle.workspace.cache.row.fill(math.inf)
        return True
    return has_stale_features(ensemble.presence, row, True)


@kernel
def _is_duplicate(handle: EnsembleHandle, row: FloatArray, k: int) -> bool:
    """Return whether `row` and `k` equal the last stored row, and its slot can take more weight."""
    reservoir, sequence = handle.ensemble.reservoir, handle.ensemble.sequence
    last_slot = get_recent_slot(reservoir, reservoir.clock[0] - 1)
    has_capacity = reservoir.weights[last_slot] < MAX_SLOT_WEIGHT
    return bool(
        reservoir.clock[0]
        and k == sequence.last_class[0]
        and has_capacity
        and are_rows_equal(row, sequence.last_row)
    )


@kernel
def _learn_row(handle: EnsembleHandle, row: FloatArray, k: int, weight: float) -> None:
    """Learn `row`, whose scores must be in the cache, as class `k`."""
    ensemble, workspace = handle.ensemble, handle.workspace
    cache, reservoir, scales = workspace.cache, ensemble.reservoir, ensemble.scales
    equals_last_row = reservoir.clock[0] > 0 and are_rows_equal(row, ensemble.sequence.last_row)
    is_duplicate = _is_duplicate(handle, row, k)
    relative_weight = update_label_sequence(ensemble.sequence, row, k, weight, is_duplicate)
    record_row(ensemble.presence, row)
    cache.row.fill(math.inf)
    is_informative = not math.isnan(cache.neighbor_distance[0])
    if is_informative:
        update_combiners(handle, row, k, relative_weight, equals_last_row)
    if is_duplicate:
        add_duplicate_weight(reservoir, relative_weight)
        return
    if is_informative:
        record_nonconformity(
            ensemble.nonconformity, cache.class_distance[0], cache.inverse_frequency[0]
        )

    slot = allocate_slot(reservoir, ensemble.random_state)
    if reservoir.clock[0] >= SLOT_COUNT:
        remove_row(ensemble.forest, slot)
    update_gaussian(ensemble.gaussians, scales, row, k, workspace.buffers[0, : len(row)])
    update_recent_means(ensemble.recent_means, scales.is_categorical, row, k)
    store_row(reservoir, slot, row, k, relative_weight)
    insert_row(
        ensemble.forest,
        reservoir,
        cache.leaves,
        slot,
        scales.is_categorical,
        workspace.tree_workspace,
        ensemble.random_state,
    )
