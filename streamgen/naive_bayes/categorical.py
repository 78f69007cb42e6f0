"""Categorical naive Bayes, and its statistic of category counts."""

from collections.abc import Collection, Hashable, Sequence
from itertools import compress, filterfalse
from typing import Any

import numpy as np

from ..core import batches
from ..core.interrupts import defer_sigint
from ..core.types import CategoricalSample
from ..core.validation import FeatureName, is_missing
from ..jit import FloatArray, IntArray
from ..persistence.state import StateDict, restore_array
from .base import NaiveBayes
from .count_table import pad_rows
from .multinomial import fill_log_probabilities
from .statistics import CountStatistic
from .vectorizer import CATEGORY_VALUES, TokenBatch, read_category_batch, read_category_sample


class CategoryStatistic(CountStatistic):
    """Counts of (feature, category) tokens, with one group of the count table for each feature."""

    _value_type = CATEGORY_VALUES

    def __init__(self, max_tokens: int, half_life: float) -> None:
        super().__init__(max_tokens, half_life)
        self.feature_groups: dict[FeatureName, int] = {}

    @property
    def names(self) -> Collection[FeatureName]:
        return self.feature_groups

    def read_one(self, x: Any, learning: bool) -> TokenBatch:
        batch = read_category_sample(x)
        if learning and self._has_missing_values(batch):
            return read_category_sample(_drop_missing_values(x))
        return batch

    def read_many(self, X: Any, learning: bool) -> TokenBatch:
        samples = batches.convert_to_dicts(X)
        batch = read_category_batch(samples)
        if learning and self._has_missing_values(batch):
            return read_category_batch(list(map(_drop_missing_values, samples)))
        return batch

    def convert_to_dicts(self, batch: TokenBatch) -> list[dict[FeatureName, Any]]:
        return [dict(list(pair_counts)) for pair_counts in super().convert_to_dicts(batch)]

    def _get_cache(self) -> StateDict:
        group_count = max(len(self.feature_groups), 1)
        return super()._get_cache() | {
            "features": list(self.feature_groups),
            "groups": self.table.groups[: len(self.vocabulary.rows)],
            "totals": self.table.group_totals[:group_count],
            "sizes": self.table.group_sizes[:group_count],
        }

    def _restore_cache(self, cache: StateDict) -> None:
        self.feature_groups = {name: group for group, name in enumerate(cache["features"])}
        self._append_groups(max(len(self.feature_groups) - 1, 0))
        super()._restore_cache(cache)
        groups, group_count = self.table.groups, len(self.table.group_sizes)
        restore_array(groups, cache["groups"])
        if ((groups < 0) | (groups >= group_count)).any():
            raise ValueError(
                f"cache['groups'] must hold group indices from 0 to {group_count - 1}; "
                f"got {groups.min()} to {groups.max()}"
            )

    def _has_missing_values(self, batch: TokenBatch) -> bool:
        """Return whether a category in `batch` is None or NaN. Only an unknown token's can be."""
        unknown_tokens = filterfalse(self.vocabulary.rows.__contains__, batch.tokens)
        # A list hashes every token, so an unhashable one is rejected before any update.
        return any([is_missing(category) for _, category in unknown_tokens])  # noqa: C419

    def _can_use_fast_path(self, token_count: int) -> bool:
        """Require known tokens: a new category may be a missing value, and needs a group."""
        return token_count >= 0 and -1 not in self.sample_buffer.table_rows.data[:token_count]

    def _insert_tokens(self, tokens: Sequence[FeatureName] | IntArray) -> IntArray:
        try:
            return np.fromiter(map(self.vocabulary.rows.__getitem__, tokens), np.int64, len(tokens))
        except KeyError:
            return self._insert_new_tokens(tokens)

    @defer_sigint
    def _insert_new_tokens(self, tokens: Sequence[FeatureName] | IntArray) -> IntArray:
        known_count = len(self.vocabulary.rows)
        rows = super()._insert_tokens(tokens)
        is_new = rows >= known_count
        self._assign_groups(list(compress(tokens, is_new.tolist())), rows[is_new])
        return rows

    def _recompute_derived_state(self) -> None:
        """Also renumber the groups, which drops the features that have no category left."""
        self.feature_groups = {}
        self.table = self.table._replace(
            group_totals=self.table.group_totals[:1], group_sizes=self.table.group_sizes[:1]
        )
        self._assign_groups(list(self.vocabulary.rows), np.arange(len(self.vocabulary.rows)))
        super()._recompute_derived_state()

    def _assign_groups(self, tokens: list[FeatureName], rows: IntArray) -> None:
        """Put the table `rows` of `tokens` in their features' groups, creating groups as needed."""
        groups, table = self.feature_groups, self.table
        table.groups[rows] = [groups.setdefault(feature, len(groups)) for feature, _ in tokens]
        if len(groups) > len(table.group_sizes):
            self._append_groups(len(groups))

    def _append_groups(self, group_count: int) -> None:
        self.table = self.table._replace(
            group_totals=pad_rows(self.table.group_totals, group_count),
            group_sizes=pad_rows(self.table.group_sizes, group_count),
        )


