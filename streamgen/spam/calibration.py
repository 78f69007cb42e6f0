"""Online Bayesian logistic regression, which maps a message's features to a calibrated probability.

The posterior over the coefficients θ is Gaussian. A label multiplies it by the likelihood factor
exp(shift·a − precision·a²/2), where a = θ·inputs. The same update with `precision` and `shift`
negated therefore unlearns the label.
"""

import math

import numpy as np

from ..jit import FloatArray, kernel
from ..text.tokenizer import GROUP_COUNT
from .features import BIAS, DEVIATION, INPUT_COUNT, LENGTH, MEAN_EVIDENCE, NOVELTY, STRONGEST_TOKENS

# A new filter relies on the mean evidence. All other coefficients have a prior mean of zero.
_PRIOR_MEAN = np.zeros(INPUT_COUNT)
_PRIOR_MEAN[MEAN_EVIDENCE] = 15.0
_PRIOR_VARIANCE = np.empty(INPUT_COUNT)
_PRIOR_VARIANCE[BIAS] = 0.5
_PRIOR_VARIANCE[LENGTH] = 1.0
_PRIOR_VARIANCE[MEAN_EVIDENCE] = 9.0
_PRIOR_VARIANCE[STRONGEST_TOKENS] = 150.0
_PRIOR_VARIANCE[DEVIATION : DEVIATION + GROUP_COUNT] = 50.0
_PRIOR_VARIANCE[NOVELTY : NOVELTY + GROUP_COUNT] = 60.0

#: Multiplies the posterior variance in predictions, because the counts behind the inputs drift.
VARIANCE_INFLATION = 1.5


def create_prior() -> tuple[FloatArray, FloatArray]:
    """Return the prior mean and covariance of θ."""
    return _PRIOR_MEAN.copy(), np.diag(_PRIOR_VARIANCE)


def decay_posterior(mean: FloatArray, covariance: FloatArray) -> None:
    """Halve the weight of all labels in the posterior, and keep the weight of the prior."""
    covariance *= 2
    priors = zip(np.eye(INPUT_COUNT), _PRIOR_MEAN, _PRIOR_VARIANCE, strict=True)
    for unit_vector, prior_mean, prior_variance in priors:
        precision, shift = 0.5 / prior_variance, 0.5 * prior_mean / prior_variance
        update_posterior(mean, covariance, unit_vector, precision, shift)


@kernel
def reset_zero_variances(covariance: FloatArray) -> None:
    """Give each coefficient with zero variance its prior variance, so that it can be learned.

    A migrated model file fixes new coefficients at zero, so that its predictions are unchanged.
    """
    for index in range(INPUT_COUNT):
        if covariance[index, index] == 0:
            covariance[index, index] = _PRIOR_VARIANCE[index]


@kernel
def compute_log_odds(
    mean: FloatArray, covariance: FloatArray, inputs: FloatArray, variance_inflation: float
) -> tuple[float, float]:
    """Return the log-odds of spam, and the factor by which the variance of θ has shrunk them."""
    score, variance, _ = _project_posterior(mean, covariance, inputs)
    shrinkage = _compute_shrinkage(variance_inflation * variance)
    return shrinkage * score, shrinkage


@kernel
def compute_likelihood_update(
    mean: FloatArray,
    covariance: FloatArray,
    inputs: FloatArray,
    is_spam: bool,
    label_confidence: float,
) -> tuple[float, float]:
    """Return the precision and shift of a label that is correct with `label_confidence`."""
    score, variance, _ = _project_posterior(mean, covariance, inputs)
    shrinkage = _compute_shrinkage(variance)
    probability = compute_sigmoid(shrinkage * score)
    gradient = shrinkage * ((label_confidence if is_spam else 1 - label_confidence) - probability)
    curvature = label_confidence * shrinkage**2 * probability * (1 - probability)
    variance_ratio = 1 - curvature * variance
    return curvature / variance_ratio, (gradient + curvature * score) / variance_ratio


@kernel
def update_posterior(
    mean: FloatArray, covariance: FloatArray, inputs: FloatArray, precision: float, shift: float
) -> None:
    """Multiply the posterior by exp(shift·a − precision·a²/2), in place."""
    score, variance, direction = _project_posterior(mean, covariance, inputs)
    step = (shift - precision * score) / (1 + precision * variance)
    gain = precision / (1 + precision * variance)
    for row in range(INPUT_COUNT):
        mean[row] += step * direction[row]
        for column in range(INPUT_COUNT):
            covariance[row, column] -= gain * (direction[row] * direction[column])


@kernel
def compute_sigmoid(log_odds: float) -> float:
    """Return the probability that has `log_odds`."""
    return 1 / (1 + math.exp(min(-log_odds, 700.0)))


@kernel
def _project_posterior(
    mean: FloatArray, covariance: FloatArray, inputs: FloatArray
) -> tuple[float, float, FloatArray]:
    """Return the mean and the variance of θ·inputs, and its covariance with θ."""
    direction = np.zeros(INPUT_COUNT)
    for row in range(INPUT_COUNT):
        for column in range(INPUT_COUNT):
            direction[column] += inputs[row] * covariance[row, column]
    score = variance = 0.0
    for row in range(INPUT_COUNT):
        score += mean[row] * inputs[row]
        variance += direction[row] * inputs[row]
    return score, variance, direction


@kernel
def _compute_shrinkage(variance: float) -> float:
    """Return κ such that E[sigmoid(a)] ≈ sigmoid(κ·E[a]), for a Gaussian a with `variance`."""
    return 1 / math.sqrt(1 + math.pi / 8 * variance)
