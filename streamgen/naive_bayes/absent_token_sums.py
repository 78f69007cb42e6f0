"""Σ log(1 − c/n) over the vocabulary, in time that is independent of the vocabulary's size.

Bernoulli naive Bayes needs this sum for the tokens that are absent from a sample. c is a token's
count in a class, and n is the smoothed class weight, which changes with every sample. The few
frequent tokens are listed and summed directly. For the others, log(1 − c/n) = −Σₚ (c/n)ᵖ / p, so
only the power sums Σ cᵖ are maintained.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from ..jit import FloatArray, IntArray, kernel, vector_kernel
from ..persistence.state import StateDict
from .vectorizer import IndexedBatch

#: A token is frequent if its count exceeds this fraction of its class's scale. A class therefore
#: has at most 8 frequent tokens for each token of its average sample.
FREQUENT_FRACTION = 1 / 8
# The scale is recomputed when n falls below this fraction of it, so that c/n stays below 0.32.
_MIN_SCALE_FRACTION = 0.4
# For c/n below 0.32, a series of this many terms is accurate to 1e-13 per token.
_POWER_COUNT = 24
# Smaller powers are negligible, and arithmetic on subnormal numbers is slow.
_MIN_POWER = 1e-22
# Summing this many tokens at a time keeps them in the L1 cache.
_BLOCK_TOKEN_COUNT = 512
# A running product is converted to a logarithm below this value, before it can underflow.
_MIN_PRODUCT = 1e-100


class AbsentTokenSums(NamedTuple):
    """The power sums and the frequent tokens of each class."""

    scales: FloatArray  # [class]: a power of two that is at least n
    power_sums: FloatArray  # [class, p − 1]: Σ (c / scale)ᵖ over the infrequent tokens
    frequent_rows: IntArray  # [class, slot]: the frequent tokens' rows in the count table
    frequent_counts: IntArray  # [class]: the number of slots in use
    alpha: float  # the smoothing: n is the class weight plus `alpha`

    @classmethod
    def create_empty(cls, class_count: int, slot_count: int, alpha: float) -> Self:
        return cls(
            scales=np.zeros(class_count),
            power_sums=np.zeros((class_count, _POWER_COUNT)),
            frequent_rows=np.zeros((class_count, slot_count), np.int64),
            frequent_counts=np.zeros(class_count, np.int64),
            alpha=alpha,
        )

    def get_cached_arrays(self) -> StateDict:
        """Return the arrays that a model file caches, by stored key."""
        return {
            "units": self.scales,
            "power_sums": self.power_sums,
            "frequent": self.frequent_rows,
            "lengths": self.frequent_counts,
        }


@kernel
def rebuild_sums(sums: AbsentTokenSums, counts: FloatArray, k: int, n: float) -> None:
    """Recompute the sums of class `k` from all of its `counts`."""
    scales, power_sums, frequent_rows, frequent_counts, _ = sums
    scales[k] = 2.0 ** np.ceil(np.log2(n))
    power_sums[k].fill(0.0)
    frequent_counts[k] = 0
    fractions, powers = np.empty(_BLOCK_TOKEN_COUNT), np.empty(_BLOCK_TOKEN_COUNT)
    for start in range(0, len(counts), _BLOCK_TOKEN_COUNT):
        fractions.fill(0.0)  # with full blocks, the table's capacity does not affect rounding
        for index in range(min(_BLOCK_TOKEN_COUNT, len(counts) - start)):
            fractions[index] = counts[start + index, k] / scales[k]
            if fractions[index] > FREQUENT_FRACTION:
                frequent_rows[k, frequent_counts[k]], fractions[index] = start + index, 0.0
                frequent_counts[k] += 1
        _add_powers(power_sums[k], fractions, powers)


@kernel
def update_before_adding(
    sums: AbsentTokenSums,
    counts: FloatArray,
    batch: IndexedBatch,
    i: int,
    k: int,
    weight: float,
    n: float,
) -> None:
    """Add sample `i` to the sums of class `k`. `n` must include the sample; `counts` must not."""
    scales, power_sums, frequent_rows, frequent_counts, _ = sums
    if n > scales[k]:
        new_scale = 2.0 ** np.ceil(np.log2(n))
        for p in range(_POWER_COUNT):
            power_sums[k, p] *= (scales[k] / new_scale) ** (p + 1)
        scales[k] = new_scale
        _demote_infrequent_tokens(sums, counts, k)
    offsets, columns, values, table_rows = batch
    inverse_scale = 1 / scales[k]  # exact, because a scale is a power of two
    for entry in range(np.uint64(offsets[i]), np.uint64(offsets[i + 1])):
        if values[entry] > 0:
            row = np.uint64(table_rows[np.uint32(columns[entry])])
            old, new = counts[row, k] * inverse_scale, (counts[row, k] + weight) * inverse_scale
            if new <= FREQUENT_FRACTION:
                _replace_powers(power_sums, k, old, new)
            elif old <= FREQUENT_FRACTION:
                _replace_powers(power_sums, k, old, 0.0)
                frequent_rows[k, frequent_counts[k]] = row
                frequent_counts[k] += 1


@kernel
def update_after_subtracting(
    sums: AbsentTokenSums,
    counts: FloatArray,
    rows: IntArray,
    old_counts: FloatArray,
    k: int,
    n: float,
) -> None:
    """Remove a sample from the sums of class `k`, given its tokens' `rows` and `old_counts`."""
    scale = sums.scales[k]
    if n < _MIN_SCALE_FRACTION * scale:
        rebuild_sums(sums, counts, k, n)
        return
    for index in range(len(rows)):
        old = old_counts[index] / scale
        if old <= FREQUENT_FRACTION:
            _replace_powers(sums.power_sums, k, old, counts[rows[index], k] / scale)
    _demote_infrequent_tokens(sums, counts, k)