def _drop_missing_values(x: CategoricalSample) -> CategoricalSample:
    return {name: category for name, category in x.items() if not is_missing(category)}


class CategoricalNB(NaiveBayes[CategoryStatistic, CategoricalSample]):
    """Naive Bayes for categorical features.

        log p(x | k) = Σⱼ log p(xⱼ | k),    p(xⱼ = v | k) = (cⱼᵥₖ + α) / (cⱼₖ + α|Vⱼ|)

    cⱼᵥₖ is the weight of the samples of class k in which feature j has category v, and cⱼₖ is its
    sum over v. Vⱼ is the set of categories of feature j learned so far. Predictions ignore
    categories outside Vⱼ.

    A sample is a dict of hashable values by feature name. None and NaN are missing values. The
    tokens of this model are (feature, category) pairs.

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
    >>> model = CategoricalNB()
    >>> model.learn_one({"sky": "clear", "wind": "calm"}, "play")
    >>> model.learn_one({"sky": "rain", "wind": "calm"}, "stay")
    >>> model.predict_one({"sky": "rain", "wind": "gale"})
    'stay'
    """

    kind = "categorical-nb"
    input_type = "categories"

    @property
    def features(self) -> list[FeatureName]:
        """The names of the features that have at least one category."""
        with self._lock:
            groups, group_sizes = self._statistic.feature_groups, self._statistic.table.group_sizes
            return [name for name, group in groups.items() if group_sizes[group]]

    @property
    def gap_shares(self) -> dict[FeatureName, float]:
        """The missing rate by feature: the fraction of the learned weight that lacked it.

        An evicted category counts as missing.
        """
        with self._lock:
            names, statistic = self.features, self._statistic
            groups = [statistic.feature_groups[name] for name in names]
            rates = self._compute_missing_rates(statistic.table.group_totals[groups].sum(axis=1))
            return dict(zip(names, rates.tolist(), strict=True))

    def _create_statistic(self, half_life: float) -> CategoryStatistic:
        return CategoryStatistic(self.max_tokens, half_life)

    def _fill_coefficients(self, rows: IntArray, out: FloatArray) -> None:
        statistic = self._statistic
        fill_log_probabilities(statistic.class_weights, statistic.table, rows, self.alpha, out)

    def _draw_sample(self, k: int, rng: np.random.Generator) -> dict[FeatureName, Hashable]:
        """Draw each feature by the Gumbel-max trick: the largest log φ + Gumbel noise wins."""
        active_rows = self._statistic.table.find_active_rows()
        log_probabilities = self._compute_coefficients(active_rows)[:-1, k]
        scores = log_probabilities + rng.gumbel(size=len(active_rows))
        categories = dict(self._statistic.vocabulary.get_tokens(active_rows[np.argsort(scores)]))
        return {feature: categories[feature] for feature in self.features}
