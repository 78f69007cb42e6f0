"""Estimate the rates of label noise by online EM, and from them the confidence in a label."""

import numpy as np

from ..jit import FloatArray, kernel

#: The columns of `noise_counts`, which has a row for each true class: the expected number of its
#: labels, and of those that were flipped to the other class.
TOTAL_COUNT = 0
FLIPPED_COUNT = 1

# The prior flip rate is 1 in 20, and data soon outweighs it. From a lower prior, the calibration
# learns to be underconfident before the estimate catches up, and the two then reinforce each other.
_PRIOR_FLIPPED_COUNT = 1.0
_PRIOR_TOTAL_COUNT = 20.0
# A higher rate is treated as concept drift, not as noise.
_MAX_FLIP_RATE = 0.25
# A suspect label keeps at least 1 / (1 + flip rate / this) of its weight. With clean labels, user
# reports therefore overturn a confident prediction as fast as if all of them were trusted.
_CLEAN_FLIP_RATE = 0.002


def create_noise_counts() -> FloatArray:
    """Return the `noise_counts` of a filter that has learned nothing."""
    return np.zeros((2, 2))


def compute_flipped_fraction(noise_counts: FloatArray) -> float:
    """Return the estimated fraction of flipped labels over both classes, without the prior."""
    total_count, flipped_count = noise_counts.sum(axis=0)[[TOTAL_COUNT, FLIPPED_COUNT]]
    return float(flipped_count / total_count) if total_count else 0.0


@kernel
def estimate_flip_rate(noise_counts: FloatArray, is_spam: bool) -> float:
    """Return the probability that a message of the true class `is_spam` gets the other label."""
    flipped_count = noise_counts[int(is_spam), FLIPPED_COUNT] + _PRIOR_FLIPPED_COUNT
    total_count = noise_counts[int(is_spam), TOTAL_COUNT] + _PRIOR_TOTAL_COUNT
    return float(min(flipped_count / total_count, _MAX_FLIP_RATE))


@kernel
def compute_label_confidence(
    class_probability: float, flip_rate: float, other_flip_rate: float
) -> float:
    """Return the posterior probability that a label is correct.

    The label's class has the predicted `class_probability` and `flip_rate`, and the other class has
    `other_flip_rate`.
    """
    p_correct = class_probability * (1 - flip_rate)
    return p_correct / (p_correct + (1 - class_probability) * other_flip_rate + 1e-300)


@kernel
def compute_count_fraction(label_confidence: float, other_flip_rate: float) -> float:
    """Return the fraction of a label's weight that is added to the token counts."""
    return max(label_confidence**2, 1 / (1 + other_flip_rate / _CLEAN_FLIP_RATE))


@kernel
def update_noise_counts(
    noise_counts: FloatArray, is_spam: bool, label_confidence: float, weight: float
) -> None:
    """Add a label to `noise_counts` or, with a negative `weight`, remove it."""
    label_counts, other_counts = noise_counts[int(is_spam)], noise_counts[1 - int(is_spam)]
    label_counts[TOTAL_COUNT] = max(label_counts[TOTAL_COUNT] + weight * label_confidence, 0.0)
    for column in (TOTAL_COUNT, FLIPPED_COUNT):
        other_counts[column] = max(other_counts[column] + weight * (1 - label_confidence), 0.0)
