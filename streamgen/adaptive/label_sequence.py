"""Statistics of the training sequence, and two base estimators that use only the label order.

The decayed prior counts the last few labels. The transition prior is a first-order Markov chain.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from ..jit import FloatArray, IntArray, kernel

# Decay factors per row, for half-lives of 3 and 200 rows.
_PRIOR_DECAY = 0.5 ** (1 / 3)
_TRANSITION_DECAY = 0.5 ** (1 / 200)
# Added to the counts of both priors, so that no class has probability 0.
_PSEUDO_COUNT = 0.1
# Sample weights are divided by their geometric mean over about this many rows. An arithmetic mean
# would stay high long after one huge weight.
_WEIGHT_WINDOW_ROW_COUNT = 1000
# Avoids subnormal numbers, which are slow.
_MIN_RELATIVE_WEIGHT = 1e-9
# Keeps one row from outweighing all the others.
_MAX_RELATIVE_WEIGHT = 32.0


class LabelSequenceStatistics(NamedTuple):
    """Counts over the rows learned. A run is a maximal sequence of rows with the same label."""

    class_weights: FloatArray  # [class]: the total sample weight, without decay
    decayed_counts: FloatArray  # [class]
    transition_counts: FloatArray  # [class, next class], with decay
    run_counts: IntArray  # [class]
    run_length: IntArray  # [1]: of the current run
    last_row: FloatArray  # [feature]
    constant_values: FloatArray  # [feature]: its only value; NaN if none, infinity if several
    last_class: IntArray  # [1]
    row_count: IntArray  # [1]
    mean_log_weight: FloatArray  # [1]

    @classmethod
    def create_empty(cls, class_count: int, feature_count: int) -> Self:
        return cls(
            class_weights=np.zeros(class_count),
            decayed_counts=np.zeros(class_count),
            transition_counts=np.zeros((class_count, class_count)),
            run_counts=np.zeros(class_count, np.int64),
            run_length=np.zeros(1, np.int64),
            last_row=np.full(feature_count, math.nan),
            constant_values=np.full(feature_count, math.nan),
            last_class=np.zeros(1, np.int64),
            row_count=np.zeros(1, np.int64),
            mean_log_weight=np.zeros(1),
        )

    def select_features(self, features: IntArray) -> Self:
        """Return statistics with only the given feature indices. The other arrays are shared."""
        return self._replace(
            last_row=self.last_row[features], constant_values=self.constant_values[features]
        )


@kernel
def score_label_priors(sequence: LabelSequenceStatistics, out: FloatArray) -> None:
    """Set `out[0]` to the decayed prior and `out[1]` to the transition prior, unnormalized."""
    last_class = sequence.last_class[0]
    for k in range(len(sequence.class_weights)):
        out[0, k] = sequence.decayed_counts[k] + _PSEUDO_COUNT
        out[1, k] = sequence.transition_counts[last_class, k] + _PSEUDO_COUNT


@kernel
def update_label_sequence(
    sequence: LabelSequenceStatistics, row: FloatArray, k: int, weight: float, is_duplicate: bool
) -> float:
    """Count `row` as class `k`, and return `weight` relative to the recent geometric mean.

    A duplicate of the last row is not a time step, so it leaves both priors unchanged.
    """
    continues_run = sequence.row_count[0] > 0 and k == sequence.last_class[0]
    sequence.run_counts[k] += not continues_run
    sequence.run_length[0] = sequence.run_length[0] * continues_run + 1
    sequence.row_count[0] += 1
    log_ratio = math.log(weight) - sequence.mean_log_weight[0]
    rate = 1 / min(sequence.row_count[0], _WEIGHT_WINDOW_ROW_COUNT)
    sequence.mean_log_weight[0] += rate * log_ratio
    relative_weight = (
        min(max(math.exp((1 - rate) * log_ratio), _MIN_RELATIVE_WEIGHT), _MAX_RELATIVE_WEIGHT)
        if log_ratio
        else 1.0
    )
    sequence.class_weights[k] += weight
    decayed_counts = sequence.decayed_counts
    transition_counts = sequence.transition_counts[sequence.last_class[0]]
    for index in range(0 if is_duplicate else len(sequence.class_weights)):
        increment = relative_weight if index == k else _MIN_RELATIVE_WEIGHT
        decayed_counts[index] = _PRIOR_DECAY * decayed_counts[index] + increment
        transition_counts[index] = _TRANSITION_DECAY * transition_counts[index] + increment
    sequence.last_class[0] = k
    constant_values = sequence.constant_values
    for j in range(len(row)):
        sequence.last_row[j] = row[j]
        if row[j] != constant_values[j] and not math.isnan(row[j]):
            constant_values[j] = row[j] if math.isnan(constant_values[j]) else math.inf
    return float(relative_weight)
