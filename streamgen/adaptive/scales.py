"""Robust feature scales, for clipping outliers and for the distance between two rows.

distance(x, x′) = Σⱼ distance_weightⱼ · min(|xⱼ − x′ⱼ|, clip_distanceⱼ),
where distance_weightⱼ = importanceⱼ / spreadⱼ.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from ..jit import FloatArray, IntArray, kernel

# One feature adds at most this many spreads to a distance, so a faulty one cannot dominate it.
_CLIP_DISTANCE_SPREADS = 2.0
# A value is clipped at this many trimmed ranges outside the trimmed range.
_CLIP_MARGIN_RANGES = 3.0
# The trimmed range excludes this fraction of the values, plus two, at each end.
_TRIM_FRACTION = 0.02
# The importance of a feature that no split uses. The mean importance is about 1.
_MIN_IMPORTANCE = 0.01
# A smaller spread is treated as 0, since dividing by its square could overflow.
_MIN_SPREAD = 1e-60
# Until its scale is estimated, a feature affects a distance only if no other feature does.
_INITIAL_DISTANCE_WEIGHT = 1e-100


class FeatureScales(NamedTuple):
    """Each feature's type and scale. Every array is indexed by feature."""

    is_categorical: IntArray  # 1 if the values are category codes, 0 if they are numbers
    lower_bounds: FloatArray  # for `clip_value`
    upper_bounds: FloatArray
    spreads: FloatArray  # the mean absolute deviation; 0 for a categorical or constant feature
    distance_weights: FloatArray
    clip_distances: FloatArray

    @classmethod
    def create_empty(cls, is_categorical: IntArray) -> Self:
        feature_count = len(is_categorical)
        return cls(
            is_categorical=is_categorical,
            lower_bounds=np.zeros(feature_count),
            upper_bounds=np.zeros(feature_count),
            spreads=np.zeros(feature_count),
            distance_weights=np.full(feature_count, _INITIAL_DISTANCE_WEIGHT),
            clip_distances=np.where(is_categorical, 1.0, 1e80),
        )


@kernel
def estimate_scales(scales: FeatureScales, sorted_columns: FloatArray, gains: FloatArray) -> None:
    """Set `scales` from a sorted sample of each feature and from its Gini importance `gains`."""
    feature_count, mean_gain = len(sorted_columns), 1e-12
    for j in range(feature_count):
        mean_gain += gains[j] / feature_count
    for j in range(feature_count):
        values = sorted_columns[j, : count_observed(sorted_columns[j])]
        if not len(values):
            continue
        trim_count = min(len(values) // 5, 2 + int(_TRIM_FRACTION * len(values)))
        low, high = values[trim_count], values[len(values) - 1 - trim_count]
        median, spread = values[len(values) // 2], 0.0
        for value in values:
            spread += abs(min(max(value, low), high) - median) / len(values)
        spread = 0.0 if scales.is_categorical[j] or spread < _MIN_SPREAD else spread
        margin = _CLIP_MARGIN_RANGES * (high - low)
        scales.lower_bounds[j], scales.upper_bounds[j] = low - margin, high + margin
        scales.spreads[j] = spread
        importance = gains[j] / mean_gain + _MIN_IMPORTANCE
        # In a categorical or constant feature, any difference reaches the clip distance.
        scale = spread or _MIN_SPREAD
        scales.distance_weights[j] = importance / scale
        scales.clip_distances[j] = _CLIP_DISTANCE_SPREADS * scale


@kernel
def count_observed(sorted_column: FloatArray) -> int:
    """Return the number of values in `sorted_column` that are not NaN. NaN sorts last."""
    count = len(sorted_column)
    while count and math.isnan(sorted_column[count - 1]):
        count -= 1
    return count


@kernel
def clip_value(scales: FeatureScales, j: int, value: float) -> float:
    """Return `value`, which must not be NaN, clipped to the outlier bounds of feature `j`."""
    return float(min(max(value, scales.lower_bounds[j]), scales.upper_bounds[j]))
