"""Base estimator: a Student-t density for each class, built on GDA's factors and marginals.

Σₖ = (scatterₖ + ν · pooled Σ) / (nₖ + ν). Each refit sets ν from the similarity of the classes'
scatter matrices, so the data decides the shrinkage between per-class and pooled GDA.

`ClassMoments` holds the sufficient statistics, and learns each period's rows at the next refit.
`ClassGaussians` holds their factorization, which gets a rank-one update for each row until then.
Both clip outliers.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from ..gaussian import ldl, missing_values
from ..gaussian.factors import find_missing_features
from ..gaussian.scatters import Scatters, enqueue_deviation, flush_queue
from ..jit import FloatArray, IntArray, kernel, make_struct_handle
from .scales import FeatureScales, clip_value

# A class's weight is scaled down to this at each refit, so that its oldest rows decay.
_MAX_CLASS_WEIGHT = 4096.0
# A second moment above this multiple of the squared clipping range comes from an outlier that was
# learned before the range was known.
_OUTLIER_RATIO = 100.0
# Heavy tails keep one outlying value from ruling out a class.
_DEGREES_OF_FREEDOM = 5.0
# Each covariance is regularized by one pseudo-row of uncorrelated noise with the pooled variances.
# Those are regularized by one pseudo-row that deviates by this many of the feature's spreads.
_PRIOR_DEVIATION_SPREADS = 0.3
# Less shrinkage toward the pooled covariance is not worth a second factorization.
_MIN_SHRINKAGE = 0.1
_MAX_SHRINKAGE = 0.95
# A class whose screening score is below this is skipped, which saves O(d²).
_PRUNE_LOG_LIKELIHOOD = -3.0
# Keeps squared Mahalanobis distances finite.
_MAX_DISTANCE = 1e300


class ClassMoments(NamedTuple):
    """Each class's mean and scatter matrix, as of the last refit."""

    weights: FloatArray  # [class, feature]: the weight of the observed values
    means: FloatArray  # [class, feature]
    scatters: Scatters  # [class]; a missing value has a deviation of 0

    @classmethod
    def create_empty(cls, class_count: int, feature_count: int) -> Self:
        weights, means = np.zeros((2, class_count, feature_count))
        return cls(weights, means, Scatters.create_empty(class_count, feature_count))

    def select_features(self, features: IntArray) -> Self:
        """Return a copy with only the given feature indices."""
        return self._replace(
            weights=self.weights.take(features, axis=1),
            means=self.means.take(features, axis=1),
            scatters=self.scatters.reindex_axes(np.arange(len(self.weights)), features),
        )


class GaussianFactors(NamedTuple):
    """LDL factors. Class k's covariance is Uᵀ diag(pivots[k]) U / weights[k], for U = uppers[k]."""

    means: FloatArray  # [class, feature]: the overall mean where the class has no observed value
    uppers: FloatArray  # [class, feature, feature]
    pivots: FloatArray  # [class, feature]
    counts: FloatArray  # [class]: nₖ, the weight of the rows in its mean
    weights: FloatArray  # [class]: nₖ + ν + 1, where 1 is the noise pseudo-row
    log_determinants: FloatArray  # [class]: of Uᵀ diag(pivots) U

    @classmethod
    def create_empty(cls, class_count: int, feature_count: int) -> Self:
        means, pivots = np.zeros((2, class_count, feature_count))
        uppers = np.zeros((class_count, feature_count, feature_count))
        counts, weights, log_determinants = np.zeros((3, class_count))
        return cls(means, uppers, pivots, counts, weights, log_determinants)


class ClassGaussians(NamedTuple):
    """The state that scoring reads. It is derived from the moments and this period's rows."""

    pooled_variances: FloatArray  # [feature]; 0 for a feature that this estimator excludes
    snapshot: GaussianFactors  # as of the last refit
    current: GaussianFactors  # including the rows since then

    @classmethod
    def create_empty(cls, class_count: int, feature_count: int) -> Self:
        return cls(
            pooled_variances=np.zeros(feature_count),
            snapshot=GaussianFactors.create_empty(class_count, feature_count),
            current=GaussianFactors.create_empty(class_count, feature_count),
        )


@kernel
def update_moments(
    moments: ClassMoments,
    scales: FeatureScales,
    row: FloatArray,
    k: int,
    weight: float,
    buffer: FloatArray,
) -> None:
    """Add `row` to class `k` by Welford's update. `buffer` has one element per feature."""
    for j in range(len(row)):
        buffer[j] = 0.0
        if not (scales.is_categorical[j] or math.isnan(row[j])):
            old_weight, value = moments.weights[k, j], clip_value(scales, j, row[j])
            deviation, rate = value - moments.means[k, j], weight / (old_weight + weight)
            moments.weights[k, j] += weight
            moments.means[k, j] = moments.means[k, j] + rate * deviation if old_weight else value
            buffer[j] = math.sqrt(old_weight * rate) * deviation
    enqueue_deviation(moments.scatters, k, buffer)


