"""Bayesian stacking: an online logistic regression over the base estimators' scores.

p(k) ∝ exp Σₘ weights[m] · scores[m, k], where m is an input, usually a base estimator. An extended
Kalman filter tracks the Gaussian posterior of the weights, so correlated inputs share their weight
and are not counted twice.
"""

import math
from collections.abc import Collection
from typing import NamedTuple, Self

import numpy as np

from ..jit import FloatArray, kernel, vector_kernel

# Process noise: each update moves a weight's variance this fraction of the way back to its prior
# variance, so the weights keep tracking concept drift.
_PROCESS_NOISE_RATE = 2e-4
# A compressed score is about linear in the log-density up to this many nats, then logarithmic.
_COMPRESSION_KNEE_NATS = 3.0
# Log-density differences are clipped to this before compression.
_MAX_DIFFERENCE_NATS = 50.0
# Bounds the increase of the label's logit in one update. After a confident error, an undamped
# Newton step overshoots.
_MAX_LOGIT_STEP = 5.0
# Less probable classes have a negligible effect on an update, and are skipped.
_MIN_PROBABILITY = 1e-3


class Combiner(NamedTuple):
    """The Gaussian posterior of the stacking weights."""

    weights: FloatArray  # [input]: the posterior mean
    covariance: FloatArray  # [input, input]
    prior_variances: FloatArray  # [input]

    @classmethod
    def from_prior(cls, weights: Collection[float], standard_deviation: float) -> Self:
        """Return a combiner whose weights are independent with means `weights`."""
        variances = np.square([standard_deviation] * len(weights))
        return cls(np.array(list(weights), np.float64), np.diag(variances), variances)


@kernel
def compress_log_scores(scores: FloatArray) -> None:
    """Compress each row of log-densities in place: 0 for its best class, and bounded below.

    A class that the base estimator does not know has NaN, and also gets 0.
    """
    input_count, class_count = scores.shape
    for m in range(input_count):
        max_score = -math.inf
        for k in range(class_count):
            max_score = scores[m, k] if scores[m, k] > max_score else max_score
        for k in range(class_count):
            difference = max_score - scores[m, k]
            ratio = np.float32(1 + min(difference, _MAX_DIFFERENCE_NATS) / _COMPRESSION_KNEE_NATS)
            scores[m, k] = -_COMPRESSION_KNEE_NATS * math.log(ratio) if difference > 0 else 0.0


@kernel
def compress_linear_scores(scores: FloatArray) -> None:
    """Compress each row of densities or counts in place, to 8 (r^⅛ − 1).

    r is the ratio to the row's maximum. The result approximates log r, and is faster to compute.
    """
    input_count, class_count = scores.shape
    for m in range(input_count):
        max_score = 0.0
        for k in range(class_count):
            max_score = scores[m, k] if scores[m, k] > max_score else max_score
        for k in range(class_count):
            ratio = np.float32(scores[m, k] / max_score)
            scores[m, k] = 8 * (math.sqrt(math.sqrt(math.sqrt(ratio))) - 1)


@kernel
def combine_scores(combiner: Combiner, scores: FloatArray, probabilities: FloatArray) -> None:
    """Set `probabilities` to the softmax of the weighted `scores`, ignoring any extra rows."""
    input_count, class_count = len(combiner.weights), scores.shape[1]
    max_logit, total = -math.inf, 0.0
    for k in range(class_count):
        logit = 0.0
        for m in range(input_count):
            logit += combiner.weights[m] * scores[m, k]
        probabilities[k], max_logit = logit, max(max_logit, logit)
    for k in range(class_count):
        probabilities[k] = math.exp(probabilities[k] - max_logit)
        total += probabilities[k]
    for k in range(class_count):
        probabilities[k] /= total


@vector_kernel
def update_combiner(
    combiner: Combiner,
    scores: FloatArray,
    probabilities: FloatArray,
    true_class: int,
    weight: float,
    buffers: FloatArray,
) -> None:
    """Take a damped Newton step on log p(`true_class`), with sample weight `weight`.

    `probabilities` must be the output of `combine_scores` for `scores`.
    """
    weights, covariance = combiner.weights, combiner.covariance
    prior_variances = combiner.prior_variances
    input_count, class_count = len(weights), scores.shape[1]
    expected, residual, gain = buffers[0], buffers[1], buffers[2]
    for m in range(input_count):
        covariance[m, m] += _PROCESS_NOISE_RATE * (prior_variances[m] - covariance[m, m])
    if probabilities[true_class] > 1 - _MIN_PROBABILITY:
        return
    for m in range(input_count):
        expected[m] = 0.0
        for k in range(class_count):
            expected[m] += probabilities[k] * scores[m, k]
    for k in range(class_count):  # the Hessian is Σₖ p(k) · residualₖ residualₖᵀ
        if probabilities[k] > _MIN_PROBABILITY:
            for m in range(input_count):
                residual[m] = scores[m, k] - expected[m]
            variance = 0.0
            for m in range(input_count):
                total = 0.0
                for n in range(input_count):
                    total += covariance[m, n] * residual[n]
                gain[m] = total
                variance += total * residual[m]
            precision = 1 / (1 / (weight * probabilities[k]) + variance)
            for m in range(input_count):
                for n in range(input_count):
                    covariance[m, n] -= precision * gain[m] * gain[n]
    logit_step = 0.0  # the increase of the true class's logit under an undamped step
    for m in range(input_count):
        residual[m] = scores[m, true_class] - expected[m]
    for m in range(input_count):
        total = 0.0
        for n in range(input_count):
            total += covariance[m, n] * residual[n]
        gain[m] = weight * total
        logit_step += gain[m] * residual[m]
    for m in range(input_count):
        weights[m] += gain[m] / (1 + logit_step / _MAX_LOGIT_STEP)
