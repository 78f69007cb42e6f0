import numpy as np
import pytest

from streamgen.spam import calibration
from streamgen.spam.features import BIAS, INPUT_COUNT, MEAN_EVIDENCE


def fit_posterior(label_count):
    rng = np.random.default_rng(0)
    mean, covariance = calibration.create_prior()
    for evidence in rng.normal(0, 0.2, label_count):
        inputs = np.zeros(INPUT_COUNT)
        inputs[[BIAS, MEAN_EVIDENCE]] = 1, evidence
        is_spam = bool(rng.random() < calibration.compute_sigmoid(8 * evidence - 1))
        update = calibration.compute_likelihood_update(mean, covariance, inputs, is_spam, 1.0)
        calibration.update_posterior(mean, covariance, inputs, *update)
    return mean, covariance


def test_posterior_mean_converges_to_true_coefficients():
    assert fit_posterior(20_000)[0][[BIAS, MEAN_EVIDENCE]] == pytest.approx([-1, 8], rel=0.06)


def test_decay_moves_natural_parameters_halfway_to_prior():
    def compute_natural_parameters(mean, covariance):
        return np.column_stack([np.linalg.inv(covariance), np.linalg.solve(covariance, mean)])

    posterior = fit_posterior(500)
    prior_parameters = compute_natural_parameters(*calibration.create_prior())
    expected = (compute_natural_parameters(*posterior) + prior_parameters) / 2
    calibration.decay_posterior(*posterior)
    assert compute_natural_parameters(*posterior) == pytest.approx(expected, abs=1e-9)
