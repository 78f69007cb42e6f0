"""Class summaries from the reservoir, and the path along which a prediction is attributed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core.explanation import PRIOR
from ..core.validation import FeatureName
from ..jit import FloatArray
from .ensemble import EnsembleState
from .reservoir import Reservoir

#: The key for what the baseline, a row midway between the two class means, adds to the prior.
MIDWAY = "(midway)"
# Each numeric feature moves to its value in this many steps, so feature order has little effect.
_SWEEP_COUNT = 4


class AttributionPath(NamedTuple):
    """A sequence of rows. The change in log-odds from `rows[i − 1]` to `rows[i]` is `keys[i]`'s."""

    keys: list[FeatureName]
    rows: FloatArray


class _ClassSums(NamedTuple):
    weights: FloatArray  # [class, feature]: the weight of the observed values
    sums: FloatArray  # [class, feature]: their weighted sum


def compute_class_means(ensemble: EnsembleState) -> FloatArray:
    """Return [class, feature] means, with NaN for a categorical or unobserved feature."""
    weights, sums = _sum_by_class(ensemble.reservoir, _get_numeric_rows(ensemble))
    return np.divide(sums, weights, out=np.full_like(sums, np.nan), where=weights > 0)


def compute_standardized_means(ensemble: EnsembleState) -> FloatArray:
    """Return [class, feature] z-scores of the class means, with 0 where they are undefined."""
    reservoir, rows = ensemble.reservoir, _get_numeric_rows(ensemble)
    weights, sums = _sum_by_class(reservoir, rows)
    total_weights = np.maximum(weights.sum(axis=0), 1e-300)
    deviations = rows - sums.sum(axis=0) / total_weights
    variances = _sum_by_class(reservoir, deviations**2).sums.sum(axis=0) / total_weights
    denominators = weights * np.sqrt(variances)
    is_defined = np.isinf(ensemble.sequence.constant_values) & (denominators > 0)
    deviation_sums = _sum_by_class(reservoir, deviations).sums
    z_scores: FloatArray = np.divide(
        deviation_sums, denominators, out=np.zeros_like(deviation_sums), where=is_defined
    )
    return z_scores


def _get_numeric_rows(ensemble: EnsembleState) -> FloatArray:
    """Return the stored rows with NaN in each categorical feature."""
    rows = ensemble.reservoir.rows[: ensemble.reservoir.size]
    return np.where(ensemble.scales.is_categorical, np.nan, rows)


def _sum_by_class(reservoir: Reservoir, values: FloatArray) -> _ClassSums:
    """Sum `values` [slot, feature] by class, correcting row weights for the sampling rate."""
    class_indices = reservoir.class_indices[: len(values)]
    row_weights = (
        reservoir.weights[: len(values)]
        * reservoir.total_weights[class_indices]
        / reservoir.retained_weights[class_indices]
    )[:, None]
    weights, sums = np.zeros((2, len(reservoir.total_weights), values.shape[1]))
    np.add.at(weights, class_indices, row_weights * ~np.isnan(values))
    np.add.at(sums, class_indices, row_weights * np.nan_to_num(values))
    return _ClassSums(weights, sums)


def build_attribution_path(
    ensemble: EnsembleState,
    feature_names: Sequence[FeatureName],
    row: FloatArray,
    class_pair: list[int],
) -> AttributionPath:
    """Return a path from an all-missing row, through the baseline, to `row`.

    Numeric features start midway between the means of `class_pair`, and move one at a time.
    A feature without a baseline, such as a categorical one, appears in the middle sweep.
    """
    gaussians = ensemble.gaussians
    baseline = gaussians.current.means[class_pair].mean(axis=0)
    baseline[np.isnan(row) | (gaussians.pooled_variances == 0)] = np.nan
    observed_features = np.flatnonzero(~np.isnan(row)).tolist()
    rows, keys = [np.full_like(row, np.nan), baseline], [PRIOR, MIDWAY]
    for sweep, remaining_fraction in enumerate(np.linspace(1, 0, _SWEEP_COUNT + 1)[1:]):
        for j in observed_features[:: -1 if sweep % 2 else 1]:
            if not np.isnan(baseline[j]) or sweep == _SWEEP_COUNT // 2:
                rows.append(rows[-1].copy())
                rows[-1][j] = row[j] + np.nan_to_num(remaining_fraction * (baseline[j] - row[j]))
                keys.append(feature_names[j])
    return AttributionPath(keys, np.array(rows))
