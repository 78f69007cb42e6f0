"""Bernoulli naive Bayes, and its statistic of binary token counts."""

import math
from typing import Any

import numpy as np

from ..core import batches
from ..core.class_weights import ROUNDING_TOLERANCE, ClassWeights
from ..core.interrupts import defer_sigint
from ..core.statistic import UnlearnError
from ..core.types import NumericSample
from ..core.validation import FeatureName, format_value
from ..jit import FloatArray, IntArray, kernel
from ..persistence.state import StateDict, restore_arrays
from .absent_token_sums import (
    FREQUENT_FRACTION,
    AbsentTokenSums,
    compute_log_all_absent,
    rebuild_sums,
    update_after_subtracting,
)
from .base import NaiveBayes
from .count_table import CountTable, add_batch_with_sums
from .statistics import CountStatistic
from .vectorizer import BINARY_VALUES, IndexedBatch, TokenBatch

# Updating the sums for one token costs as much as rebuilding them from this many table cells.
_CELLS_PER_TOKEN_UPDATE = 8


class BinaryCountStatistic(CountStatistic):
    """Document frequencies: a sample adds its weight once to each token that it contains."""

    _value_type = BINARY_VALUES

    def __init__(self, max_tokens: int, half_life: float, alpha: float) -> None:
        super().__init__(max_tokens, half_life)
        self.absent_sums = AbsentTokenSums.create_empty(0, 0, alpha)

    def read_one(self, x: Any, learning: bool) -> TokenBatch:
        return _binarize_counts(super().read_one(x, learning))

    def read_many(self, X: Any, learning: bool) -> TokenBatch:
        return _binarize_counts(super().read_many(batches.sum_duplicate_entries(X), learning))

    def set_alpha(self, alpha: float) -> None:
        """Rebuild `absent_sums` with the smoothing `alpha`."""
        self.absent_sums = self.absent_sums._replace(alpha=alpha)
        self._rebuild_sums()

    def _get_cache(self) -> StateDict:
        sums = self.absent_sums
        frequent_rows = sums.frequent_rows[:, : sums.frequent_counts.max(initial=0)]
        is_used = np.arange(frequent_rows.shape[1]) < sums.frequent_counts[:, None]
        trimmed_sums = sums._replace(frequent_rows=frequent_rows * is_used)
        return super()._get_cache() | trimmed_sums.get_cached_arrays()

    def _restore_cache(self, cache: StateDict) -> None:
        super()._restore_cache(cache)
        self._reset_sums(slot_count=int(cache["lengths"].max(initial=0)))
        restore_arrays(self.absent_sums.get_cached_arrays(), cache)
        rows, row_count = self.absent_sums.frequent_rows, len(self.table.counts)
        if ((rows < 0) | (rows >= row_count)).any():
            raise ValueError(
                f"cache['frequent'] must hold row indices from 0 to {row_count - 1}; "
                f"got {rows.min()} to {rows.max()}"
            )

    def _add_batch(
        self, batch: IndexedBatch, classes: IntArray, weights: FloatArray, start: int, x: Any = None
    ) -> int:
        cell_count = len(self.vocabulary.rows) * len(self.class_weights.weights)
        if len(classes) > 1 and _CELLS_PER_TOKEN_UPDATE * len(batch.values) > cell_count > 0:
            # For a batch this long, one rebuild is cheaper than an update for each sample.
            stop = super()._add_batch(batch, classes, weights, start)
            self._rebuild_sums()
            return stop
        self._reserve_slots()
        return add_batch_with_sums(
            self.class_weights,
            self.table,
            self.absent_sums,
            batch,
            classes,
            weights,
            start,
            self._token_limit,
            self.vocabulary.rows,
            x,
        )

    def _subtract_sample(self, sample: IndexedBatch, k: int, weight: float) -> None:
        self._reserve_slots()
        rows = sample.table_rows[(sample.table_rows >= 0) & (sample.values > 0)]
        old_counts = self.table.counts[rows, k]
        super()._subtract_sample(sample, k, weight)
        n = self.class_weights.weights[k] + self.absent_sums.alpha
        update_after_subtracting(self.absent_sums, self.table.counts, rows, old_counts, k, n)

    def _check_learned(
        self, batch: TokenBatch, sample: IndexedBatch, k: int, weight: float
    ) -> None:
        """Also reject a `sample` that lacks a token whose count would exceed the class weight."""
        super()._check_learned(batch, sample, k, weight)
        sums = self.absent_sums
        remaining_weight = self.class_weights.weights[k] - weight * (1 - ROUNDING_TOLERANCE)
        if remaining_weight < FREQUENT_FRACTION * sums.scales[k]:
            candidate_rows = np.arange(len(self.table.counts))
        else:
            candidate_rows = sums.frequent_rows[k, : sums.frequent_counts[k]]
        max_count = remaining_weight + ROUNDING_TOLERANCE * self.peak_count
        required_rows = candidate_rows[self.table.counts[candidate_rows, k] > max_count]
        if len(required_rows):
            lacking_rows = np.setdiff1d(required_rows, sample.table_rows[sample.values > 0])
            if len(lacking_rows):
                [token] = self.vocabulary.get_tokens(lacking_rows[:1])
                raise UnlearnError(
                    f"x lacks the token {format_value(token)}, which every sample of its class "
                    "contained"
                )

    def _recompute_derived_state(self) -> None:
        super()._recompute_derived_state()
        self._rebuild_sums()

    def _reset_sums(self, slot_count: int) -> None:
        class_count, alpha = len(self.class_weights.weights), self.absent_sums.alpha
        self.absent_sums = AbsentTokenSums.create_empty(class_count, slot_count, alpha)

    def _rebuild_sums(self) -> None:
        self._reset_sums(slot_count=len(self.table.counts))
        alpha = self.absent_sums.alpha * self.class_weights.weight_scale
        for k, class_weight in enumerate(self.class_weights.weights):
            rebuild_sums(self.absent_sums, self.table.counts, k, class_weight + alpha)

    def _reserve_slots(self) -> None:
        """Allocate a slot for every table row to become frequent. Only used slots are resident."""
        old_rows, slot_count = self.absent_sums.frequent_rows, len(self.table.counts)
        if slot_count > old_rows.shape[1]:
            used_count = self.absent_sums.frequent_counts.max(initial=0)
            new_rows = np.zeros((len(old_rows), slot_count), np.int64)
            new_rows[:, :used_count] = old_rows[:, :used_count]
            self.absent_sums = self.absent_sums._replace(frequent_rows=new_rows)


