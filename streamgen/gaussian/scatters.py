"""Scatter matrices Σ w (x − μ)(x − μ)ᵀ, one for each group of classes.

A matrix is rarely read, so new deviations are buffered in a short queue and added together. That
takes one pass over a wide matrix instead of eight.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy import uint64

from ..core.class_weights import gather_slices
from ..jit import FloatArray, IntArray, kernel, vector_kernel
from ..persistence.state import restore_array
from . import ldl

_QUEUE_CAPACITY = 8
_MAX_SIMD_LANES = 8
_MIN_TOLERANCE = 1e-300


class Scatters(NamedTuple):
    """The scatter matrix of each group, and the deviations not yet added to it."""

    matrices: FloatArray  # [group, feature, feature]: upper triangles, without queued deviations
    queues: FloatArray  # [group, slot, feature]: deviations; unused slots are 0
    queue_lengths: IntArray  # [group]

    @classmethod
    def create_empty(cls, group_count: int, feature_count: int) -> Self:
        return cls(
            matrices=np.zeros((group_count, feature_count, feature_count)),
            queues=np.zeros((group_count, _QUEUE_CAPACITY, feature_count)),
            queue_lengths=np.zeros(group_count, np.int64),
        )

    def get_pending(self) -> dict[int, FloatArray]:
        """Return the queued deviations by group. `matrices` excludes their outer products."""
        return {
            group: self.queues[group, :length] for group, length in enumerate(self.queue_lengths)
        }

    def add_pending(self, pending: dict[int, FloatArray]) -> None:
        """Enqueue the deviations that `get_pending` returned."""
        deviation = np.empty(self.queues.shape[2])
        for group in range(len(self.matrices)):
            for saved_deviation in pending[group]:
                restore_array(deviation, saved_deviation)
                enqueue_deviation(self, group, deviation)

    def reindex_axes(self, groups: IntArray, features: IntArray) -> Self:
        """Return a copy with the `groups` and `features` at these indices; −1 adds an empty one."""
        result = self.create_empty(len(groups), len(features))
        for new_group in np.flatnonzero(groups >= 0) if self.matrices.size else ():
            upper = copy_matrix(self, groups[new_group])
            symmetric = upper + np.triu(upper, 1).T
            result.matrices[new_group] = np.triu(
                gather_slices(gather_slices(symmetric, features), features, axis=1)
            )
        return result


@kernel
def enqueue_deviation(scatters: Scatters, group: int, deviation: FloatArray) -> None:
    """Add the outer product of `deviation` to the matrix of `group`, by way of its queue."""
    queues, queue_lengths = scatters.queues, scatters.queue_lengths
    slot = queue_lengths[group] % _QUEUE_CAPACITY
    for j in range(queues.shape[2]):
        queues[group, slot, j] = deviation[j]
    queue_lengths[group] += 1
    if queue_lengths[group] >= _QUEUE_CAPACITY:
        flush_queue(scatters, group)


@kernel
def flush_queue(scatters: Scatters, group: int) -> None:
    """Add the queued deviations of `group` to its matrix, and clear the queue."""
    if scatters.queue_lengths[group]:
        _add_queue(scatters.matrices[group], scatters.queues[group])
        scatters.queues[group].fill(0.0)
        scatters.queue_lengths[group] = 0


@kernel
def copy_matrix(scatters: Scatters, group: int) -> FloatArray:
    """Return a copy of the upper triangle of `group`, including its queued deviations."""
    matrix: FloatArray = scatters.matrices[group].copy()
    _add_queue(matrix, scatters.queues[group])
    return matrix


@kernel
def compute_diagonal_entry(scatters: Scatters, group: int, j: int) -> float:
    """Return entry (j, j) of the matrix of `group`, including its queued deviations."""
    entry = scatters.matrices[group, j, j]
    for slot in range(min(scatters.queue_lengths[group], _QUEUE_CAPACITY)):
        entry += scatters.queues[group, slot, j] ** 2
    return max(float(entry), 0.0)


@kernel
def is_semidefinite(matrix: FloatArray, tolerances: FloatArray) -> bool:
    """Return whether an upper triangle is positive semidefinite within `tolerances`, in O(d³).

    Both arguments are overwritten.
    """
    for j in range(len(matrix)):
        is_unused = matrix[j, j] == 0 and tolerances[j] <= 0
        tolerances[j] = 1.0 if is_unused else max(tolerances[j], _MIN_TOLERANCE)
        matrix[j, j] += tolerances[j]
    return ldl.factor_matrix(matrix, np.empty(len(matrix)), tolerances)


@vector_kernel
def add_outer_product(matrix: FloatArray, vector: FloatArray, weight: float) -> None:
    """Add weight · v vᵀ to an upper triangle directly, without a queue."""
    for i in range(len(matrix)):
        scaled = weight * vector[i]
        if scaled != 0:
            for j in range(uint64(i), uint64(len(matrix))):
                matrix[i, j] += scaled * vector[j]


@vector_kernel
def _add_queue(matrix: FloatArray, queue: FloatArray) -> None:
    """Add queueᵀ queue to an upper triangle. Two rows per pass halve the reads of `queue`."""
    size = len(matrix)
    for i in range(0, size - 1, 2):
        first, second = _get_column(queue, uint64(i)), _get_column(queue, uint64(i + 1))
        # Starting left of the diagonal leaves no scalar remainder loop.
        start = max(i - (i - size) % _MAX_SIMD_LANES, 0)
        for j in range(uint64(start), uint64(size)):
            column = _get_column(queue, j)
            first_sum, second_sum = _sum_products(first, column), _sum_products(second, column)
            matrix[i, j] += first_sum if j >= uint64(i) else 0.0
            matrix[i + 1, j] += second_sum if j > uint64(i) else 0.0
    if size % 2:
        last = _get_column(queue, uint64(size - 1))
        matrix[-1, -1] += _sum_products(last, last)


@kernel
def _get_column(queue: FloatArray, j: int | uint64) -> tuple[float, ...]:
    """Return entry `j` of each queued deviation."""
    a, b, c, d = queue[0, j], queue[1, j], queue[2, j], queue[3, j]
    return a, b, c, d, queue[4, j], queue[5, j], queue[6, j], queue[7, j]


@vector_kernel
def _sum_products(a: tuple[float, ...], b: tuple[float, ...]) -> float:
    """Return the dot product of two columns of a queue."""
    first_half = a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]
    return first_half + (a[4] * b[4] + a[5] * b[5] + a[6] * b[6] + a[7] * b[7])
