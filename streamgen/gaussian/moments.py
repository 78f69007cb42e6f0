"""Gaussian moments: per-class means and variances by Welford's algorithm, and scatter matrices.

A feature's mean and variance use only its observed values, so missing values do not bias them.
A scatter matrix belongs to a group of classes. A pooled model has one group, a per-class model has
one for each class, and a diagonal model has none.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..core.class_weights import add_weight, gather_slices
from ..jit import FloatArray, IntArray, kernel
from ..persistence.state import StateDict
from .constant_detection import CHECKSUM_COUNT
from .scatters import Scatters, add_outer_product, copy_matrix, flush_queue

#: The number of rows in the scratch array of `pool_moments`.
POOLING_ROW_COUNT = 5
_MIN_WEIGHT = 5e-324  # replaces a divisor of 0

#: One value for each feature, or a scalar for all features.
type ArrayOrScalar = FloatArray | float


class Moments(NamedTuple):
    """The first and second moments of each class, and what unlearning needs to check them."""

    weights: FloatArray  # [class, feature]: the total weight of the observed values
    means: FloatArray  # [class, feature]
    # [class, feature]: each mean's rounding error. With it, a large offset costs no precision.
    mean_errors: FloatArray
    sum_squared_deviations: FloatArray  # [class, feature]: Σ w (x − μ)²
    scatters: Scatters
    checksums: FloatArray  # [checksum, feature]: see `constant_detection`
    # [feature]: the largest total sum of squares from which a sample has been subtracted
    peak_sum_squares: FloatArray
    has_missing: NDArray[np.bool_]  # [1]: whether any row lacked a feature that another row had

    @classmethod
    def create_empty(cls, class_count: int, group_count: int, feature_count: int) -> Self:
        return cls(
            weights=np.zeros((class_count, feature_count)),
            means=np.zeros((class_count, feature_count)),
            mean_errors=np.zeros((class_count, feature_count)),
            sum_squared_deviations=np.zeros((class_count, feature_count)),
            scatters=Scatters.create_empty(group_count, feature_count),
            checksums=np.zeros((CHECKSUM_COUNT, feature_count)),
            peak_sum_squares=np.zeros(feature_count),
            has_missing=np.zeros(1, np.bool_),
        )

    def get_saved_arrays(self) -> StateDict:
        """Return the arrays that a model file stores, by stored key."""
        return {
            "weights": self.weights,
            "means": self.means,
            "mean_errors": self.mean_errors,
            "spreads": self.sum_squared_deviations,
            "fingerprints": self.checksums,
            "peaks": self.peak_sum_squares,
            "gappy": self.has_missing,
            "scatters": self.scatters.matrices,
        }

    def reindex_axes(self, classes: IntArray, groups: IntArray, features: IntArray) -> Self:
        """Return a copy with the `classes`, `groups` and `features` at these indices.

        An index of −1 adds an empty one.
        """

        def reindex_matrix(matrix: FloatArray) -> FloatArray:
            return gather_slices(gather_slices(matrix, classes), features, axis=1)

        return self._replace(
            weights=reindex_matrix(self.weights),
            means=reindex_matrix(self.means),
            mean_errors=reindex_matrix(self.mean_errors),
            sum_squared_deviations=reindex_matrix(self.sum_squared_deviations),
            scatters=self.scatters.reindex_axes(groups, features),
            checksums=gather_slices(self.checksums, features, axis=1),
            peak_sum_squares=gather_slices(self.peak_sum_squares, features),
            has_missing=self.has_missing.copy(),
        )

    def merge_from(self, other: Self) -> None:
        """Add `other`, which has the same classes and features.

        Each class mean of `other` is added as one sample that has the weight of the class.
        """
        deviation = np.empty(self.means.shape[1])
        for k in range(len(self.means)):
            means, errors = other.means[k], other.mean_errors[k]
            update_moments(self, k, means, errors, other.weights[k], self.weights[k], deviation)
            if len(self.scatters.matrices):
                add_outer_product(self.scatters.matrices[get_group(self, k)], deviation, 1.0)
        self.sum_squared_deviations[...] += other.sum_squared_deviations
        for group, matrix in enumerate(self.scatters.matrices):
            matrix += copy_matrix(other.scatters, group)
        self.checksums[...] += other.checksums
        np.maximum(self.peak_sum_squares, other.peak_sum_squares, out=self.peak_sum_squares)
        self.has_missing[0] |= other.has_missing[0]


class PooledMoments(NamedTuple):
    """Each feature's moments over all classes."""

    weights: FloatArray
    means: FloatArray
    within: FloatArray  # the sum of squared deviations of samples from their class mean
    between: FloatArray  # the sum of squared deviations of class means from the overall mean


@kernel
def get_group(moments: Moments, k: int) -> int:
    """Return the index of the scatter matrix of class `k`."""
    return k if len(moments.scatters.matrices) > 1 else 0


