"""Multinomial naive Bayes."""

import math
from collections import Counter

import numpy as np

from ..core.class_weights import ClassWeights
from ..core.types import NumericSample
from ..core.validation import FeatureName
from ..jit import FloatArray, IntArray, kernel
from .base import NaiveBayes
from .count_table import CountTable
from .statistics import CountStatistic


class MultinomialNB(NaiveBayes[CountStatistic, NumericSample]):
    """Naive Bayes for token counts, with the multinomial event model.

        log p(x | k) = Σⱼ xⱼ log φⱼₖ,    φⱼₖ = (cⱼₖ + α) / (cₖ + α|V|)

    cⱼₖ is the weighted count of token j in class k, cₖ is the sum of the class's counts, and V is
    the vocabulary learned so far. Predictions ignore tokens outside V.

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
    >>> model = MultinomialNB()
    >>> model.learn_one({"win": 2, "now": 1}, "spam")
    >>> model.learn_one({"lunch": 2, "now": 1}, "ham")
    >>> round(model.predict_proba_one({"win": 1, "unseen": 3})["spam"], 2)
    0.75
    """

    kind = "multinomial-nb"

    def _create_statistic(self, half_life: float) -> CountStatistic:
        return CountStatistic(self.max_tokens, half_life)

    def _fill_coefficients(self, rows: IntArray, out: FloatArray) -> None:
        statistic = self._statistic
        fill_log_probabilities(statistic.class_weights, statistic.table, rows, self.alpha, out)

    def _draw_sample(self, k: int, rng: np.random.Generator) -> dict[FeatureName, int]:
        """Draw tokens from φₖ. Length is not modeled, so it is Poisson with the class's mean."""
        table, class_weight = self._statistic.table, self._statistic.class_weights.weights[k]
        active_rows = table.find_active_rows()
        if not len(active_rows):
            return {}
        mean_length = table.group_totals[0, k] / class_weight if class_weight else 0
        length = max(rng.poisson(mean_length), 1)
        probabilities = np.exp(self._compute_coefficients(active_rows)[:-1, k])
        rows = rng.choice(active_rows, length, p=probabilities)
        return dict(Counter(self._statistic.vocabulary.get_tokens(rows)))


@kernel
def fill_log_probabilities(
    class_weights: ClassWeights, table: CountTable, rows: IntArray, alpha: float, out: FloatArray
) -> None:
    """Set `out[i, k]` to log φ of the token in `rows[i]`, normalized within the token's group."""
    counts, group_totals = table.counts, table.group_totals
    alpha *= 2.0 ** class_weights.log2_scale[0]
    for i, row in enumerate(rows):
        if row >= 0 and table.last_added_at[row] > 0:
            group = table.groups[row]
            for k in range(counts.shape[1]):
                smoothed_total = group_totals[group, k] + alpha * table.group_sizes[group]
                out[i, k] = math.log((counts[row, k] + alpha) / smoothed_total)
