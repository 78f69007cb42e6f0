"""Base estimator: naive Bayes over a histogram of each feature, which sums many weak features.

A numeric feature has quantile bins over its distinct values. A categorical feature has a hash table
of bins with linear probing, and one overflow bin for the categories that find no free bin.
Histograms change only at a refit, as the Gaussians' moments do.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy import uint64

from ..jit import FALSE, TRUE, FloatArray, IntArray, Signed, kernel
from .scales import FeatureScales, count_observed

NUMERIC_BIN_COUNT = 16
#: Includes the overflow bin, which is the last.
CATEGORICAL_BIN_COUNT = 257
_MAX_PROBE_COUNT = 8
# Smoothing: each bin has this many pseudo-rows per class, distributed by class frequency.
_PSEUDO_ROW_COUNT = 1.0
# Likelihood ratios are multiplied in chunks of this many features, whose product cannot overflow.
_CHUNK_FEATURE_COUNT = 16
# Values of the parameter `should_insert` of `_find_bin`.
_INSERT = TRUE
_LOOKUP = FALSE


class Histograms(NamedTuple):
    """The bins of all features, concatenated."""

    offsets: IntArray  # [feature + 1]: each feature's first bin, then the total bin count
    bin_keys: FloatArray  # [bin]: a numeric lower edge or a category code; NaN if unused
    bin_weights: FloatArray  # [bin, class]
    total_weights: FloatArray  # [feature, class]
    normalizers: FloatArray  # [feature, class]: a bin's likelihood is ∝ 1 + weight × normalizer

    @classmethod
    def create_empty(cls, class_count: int, is_categorical: IntArray) -> Self:
        bin_counts = np.where(is_categorical, CATEGORICAL_BIN_COUNT, NUMERIC_BIN_COUNT)
        offsets = np.cumsum([0, *bin_counts], dtype=np.int64)
        return cls(
            offsets=offsets,
            bin_keys=np.full(offsets[-1], math.nan),
            bin_weights=np.zeros((offsets[-1], class_count)),
            total_weights=np.zeros((len(is_categorical), class_count)),
            normalizers=np.zeros((len(is_categorical), class_count)),
        )


@kernel
def reset_bins(
    histograms: Histograms, is_categorical: IntArray, sorted_columns: FloatArray
) -> None:
    """Clear all bins and set the numeric edges from `sorted_columns`, which is overwritten."""
    histograms.bin_keys.fill(math.nan)
    histograms.bin_weights.fill(0.0)
    histograms.total_weights.fill(0.0)
    for j in range(len(sorted_columns)):
        values, distinct_count = sorted_columns[j], 0
        for i in range(0 if is_categorical[j] else count_observed(values)):
            values[distinct_count] = values[i]
            distinct_count += distinct_count == 0 or values[i] != values[distinct_count - 1]
        bin_count = min(distinct_count, NUMERIC_BIN_COUNT)
        for bin_offset in range(1, bin_count):
            rank = bin_offset * distinct_count // bin_count
            edge = (values[rank - 1] + values[rank]) / 2
            histograms.bin_keys[histograms.offsets[j] + bin_offset] = edge


@kernel
def _find_bin(
    histograms: Histograms, j: int, is_categorical: int, value: float, should_insert: bool
) -> int:
    """Return the bin of `value` in feature `j`. `should_insert` assigns one to a new category."""
    start, bin_keys = histograms.offsets[j], histograms.bin_keys
    if not is_categorical:
        lower_edge_count = 0
        for bin_offset in range(uint64(NUMERIC_BIN_COUNT)):
            lower_edge_count += bin_keys[uint64(start) + bin_offset] <= value
        return int(start + lower_edge_count)
    for probe in range(_MAX_PROBE_COUNT):
        bin_index = start + (int(value) + probe) % (CATEGORICAL_BIN_COUNT - 1)
        if bin_keys[bin_index] == value or math.isnan(bin_keys[bin_index]):
            if should_insert:
                bin_keys[bin_index] = value
            return int(bin_index)
    return int(start + CATEGORICAL_BIN_COUNT - 1)


@kernel
def update_histograms(
    histograms: Histograms, is_categorical: IntArray, row: FloatArray, k: int, weight: float
) -> None:
    """Add `row` to class `k`. Call `update_normalizers` before scoring again."""
    for j in range(uint64(len(row))):
        if not math.isnan(row[j]):
            bin_index = uint64(_find_bin(histograms, Signed(j), is_categorical[j], row[j], _INSERT))
            histograms.bin_weights[bin_index, uint64(k)] += weight
            histograms.total_weights[j, uint64(k)] += weight


@kernel
def update_normalizers(histograms: Histograms) -> None:
    """Recompute `normalizers` from `total_weights`."""
    feature_count, class_count = histograms.total_weights.shape
    for j in range(feature_count):
        total = 0.0
        for k in range(class_count):
            total += histograms.total_weights[j, k]
        for k in range(class_count):
            inverse_prior = total / (histograms.total_weights[j, k] + 1)
            histograms.normalizers[j, k] = inverse_prior / (_PSEUDO_ROW_COUNT * class_count)


@kernel
def score_histograms(
    histograms: Histograms,
    scales: FeatureScales,
    row: FloatArray,
    out: FloatArray,
    products: FloatArray,
) -> float:
    """Set `out` to each class's log-likelihood of `row`, up to a constant. `products` is a buffer.

    Return the inverse frequency of the row's rarest category, or 0 if it has no category.
    """
    class_count, max_inverse_frequency = uint64(len(out)), 0.0
    out.fill(0.0)
    for start in range(0, len(row), _CHUNK_FEATURE_COUNT):
        for k in range(class_count):
            products[k] = 1.0
        for j in range(uint64(start), uint64(min(start + _CHUNK_FEATURE_COUNT, len(row)))):
            if not math.isnan(row[j]):
                is_categorical = scales.is_categorical[j]
                bin_index = uint64(
                    _find_bin(histograms, Signed(j), is_categorical, row[j], _LOOKUP)
                )
                for k in range(class_count):
                    weight = histograms.bin_weights[bin_index, k]
                    products[k] *= 1 + weight * histograms.normalizers[j, k]
                if is_categorical:
                    inverse_frequency = _compute_inverse_frequency(
                        histograms.bin_weights[bin_index], histograms.total_weights[j]
                    )
                    max_inverse_frequency = max(max_inverse_frequency, inverse_frequency)
        for k in range(class_count):
            out[k] += math.log(products[k])
    return max_inverse_frequency


@kernel
def _compute_inverse_frequency(bin_weights: FloatArray, total_weights: FloatArray) -> float:
    """Return a feature's weight divided by one bin's, both summed over classes and smoothed."""
    bin_weight = total_weight = 0.5
    for k in range(len(bin_weights)):
        bin_weight += bin_weights[k]
        total_weight += total_weights[k]
    return total_weight / bin_weight