def _binarize_counts(batch: TokenBatch) -> TokenBatch:
    return batch._replace(values=(batch.values > 0).astype(np.float64))


class BernoulliNB(NaiveBayes[BinaryCountStatistic, NumericSample]):
    """Naive Bayes for the presence or absence of tokens, with the Bernoulli event model.

        log p(x | k) = Σⱼ bⱼ log φⱼₖ + (1 − bⱼ) log(1 − φⱼₖ),    φⱼₖ = (cⱼₖ + α) / (mₖ + 2α)

    bⱼ is 1 if the count of token j in x is above 0, and otherwise 0. mₖ is the weight of the
    samples of class k, and cⱼₖ is the weight of those that contain j. The sum is over the whole
    vocabulary learned so far, but its cost is proportional to the length of the sample.
    Predictions ignore tokens outside the vocabulary.

    A sample is a dict of non-negative counts by token. A count of None or NaN means absent.

    Parameters
    ----------
    alpha
        The additive smoothing α. 1 is Laplace smoothing.
    half_life
        The number of later samples after which a sample's weight has halved. None disables decay.
    max_tokens
        The maximum vocabulary size. Up to it, counts are exact. Above it, the least frequent
        quarter of the tokens is evicted.
    fixed_priors
        p(y) by label, or "balanced" for equal priors. None uses the class frequencies.

    Raises
    ------
    ValueError
        If `alpha` or `half_life` is not a positive finite number, `max_tokens` is not a positive
        integer, or `fixed_priors` is invalid.
    TypeError
        If `fixed_priors` is not a mapping, a string or None.

    Examples
    --------
    >>> model = BernoulliNB()
    >>> model.learn_one({"win": 1}, "spam")
    >>> model.learn_one({"lunch": 1}, "ham")
    >>> round(model.predict_proba_one({"win": 5})["spam"], 2)
    0.8
    """

    kind = "bernoulli-nb"

    def _create_statistic(self, half_life: float) -> BinaryCountStatistic:
        return BinaryCountStatistic(self.max_tokens, half_life, self.alpha)

    @defer_sigint
    def _set_alpha(self, alpha: float) -> None:
        super()._set_alpha(alpha)
        self._statistic.set_alpha(alpha)

    def _fill_coefficients(self, rows: IntArray, out: FloatArray) -> None:
        statistic = self._statistic
        _fill_logits(statistic.class_weights, statistic.table, statistic.absent_sums, rows, out)

    def _draw_sample(self, k: int, rng: np.random.Generator) -> dict[FeatureName, int]:
        """Include each token with probability φ, by comparing its logit with logistic noise."""
        active_rows = self._statistic.table.find_active_rows()
        logits = self._compute_coefficients(active_rows)[:-1, k]
        is_present = rng.logistic(size=len(active_rows)) < logits
        return dict.fromkeys(self._statistic.vocabulary.get_tokens(active_rows[is_present]), 1)


@kernel
def _fill_logits(
    class_weights: ClassWeights,
    table: CountTable,
    sums: AbsentTokenSums,
    rows: IntArray,
    out: FloatArray,
) -> None:
    """Set `out[i, k]` to log(φ / (1 − φ)) of the token in `rows[i]`.

    The intercept `out[-1, k]` is Σ log(1 − φ), the log-likelihood of a sample without tokens.
    """
    counts, last_added_at, weights = table.counts, table.last_added_at, class_weights.weights
    weight_scale = 2.0 ** class_weights.log2_scale[0]
    alpha = sums.alpha * weight_scale
    for k in range(len(weights)):
        out[-1, k] = table.active_count[0] * -math.log1p(alpha / (weights[k] + alpha))
        out[-1, k] += compute_log_all_absent(sums, counts, k, weights[k], weight_scale)
    for i, row in enumerate(rows):
        if row >= 0 and last_added_at[row] > 0:
            for k in range(len(weights)):
                absent_weight = max(weights[k] - counts[row, k], 0.0)
                out[i, k] = math.log((counts[row, k] + alpha) / (absent_weight + alpha))
