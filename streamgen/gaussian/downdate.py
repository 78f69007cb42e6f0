"""The kernel that unlearns a row from a Gaussian model, after validating it against the moments."""

import math

import numpy as np

from ..core.class_weights import add_weight
from ..jit import FloatArray, IntArray, kernel
from . import ldl
from .constant_detection import find_constant_value
from .factors import Factors, recompute_factors
from .moments import Moments, compute_pooled_moments, get_group, update_moments
from .scatters import add_outer_product, copy_matrix, flush_queue, is_semidefinite
from .state import GaussianState
from .update import add_rows

#: The status codes of `subtract_row`, by severity. The last two leave the model unchanged.
EXACT = 0
APPROXIMATE = 1
PRECISION_LOST = 2
NEVER_LEARNED = 3
TOO_LARGE = 4

# A sum of squares at this fraction of its peak has 11 significant digits. A window then refits.
_PRECISION_LOSS_FRACTION = 1e-5
# It also refits when one sample leaves less than this fraction of the within-class sum of squares.
_MIN_REMAINING_FRACTION = 0.1
# At this fraction of the peak only 6 digits remain, and anything smaller may be rounding error.
_NOISE_FRACTION = 1e-10
# Removing a row of lower leverage cannot make a scatter matrix indefinite.
_MAX_SAFE_LEVERAGE = 0.5


@kernel
def subtract_row(
    state: GaussianState, rows: FloatArray, classes: IntArray, weights: FloatArray
) -> int:
    """Subtract the single row in `rows`, whose weight is negative; return a status code."""
    class_weights, moments, factors = state.class_weights, state.moments, state.factors
    row, k, weight = rows[0], classes[0], weights[0]
    feature_count = len(row)
    trial = Moments(
        weights=moments.weights.copy(),
        means=moments.means.copy(),
        mean_errors=moments.mean_errors.copy(),
        sum_squared_deviations=moments.sum_squared_deviations.copy(),
        scatters=moments.scatters,
        checksums=moments.checksums,
        peak_sum_squares=moments.peak_sum_squares,
        has_missing=moments.has_missing,
    )
    feature_weights, deviation = np.empty(feature_count), np.empty(feature_count)
    for j in range(feature_count):
        feature_weights[j] = 0.0 if math.isnan(row[j]) else weight
    update_moments(trial, k, row, 0.0, feature_weights, trial.weights[k], deviation)
    before, after = compute_pooled_moments(moments), compute_pooled_moments(trial)

    status = EXACT
    class_weight = add_weight(class_weights.weights[k], weight)
    peaks, constant_values = np.empty(feature_count), np.full(feature_count, math.nan)
    for j in range(feature_count):
        peaks[j] = max(moments.peak_sum_squares[j], before.within[j] + before.between[j])
        if trial.weights[k, j] < 0 or add_weight(class_weight, -trial.weights[k, j]) < 0:
            return NEVER_LEARNED
        if math.isnan(row[j]):
            continue
        sum_squares = moments.sum_squared_deviations[k, j]
        excess = deviation[j] ** 2 - sum_squares
        if trial.weights[k, j] == 0:  # the last value of a class must equal its mean
            excess = sum_squares - weight * (row[j] - moments.means[k, j]) ** 2
        if excess > _NOISE_FRACTION * peaks[j]:
            return NEVER_LEARNED
        remaining_sum_squares = after.within[j] + after.between[j]
        if after.weights[j] > 0 and remaining_sum_squares < _NOISE_FRACTION * peaks[j]:
            constant_values[j] = find_constant_value(
                moments.checksums, j, before.weights[j], row[j], -weight
            )
            if math.isnan(constant_values[j]):
                status = TOO_LARGE
        elif after.weights[j] == 0:
            constant_values[j] = 0.0
        elif (
            remaining_sum_squares < _PRECISION_LOSS_FRACTION * peaks[j]
            or after.within[j] < _MIN_REMAINING_FRACTION * before.within[j]
        ):
            status = max(status, PRECISION_LOST)
    if status == TOO_LARGE:
        return status
    if len(moments.scatters.matrices):
        if moments.has_missing[0]:
            status = max(status, APPROXIMATE)
        elif not _can_subtract_deviation(moments, factors, get_group(moments, k), deviation, peaks):
            return NEVER_LEARNED

    add_rows(state, rows, classes, weights)
    has_constant_feature = False
    for j in range(feature_count):
        moments.peak_sum_squares[j] = peaks[j]
        if not math.isnan(constant_values[j]):
            _set_constant_feature(moments, j, constant_values[j])
            has_constant_feature = True
    if has_constant_feature:
        recompute_factors(moments, factors, 1.0)
    return status


@kernel
def _can_subtract_deviation(
    moments: Moments, factors: Factors, group: int, deviation: FloatArray, peaks: FloatArray
) -> bool:
    """Return whether the scatter of `group` remains positive semidefinite without `deviation`."""
    whitened = deviation.copy()
    ldl.whiten_vector(factors.uppers[group], whitened)
    if ldl.compute_inner_product(whitened, whitened, factors.pivots[group]) < _MAX_SAFE_LEVERAGE:
        return True
    scatter, tolerances = copy_matrix(moments.scatters, group), np.empty(len(peaks))
    add_outer_product(scatter, deviation, -1.0)
    for j in range(len(peaks)):
        tolerances[j] = _NOISE_FRACTION * peaks[j]
    return is_semidefinite(scatter, tolerances)


@kernel
def _set_constant_feature(moments: Moments, j: int, value: float) -> None:
    """Set the moments of feature `j` to those of the constant `value`, without rounding error."""
    moments.peak_sum_squares[j] = 0.0
    class_count, feature_count = moments.means.shape
    for k in range(class_count):
        moments.means[k, j] = value if moments.weights[k, j] > 0 else 0.0
        moments.mean_errors[k, j] = moments.sum_squared_deviations[k, j] = 0.0
    matrices = moments.scatters.matrices
    for group in range(len(matrices)):
        flush_queue(moments.scatters, group)
        for i in range(feature_count):
            matrices[group, i, j] = matrices[group, j, i] = 0.0
