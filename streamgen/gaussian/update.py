"""The kernels that add weighted rows to a Gaussian model. A negative weight subtracts a row."""

import math
from typing import NamedTuple

import numpy as np

from ..core.class_weights import ClassWeights, add_class_weight
from ..core.statistic import SAMPLE_INDEX, read_label_and_weight
from ..jit import FloatArray, IntArray, PyObject, cpython_api, kernel
from . import ldl
from .constant_detection import update_checksums
from .factors import (
    DEVIATION_ROW,
    WEIGHTS_ROW,
    find_missing_features,
    recompute_factors,
    update_ridges,
)
from .feature_presence import has_stale_features, record_row
from .features import pack_sample
from .missing_values import impute_conditional_means
from .moments import Moments, get_group, scale_moments, update_moments
from .scatters import add_outer_product, copy_matrix, enqueue_deviation, is_semidefinite
from .state import GaussianState

# Rounding in a subtraction may leave a scatter matrix negative by this fraction of its diagonal.
_SEMIDEFINITE_TOLERANCE = 1e-13


class UpdateBatch(NamedTuple):
    """Rows to learn, with the class index and the weight of each."""

    rows: FloatArray  # [row, feature]
    classes: IntArray  # [row]
    weights: FloatArray  # [row]


@kernel
def learn_batch(
    state: GaussianState, batch: UpdateBatch, feature_names: PyObject, learn_arguments: PyObject
) -> int:
    """Call `add_rows` on `batch`, and return the number of rows added.

    Unless `learn_arguments` is None, the one row of `batch` is first read from it by the tuple
    `feature_names`. If that row requires validation in Python, the result is 0. Single samples and
    batches share this entry point, so that `add_rows` is compiled into only one.
    """
    is_valid = cpython_api.is_none(learn_arguments) or (
        read_label_and_weight(learn_arguments, batch.classes, batch.weights)
        and pack_sample(
            feature_names, batch.rows, cpython_api.get_tuple_item(learn_arguments, SAMPLE_INDEX)
        )
    )
    return add_rows(state, batch.rows, batch.classes, batch.weights) if is_valid else 0


@kernel
def add_rows(state: GaussianState, rows: FloatArray, classes: IntArray, weights: FloatArray) -> int:
    """Add `rows` to their `classes`, stopping at one that has stale features; return the count.

    A single row may have a negative weight, once `downdate` has validated it. An empty `rows`
    recomputes the factors.
    """
    class_weights, moments, factors = state.class_weights, state.moments, state.factors
    feature_count, deviation = rows.shape[1], factors.workspace[DEVIATION_ROW]
    has_scatter = len(factors.uppers) > 0  # false for a diagonal model
    # For a long batch, factoring once at the end is cheaper than incremental updates. Imputation
    # needs current factors, so the first missing value switches to incremental updates.
    is_incremental = 0 < 4 * len(rows) <= feature_count + 4
    added_count = len(rows)
    for i in range(len(rows)):
        row, k = rows[i], classes[i]
        is_uniform = _has_uniform_weights(moments, row, k)
        if weights[i] > 0:
            if not is_uniform and has_stale_features(state.presence, row, has_scatter):
                added_count = i
                break
            record_row(state.presence, row)
        if not is_uniform:
            needs_imputation = _record_missing_values(class_weights, moments, row)
            if needs_imputation and has_scatter and not is_incremental:
                _rescale_and_factor(state, 1.0)
                is_incremental = True

        weight, rescale_factor = add_class_weight(class_weights, k, weights[i])
        if rescale_factor != 1:
            _rescale_and_factor(state, rescale_factor)
        if is_uniform:
            update_moments(moments, k, row, 0.0, weight, moments.weights[k, 0], deviation)
        else:
            feature_weights = factors.workspace[WEIGHTS_ROW]
            for j in range(feature_count):
                feature_weights[j] = 0.0 if math.isnan(row[j]) else weight
            update_moments(moments, k, row, 0.0, feature_weights, moments.weights[k], deviation)
        if class_weights.half_life == math.inf:  # only a model without decay can unlearn
            update_checksums(moments.checksums, row, weight)

        if is_incremental:
            if not (
                _update_group(state, row, k, weight, deviation)
                and update_ridges(moments, factors, 2.0 ** class_weights.log2_scale[0])
            ):
                _rescale_and_factor(state, 1.0)
        elif has_scatter:
            enqueue_deviation(moments.scatters, get_group(moments, k), deviation)
    if not is_incremental:
        _rescale_and_factor(state, 1.0)
    return added_count


