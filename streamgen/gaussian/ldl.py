"""The LDL factorization of a symmetric matrix: A = Uᵀ diag(pivots) U, U unit upper triangular.

This is the Cholesky factorization without square roots. `upper` stores only the entries to the
right of U's diagonal. It may have more columns than rows: an extra column b of A is then
maintained in whitened form, as diag(pivots)⁻¹ U⁻ᵀ b.

Inner loops use unsigned indices, because numba's handling of negative indices prevents SIMD.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import uint64

from ..jit import TRUE, FloatArray, kernel, vector_kernel

# An update that multiplies a pivot by a ratio outside these bounds loses several digits.
_MAX_PIVOT_RATIO = 1e4
_MIN_PIVOT_RATIO = 1 / 16
# Processing this many rows in one pass over the vector saves a quarter of the time.
_BLOCK_ROW_COUNT = 4
# A float64 is a mantissa in [1, 2) times a power of two. A product of this many mantissas cannot
# overflow.
_MAX_MANTISSA_COUNT = 1000
_FRACTION_BITS = 52
_FRACTION_MASK = 2**_FRACTION_BITS - 1
_EXPONENT_BIAS = 1023
_BITS_OF_ONE = _EXPONENT_BIAS << _FRACTION_BITS


@vector_kernel
def factor_matrix(upper: FloatArray, pivots: FloatArray, floors: FloatArray) -> bool:
    """Factor the matrix in `upper` in place, in O(d³); return whether it is positive definite.

    A pivot that rounding has pushed below its entry in `floors` is raised to that entry.
    """
    row_count, column_count = upper.shape
    is_definite = True
    for j in range(row_count):
        is_definite &= upper[j, j] > 0
        pivots[j] = max(upper[j, j], floors[j])
        for i in range(j + 1, row_count):
            multiplier = upper[j, i] / pivots[j]
            for column in range(uint64(i), uint64(column_count)):
                upper[i, column] -= multiplier * upper[j, column]
        for column in range(uint64(j + 1), uint64(column_count)):
            upper[j, column] /= pivots[j]
    return is_definite


@vector_kernel
def update_factor(upper: FloatArray, pivots: FloatArray, vector: FloatArray, weight: float) -> bool:
    """Apply the rank-one update A += weight · v vᵀ in O(d²); return whether it was accurate.

    `vector` is overwritten, and `weight` may be negative. This is the composite-t method of
    Fletcher and Powell (1974), in which no division depends on the result of another.
    """
    row_count, column_count = uint64(len(upper)), uint64(upper.shape[1])
    blocked_row_count = row_count - row_count % uint64(_BLOCK_ROW_COUNT)
    progress = _UpdateProgress(1.0, TRUE)
    for a in range(uint64(0), blocked_row_count, uint64(_BLOCK_ROW_COUNT)):
        b, c, d = a + uint64(1), a + uint64(2), a + uint64(3)
        row0, row1, row2, row3 = upper[a], upper[b], upper[c], upper[d]
        # The diagonal block comes first. z0 to z3 are the whitened entries of the vector.
        z0 = vector[a]
        z1, c0, d0 = vector[b] - z0 * row0[b], vector[c] - z0 * row0[c], vector[d] - z0 * row0[d]
        z2, d1 = c0 - z1 * row1[c], d0 - z1 * row1[d]
        z3 = d1 - z2 * row2[d]
        if z0 == 0 and z1 == 0 and z2 == 0 and z3 == 0:
            continue
        step0, progress = _update_pivot(pivots, a, z0, weight, progress)
        step1, progress = _update_pivot(pivots, b, z1, weight, progress)
        step2, progress = _update_pivot(pivots, c, z2, weight, progress)
        step3, progress = _update_pivot(pivots, d, z3, weight, progress)
        row0[b], row0[c], row0[d] = row0[b] + step0 * z1, row0[c] + step0 * c0, row0[d] + step0 * d0
        row1[c], row1[d], row2[d] = row1[c] + step1 * z2, row1[d] + step1 * d1, row2[d] + step2 * z3
        for column in range(d + uint64(1), column_count):
            residual0 = vector[column] - z0 * row0[column]
            residual1 = residual0 - z1 * row1[column]
            residual2 = residual1 - z2 * row2[column]
            residual3 = residual2 - z3 * row3[column]
            row0[column] += step0 * residual0
            row1[column] += step1 * residual1
            row2[column] += step2 * residual2
            row3[column] += step3 * residual3
            vector[column] = residual3
    for j in range(blocked_row_count, row_count):
        z = vector[j]
        step, progress = _update_pivot(pivots, j, z, weight, progress)
        for column in range(j + uint64(1), column_count):
            vector[column] -= z * upper[j, column]
            upper[j, column] += step * vector[column]
    return progress.is_accurate


class _UpdateProgress(NamedTuple):
    """The effect of a rank-one update on the rows processed so far."""

    determinant_ratio: float  # 1 + weight · Σ z² / pivot
    is_accurate: bool


@kernel
def _update_pivot(
    pivots: FloatArray, j: int | uint64, z: float, weight: float, progress: _UpdateProgress
) -> tuple[float, _UpdateProgress]:
    """Update pivot `j`; return the multiple of the residual vector to add to row `j` of U."""
    if z == 0:
        return 0.0, progress
    coefficient = weight * z / pivots[j]
    determinant_ratio = progress.determinant_ratio + coefficient * z
    pivot_ratio = determinant_ratio / progress.determinant_ratio
    pivots[j] *= pivot_ratio
    return coefficient / determinant_ratio, _UpdateProgress(
        determinant_ratio,
        progress.is_accurate and _MIN_PIVOT_RATIO < pivot_ratio < _MAX_PIVOT_RATIO,
    )


@vector_kernel
def whiten_vector(upper: FloatArray, vector: FloatArray) -> None:
    """Replace v by U⁻ᵀ v, whose entries are uncorrelated and have the pivots as variances."""
    row_count, top = len(upper), 0
    while top + _BLOCK_ROW_COUNT <= row_count:
        row0, row1, row2, row3 = upper[top], upper[top + 1], upper[top + 2], upper[top + 3]
        z0 = vector[top]
        z1 = vector[top + 1] - z0 * row0[top + 1]
        z2 = vector[top + 2] - z0 * row0[top + 2] - z1 * row1[top + 2]
        z3 = vector[top + 3] - z0 * row0[top + 3] - z1 * row1[top + 3] - z2 * row2[top + 3]
        vector[top + 1], vector[top + 2], vector[top + 3] = z1, z2, z3
        top += _BLOCK_ROW_COUNT
        if z0 != 0 or z1 != 0 or z2 != 0 or z3 != 0:
            for j in range(uint64(top), uint64(row_count)):
                vector[j] -= z0 * row0[j] + z1 * row1[j] + z2 * row2[j] + z3 * row3[j]
    for i in range(uint64(top), uint64(row_count)):
        for j in range(i + uint64(1), uint64(row_count)):
            vector[j] -= vector[i] * upper[i, j]


@vector_kernel
def unwhiten_entry(upper: FloatArray, vector: FloatArray, j: int, start: int) -> float:
    """Return entry `j` of Uᵀ v, for a `vector` that is 0 before the index `start`."""
    total = vector[j]
    for i in range(uint64(start), uint64(j)):
        total += upper[i, uint64(j)] * vector[i]
    return float(total)


@vector_kernel
def compute_inner_product(left: FloatArray, right: FloatArray, pivots: FloatArray) -> float:
    """Return aᵀ A⁻¹ b, where `left` and `right` are a and b after whitening."""
    total = 0.0
    for j in range(len(pivots)):
        total += left[j] * right[j] / pivots[j]
    return total


@vector_kernel
def compute_log_product(factors: FloatArray) -> float:
    """Return Σ log(factor) for positive `factors`, with one logarithm per thousand of them."""
    bits, total = factors.view(np.int64), 0.0
    for start in range(0, len(bits), _MAX_MANTISSA_COUNT):
        exponent_sum, mantissa_product = 0, 1.0
        for j in range(uint64(start), uint64(min(start + _MAX_MANTISSA_COUNT, len(bits)))):
            exponent_sum += (bits[j] >> _FRACTION_BITS) - _EXPONENT_BIAS
            mantissa_product *= np.int64(bits[j] & _FRACTION_MASK | _BITS_OF_ONE).view(np.float64)
        total += exponent_sum * math.log(2) + math.log(mantissa_product)
    return total
