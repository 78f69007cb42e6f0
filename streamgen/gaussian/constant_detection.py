"""Detect that unlearning leaves a feature constant, and recover the constant value.

Subtracting a sample can cancel all of a feature's variance for two reasons: the other samples are
equal, or the sample was so large that their variance was lost to rounding. Moments cannot
distinguish these cases. Weighted checksums of the values' bits can, because they do not depend on
magnitude. Model files store the checksums, so a change to the hash requires a migration.
"""

import math

import numpy as np

from ..jit import FloatArray, kernel

#: Each feature has a checksum of the upper 32 bits, of the lower 32, and of a hash of all 64.
CHECKSUM_COUNT = 3
_UPPER_HALF_SHIFT = np.uint64(32)
_HASH_SHIFT = np.uint32(16)
_HASH_MULTIPLIER = np.uint32(0x9E3779B1)  # about 2³² / φ: an odd number that mixes bits well
# Hashes span 2³², so this is a relative tolerance of 1e-9. It exceeds rounding errors, and makes
# a collision negligible.
_HASH_TOLERANCE = 4.0


@kernel
def update_checksums(checksums: FloatArray, row: FloatArray, weight: float) -> None:
    """Add the observed values of `row` to `checksums`, which is indexed by [checksum, feature]."""
    for j in range(len(row)):
        upper, lower, hash_value = _split_and_hash(row[j])
        value_weight = 0.0 if math.isnan(row[j]) else weight
        checksums[0, j] += value_weight * upper
        checksums[1, j] += value_weight * lower
        checksums[2, j] += value_weight * hash_value


@kernel
def find_constant_value(
    checksums: FloatArray, j: int, total_weight: float, removed_value: float, removed_weight: float
) -> float:
    """Return the only value of feature `j` once `removed_value` is subtracted; NaN if it varies."""
    upper, lower, hash_value = _split_and_hash(removed_value)
    remaining_weight = total_weight - removed_weight
    upper = np.rint((checksums[0, j] - removed_weight * upper) / remaining_weight)
    lower = np.rint((checksums[1, j] - removed_weight * lower) / remaining_weight)
    value = np.int64((np.int64(upper) << 32) | (np.int64(lower) & 0xFFFFFFFF)).view(np.float64)
    mean_hash = (checksums[2, j] - removed_weight * hash_value) / remaining_weight
    is_constant = abs(mean_hash - _split_and_hash(value)[2]) < _HASH_TOLERANCE
    return float(value) if is_constant else math.nan


@kernel
def _split_and_hash(value: float) -> tuple[float, float, float]:
    """Return both halves of `value` and its hash as signed 32-bit integers, which SIMD converts."""
    bits = np.float64(value + 0.0).view(np.uint64)  # adding 0 turns −0 into 0
    upper, lower = np.uint32(bits >> _UPPER_HALF_SHIFT), np.uint32(bits)
    hash_bits = np.uint32(np.uint32(upper * _HASH_MULTIPLIER) ^ lower)
    for _ in range(2):
        hash_bits = np.uint32(np.uint32(hash_bits ^ (hash_bits >> _HASH_SHIFT)) * _HASH_MULTIPLIER)
    return float(np.int32(upper)), float(np.int32(lower)), float(np.int32(hash_bits))
