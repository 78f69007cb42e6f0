"""Conformal novelty detection: a row's rank among the nonconformity scores of recent rows."""

from typing import NamedTuple, Self

import numpy as np

from ..jit import FloatArray, IntArray, kernel

#: The number of recent rows in the calibration set.
CALIBRATION_ROW_COUNT = 1000


class NonconformityScores(NamedTuple):
    """Ring buffers of two scores for each row, computed just before the row was learned."""

    distances: FloatArray  # squared Mahalanobis distance to the nearest class, per feature
    inverse_frequencies: FloatArray  # of the row's rarest category; 0 if it has no category
    write_count: IntArray  # [1]: the number of rows recorded so far

    @classmethod
    def create_empty(cls) -> Self:
        return cls(
            distances=np.zeros(CALIBRATION_ROW_COUNT),
            inverse_frequencies=np.zeros(CALIBRATION_ROW_COUNT),
            write_count=np.zeros(1, np.int64),
        )


@kernel
def record_nonconformity(
    scores: NonconformityScores, distance: float, inverse_frequency: float
) -> None:
    """Add a row's scores to the calibration set, replacing the oldest if it is full."""
    index = scores.write_count[0] % len(scores.distances)
    scores.distances[index], scores.inverse_frequencies[index] = distance, inverse_frequency
    scores.write_count[0] += 1


@kernel
def compute_novelty(
    scores: NonconformityScores, distance: float, inverse_frequency: float
) -> float:
    """Return 1 − the conformal p-value: the fraction of calibration rows with a lower score."""
    row_count = min(scores.write_count[0], len(scores.distances))
    distance_rank = frequency_rank = 0
    for i in range(np.uint64(row_count)):
        distance_rank += scores.distances[i] < distance
        frequency_rank += scores.inverse_frequencies[i] < inverse_frequency
    quantile = max(distance_rank, frequency_rank) / (row_count + 1)
    # The squared maximum of two independent uniform variables is uniform.
    return float(quantile**2 if distance > 0 and inverse_frequency > 0 else quantile)