@kernel
def _rescale_and_factor(state: GaussianState, rescale_factor: float) -> None:
    """Multiply the moments by `rescale_factor`, and recompute the factors."""
    class_weights, moments, factors = state.class_weights, state.moments, state.factors
    if rescale_factor != 1:
        scale_moments(moments, rescale_factor)
    recompute_factors(moments, factors, 2.0 ** class_weights.log2_scale[0])


@kernel
def _has_uniform_weights(moments: Moments, row: FloatArray, k: int) -> bool:
    """Return whether `row` is complete and all features have one positive weight in class `k`."""
    weights = moments.weights
    is_uniform = len(row) > 0 and weights[k, 0] > 0
    for j in range(len(row)):
        is_uniform &= (row[j] == row[j]) & (weights[k, j] == weights[k, 0])
    return bool(is_uniform)


@kernel
def _record_missing_values(class_weights: ClassWeights, moments: Moments, row: FloatArray) -> bool:
    """Return whether `row` lacks a feature that earlier rows had.

    Set `moments.has_missing` if it does, or if it has a feature that the earlier rows lacked.
    """
    weights, lacks_feature, has_samples = moments.weights, False, False
    for k in range(len(weights)):
        has_samples |= class_weights.counts[k] > 0
    for j in range(len(row)):
        is_known = False
        for k in range(len(weights)):
            is_known |= weights[k, j] > 0
        if math.isnan(row[j]):
            lacks_feature |= is_known
        elif not is_known and has_samples:
            moments.has_missing[0] = True
    moments.has_missing[0] |= lacks_feature
    return lacks_feature


@kernel
def _update_group(
    state: GaussianState, row: FloatArray, k: int, weight: float, deviation: FloatArray
) -> bool:
    """Add `deviation` to the scatter and factor of class `k`; return whether that was accurate."""
    class_weights, moments, factors = state.class_weights, state.moments, state.factors
    if not len(moments.scatters.matrices):
        return True
    group = get_group(moments, k)
    upper, pivots = factors.uppers[group], factors.pivots[group]
    feature_count, column_count = upper.shape
    sign = math.copysign(1.0, weight)
    for column in range(feature_count, column_count):
        deviation[column] = 0.0

    is_valid, is_accurate = (
        _impute_row(state, row, k, weight, deviation) if moments.has_missing[0] else (True, True)
    )
    if not is_valid:
        return True
    if weight > 0:
        enqueue_deviation(moments.scatters, group, deviation)
    else:
        add_outer_product(moments.scatters.matrices[group], deviation, sign)
    for j in range(feature_count):
        deviation[j] = deviation[j] if factors.ridges[j] > 0 else 0.0
    if column_count > feature_count and not moments.has_missing[0]:
        # With this extra entry, the same rank-one update also moves the whitened class mean.
        new_weight = class_weights.weights[k]
        if new_weight == 0 or new_weight <= weight:
            return False
        deviation[feature_count + k] = math.sqrt(abs(weight) / new_weight / (new_weight - weight))
    return ldl.update_factor(upper, pivots, deviation, sign) and is_accurate


@kernel
def _impute_row(
    state: GaussianState, row: FloatArray, k: int, weight: float, deviation: FloatArray
) -> tuple[bool, bool]:
    """Impute the missing values of `row`, as the E step of the EM algorithm does.

    `deviation` receives their conditional means, and the scatter and factor of class `k` receive
    their conditional covariance. Return whether `deviation` may be applied, and whether the factor
    is still accurate.
    """
    class_weights, moments, factors = state.class_weights, state.moments, state.factors
    group, feature_count = get_group(moments, k), len(row)
    upper, pivots = factors.uppers[group], factors.pivots[group]
    missing = find_missing_features(row, factors.ridges)
    covariance_root = impute_conditional_means(upper, pivots, missing, deviation)
    group_weight = 0.0
    for other in range(len(class_weights.weights)):
        group_weight += class_weights.weights[other] * (get_group(moments, other) == group)
    fraction = weight / max(group_weight, group_weight - weight)
    # The original imputation is unknown, so subtract only if the result is positive semidefinite.
    if weight < 0:
        trial_scatter = copy_matrix(moments.scatters, group)
        tolerances = np.empty(feature_count)
        for j in range(feature_count):
            tolerances[j] = _SEMIDEFINITE_TOLERANCE * trial_scatter[j, j]
        add_outer_product(trial_scatter, deviation, math.copysign(1.0, weight))
        for i in range(len(covariance_root)):
            add_outer_product(trial_scatter, covariance_root[i], fraction)
        if not is_semidefinite(trial_scatter, tolerances):
            return False, True
    is_accurate = True
    for i in range(len(covariance_root)):
        add_outer_product(moments.scatters.matrices[group], covariance_root[i], fraction)
        is_accurate &= ldl.update_factor(upper, pivots, covariance_root[i], fraction)
    return True, is_accurate