@kernel
def compute_log_all_absent(
    sums: AbsentTokenSums, counts: FloatArray, k: int, class_weight: float, weight_scale: float
) -> float:
    """Return Σ log(1 − c/n) over the vocabulary for class `k`."""
    alpha = sums.alpha * weight_scale
    n = class_weight + alpha
    ratio, total = sums.scales[k] / n, 0.0
    for p in range(_POWER_COUNT, 0, -1):
        total = (total - sums.power_sums[k, p - 1] / p) * ratio
    product = 1.0  # one logarithm for many factors
    for slot in range(sums.frequent_counts[k]):
        product *= (max(class_weight - counts[sums.frequent_rows[k, slot], k], 0.0) + alpha) / n
        if product < _MIN_PRODUCT:
            total, product = total + math.log(product), 1.0
    return total + math.log(product)


@vector_kernel
def _add_powers(power_sums: FloatArray, fractions: FloatArray, powers: FloatArray) -> None:
    """Add Σ fractionᵖ to `power_sums[p - 1]`. `powers` is scratch space."""
    powers.fill(1.0)
    for p in range(_POWER_COUNT):
        total = 0.0
        for index in range(len(fractions)):
            power = powers[index] * fractions[index]
            powers[index] = power if power > _MIN_POWER else 0.0
            total += power
        power_sums[p] += total
        if total <= _MIN_POWER:
            break


@kernel
def _replace_powers(power_sums: FloatArray, k: int, old: float, new: float) -> None:
    """Add newᵖ − oldᵖ to each power sum of class `k`, four powers at a time."""
    old_powers, new_powers = _compute_four_powers(old), _compute_four_powers(new)
    old_base = new_base = 1.0
    for start in range(0, _POWER_COUNT, 4):
        for p in range(4):
            power_sums[k, start + p] += new_base * new_powers[p] - old_base * old_powers[p]
        old_base *= old_powers[3]
        new_base *= new_powers[3]
        if old_base + new_base < _MIN_POWER:
            break


@kernel
def _compute_four_powers(fraction: float) -> tuple[float, float, float, float]:
    square = fraction * fraction
    return fraction, square, square * fraction, square * square


@kernel
def _demote_infrequent_tokens(sums: AbsentTokenSums, counts: FloatArray, k: int) -> None:
    """Move the listed tokens of class `k` that have become infrequent to the power sums."""
    scales, power_sums, frequent_rows, frequent_counts, _ = sums
    retained_count = 0
    for slot in range(frequent_counts[k]):
        fraction = counts[frequent_rows[k, slot], k] / scales[k]
        if fraction > FREQUENT_FRACTION:
            frequent_rows[k, retained_count] = frequent_rows[k, slot]
            retained_count += 1
        else:
            _replace_powers(power_sums, k, 0.0, fraction)
    frequent_counts[k] = retained_count
