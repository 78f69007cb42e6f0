"""Marginalization and conditional imputation for a Gaussian, from the LDL factor of its covariance.

After whitening, the axes of the missing features span a subspace. Projecting that subspace out of
a whitened deviation leaves the marginal Mahalanobis distance, and unwhitening the result gives the
conditional mean.
"""

import math
from typing import NamedTuple

import numpy as np

from ..jit import ZERO, FloatArray, IntArray, Unsigned, kernel, vector_kernel
from . import ldl
from .feature_presence import BULK_FEATURE_COUNT


class Marginal(NamedTuple):
    """The effect of marginalizing a row's missing features out of a Gaussian density."""

    basis: FloatArray  # orthonormal; spans the missing axes, unless `is_complement`
    is_complement: bool  # whether `basis` spans the orthogonal complement of the missing axes
    log_det_change: float


@kernel
def compute_marginal(upper: FloatArray, pivots: FloatArray, missing: IntArray) -> Marginal:
    """Return the marginal without the features at the ascending indices `missing`.

    If most of many features are missing, it uses the basis of the complement, which is smaller.
    """
    if len(missing) < max(BULK_FEATURE_COUNT, len(pivots) // 2):
        basis, log_det_change = _compute_missing_basis(upper, pivots, missing)
        return Marginal(basis, False, log_det_change)
    # The columns of diag(pivots) U for the observed features are orthogonal to the missing axes,
    # and their inner products are the entries of the marginal's matrix.
    basis = np.zeros((len(pivots) - len(missing), len(pivots)))
    log_det_change, skipped_count = -ldl.compute_log_product(pivots), 0
    for j in range(len(pivots)):
        if skipped_count < len(missing) and missing[skipped_count] == j:
            skipped_count += 1
            continue
        axis = basis[j - skipped_count]
        for i in range(j):
            axis[i] = pivots[i] * upper[i, j]
        axis[j] = pivots[j]
        _project_out_basis(basis[: j - skipped_count], pivots, axis)
        log_det_change += _normalize_axis(pivots, axis, ZERO)
    return Marginal(basis, True, log_det_change)


@kernel
def restrict_to_observed(marginal: Marginal, pivots: FloatArray, whitened: FloatArray) -> None:
    """Project `whitened`, in place, onto the subspace that the observed features determine."""
    if marginal.is_complement:
        original = whitened.copy()
        whitened.fill(0.0)
        for i in range(len(marginal.basis)):
            coefficient = ldl.compute_inner_product(marginal.basis[i], original, pivots)
            for j in range(len(pivots)):
                whitened[j] += coefficient * marginal.basis[i, j]
    else:
        _project_out_basis(marginal.basis, pivots, whitened)


@kernel
def impute_conditional_means(
    upper: FloatArray, pivots: FloatArray, missing: IntArray, deviation: FloatArray
) -> FloatArray:
    """Set the `missing` entries of `deviation`, which must be finite, to their conditional means.

    Return a square root of the conditional covariance: the outer products of its rows sum to it.
    """
    if not len(missing):
        return np.empty((0, len(deviation)))
    basis, _ = _compute_missing_basis(upper, pivots, missing)
    whitened = deviation.copy()
    ldl.whiten_vector(upper, whitened)
    _project_out_basis(basis, pivots, whitened)
    covariance_root = np.zeros((len(missing), len(deviation)))
    for index, j in enumerate(missing[::-1]):
        deviation[j] = ldl.unwhiten_entry(upper, whitened, j, ZERO)
        for i in range(index, len(missing)):  # basis vector i combines only the first i + 1 axes
            covariance_root[i, j] = ldl.unwhiten_entry(upper, basis[i], j, missing[-1 - i])
    return covariance_root


@kernel
def _compute_missing_basis(
    upper: FloatArray, pivots: FloatArray, missing: IntArray
) -> tuple[FloatArray, float]:
    """Return an orthonormal basis of the `missing` axes, and the change in log det A without them.

    The outer products of the unwhitened basis vectors sum to the conditional covariance. The axes
    are taken in descending order, so each vector is 0 before its own axis, and sums skip that part.
    """
    basis = np.zeros((len(missing), len(pivots)))
    log_det_change = 0.0
    for i in range(len(missing)):
        axis, start = basis[i], missing[-1 - i]
        axis[start] = 1.0
        ldl.whiten_vector(upper, axis)
        for previous in range(i):
            _project_out_axis(basis[previous], pivots, axis, missing[-1 - previous])
        log_det_change += _normalize_axis(pivots, axis, start)
    return basis, log_det_change


@vector_kernel
def _normalize_axis(pivots: FloatArray, axis: FloatArray, start: int) -> float:
    """Scale `axis`, which is 0 before `start`, to unit norm; return the log of its squared norm."""
    squared_norm = 0.0
    for j in range(Unsigned(start), Unsigned(len(pivots))):
        squared_norm += axis[j] * axis[j] / pivots[j]
    inverse_norm = 1 / math.sqrt(squared_norm)
    for j in range(Unsigned(start), Unsigned(len(pivots))):
        axis[j] *= inverse_norm
    return math.log(squared_norm)


@vector_kernel
def _project_out_axis(
    axis: FloatArray, pivots: FloatArray, whitened: FloatArray, start: int
) -> None:
    """Subtract from `whitened` its projection on a unit vector `axis` that is 0 before `start`."""
    coefficient = 0.0
    for j in range(Unsigned(start), Unsigned(len(pivots))):
        coefficient += axis[j] * whitened[j] / pivots[j]
    for j in range(Unsigned(start), Unsigned(len(pivots))):
        whitened[j] -= coefficient * axis[j]


@kernel
def _project_out_basis(basis: FloatArray, pivots: FloatArray, whitened: FloatArray) -> None:
    """Subtract from `whitened` its projection on the span of an orthonormal `basis`."""
    for i in range(len(basis)):
        _project_out_axis(basis[i], pivots, whitened, ZERO)