@kernel
def update_moments(
    moments: Moments,
    k: int,
    values: FloatArray,
    errors: ArrayOrScalar,
    weights: ArrayOrScalar,
    old_weights: ArrayOrScalar,
    deviation: FloatArray,
) -> None:
    """Add `values + errors` to class `k` by Welford's algorithm. Negative `weights` subtract.

    `old_weights` are those of the class before the update. `deviation` is set to the vector whose
    outer product the scatter matrix gains or loses. With scalar weights, the division and the
    square root are computed once for all features.
    """
    observed_weights, sum_squares = moments.weights, moments.sum_squared_deviations
    means, mean_errors = moments.means, moments.mean_errors
    for j in range(len(values)):  # branch-free, for SIMD
        weight, old_weight = _get_entry(weights, j), _get_entry(old_weights, j)
        value_error = _get_entry(errors, j)
        new_weight = add_weight(old_weight, weight)
        fraction = weight / new_weight
        delta = (values[j] - means[k, j]) + (value_error - mean_errors[k, j])
        mean, error = _add_with_error(means[k, j], mean_errors[k, j] + fraction * delta)
        new_sum = max(sum_squares[k, j] + fraction * old_weight * delta * delta, 0.0)
        is_changed, is_first, is_empty = weight != 0, old_weight == 0, new_weight == 0
        mean, error = (values[j] if is_first else mean), (value_error if is_first else error)
        observed_weights[k, j] = new_weight
        means[k, j] = 0.0 if is_empty else mean if is_changed else means[k, j]
        mean_errors[k, j] = 0.0 if is_empty else error if is_changed else mean_errors[k, j]
        sum_squares[k, j] = 0.0 if is_empty else new_sum if is_changed else sum_squares[k, j]
        scaled_delta = math.sqrt(abs(fraction * old_weight)) * delta
        deviation[j] = scaled_delta if is_changed and not is_empty else 0.0


@kernel
def _get_entry(values: ArrayOrScalar, j: int) -> float:
    """Return `values[j]`, or `values` itself if it is a scalar."""
    if isinstance(values, float):
        return values
    value: float = values[j]
    return value


@kernel
def _add_with_error(a: float, b: float) -> tuple[float, float]:
    """Return a + b and its exact rounding error (Knuth's two-sum algorithm)."""
    total = a + b
    rounded_b = total - a
    return total, (a - (total - rounded_b)) + (b - rounded_b)


@kernel
def compute_pooled_moments(moments: Moments) -> PooledMoments:
    """Return each feature's moments over all classes, in new arrays."""
    sums = np.empty((POOLING_ROW_COUNT, moments.means.shape[1]))
    pool_moments(moments, sums)
    return PooledMoments(sums[0], sums[1], sums[2], sums[3])


@kernel
def pool_moments(moments: Moments, sums: FloatArray) -> None:
    """Write the fields of `PooledMoments` to the first rows of `sums`, in O(Kd).

    The sums of squares of a constant feature are exactly 0.
    """
    observed_weights, sum_squares = moments.weights, moments.sum_squared_deviations
    means, mean_errors = moments.means, moments.mean_errors
    class_count, feature_count = means.shape
    sums.fill(0.0)
    weights, center, within, between, offsets = sums[0], sums[1], sums[2], sums[3], sums[4]
    # Offsets are measured from the mean of the first class that has observed the feature.
    for k in range(class_count):
        for j in range(feature_count):
            mean, origin = means[k, j], center[j]
            center[j] = origin = mean if weights[j] == 0 else origin
            offsets[j] += observed_weights[k, j] * ((mean - origin) + mean_errors[k, j])
            weights[j] += observed_weights[k, j]
    for j in range(feature_count):
        offsets[j] /= max(weights[j], _MIN_WEIGHT)
    for k in range(class_count):
        for j in range(feature_count):
            delta = (means[k, j] - center[j]) + mean_errors[k, j] - offsets[j]
            between[j] += observed_weights[k, j] * delta * delta
            within[j] += sum_squares[k, j]
    for j in range(feature_count):
        center[j] += offsets[j]


@kernel
def scale_moments(moments: Moments, factor: float) -> None:
    """Multiply the weight of every sample by `factor`."""
    for group in range(len(moments.scatters.matrices)):
        flush_queue(moments.scatters, group)
        _scale_matrix(moments.scatters.matrices[group], factor)
    _scale_matrix(moments.weights, factor)
    _scale_matrix(moments.sum_squared_deviations, factor)


@kernel
def _scale_matrix(matrix: FloatArray, factor: float) -> None:
    for i in range(len(matrix)):
        for j in range(matrix.shape[1]):
            matrix[i, j] *= factor


def compute_standard_scores(moments: Moments) -> FloatArray:
    """Return (class mean − overall mean) / overall standard deviation, by [class, feature]."""
    pooled = compute_pooled_moments(moments)
    variances = (pooled.within + pooled.between) / np.where(pooled.weights, pooled.weights, 1)
    standard_deviations = np.sqrt(variances)
    offsets = np.where(moments.weights > 0, moments.means - pooled.means, 0.0)
    scores: FloatArray = offsets / np.where(standard_deviations, standard_deviations, 1)
    return scores
