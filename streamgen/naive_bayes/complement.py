"""Complement naive Bayes."""

import math
from typing import NoReturn

import numpy as np

from ..core.class_weights import ClassWeights
from ..core.types import NumericSample
from ..jit import FloatArray, IntArray, kernel
from .base import NaiveBayes
from .count_table import CountTable
from .statistics import CountStatistic

_NO_DENSITY_MESSAGE = "ComplementNB does not define p(x); MultinomialNB does"


class ComplementNB(NaiveBayes[CountStatistic, NumericSample]):
    """Complement naive Bayes (Rennie et al., 2003), for token counts with imbalanced classes.

        score(k) = −Σⱼ xⱼ log θⱼₖ,    θⱼₖ = (cⱼ − cⱼₖ + α) / (c − cₖ + α|V|)

    θₖ is the multinomial model of all classes except k. cⱼₖ is the weighted count of token j in
    class k; cⱼ, cₖ and c are its sums over classes, over tokens and over both. V is the vocabulary
    learned so far, and predictions ignore tokens outside it. Probabilities are the softmax of the
    scores. As in scikit-learn, the learned priors are omitted, except while V is empty.

    A sample is a dict of non-negative counts by token. A count of None or NaN means absent. The
    model defines no p(x), so `log_density_one` and `sample` raise `NotImplementedError`.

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
        p(y) by label, or "balanced" for equal priors. None omits the priors.

    Raises
    ------
    ValueError
        If `alpha` or `half_life` is not a positive finite number, `max_tokens` is not a positive
        integer, or `fixed_priors` is invalid.
    TypeError
        If `fixed_priors` is not a mapping, a string or None.

    Examples
    --------
    >>> model = ComplementNB()
    >>> model.learn_one({"goal": 3}, "sport")
    >>> model.learn_one({"vote": 2, "goal": 1}, "politics")
    >>> model.predict_one({"vote": 1})
    'politics'
    """

    kind = "complement-nb"

    def log_density_one(self, x: NumericSample) -> NoReturn:
        """Raise `NotImplementedError`: the scores of this model are not log-likelihoods."""
        raise NotImplementedError(_NO_DENSITY_MESSAGE)

    def _draw_sample(self, k: int, rng: np.random.Generator) -> NoReturn:
        raise NotImplementedError(_NO_DENSITY_MESSAGE)

    def _create_statistic(self, half_life: float) -> CountStatistic:
        return CountStatistic(self.max_tokens, half_life)

    def _fill_coefficients(self, rows: IntArray, out: FloatArray) -> None:
        statistic = self._statistic
        _fill_complement_scores(statistic.class_weights, statistic.table, rows, self.alpha, out)

    def _get_prior_weights(self) -> FloatArray:
        if self.fixed_priors or not self._statistic.table.active_count[0]:
            return super()._get_prior_weights()
        return np.ones(len(self._class_indices))


@kernel
def _fill_complement_scores(
    class_weights: ClassWeights, table: CountTable, rows: IntArray, alpha: float, out: FloatArray
) -> None:
    """Set `out[i, k]` to −log θ of the token in `rows[i]`."""
    counts, last_added_at = table.counts, table.last_added_at
    group_totals, active_count = table.group_totals, table.active_count
    alpha *= 2.0 ** class_weights.log2_scale[0]
    grand_total = group_totals[0].sum()
    for i, row in enumerate(rows):
        if row >= 0 and last_added_at[row] > 0:
            token_total = 0.0
            for k in range(counts.shape[1]):
                token_total += counts[row, k]
            for k in range(counts.shape[1]):
                complement_total = grand_total - group_totals[0, k] + alpha * active_count[0]
                out[i, k] = math.log(complement_total / (token_total - counts[row, k] + alpha))
