"""The kernels that compute log p(x | class) for a Gaussian model, one for each covariance type.

Each `score_*` kernel sets `out[i, k]` to log p(rows[i] | class k), with missing values marginalized
out, minus a term that all classes share. It returns that term for the last row.
"""

import math
from typing import NamedTuple

import numpy as np

from ..jit import ZERO, FloatArray, kernel, vector_kernel
from . import ldl, missing_values
from .factors import Factors, find_missing_features
from .missing_values import Marginal
from .moments import Moments, compute_pooled_moments
from .scatters import compute_diagonal_entry
from .state import GaussianState

# A class whose weight has decayed below this fraction of the total has not observed the feature.
_MIN_WEIGHT_FRACTION = 1e-100


class UnivariateParameters(NamedTuple):
    """Each feature's mean and scale s. The covariance is Σ = (scatter + ridge) / s sᵀ."""

    means: FloatArray  # [class, feature]
    mean_errors: FloatArray  # [class, feature]
    scales: FloatArray  # [class, feature], or [1, feature] if pooled; 0 for a constant feature


@vector_kernel
def score_diagonal(state: GaussianState, rows: FloatArray, out: FloatArray) -> float:
    """Sum the univariate log-densities of the features, in O(Kd) per row."""
    means, mean_errors, scales = compute_univariate_parameters(state.moments, state.factors)
    feature_count = rows.shape[1]
    unit_pivots, observed_scales = np.empty(feature_count), np.empty(feature_count)
    unit_pivots.fill(1.0)
    for k in range(len(means)):
        complete_log_det = _compute_log_det(unit_pivots, scales[k])
        for i in range(len(rows)):
            squared_distance, missing_count = 0.0, 0
            for j in range(feature_count):
                z = (_subtract_mean(rows[i, j], means[k, j]) - mean_errors[k, j]) * scales[k, j]
                squared_distance += z * z if z == z else 0.0
                missing_count += z != z
            log_det = complete_log_det
            if missing_count:
                for j in range(feature_count):
                    observed_scales[j] = 0.0 if math.isnan(rows[i, j]) else scales[k, j]
                log_det = _compute_log_det(unit_pivots, observed_scales)
            out[i, k] = -0.5 * (squared_distance + log_det)
    return _compute_log_normalizer(state.factors.ridges, rows)


@kernel
def score_full(state: GaussianState, rows: FloatArray, out: FloatArray) -> float:
    """Whiten each row's deviation from each class mean, in O(Kd²) per row."""
    factors = state.factors
    means, mean_errors, scales = compute_univariate_parameters(state.moments, factors)
    z = np.empty(rows.shape[1])
    classes_per_group = len(means) // len(scales)
    for group in range(len(scales)):
        upper, pivots = factors.uppers[group], factors.pivots[group]
        complete_log_det = _compute_log_det(pivots, scales[group])
        for i in range(len(rows)):
            marginal = _compute_row_marginal(factors, group, scales[group], rows[i])
            for k in range(group, group + classes_per_group):
                for j in range(len(z)):
                    deviation = rows[i, j] - means[k, j] - mean_errors[k, j]
                    z[j] = 0.0 if math.isnan(deviation) else deviation * scales[group, j]
                ldl.whiten_vector(upper, z)
                if marginal.is_complement or len(marginal.basis):
                    missing_values.restrict_to_observed(marginal, pivots, z)
                squared_distance = ldl.compute_inner_product(z, z, pivots)
                out[i, k] = -0.5 * (squared_distance + complete_log_det + marginal.log_det_change)
    return _compute_log_normalizer(factors.ridges, rows)


@kernel
def score_pooled(state: GaussianState, rows: FloatArray, out: FloatArray) -> float:
    """Whiten each row once, and compare it with the whitened class means in the pooled factor.

    This takes O(d² + Kd) per row, and requires a model that has learned no missing values. Classes
    are scored relative to the nearest one. That keeps the log-odds exact for an outlier whose
    distances to all classes round to the same number.
    """
    moments, factors = state.moments, state.factors
    upper, pivots = factors.uppers[0], factors.pivots[0]
    ridges, center = factors.ridges, factors.center
    class_count, feature_count = moments.means.shape
    scratch = np.empty((class_count + 3, feature_count))
    whitened_means, scales, z, difference = scratch[3:], scratch[0], scratch[1], scratch[2]
    root_weight = math.sqrt(_sum_class_weights(moments))
    for j in range(feature_count):
        scales[j] = root_weight if ridges[j] > 0 else 0.0
    for k in range(class_count):
        for j in range(feature_count):
            whitened_means[k, j] = upper[j, feature_count + k] * pivots[j] * scales[j]
    complete_log_det, shared_term = _compute_log_det(pivots, scales), 0.0
    for i in range(len(rows)):
        marginal = _compute_row_marginal(factors, ZERO, scales, rows[i])
        for j in range(feature_count):
            z[j] = 0.0 if math.isnan(rows[i, j]) else (rows[i, j] - center[j]) * scales[j]
        ldl.whiten_vector(upper, z)
        nearest, min_squared_distance = 0, math.inf
        for k in range(class_count):
            _subtract_observed(z, whitened_means[k], marginal, pivots, difference)
            squared_distance = ldl.compute_inner_product(difference, difference, pivots)
            if squared_distance < min_squared_distance:
                nearest, min_squared_distance = k, squared_distance
        _subtract_observed(z, whitened_means[nearest], marginal, pivots, z)
        for k in range(class_count):
            _subtract_observed(
                whitened_means[k], whitened_means[nearest], marginal, pivots, difference
            )
            cross_term = ldl.compute_inner_product(z, difference, pivots)
            out[i, k] = cross_term - 0.5 * ldl.compute_inner_product(difference, difference, pivots)
        shared_term = -0.5 * (min_squared_distance + complete_log_det + marginal.log_det_change)
    return shared_term + _compute_log_normalizer(ridges, rows)


