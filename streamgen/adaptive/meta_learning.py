"""Training of the combiners and the gate on out-of-sample scores, and concept drift detection."""

import math

from ..jit import FloatArray, kernel
from .combiner import combine_scores, update_combiner
from .forest import find_leaves
from .neighbors import compute_distance
from .reservoir import count_rows
from .rng import draw_integer
from .scoring import NO_SLOT, compute_probability, evaluate_gate, score_delayed_inputs
from .splitter import HOLDOUT_STRIDE
from .workspace import EnsembleHandle

#: The prior odds against a row directly following the last one learned, if `label_delay` is None.
DEFAULT_LABEL_DELAY = 8.0
# The gradient is valid only locally, so a row's weight in a combiner update is capped.
_MAX_UPDATE_WEIGHT = 4.0

# The delayed combiner and the gate train on a random one in `interval` rows. The interval starts
# at 1, and grows by 1 after each `_ROWS_PER_INTERVAL_STEP` rows.
_ROWS_PER_INTERVAL_STEP = 256
_MAX_SAMPLING_INTERVAL = 8
# For the delayed combiner, a sampled row's weight is multiplied by the interval, up to this.
_MAX_SAMPLING_WEIGHT = 3
# A row is a hard example if the sequential combiner gave its class a lower probability than this.
# Those are few and informative, so the delayed combiner trains on all of them.
_HARD_EXAMPLE_PROBABILITY = 0.3
# A run of this many rows of one class may come from a file sorted by label, whose order would
# mislead the delayed combiner.
_SORTED_RUN_LENGTH = 64

# The CUSUM drift detector's threshold, and its allowance per row.
_DRIFT_THRESHOLD_NATS = 4.0
_DRIFT_ALLOWANCE_NATS = 0.03
# Drift shortens a period to no less than this, since a refit costs as much as a hundred rows.
_MIN_PERIOD_ROW_COUNT = 128


@kernel
def update_combiners(
    handle: EnsembleHandle, row: FloatArray, k: int, weight: float, equals_last_row: bool
) -> None:
    """Train the combiners and the gate on `row` of class `k`, overwriting its cached scores.

    `row` must have been scored and added to the label sequence, but not yet stored.
    """
    ensemble, cache = handle.ensemble, handle.workspace.cache
    update_weight = min(weight, _MAX_UPDATE_WEIGHT)
    # A class with only one run, as in a sorted file, would train the combiners to predict the
    # last label.
    has_recurred = ensemble.sequence.run_counts[k] > 1
    is_time_ordered = has_recurred and ensemble.sequence.run_length[0] < _SORTED_RUN_LENGTH
    if has_recurred:
        update_combiner(
            ensemble.duplicate_combiner if equals_last_row else ensemble.sequential_combiner,
            cache.scores,
            cache.sequential_probabilities,
            k,
            update_weight,
            handle.workspace.buffers,
        )
    if is_time_ordered:
        _detect_drift(handle, k)
    if equals_last_row:
        return
    step_count = ensemble.reservoir.clock[0] // _ROWS_PER_INTERVAL_STEP
    interval = 1 + min(step_count, _MAX_SAMPLING_INTERVAL - 1)
    is_sampled = not draw_integer(ensemble.random_state, interval)
    if has_recurred and is_sampled:
        _update_gate(handle, row)
    sampled_weight = update_weight * min(interval, _MAX_SAMPLING_WEIGHT)
    if is_time_ordered and cache.sequential_probabilities[k] < _HARD_EXAMPLE_PROBABILITY:
        _update_delayed_combiner(handle, row, k, sampled_weight / interval, is_time_ordered)
    elif is_sampled:
        _update_delayed_combiner(handle, row, k, sampled_weight, is_time_ordered)


@kernel
def _detect_drift(handle: EnsembleHandle, k: int) -> None:
    """Run Page's CUSUM test on the log loss that the sequential combiner alone would have saved.

    The delayed combiner adapts slowly, so on drift it copies the sequential combiner's weights.
    The refit is also brought forward, or it would keep training on the snapshot from before the
    drift.
    """
    ensemble, cache = handle.ensemble, handle.workspace.cache
    schedule = ensemble.schedule
    probability = compute_probability(cache, k, DEFAULT_LABEL_DELAY)
    regret = schedule.regret[0] + math.log(cache.sequential_probabilities[k] / probability)
    schedule.regret[0] = regret - _DRIFT_ALLOWANCE_NATS if regret > _DRIFT_ALLOWANCE_NATS else 0.0
    if schedule.regret[0] > _DRIFT_THRESHOLD_NATS:
        earliest_time = max(
            ensemble.reservoir.clock[0] + 1, schedule.last_refit_time[0] + _MIN_PERIOD_ROW_COUNT
        )
        schedule.regret[0] = 0.0
        schedule.next_refit_time[0] = min(schedule.next_refit_time[0], earliest_time)
        for index in range(len(ensemble.delayed_combiner.weights)):
            ensemble.delayed_combiner.weights[index] = ensemble.sequential_combiner.weights[index]


@kernel
def _update_gate(handle: EnsembleHandle, row: FloatArray) -> None:
    """Train the gate on the distances from `row` to a random stored row (0) and the last (1)."""
    ensemble, workspace = handle.ensemble, handle.workspace
    reservoir, cache = ensemble.reservoir, workspace.cache
    random_slot = draw_integer(ensemble.random_state, count_rows(reservoir))
    random_distance = compute_distance(reservoir, ensemble.scales, row, cache.search, random_slot)
    for is_sequential in range(2):
        evaluate_gate(handle, cache.last_row_distance[0] if is_sequential else random_distance)
        update_combiner(
            ensemble.gate,
            workspace.gate_inputs,
            cache.gate_probabilities,
            is_sequential,
            1.0,
            workspace.buffers,
        )


@kernel
def _update_delayed_combiner(
    handle: EnsembleHandle, row: FloatArray, k: int, weight: float, is_time_ordered: bool
) -> None:
    """Update the delayed combiner from the base estimators' scores for `row` as of the last refit.

    Unless `is_time_ordered`, use the leave-one-out scores of a random holdout row instead.
    """
    ensemble, workspace = handle.ensemble, handle.workspace
    reservoir, cache, slot = ensemble.reservoir, workspace.cache, NO_SLOT
    if not is_time_ordered:
        holdout_count = count_rows(reservoir) // HOLDOUT_STRIDE
        if not holdout_count:
            return
        holdout_index = draw_integer(ensemble.random_state, holdout_count)
        slot = HOLDOUT_STRIDE * holdout_index + HOLDOUT_STRIDE - 1
        row, k = reservoir.rows[slot], reservoir.class_indices[slot]
        weight = min(reservoir.weights[slot], _MAX_UPDATE_WEIGHT)
    node_counts = ensemble.schedule.node_counts if is_time_ordered else ensemble.forest.node_counts
    find_leaves(ensemble.forest, row, node_counts, workspace.validation_leaves)
    if score_delayed_inputs(handle, row, is_time_ordered, slot).neighbor_distance < math.inf:
        combiner, probabilities = ensemble.delayed_combiner, cache.delayed_probabilities
        combine_scores(combiner, cache.scores, probabilities)
        update_combiner(combiner, cache.scores, probabilities, k, weight, workspace.buffers)