@kernel
def decay_moments(moments: ClassMoments, scales: FeatureScales) -> None:
    """Cap each class's weight, and reset the moments of features that an outlier has corrupted."""
    matrices = moments.scatters.matrices
    class_count, feature_count = moments.weights.shape
    for k in range(class_count):
        flush_queue(moments.scatters, k)
        class_weight = 0.0
        for j in range(feature_count):
            class_weight = max(class_weight, moments.weights[k, j])
            low, high = scales.lower_bounds[j], scales.upper_bounds[j]
            second_moment = matrices[k, j, j] / max(moments.weights[k, j], 1.0)
            second_moment += (moments.means[k, j] - (low + high) / 2) ** 2
            if scales.spreads[j] > 0 and second_moment > _OUTLIER_RATIO * (high - low) ** 2:
                moments.weights[k, j] = 0.0
                for i in range(feature_count):
                    matrices[k, i, j] = matrices[k, j, i] = 0.0
        for j in range(feature_count if class_weight > _MAX_CLASS_WEIGHT else 0):
            moments.weights[k, j] *= _MAX_CLASS_WEIGHT / class_weight
            for i in range(j, feature_count):
                matrices[k, j, i] *= _MAX_CLASS_WEIGHT / class_weight


def fit_gaussians(gaussians: ClassGaussians, moments: ClassMoments, scales: FeatureScales) -> None:
    """Factor `moments` into both `gaussians.snapshot` and `gaussians.current`."""
    weights, scatters, snapshot = moments.weights, moments.scatters.matrices, gaussians.snapshot
    pooled_weights, pooled_scatter = weights.sum(axis=0), scatters.sum(axis=0)
    prior_variances = (_PRIOR_DEVIATION_SPREADS * scales.spreads) ** 2 * (pooled_weights > 0)
    variances = (pooled_scatter.diagonal() + prior_variances) / (pooled_weights + 1)
    gaussians.pooled_variances[:] = variances * (prior_variances > 0)
    sums = (weights * moments.means).sum(axis=0)
    overall_means = sums / np.where(pooled_weights > 0, pooled_weights, 1)
    snapshot.means[:] = np.where(weights > 0, moments.means, overall_means)
    _factor_covariances(
        gaussians.pooled_variances,
        make_struct_handle(snapshot),
        weights,
        scatters,
        pooled_weights,
        pooled_scatter,
        make_struct_handle(GaussianFactors.create_empty(1, len(pooled_weights))),
    )
    for target, source in zip(gaussians.current, snapshot, strict=True):
        target[:] = source


@kernel
def _factor_covariances(
    pooled_variances: FloatArray,
    class_factors: GaussianFactors,
    class_weights: FloatArray,
    class_scatters: FloatArray,
    pooled_weights: FloatArray,
    pooled_scatter: FloatArray,
    pooled_factors: GaussianFactors,
) -> None:
    """Choose ν, and factor each class's covariance into `class_factors`.

    The first pass factors the pooled covariance (k = −1) and each class's with ν = 0, which gives
    Box's M statistic. The shrinkage is the expected M under equal covariances, divided by the
    observed M. The second pass factors the classes again with the corresponding ν.
    """
    feature_count, nu, class_count, box_m = 0, 0.0, 0, 0.0
    for variance in pooled_variances:
        feature_count += variance > 0
    for pass_index in range(2):
        for k in range(-1 + pass_index, len(class_weights)):
            factors, index = (pooled_factors, 0) if k < 0 else (class_factors, k)
            scatter, weights = (
                (pooled_scatter, pooled_weights) if k < 0 else (class_scatters[k], class_weights[k])
            )
            _factor_covariance(
                factors,
                index,
                scatter,
                weights,
                pooled_scatter,
                pooled_weights,
                nu,
                pooled_variances,
            )
            log_scale = feature_count * math.log(factors.weights[index])
            log_determinant = factors.log_determinants[index] - log_scale
            box_m += factors.counts[index] * (log_determinant if k < 0 else -log_determinant)
            class_count += k >= 0 and factors.counts[index] > 0
        expected_box_m = (class_count - 1) * feature_count * (feature_count + 1) / 2
        shrinkage = min(expected_box_m / max(box_m, 1e-9), _MAX_SHRINKAGE)
        if shrinkage < _MIN_SHRINKAGE:
            break
        nu = shrinkage / (1 - shrinkage) * pooled_factors.counts[0] / class_count


