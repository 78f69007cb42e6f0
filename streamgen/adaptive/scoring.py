"""Prediction for one row: the base estimators' scores, the combiners and the gate."""

import math
from typing import NamedTuple

from ..jit import FALSE, FloatArray, Signed, kernel
from .combiner import combine_scores, compress_linear_scores, compress_log_scores
from .ensemble import SEQUENTIAL_INPUTS
from .forest import find_leaves
from .gaussians import score_gaussians
from .histograms import score_histograms
from .label_sequence import score_label_priors
from .neighbors import score_leaf_neighbors, score_recent_window
from .novelty import compute_novelty
from .recent_means import score_recent_means
from .reservoir import are_rows_equal
from .workspace import EnsembleHandle, KernelBatch, ScoreCache

# The rows of the score matrix. The kernels slice it, so they depend on this order.
_INPUT_NAMES = list(SEQUENTIAL_INPUTS)
_GAUSSIANS = _INPUT_NAMES.index("gaussians")
_RECENT_MEANS = _INPUT_NAMES.index("levels")
_HISTOGRAMS = _INPUT_NAMES.index("histograms")
_CLASS_PRIOR = _INPUT_NAMES.index("shares")
_LEAF_VOTE = _INPUT_NAMES.index("cells")
_RECENCY_WEIGHTED = _INPUT_NAMES.index("late")
_RECENT_WINDOW = _INPUT_NAMES.index("fresh")
_DECAYED_PRIOR = _INPUT_NAMES.index("streak")

#: The `holdout_slot` of a row that is not in the reservoir.
NO_SLOT = Signed(-1)
# A class with at most this many rows is rare.
_MAX_RARE_ROW_COUNT = 16
# A class is implausible unless its compressed Gaussian score is above this.
_MIN_PLAUSIBLE_SCORE = -3.5
# Added to a distance before the gate takes its logarithm, so all smaller distances are equivalent.
_GATE_OFFSET_SPREADS = 0.01


class RowDistances(NamedTuple):
    """Measures of how far a row is from the training data. See the fields of `ScoreCache`."""

    neighbor_distance: float
    class_distance: float
    inverse_frequency: float


@kernel
def score_row(handle: EnsembleHandle, query_row: FloatArray) -> None:
    """Fill the score cache for `query_row`, unless it already holds that row.

    A feature is informative if it is observed in the row and has varied in training. Without one,
    the base estimators are skipped and `neighbor_distance` is NaN.
    """
    ensemble, cache = handle.ensemble, handle.workspace.cache
    row, scores = cache.row, cache.scores
    if len(row) and are_rows_equal(query_row, row):
        return
    is_informative = has_changed_constant = False
    for j in range(len(row)):
        row[j], constant = query_row[j], ensemble.sequence.constant_values[j]
        is_informative |= math.isinf(constant) and not math.isnan(row[j])
        has_changed_constant |= 0 < abs(row[j] - constant) < math.inf
    cache.neighbor_distance[0] = math.nan
    cache.class_distance[0] = cache.inverse_frequency[0] = 0.0
    find_leaves(ensemble.forest, row, ensemble.forest.node_counts, cache.leaves)
    if is_informative:
        distances = score_delayed_inputs(handle, row, FALSE, NO_SLOT)
        cache.class_distance[0] = distances.class_distance
        cache.inverse_frequency[0] = distances.inverse_frequency
        cache.last_row_distance[0] = score_recent_window(
            ensemble.reservoir, ensemble.scales, row, cache.search, scores[_RECENT_WINDOW]
        )
        cache.neighbor_distance[0] = min(distances.neighbor_distance, cache.last_row_distance[0])
        score_label_priors(ensemble.sequence, scores[_DECAYED_PRIOR:])
        compress_linear_scores(scores[_RECENT_WINDOW:])
        equals_last_row = are_rows_equal(row, ensemble.sequence.last_row)
        combiner = ensemble.duplicate_combiner if equals_last_row else ensemble.sequential_combiner
        combine_scores(combiner, scores, cache.sequential_probabilities)
        combine_scores(ensemble.delayed_combiner, scores, cache.delayed_probabilities)
        evaluate_gate(handle, cache.last_row_distance[0])
        if equals_last_row:
            cache.gate_probabilities[0], cache.gate_probabilities[1] = 0.0, 1.0
    if has_changed_constant:  # the maximum novelty
        cache.class_distance[0] = math.inf


