"""Base estimator: a diagonal Gaussian around each class's moving average, for abrupt drift."""

import math
from typing import NamedTuple, Self

import numpy as np

from ..jit import FloatArray, IntArray, kernel, vector_kernel

# A mean is an exponential moving average over about this many rows of its class.
_WINDOW_ROW_COUNT = 32
# This many consecutive values on one side of a mean indicate a level shift or an outlier in the
# mean, and reset it.
_RESET_RUN_LENGTH = 12
# A spread is a running median of absolute deviations. Each value moves it by this factor.
_SPREAD_STEP_FACTOR = 1.05
# A deviation below this fraction of the spread shows that an outlier has inflated the spread,
# which then jumps to the geometric mean of the two.
_OUTLIER_RATIO = 1e-5
# The maximum penalty that one feature gives a class.
_MAX_FEATURE_NATS = 8.0
# Half the squared median absolute deviation of a standard normal distribution.
_NATS_AT_ONE_SPREAD = 0.2275
# Smaller deviations leave the spread unchanged, since dividing by their square could overflow.
_MIN_DEVIATION = 1e-60


class RecentMeans(NamedTuple):
    """On the `version` axis, 0 is the current value and 1 is its snapshot from the last refit."""

    means: FloatArray  # [version, class, feature]
    spreads: FloatArray  # [version, feature]; 0 until the feature has varied
    counts: FloatArray  # [class, feature]: the number of values in the mean
    run_lengths: FloatArray  # [class, feature]: consecutive values above (+) or below (−) the mean

    @classmethod
    def create_empty(cls, class_count: int, feature_count: int) -> Self:
        return cls(
            means=np.zeros((2, class_count, feature_count)),
            spreads=np.zeros((2, feature_count)),
            counts=np.zeros((class_count, feature_count)),
            run_lengths=np.zeros((class_count, feature_count)),
        )

    def select_features(self, features: IntArray) -> Self:
        """Return a copy with only the given feature indices."""
        return type(self)(*(array.take(features, axis=-1) for array in self))

    def take_snapshot(self) -> None:
        """Copy the current means and spreads to the snapshot."""
        self.means[1], self.spreads[1] = self.means[0], self.spreads[0]


@kernel
def update_recent_means(
    recent_means: RecentMeans, is_categorical: IntArray, row: FloatArray, k: int
) -> None:
    """Add `row` to class `k`. The loops select values instead of branching, so they vectorize."""
    means, spreads = recent_means.means[0, k], recent_means.spreads[0]
    counts, run_lengths = recent_means.counts[k], recent_means.run_lengths[k]
    for j in range(np.uint64(len(row))):
        deviation, spread = abs(row[j] - means[j]), spreads[j]
        stepped = spread * (_SPREAD_STEP_FACTOR if deviation > spread else 1 / _SPREAD_STEP_FACTOR)
        geometric_mean = math.sqrt(deviation * (spread if spread else deviation))
        should_jump = (deviation < _OUTLIER_RATIO * spread) | (spread == 0)
        new_spread = geometric_mean if should_jump else stepped
        spreads[j] = new_spread if (counts[j] > 0) & (deviation > _MIN_DEVIATION) else spread
    for j in range(np.uint64(len(row))):
        value, mean, old_run, old_count = row[j], means[j], run_lengths[j], counts[j]
        is_used, sign = (is_categorical[j] == 0) & (value == value), 1.0 if value > mean else -1.0
        run = old_run + sign if old_run * sign > 0 else sign
        count = min(old_count + 1, _WINDOW_ROW_COUNT) if abs(run) < _RESET_RUN_LENGTH else 1.0
        new_mean = value if count == 1 else mean + (value - mean) / count
        run_lengths[j] = (run if abs(run) < _RESET_RUN_LENGTH else 0.0) if is_used else old_run
        counts[j], means[j] = count if is_used else old_count, new_mean if is_used else mean


@vector_kernel
def score_recent_means(
    recent_means: RecentMeans,
    use_snapshot: bool,
    row: FloatArray,
    out: FloatArray,
    buffer: FloatArray,
) -> None:
    """Set `out` to each class's log-density of `row`, up to a constant."""
    means, spreads = recent_means.means[int(use_snapshot)], recent_means.spreads[int(use_snapshot)]
    for j in range(np.uint64(len(row))):
        buffer[j] = _NATS_AT_ONE_SPREAD / spreads[j] ** 2 if spreads[j] > 0 else math.nan
    for k in range(np.uint64(len(out))):
        total = 0.0
        for j in range(np.uint64(len(row))):
            nats = buffer[j] * (row[j] - means[k, j]) ** 2
            # NaN fails the comparison, so a missing value gives every class the same penalty.
            total += nats if nats < _MAX_FEATURE_NATS else _MAX_FEATURE_NATS
        out[k] = -total