@kernel
def compute_univariate_parameters(moments: Moments, factors: Factors) -> UnivariateParameters:
    """Return the means and scales that predictions use. The means may alias those of `moments`."""
    weights, ridges = moments.weights, factors.ridges
    class_count, feature_count = weights.shape
    is_pooled = factors.uppers.shape[2] > feature_count
    scales = np.empty((1 if is_pooled else class_count, feature_count))
    if feature_count == 0:
        return UnivariateParameters(moments.means, moments.mean_errors, scales)
    total_weight, has_decayed_class = _sum_class_weights(moments), False
    for k in range(class_count):
        has_decayed_class |= weights[k, 0] <= _MIN_WEIGHT_FRACTION * total_weight
    if moments.has_missing[0] or has_decayed_class:
        return _compute_incomplete_parameters(moments, factors, scales)
    for k in range(len(scales)):
        weight = total_weight if is_pooled else weights[k, 0]
        if len(moments.scatters.matrices):
            scales[k].fill(math.sqrt(weight))
        else:
            for j in range(feature_count):
                sum_squares = moments.sum_squared_deviations[k, j]
                scales[k, j] = math.sqrt(weight / (sum_squares + ridges[j]))
        for j in range(feature_count):
            scale = scales[k, j]
            scales[k, j] = scale if ridges[j] > 0 else 0.0
    return UnivariateParameters(moments.means, moments.mean_errors, scales)


@kernel
def _compute_incomplete_parameters(
    moments: Moments, factors: Factors, scales: FloatArray
) -> UnivariateParameters:
    """Return the means and fill `scales`, using each feature's own weight.

    A class that has not observed a feature uses that feature's moments over all classes.
    """
    pooled, ridges, scatters = compute_pooled_moments(moments), factors.ridges, moments.scatters
    class_count, feature_count = moments.means.shape
    means = np.empty((class_count, feature_count))
    mean_errors = np.empty((class_count, feature_count))
    is_pooled, has_scatter = factors.uppers.shape[2] > feature_count, len(scatters.matrices) > 0
    for k in range(class_count):
        for j in range(feature_count):
            weight, sum_squares = moments.weights[k, j], moments.sum_squared_deviations[k, j]
            means[k, j], mean_errors[k, j] = moments.means[k, j], moments.mean_errors[k, j]
            if weight <= _MIN_WEIGHT_FRACTION * pooled.weights[j]:
                means[k, j], mean_errors[k, j] = pooled.means[j], 0.0
                weight, sum_squares = pooled.weights[j], pooled.within[j] + pooled.between[j]
            if is_pooled:
                weight, sum_squares = pooled.weights[j], pooled.within[j]
            if k < len(scales):
                entry = compute_diagonal_entry(scatters, k, j) + ridges[j] if has_scatter else 1.0
                variance = (sum_squares + ridges[j]) / weight
                scales[k, j] = math.sqrt(entry / variance) if ridges[j] > 0 else 0.0
    return UnivariateParameters(means, mean_errors, scales)


@kernel
def _sum_class_weights(moments: Moments) -> float:
    """Return the total weight of all classes, for a model that has learned no missing values."""
    class_count, feature_count = moments.weights.shape
    total_weight = 0.0
    for k in range(class_count if feature_count else 0):
        total_weight += moments.weights[k, 0]
    return total_weight


@kernel
def _compute_log_normalizer(ridges: FloatArray, rows: FloatArray) -> float:
    """Return −(d/2) log 2π, where d counts the non-constant features observed in the last row."""
    observed_count = 0
    for j in range(len(ridges) if len(rows) else 0):
        observed_count += (ridges[j] > 0) & (not math.isnan(rows[-1, j]))
    return -0.5 * observed_count * math.log(2 * math.pi)


@kernel
def _compute_log_det(pivots: FloatArray, scales: FloatArray) -> float:
    """Return log det Σ, the sum of log(pivot / scale²) over the features with a scale above 0."""
    variances = np.empty(len(scales))
    for j in range(len(scales)):
        variances[j] = pivots[j] / (scales[j] * scales[j]) if scales[j] > 0 else 1.0
    return ldl.compute_log_product(variances)


@kernel
def _compute_row_marginal(
    factors: Factors, group: int, scales: FloatArray, row: FloatArray
) -> Marginal:
    """Return the marginal without the missing features of `row`, with log det in terms of Σ."""
    is_complete = True
    for j in range(len(row)):
        is_complete &= row[j] == row[j]
    if is_complete:
        return Marginal(factors.pivots[:0], False, 0.0)
    missing = find_missing_features(row, factors.ridges)
    basis, is_complement, log_det_change = missing_values.compute_marginal(
        factors.uppers[group], factors.pivots[group], missing
    )
    for index in range(len(missing)):
        log_det_change += 2 * math.log(scales[missing[index]])
    return Marginal(basis, is_complement, log_det_change)


@kernel
def _subtract_mean(value: float, mean: float) -> float:
    """Return `value - mean`. A `vector_kernel` cannot reassociate this with the mean's error."""
    return value - mean


@kernel
def _subtract_observed(
    left: FloatArray, right: FloatArray, marginal: Marginal, pivots: FloatArray, out: FloatArray
) -> None:
    """Set `out` to the difference of two whitened vectors, restricted to the observed features."""
    for j in range(len(out)):
        out[j] = left[j] - right[j]
    if marginal.is_complement or len(marginal.basis):
        missing_values.restrict_to_observed(marginal, pivots, out)