@kernel
def _factor_covariance(
    factors: GaussianFactors,
    k: int,
    scatter: FloatArray,
    weights: FloatArray,
    pooled_scatter: FloatArray,
    pooled_weights: FloatArray,
    nu: float,
    pooled_variances: FloatArray,
) -> None:
    """Factor `scatter`, plus `nu` pooled rows and one noise row, into entry `k` of `factors`.

    Features with fewer observed values are scaled up to the weight of the most observed one.
    """
    upper, feature_count, count = factors.uppers[k], len(pooled_variances), 0.0
    rescales, pooled_scales = np.zeros(feature_count), np.zeros(feature_count)
    ridges = np.ones(feature_count)
    for j in range(feature_count):
        count = max(count, weights[j]) if pooled_variances[j] else count
    for j in range(feature_count):
        if pooled_variances[j]:
            rescales[j] = math.sqrt((count + nu + 1) / (weights[j] + nu + 1))
            pooled_scales[j] = math.sqrt(nu / (pooled_weights[j] + 1))
            ridges[j] = pooled_variances[j] * rescales[j] ** 2
    for j in range(feature_count):
        for i in range(np.uint64(j), np.uint64(feature_count)):
            pooled_term = pooled_scales[j] * pooled_scales[i] * pooled_scatter[j, i]
            upper[j, i] = (scatter[j, i] + pooled_term) * rescales[j] * rescales[i]
        upper[j, j] += ridges[j]
    ldl.factor_matrix(upper, factors.pivots[k], ridges)
    factors.counts[k], factors.weights[k] = count, count + nu + 1
    factors.log_determinants[k] = ldl.compute_log_product(factors.pivots[k])


@kernel
def update_gaussian(
    gaussians: ClassGaussians, scales: FeatureScales, row: FloatArray, k: int, buffer: FloatArray
) -> None:
    """Add `row` with weight 1 to class `k` of `gaussians.current`, until the next refit."""
    current = gaussians.current
    rate = 1 / (current.counts[k] + 1)
    for j in range(len(row)):
        is_used = gaussians.pooled_variances[j] > 0 and not math.isnan(row[j])
        buffer[j] = clip_value(scales, j, row[j]) - current.means[k, j] if is_used else 0.0
        current.means[k, j] += rate * buffer[j]
    ldl.update_factor(current.uppers[k], current.pivots[k], buffer, 1 - rate)
    current.counts[k] += 1
    current.weights[k] += 1
    current.log_determinants[k] = ldl.compute_log_product(current.pivots[k])


@kernel
def score_gaussians(
    pooled_variances: FloatArray,
    factors: GaussianFactors,
    scales: FeatureScales,
    row: FloatArray,
    leave_out_class: int,
    screening_scores: FloatArray,
    out: FloatArray,
    buffers: FloatArray,
) -> float:
    """Set `out` to each class's log-density of `row`, up to a constant.

    A class without rows gets NaN, and a class pruned by its `screening_scores` entry gets −∞.
    If `row` was learned as `leave_out_class`, that class's score is leave-one-out; otherwise pass
    −1. Return the minimum squared Mahalanobis distance to a class, per observed feature.
    """
    feature_count, min_distance = len(row), _MAX_DISTANCE
    values, whitened = buffers[0, :feature_count], buffers[1, :feature_count]
    observed_count = missing_count = 0
    for j in range(feature_count):
        is_used, is_missing = pooled_variances[j] > 0, math.isnan(row[j])
        values[j] = clip_value(scales, j, row[j]) if is_used and not is_missing else math.nan
        observed_count += is_used and not is_missing
        missing_count += is_used and is_missing
    for k in range(len(out)):
        count, weight = factors.counts[k], factors.weights[k]
        log_determinant = factors.log_determinants[k]
        is_pruned = screening_scores[k] < _PRUNE_LOG_LIKELIHOOD
        if count <= (k == leave_out_class) or is_pruned:
            out[k] = -math.inf if is_pruned else math.nan
            continue
        for j in range(feature_count):
            deviation = values[j] - factors.means[k, j]
            whitened[j] = deviation if deviation == deviation else 0.0
        ldl.whiten_vector(factors.uppers[k], whitened)
        if missing_count:
            log_determinant += _marginalize_missing(
                factors.uppers[k], factors.pivots[k], pooled_variances, values, whitened
            )
        distance = ldl.compute_inner_product(whitened, whitened, factors.pivots[k])
        if k == leave_out_class:  # Sherman-Morrison formula
            determinant_ratio = max(1 - distance * count / (count - 1), 0.01)
            distance *= (count / (count - 1)) ** 2 / determinant_ratio
            log_determinant, weight = log_determinant + math.log(determinant_ratio), weight - 1
        distance = weight * distance if weight * distance < _MAX_DISTANCE else _MAX_DISTANCE
        min_distance = min(min_distance, distance)
        tail_term = (_DEGREES_OF_FREEDOM + observed_count) * math.log(
            _DEGREES_OF_FREEDOM + distance
        )
        out[k] = -0.5 * (log_determinant - observed_count * math.log(weight) + tail_term)
    return min_distance / observed_count if observed_count and min_distance < _MAX_DISTANCE else 0.0


@kernel
def _marginalize_missing(
    upper: FloatArray,
    pivots: FloatArray,
    pooled_variances: FloatArray,
    values: FloatArray,
    whitened: FloatArray,
) -> float:
    """Restrict `whitened` to the observed features, and return the change in log-determinant."""
    marginal = missing_values.compute_marginal(
        upper, pivots, find_missing_features(values, pooled_variances)
    )
    missing_values.restrict_to_observed(marginal, pivots, whitened)
    return marginal.log_det_change
