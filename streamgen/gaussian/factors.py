"""The LDL factors of scatter + ridge, updated with the moments in O(d²) per sample.

The ridge depends only on the moments, so streamed, batch and merged models give the same
predictions. It is rounded to a logarithmic grid, so that one sample changes few of its entries.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from ..jit import FloatArray, IntArray, kernel
from ..persistence.state import StateDict
from . import ldl
from .moments import POOLING_ROW_COUNT, Moments, pool_moments
from .scatters import flush_queue

# Even with ridge=0, this fraction of each variance is added. It exceeds the scatter's rounding.
_MIN_RELATIVE_RIDGE = 1e-13
# A feature with a smaller variance is treated as constant, because dividing by it could overflow.
_MIN_VARIANCE = 1e-120
# Grid points per doubling of the ridge. Each change costs O(d²), so wide models use a coarse grid.
_FINE_GRID_POINTS = 16
_COARSE_GRID_POINTS = 1
_MAX_FINE_GRID_FEATURES = 32
# Recomputing the factors after this many updates per feature bounds the accumulated rounding.
_MAX_UPDATES_PER_FEATURE = 256

#: The rows of `Factors.workspace`.
WEIGHTS_ROW = 0
DEVIATION_ROW = 1
_TARGET_RIDGES_ROW = 2
_AXIS_ROW = 3
_WORKSPACE_ROW_COUNT = 4


class Factors(NamedTuple):
    """The factor of each group's regularized scatter matrix, and scratch arrays for updates."""

    # [group, feature, feature]. A pooled factor has one extra column for each class, which holds
    # the whitened difference between the class mean and `center`.
    uppers: FloatArray
    pivots: FloatArray  # [group, feature]
    ridges: FloatArray  # [feature]; 0 for a constant feature, which the model excludes
    center: FloatArray  # [feature]
    update_count: IntArray  # [1]: the updates since the last `recompute_factors`
    ridge_strength: float  # the parameter `ridge`
    # Scratch arrays, so that learning one sample allocates nothing.
    pooling_buffer: FloatArray  # [`POOLING_ROW_COUNT`, feature]
    workspace: FloatArray  # [`_WORKSPACE_ROW_COUNT`, column of a factor]

    @classmethod
    def create_empty(
        cls, group_count: int, feature_count: int, mean_column_count: int, ridge_strength: float
    ) -> Self:
        column_count = feature_count + mean_column_count
        return cls(
            uppers=np.zeros((group_count, feature_count, column_count)),
            pivots=np.ones((group_count, feature_count)),
            ridges=np.zeros(feature_count),
            center=np.zeros(feature_count),
            update_count=np.zeros(1, np.int64),
            ridge_strength=ridge_strength,
            pooling_buffer=np.zeros((POOLING_ROW_COUNT, feature_count)),
            workspace=np.zeros((_WORKSPACE_ROW_COUNT, column_count)),
        )

    def get_cached_arrays(self) -> StateDict:
        """Return the arrays that a model file caches, by stored key."""
        return {
            "uppers": self.uppers,
            "pivots": self.pivots,
            "ridges": self.ridges,
            "centre": self.center,
            "updates": self.update_count,
        }


@kernel
def compute_target_ridges(
    moments: Moments, factors: Factors, weight_scale: float, out: FloatArray
) -> None:
    """Set `out` to `ridge_strength` × each feature's variance.

    That has the effect of `ridge_strength` extra, uncorrelated rows. The variance is the
    within-class variance, plus the between-class variance / m. The second term substitutes for the
    first while there are few rows, and vanishes so that a distant class does not blur the others.
    """
    sums = factors.pooling_buffer
    pool_moments(moments, sums)
    weights, within, between = sums[0], sums[2], sums[3]
    current_ridges, strength = factors.ridges, factors.ridge_strength
    varying_count = 0
    for j in range(len(out)):
        between_term = between[j] * weight_scale / max(weights[j], weight_scale)
        variance = (within[j] + between_term) / weights[j]
        ridge = variance * max(strength * weight_scale, _MIN_RELATIVE_RIDGE * weights[j])
        out[j] = ridge if variance > _MIN_VARIANCE else 0.0
        varying_count += variance > _MIN_VARIANCE
    if len(moments.scatters.matrices):
        is_fine = varying_count <= _MAX_FINE_GRID_FEATURES
        grid_points = _FINE_GRID_POINTS if is_fine else _COARSE_GRID_POINTS
        half_step = (
            2.0 ** (0.5 / _FINE_GRID_POINTS) if is_fine else 2.0 ** (0.5 / _COARSE_GRID_POINTS)
        )
        changed_count = 0
        for j in range(len(out)):  # most ridges keep their grid point, which needs no logarithm
            ridge, point = out[j], current_ridges[j]
            out[j] = point if (ridge < point * half_step) & (point < ridge * half_step) else ridge
            changed_count += out[j] != point
        for j in range(len(out) if changed_count else 0):
            if out[j] != current_ridges[j] and out[j] > 0:
                out[j] = 2.0 ** (np.rint(np.log2(out[j]) * grid_points) / grid_points)


