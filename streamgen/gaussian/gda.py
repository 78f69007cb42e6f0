"""Gaussian discriminant analysis."""

from collections.abc import Iterable
from typing import get_args

import numpy as np

from ..core.exact import ExactEstimator
from ..core.explanation import PRIOR, get_top_features
from ..core.interrupts import defer_sigint
from ..core.priors import FixedPriors
from ..core.types import NumericSample
from ..core.validation import FeatureName, Label, check_positive, format_value
from ..jit import FloatArray, IntArray
from . import ldl
from .density import UnivariateParameters, compute_univariate_parameters
from .features import FeatureMatrix
from .moments import compute_pooled_moments, compute_standard_scores
from .scatters import copy_matrix
from .statistics import CovarianceType, GaussianStatistic


class GDA(ExactEstimator[GaussianStatistic, NumericSample]):
    """Gaussian discriminant analysis, fitted exactly and incrementally.

    Each class is a multivariate Gaussian, x | y=k ~ N(μₖ, Σₖ), and a prediction is

        p(k | x) ∝ p(k) N(x; μₖ, Σₖ),    Σₖ = (S + R) / m

    where μₖ is the weighted class mean, S is the scatter matrix Σ w (x − μ)(x − μ)ᵀ, m is the
    weight of the samples in S, and R is the diagonal ridge.

    A sample is a dict of numbers by feature name. A feature that is absent, None or NaN is a
    missing value, which predictions marginalize out.

    Parameters
    ----------
    covariance
        "pooled" shares one covariance matrix among all classes (LDA). "per_class" fits one for
        each class (QDA). "diagonal" fits only each class's variances (Gaussian naive Bayes).
    ridge
        The regularization strength: R is `ridge` times each feature's variance. It does not depend
        on units, and its effect decays as 1/m. With 0, predictions are those of the
        maximum-likelihood fit.
    half_life
        The number of later samples after which a sample's weight has halved. None disables decay.
    fixed_priors
        p(y) by label, or "balanced" for equal priors. None uses the class frequencies.

    Raises
    ------
    ValueError
        If `covariance` is unknown, `ridge` is negative, `half_life` is not positive, either number
        is not finite, or `fixed_priors` is invalid.
    TypeError
        If `fixed_priors` is not a mapping, a string or None.

    Examples
    --------
    >>> model = GDA()
    >>> for t, label in [(0, "cold"), (1, "cold"), (10, "warm"), (11, "warm")]:
    ...     model.learn_one({"t": t}, label)
    >>> model.predict_one({"t": 20})
    'warm'
    >>> model.means["warm"], model.covariance_matrix()
    (array([10.5]), array([[0.25]]))
    """

    kind = "gda"
    input_type = "numbers"

    def __init__(
        self,
        covariance: CovarianceType = "pooled",
        ridge: float = 0.1,
        half_life: float | None = None,
        fixed_priors: FixedPriors = None,
    ) -> None:
        if covariance not in get_args(CovarianceType.__value__):
            raise ValueError(
                "covariance must be 'pooled', 'per_class' or 'diagonal'; "
                f"got {format_value(covariance)}"
            )
        self.covariance = covariance
        self._ridge = check_positive("ridge", ridge, or_zero=True)
        super().__init__(half_life, fixed_priors)

    @property
    def ridge(self) -> float:
        """The regularization strength. The statistics exclude it, so it can be set at any time."""
        return self._ridge

    @ridge.setter
    @defer_sigint
    def ridge(self, value: float) -> None:
        with self._lock:
            self._ridge = check_positive("ridge", value, or_zero=True)
            self._statistic.set_ridge(self._ridge)

    @property
    def features(self) -> list[FeatureName]:
        """The feature names, in order of first appearance. Vectors and matrices use this order."""
        return list(self._statistic.features.names)

    @property
    def means(self) -> dict[Label, FloatArray]:
        """μₖ by label. For a feature that a class has never observed, it is the overall mean."""
        with self._lock:
            means = self._compute_univariate_parameters().means.copy()
            return dict(zip(self._class_indices, means, strict=True))

    @property
    def class_means(self) -> dict[Label, dict[FeatureName, float]]:
        """μₖ by label and feature, without the features that a class has never observed."""
        with self._lock:
            moments, names = self._statistic.moments, self.features
            return {
                label: {
                    names[j]: float(moments.means[k, j]) for j in np.flatnonzero(moments.weights[k])
                }
                for label, k in self._class_indices.items()
            }

    @property
    def gap_shares(self) -> dict[FeatureName, float]:
        """The missing rate by feature: the fraction of the learned weight that lacked it."""
        with self._lock:
            rates = self._compute_missing_rates(self._statistic.moments.weights.sum(axis=0))
            return dict(zip(self.features, rates.tolist(), strict=True))

    def covariance_matrix(self, label: Label = None) -> FloatArray:
        """Return the maximum-likelihood (1/m) estimate of the covariance, without the ridge.

        Parameters
        ----------
        label
            The class whose covariance to return. It is optional if `covariance` is "pooled".

        Returns
        -------
        numpy.ndarray
            A symmetric d × d matrix, in the order of `features`.

        Raises
        ------
        ValueError
            If `label` is required and is None, or if the model has not learned it.
        """
        if label is None and self.covariance != "pooled":
            raise ValueError(
                f"covariance={self.covariance!r} has one matrix for each class, so label is "
                "required; got label=None"
            )
        with self._lock:
            k = 0 if label is None else self._get_class_index(label)
            moments = self._statistic.moments
            pooled = compute_pooled_moments(moments)
            if self.covariance == "pooled":
                group, sum_squares, weights = 0, pooled.within, pooled.weights
            else:
                group, is_observed = k, moments.weights[k] > 0
                sum_squares = np.where(
                    is_observed, moments.sum_squared_deviations[k], pooled.within + pooled.between
                )
                weights = np.where(is_observed, moments.weights[k], pooled.weights)
            variances = sum_squares / np.where(weights > 0, weights, 1)
            if self.covariance == "diagonal":
                return np.diag(variances)
            return _build_covariance(copy_matrix(moments.scatters, group), variances)

    def logistic_form(self) -> tuple[FloatArray, float]:
        """Return the coefficients of the logistic regression that equals this model's posterior.

        With the two labels sorted as classes 0 and 1, log p(1 | x) / p(0 | x) = θ·x + θ₀, where

            θ = Σ⁻¹(μ₁ − μ₀),    θ₀ = −½ θ·(μ₁ + μ₀) + log(p(1) / p(0))

        Returns
        -------
        weights : numpy.ndarray
            θ, in the order of `features`. A constant feature has a weight of 0.
        intercept : float
            θ₀.

        Raises
        ------
        ValueError
            If `covariance` is not "pooled", or the model does not have exactly two classes.
        """
        with self._lock:
            if self.covariance != "pooled" or len(self._class_indices) != 2:
                raise ValueError(
                    "logistic_form requires covariance='pooled' and two classes; got "
                    f"covariance={self.covariance!r} and len(classes)={len(self._class_indices)}"
                )
            features = np.flatnonzero(self._statistic.factors.ridges)
            weights = np.zeros(len(self.features))
            weights[features], midpoint = self._compute_discriminant(1, 0, features)
            return weights, self._compute_log_prior_odds(1, 0) - float(weights[features] @ midpoint)

    def telling_features(self, n: int = 10) -> dict[Label, list[tuple[FeatureName, float]]]:
        """Return the features that most distinguish each class.

        A feature's score is (class mean − overall mean) / overall standard deviation.

        Parameters
        ----------
        n
            The maximum number of features for each class.

        Returns
        -------
        dict
            A list of (feature, score) pairs by label, in descending order of absolute score.
        """
        with self._lock:
            scores = compute_standard_scores(self._statistic.moments)
            return {
                label: get_top_features(self.features, scores[k], n)
                for label, k in self._class_indices.items()
            }

    def _create_statistic(self, half_life: float) -> GaussianStatistic:
        return GaussianStatistic(self.covariance, self.ridge, half_life)

    def _compute_log_likelihoods(self, batch: FeatureMatrix) -> tuple[FloatArray, float]:
        scores = np.empty((len(batch.values), len(self._class_indices)))
        return scores, self._statistic.score_rows(batch.values, scores)

    def _score_fast_path(self, x: NumericSample) -> FloatArray | None:
        features = self._statistic.features
        if not features.pack_sample(x):
            return None
        self._statistic.score_rows(features.row_buffer.values, self._score_buffer)
        return self._score_buffer

    def _iter_contributions(
        self, x: NumericSample, label: Label, against: Label
    ) -> Iterable[tuple[FeatureName, float]]:
        k, other = self._class_indices[label], self._class_indices[against]
        row = self._statistic.read_one(x, learning=False).values[0]
        features = np.flatnonzero((self._statistic.factors.ridges > 0) & ~np.isnan(row))
        if self.covariance == "pooled":
            weights, midpoint = self._compute_discriminant(k, other, features)
            terms = weights * (row[features] - midpoint)
        else:
            label_terms = self._compute_log_density_terms(k, row, features)
            terms = label_terms - self._compute_log_density_terms(other, row, features)
        names = self._statistic.features.names
        yield PRIOR, self._compute_log_prior_odds(k, other)
        yield from zip([names[j] for j in features], terms.tolist(), strict=True)

    def _draw_sample(self, k: int, rng: np.random.Generator) -> dict[FeatureName, float]:
        features = np.flatnonzero(self._statistic.factors.ridges)
        upper, variances = self._factor_covariance(k, features)
        noise = rng.normal(0, np.sqrt(variances))
        values = self._compute_univariate_parameters().means[k].copy()
        values[features] += noise if upper is None else noise @ upper
        return dict(zip(self.features, values.tolist(), strict=True))

    def _compute_univariate_parameters(self) -> UnivariateParameters:
        return compute_univariate_parameters(self._statistic.moments, self._statistic.factors)

    def _factor_covariance(
        self, k: int, features: IntArray
    ) -> tuple[FloatArray | None, FloatArray]:
        """Return U and D of the regularized covariance Uᵀ D U of class `k` over `features`.

        U is None for a diagonal covariance.
        """
        group = 0 if self.covariance == "pooled" else k
        scales = self._compute_univariate_parameters().scales[group, features]
        if self.covariance == "diagonal":
            return None, scales**-2
        ridges = self._statistic.factors.ridges[features]
        scatter = copy_matrix(self._statistic.moments.scatters, group)
        upper = (scatter[np.ix_(features, features)] + np.diag(ridges)) / np.outer(scales, scales)
        variances = np.empty(len(features))
        ldl.factor_matrix(upper, variances, ridges / scales**2)
        np.fill_diagonal(upper, 1.0)
        return np.triu(upper), variances

    def _solve_covariance(
        self, k: int, features: IntArray, vector: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return Σₖ⁻¹ `vector` over `features`, and the variances whose product is det Σₖ."""
        upper, variances = self._factor_covariance(k, features)
        if upper is None:
            return vector / variances, variances
        whitened = vector.copy()
        ldl.whiten_vector(upper, whitened)
        return np.asarray(np.linalg.solve(upper, whitened / variances), np.float64), variances

    def _compute_discriminant(
        self, k: int, other: int, features: IntArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return θ = Σ⁻¹(μₖ − μ_other) over `features`, and the midpoint of the two means."""
        means, mean_errors, _ = self._compute_univariate_parameters()
        difference = (means[k] - means[other] + (mean_errors[k] - mean_errors[other]))[features]
        weights, _ = self._solve_covariance(k, features, difference)
        return weights, means[other, features] + difference / 2

    def _compute_log_density_terms(self, k: int, row: FloatArray, features: IntArray) -> FloatArray:
        """Return a term for each of `features`. They sum to log p(row | k), up to a constant."""
        means, mean_errors, _ = self._compute_univariate_parameters()
        deviation = (row - means[k] - mean_errors[k])[features]
        solution, variances = self._solve_covariance(k, features, deviation)
        terms: FloatArray = -0.5 * (deviation * solution + np.log(variances))
        return terms


def _build_covariance(scatter: FloatArray, variances: FloatArray) -> FloatArray:
    """Return the matrix with `variances` and the correlations of the upper triangle `scatter`."""
    diagonal = scatter.diagonal()
    scales = np.sqrt(variances / np.where(diagonal > 0, diagonal, np.inf))
    off_diagonal = np.triu(scatter, 1) * np.outer(scales, scales)
    matrix: FloatArray = off_diagonal + off_diagonal.T + np.diag(variances)
    return matrix