@kernel
def score_delayed_inputs(
    handle: EnsembleHandle, row: FloatArray, use_snapshot: bool, holdout_slot: int
) -> RowDistances:
    """Write the compressed scores of the delayed combiner's base estimators to the cache.

    With `use_snapshot`, rows learned since the last refit are ignored. If `row` is stored in
    `holdout_slot`, the scores are leave-one-out. In both cases `workspace.validation_leaves` must
    hold the row's leaves; otherwise `cache.leaves` must.
    """
    ensemble, workspace = handle.ensemble, handle.workspace
    reservoir, scales, gaussians = ensemble.reservoir, ensemble.scales, ensemble.gaussians
    scores, search, buffers = workspace.cache.scores, workspace.cache.search, workspace.buffers
    is_holdout = holdout_slot >= 0
    leaves = workspace.validation_leaves if use_snapshot or is_holdout else workspace.cache.leaves
    cutoff_time = ensemble.schedule.last_refit_time[0] if use_snapshot else reservoir.clock[0]
    densities, votes = scores[_LEAF_VOTE:_RECENT_WINDOW], search.votes
    screening_scores, inverse_frequency = buffers[2, : len(votes)], 0.0
    neighbor_distance = score_leaf_neighbors(
        reservoir,
        ensemble.forest,
        scales,
        row,
        leaves,
        cutoff_time,
        holdout_slot,
        search,
        densities,
    )
    if is_holdout:  # these estimators would leak the row's label or its timestamp
        scores[_HISTOGRAMS].fill(0.0)
        scores[_RECENT_MEANS].fill(0.0)
        scores[_RECENCY_WEIGHTED].fill(1.0)
    else:
        score_recent_means(
            ensemble.recent_means, use_snapshot, row, scores[_RECENT_MEANS], buffers[0]
        )
    # Histograms do not change between refits, so `use_snapshot` reuses their cached scores.
    if not is_holdout and not use_snapshot:
        inverse_frequency = score_histograms(
            ensemble.histograms, scales, row, scores[_HISTOGRAMS], buffers[0]
        )
        compress_log_scores(scores[_HISTOGRAMS:_CLASS_PRIOR])
    # The histogram score may prune a class's Gaussian, unless the class is rare or has a neighbor.
    for k in range(len(screening_scores)):
        scores[_CLASS_PRIOR, k] = reservoir.total_weights[k] + 1
        if votes[k] or reservoir.total_weights[k] <= _MAX_RARE_ROW_COUNT:
            screening_scores[k] = 0.0
        else:
            screening_scores[k] = scores[_HISTOGRAMS, k]
    compress_linear_scores(scores[_CLASS_PRIOR:_RECENT_WINDOW])
    factors = gaussians.snapshot if use_snapshot else gaussians.current
    leave_out_class = Signed(reservoir.class_indices[holdout_slot]) if is_holdout else -1
    class_distance = score_gaussians(
        gaussians.pooled_variances,
        factors,
        scales,
        row,
        leave_out_class,
        screening_scores,
        scores[_GAUSSIANS],
        buffers,
    )
    compress_log_scores(scores[:_HISTOGRAMS])
    _clear_rare_class_penalties(scores, factors.counts)
    return RowDistances(neighbor_distance, class_distance, inverse_frequency)


@kernel
def _clear_rare_class_penalties(scores: FloatArray, class_counts: FloatArray) -> None:
    """If the only plausible Gaussian is a rare class's, zero that class's prior and leaf scores.

    The trees need many refits to isolate a class of a few rows, however distant it is.
    """
    plausible_count = plausible_class = 0
    for k in range(len(class_counts)):
        if class_counts[k] and scores[_GAUSSIANS, k] > _MIN_PLAUSIBLE_SCORE:
            plausible_count, plausible_class = plausible_count + 1, k
    if plausible_count == 1 and class_counts[plausible_class] <= _MAX_RARE_ROW_COUNT:
        for input_index in range(_CLASS_PRIOR, _RECENT_WINDOW):
            scores[input_index, plausible_class] = 0.0


@kernel
def evaluate_gate(handle: EnsembleHandle, distance: float) -> None:
    """Set `gate_probabilities` for whether a row at `distance` directly precedes the cached row."""
    gate_inputs, cache = handle.workspace.gate_inputs, handle.workspace.cache
    gate_inputs[0, 1] = 1.0
    gate_inputs[1, 1] = math.log(distance + _GATE_OFFSET_SPREADS)
    gate_inputs[2, 1] = math.log(cache.neighbor_distance[0] + _GATE_OFFSET_SPREADS)
    combine_scores(handle.ensemble.gate, gate_inputs, cache.gate_probabilities)


@kernel
def compute_probability(cache: ScoreCache, k: int, label_delay: float) -> float:
    """Return p(`k`): the mixture of the sequential and delayed combiners, weighted by the gate."""
    delayed = label_delay * cache.gate_probabilities[0]
    delayed_weight = delayed / (delayed + cache.gate_probabilities[1]) if delayed else 0.0
    return float(
        (1 - delayed_weight) * cache.sequential_probabilities[k]
        + delayed_weight * cache.delayed_probabilities[k]
    )


@kernel
def write_prediction(handle: EnsembleHandle, batch: KernelBatch, row_index: int) -> None:
    """Write the cached row's probabilities, and any requested novelty, to `batch.out`."""
    ensemble, cache = handle.ensemble, handle.workspace.cache
    class_weights = ensemble.sequence.class_weights
    columns, out = batch.class_indices, batch.out[row_index]
    is_informative = not math.isnan(cache.neighbor_distance[0])
    total = 0.0
    for k in range(len(columns)):
        probability = (
            compute_probability(cache, k, batch.label_delay) if is_informative else class_weights[k]
        )
        if len(batch.fixed_priors):  # Bayes' rule: replace the learned prior with the fixed one
            probability = min(probability / class_weights[k], 1e300) * batch.fixed_priors[k]
        out[columns[k]] = probability
        total += probability
    for k in range(len(columns)):
        out[k] /= total
    if len(out) > len(columns):
        out[len(columns)] = compute_novelty(
            ensemble.nonconformity, cache.class_distance[0], cache.inverse_frequency[0]
        )