@kernel
def recompute_factors(moments: Moments, factors: Factors, weight_scale: float) -> None:
    """Compute the ridges and factors from `moments`, in O(d³) per group."""
    uppers, pivots, ridges, center = factors.uppers, factors.pivots, factors.ridges, factors.center
    ridges.fill(0.0)
    group_count, feature_count, column_count = uppers.shape
    target_ridges = factors.workspace[_TARGET_RIDGES_ROW, :feature_count]
    floors = factors.workspace[_AXIS_ROW, :feature_count]
    compute_target_ridges(moments, factors, weight_scale, target_ridges)
    overall_means = factors.pooling_buffer[1]
    for j in range(feature_count):
        ridges[j], center[j] = target_ridges[j], overall_means[j]
        floors[j] = ridges[j] if ridges[j] > 0 else 1.0
    for group in range(group_count):
        flush_queue(moments.scatters, group)
        scatter = moments.scatters.matrices[group]
        for i in range(feature_count):
            for j in range(i, feature_count):
                both_vary = ridges[i] > 0 and ridges[j] > 0
                uppers[group, i, j] = scatter[i, j] if both_vary else 0.0
            uppers[group, i, i] += floors[i]
            for k in range(column_count - feature_count):
                offset = (moments.means[k, i] - center[i]) + moments.mean_errors[k, i]
                has_mean = ridges[i] > 0 and moments.weights[k, i] > 0
                uppers[group, i, feature_count + k] = offset if has_mean else 0.0
        ldl.factor_matrix(uppers[group], pivots[group], floors)
    factors.update_count[0] = 0


@kernel
def update_ridges(moments: Moments, factors: Factors, weight_scale: float) -> bool:
    """Move each ridge to its target by a rank-one update of the factors.

    Return False if the caller must run `recompute_factors`, because it is faster or more accurate.
    """
    uppers, pivots, ridges = factors.uppers, factors.pivots, factors.ridges
    group_count, feature_count, _ = uppers.shape
    target_ridges = factors.workspace[_TARGET_RIDGES_ROW, :feature_count]
    axis = factors.workspace[_AXIS_ROW]
    compute_target_ridges(moments, factors, weight_scale, target_ridges)
    if not group_count:
        for j in range(feature_count):
            ridges[j] = target_ridges[j]
        return True
    changed_count = toggled_count = 0  # a toggled feature enters or leaves the model
    for j in range(feature_count):
        changed_count += target_ridges[j] != ridges[j]
        toggled_count += (target_ridges[j] == 0) != (ridges[j] == 0)
    factors.update_count[0] += 1
    if (
        toggled_count
        or 2 * changed_count > feature_count
        or factors.update_count[0] > _MAX_UPDATES_PER_FEATURE * feature_count
    ):
        return False
    if not changed_count:
        return True
    for j in range(feature_count):
        if target_ridges[j] != ridges[j]:
            for group in range(group_count):
                axis.fill(0.0)
                axis[j] = 1.0
                difference = target_ridges[j] - ridges[j]
                if not ldl.update_factor(uppers[group], pivots[group], axis, difference):
                    return False
            ridges[j] = target_ridges[j]
    return True


@kernel
def find_missing_features(row: FloatArray, ridges: FloatArray) -> IntArray:
    """Return the indices of the features that are NaN in `row`, except for constant features."""
    missing = np.empty(len(row), np.int64)
    missing_count = 0
    for j in range(len(row)):
        if math.isnan(row[j]) and ridges[j] > 0:
            missing[missing_count] = j
            missing_count += 1
    return missing[:missing_count]
