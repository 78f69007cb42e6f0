"""The base class of the naive Bayes models: a log-likelihood that is linear in the token counts."""

import abc
from collections.abc import Iterable
from typing import Any

import numpy as np
from river import base

from ..core.estimator import InputType
from ..core.exact import ExactEstimator
from ..core.explanation import PRIOR, get_top_features
from ..core.priors import FixedPriors
from ..core.validation import FeatureName, Label, check_positive, check_positive_integer
from ..jit import FloatArray, IntArray, kernel
from .statistics import CountStatistic
from .vectorizer import Int32Array, TokenBatch

#: The key of an explanation for all the known tokens that are absent from the sample.
ABSENT_TOKENS = "(absent tokens)"


class NaiveBayes[StatisticT: CountStatistic, SampleT = Any](ExactEstimator[StatisticT, SampleT]):
    """A classifier with log p(x | k) = intercept[k] + Σⱼ xⱼ · coefficient[j, k], over tokens j.

    A subclass implements `_create_statistic`, `_fill_coefficients` and `_draw_sample`, and
    documents the constructor's parameters.
    """

    input_type: InputType = "counts"

    def __init__(
        self,
        alpha: float = 1.0,
        half_life: float | None = None,
        max_tokens: int = 2_000_000,
        fixed_priors: FixedPriors = None,
    ) -> None:
        self._alpha = check_positive("alpha", alpha)
        self.max_tokens = check_positive_integer("max_tokens", max_tokens)
        super().__init__(half_life, fixed_priors)

    @abc.abstractmethod
    def _fill_coefficients(self, rows: IntArray, out: FloatArray) -> None:
        """Set `out[i]` to the coefficients of the token in table row `rows[i]`, by class.

        `out` starts as zeros, and unknown or inactive tokens are skipped. `out[-1]` is an extra row
        for the intercepts.
        """

    @property
    def alpha(self) -> float:
        """The additive smoothing. The counts exclude it, so it can be set at any time."""
        return self._alpha

    @alpha.setter
    def alpha(self, value: float) -> None:
        with self._lock:
            self._set_alpha(check_positive("alpha", value))

    @property
    def vocabulary(self) -> list[FeatureName]:
        """The tokens that have a count above 0."""
        with self._lock:
            return self._statistic.vocabulary.get_tokens(self._statistic.table.find_active_rows())

    def token_counts(self, token: FeatureName) -> dict[Label, float]:
        """Return the count of a token in each class.

        Parameters
        ----------
        token
            A key of the samples or, for `CategoricalNB`, a (feature, category) pair.

        Returns
        -------
        dict
            The weighted count by label, after decay and without smoothing. The counts of an unknown
            token are 0.

        Raises
        ------
        TypeError
            If `token` is not hashable.
        """
        with self._lock:
            row = self._statistic.vocabulary.rows.get(token)
            if row is None:
                return dict.fromkeys(self._class_indices, 0.0)
            counts = self._statistic.table.counts[row] / self._statistic.class_weights.weight_scale
            return dict(zip(self._class_indices, counts.tolist(), strict=True))

    def telling_features(self, n: int = 10) -> dict[Label, list[tuple[FeatureName, float]]]:
        """Return the tokens that most distinguish each class.

        A token's score is the log-odds that one occurrence adds for the class, against the class
        that the token favors next.

        Parameters
        ----------
        n
            The maximum number of tokens for each class.

        Returns
        -------
        dict
            A list of (token, score) pairs by label, in descending order of score. Only positive
            scores are listed, and the lists are empty while there are fewer than two classes.
        """
        with self._lock:
            if len(self._class_indices) < 2:
                return {label: [] for label in self._class_indices}
            active_rows = self._statistic.table.find_active_rows()
            coefficients = self._compute_coefficients(active_rows)[:-1]
            margins = coefficients - np.partition(coefficients, -2, axis=1)[:, -2:-1]
            tokens = self._statistic.vocabulary.get_tokens(active_rows)
            return {
                label: get_top_features(tokens, margins[:, k].clip(0), n)
                for label, k in self._class_indices.items()
            }

    def _set_alpha(self, alpha: float) -> None:
        self._alpha = alpha

    def _compute_coefficients(self, rows: IntArray) -> FloatArray:
        """Return the matrix that `_fill_coefficients` fills for the table rows `rows`."""
        coefficients = np.zeros((len(rows) + 1, len(self._class_indices)))
        self._fill_coefficients(rows, coefficients)
        return coefficients

    def _compute_log_likelihoods(self, batch: TokenBatch) -> tuple[FloatArray, float]:
        rows = self._statistic.vocabulary.find_rows(batch.tokens)
        coefficients = self._compute_coefficients(rows)
        scores = np.empty((len(batch.offsets) - 1, coefficients.shape[1]))
        _score_batch(batch.offsets, batch.columns, batch.values, coefficients, scores)
        return scores, 0.0

    def _score_fast_path(self, x: SampleT) -> FloatArray | None:
        token_count = self._statistic.read_fast_path(x)
        if token_count < 0:
            return None
        offsets, columns, values, table_rows = self._statistic.sample_buffer
        coefficients = self._compute_coefficients(table_rows[:token_count])
        _score_batch(offsets, columns, values, coefficients, self._score_buffer)
        return self._score_buffer

    def _iter_contributions(
        self, x: Any, label: Label, against: Label
    ) -> Iterable[tuple[FeatureName, float]]:
        k, other = self._class_indices[label], self._class_indices[against]
        batch = self._statistic.read_one(x, learning=False)
        rows = self._statistic.vocabulary.find_rows(batch.tokens)
        coefficients = self._compute_coefficients(rows)
        log_odds = coefficients[:, k] - coefficients[:, other]
        yield PRIOR, self._compute_log_prior_odds(k, other)
        if log_odds[-1]:
            yield ABSENT_TOKENS, log_odds[-1]
        for name, contribution in zip(x, (log_odds[:-1] * batch.values).tolist(), strict=True):
            if contribution:
                yield name, contribution

    def _more_tags(self) -> set[str]:
        return {base.tags.POSITIVE_INPUT} if self.input_type == "counts" else set()


@kernel
def _score_batch(
    offsets: IntArray,
    columns: Int32Array,
    values: FloatArray,
    coefficients: FloatArray,
    out: FloatArray,
) -> None:
    """Set `out` to a CSR matrix times `coefficients`, plus the intercepts in their last row.

    Classes are processed in pairs, so that the sums stay in registers.
    """
    class_count = out.shape[1]
    for i in range(len(out)):
        for pair_start in range(0, class_count, 2):
            k, other = np.uint64(pair_start), np.uint64(min(pair_start + 1, class_count - 1))
            first_sum, second_sum = coefficients[-1, k], coefficients[-1, other]
            for entry in range(np.uint64(offsets[i]), np.uint64(offsets[i + 1])):
                column = np.uint32(columns[entry])
                first_sum += values[entry] * coefficients[column, k]
                second_sum += values[entry] * coefficients[column, other]
            out[i, k], out[i, other] = first_sum, second_sum
