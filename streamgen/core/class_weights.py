"""The total weight of each class, and its exponential decay under a half-life.

Decay rewrites no statistic. Each new sample gets more weight than the previous one instead, and
code that reads a statistic divides it by the current `weight_scale`.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from ..jit import FloatArray, IntArray, kernel
from ..persistence.state import StateDict

#: After a subtraction, a remainder below this fraction of the subtracted weight is rounding error.
ROUNDING_TOLERANCE = 1e-9
# The statistics are rescaled when log₂ of the weight scale exceeds this, well before overflow.
_MAX_LOG2_SCALE = 256


class ClassWeights(NamedTuple):
    """The weight that each class has learned, with and without decay."""

    weights: FloatArray  # [class], multiplied by `weight_scale`
    counts: FloatArray  # [class], without decay
    log2_scale: FloatArray  # [1]: log₂ of `weight_scale`
    half_life: float  # infinite for no decay

    @classmethod
    def create_empty(cls, class_count: int, half_life: float) -> Self:
        return cls(np.zeros(class_count), np.zeros(class_count), np.zeros(1), half_life)

    @property
    def weight_scale(self) -> float:
        """The factor by which the stored statistics exceed their decayed values."""
        return float(2.0 ** self.log2_scale[0])

    def get_saved_arrays(self) -> StateDict:
        """Return the arrays that a model file stores, by their stored keys."""
        return {"weights": self.weights, "counts": self.counts, "doublings": self.log2_scale}

    def reindex_classes(self, source_indices: IntArray) -> Self:
        """Return a copy whose class k is class `source_indices[k]`, or empty if that is −1."""
        return self._replace(
            weights=gather_slices(self.weights, source_indices),
            counts=gather_slices(self.counts, source_indices),
            log2_scale=self.log2_scale.copy(),
        )

    def merge_with(self, other: Self) -> Self:
        """Return the sum with `other`, which has the same classes, at a weight scale of 1."""
        return self._replace(
            weights=self.weights / self.weight_scale + other.weights / other.weight_scale,
            counts=self.counts + other.counts,
            log2_scale=np.zeros(1),
        )


def gather_slices(array: np.ndarray, indices: IntArray, axis: int = 0) -> np.ndarray:
    """Return the slices of `array` at `indices` along `axis`, with zeros where an index is −1."""
    if not array.shape[axis]:
        return np.zeros((*array.shape[:axis], len(indices), *array.shape[axis + 1 :]), array.dtype)
    result = array.take(indices, axis)
    np.moveaxis(result, axis, 0)[indices < 0] = 0
    return result


@kernel
def add_class_weight(class_weights: ClassWeights, k: int, w: float) -> tuple[float, float]:
    """Add a sample of weight `w` to class `k`, or remove one if `w` is negative.

    Return the scaled weight with which to add the sample to the other statistics, and a power of
    two by which to multiply them first.
    """
    weights, counts = class_weights.weights, class_weights.counts
    log2_scale, half_life = class_weights.log2_scale, class_weights.half_life
    scaled_weight, rescale_factor = w, 1.0
    if half_life < math.inf:
        log2_scale[0] += w / half_life
        if log2_scale[0] > _MAX_LOG2_SCALE:
            exponent = np.floor(log2_scale[0])
            log2_scale[0] -= exponent
            rescale_factor = 2.0**-exponent
            for class_index in range(len(weights)):
                weights[class_index] *= rescale_factor
        # The geometric sum of w decaying copies, so that weight 2 equals learning the sample twice.
        decay_rate = math.log(0.5) / half_life
        scaled_weight = 2.0 ** log2_scale[0] * math.expm1(decay_rate * w) / math.expm1(decay_rate)
    weights[k] = add_weight(weights[k], scaled_weight)
    counts[k] = add_weight(counts[k], w)
    return scaled_weight, rescale_factor


@kernel
def add_weight(total: float, amount: float) -> float:
    """Return `total + amount`, or exactly 0 if a negative `amount` leaves only rounding error."""
    return 0.0 if abs(total + amount) <= -amount * ROUNDING_TOLERANCE else total + amount
