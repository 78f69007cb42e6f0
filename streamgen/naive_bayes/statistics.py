"""The sufficient statistic of naive Bayes: a bounded vocabulary and its count table."""

from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np

from ..core.batches import convert_to_list
from ..core.class_weights import ROUNDING_TOLERANCE, ClassWeights, add_class_weight, add_weight
from ..core.interrupts import defer_sigint
from ..core.statistic import (
    SAMPLE_INDEX,
    LearnArguments,
    UnlearnError,
    UnlearnPrecision,
    read_label_and_weight,
)
from ..core.validation import FeatureName, format_value
from ..jit import FloatArray, IntArray
from ..persistence.state import ModelState, StateDict, restore_arrays
from . import count_table, vectorizer
from .count_table import CountTable
from .vectorizer import FAST_PATH_TYPES, IndexedBatch, TokenBatch
from .vocabulary import Vocabulary

#: The maximum number of counts (tokens × classes) in a model: 1 GB. Above it, tokens are evicted.
MAX_TABLE_CELLS = 125_000_000
# Eviction frees a quarter of the vocabulary, so that new tokens have time to accumulate counts.
_RETAINED_FRACTION = 0.75
# The approximate relative rounding error of a subtraction from a total.
_RELATIVE_ERROR = 1e-15
# A total below this fraction of `peak_count` has lost significant digits. A window then refits.
_PRECISION_LOSS_FRACTION = 1e-5
# A batch with up to this many distinct tokens is never split.
_MAX_UNSPLIT_TOKENS = 4096


class CountStatistic:
    """The `core.statistic.Statistic` of naive Bayes. That protocol documents the shared methods."""

    class_weights: ClassWeights
    _token_limit: int  # `max_tokens`, or less if the table would exceed `MAX_TABLE_CELLS`
    _value_type: ClassVar[int] = vectorizer.COUNT_VALUES

    def __init__(self, max_tokens: int, half_life: float) -> None:
        self.max_tokens = max_tokens
        self.vocabulary = Vocabulary()
        self._set_class_weights(ClassWeights.create_empty(0, half_life))
        self.table = CountTable.create_empty(0, 0)
        self.has_evicted = False
        self.peak_count = 0.0  # the largest weighted count that has been subtracted
        # The arguments of the kernels on the fast path.
        self.sample_buffer = vectorizer.create_sample_buffer()
        self._class_buffer = np.zeros(1, np.int64)
        self._weight_buffer = np.zeros(1)

    @property
    def names(self) -> Collection[FeatureName]:
        return self.vocabulary.rows

    def read_one(self, x: Any, learning: bool) -> TokenBatch:
        return vectorizer.read_count_sample(x)

    def read_fast_path(self, x: Any) -> int:
        """Read `x` into `sample_buffer`; return its token count, or −1 if it needs `read_one`."""
        if type(x) not in FAST_PATH_TYPES:
            return -1
        return vectorizer.read_fast_path(
            x, self._value_type, self.vocabulary.rows, self.sample_buffer
        )

    def read_many(self, X: Any, learning: bool) -> TokenBatch:
        return vectorizer.read_count_batch(X)

    def count_samples(self, batch: TokenBatch) -> int:
        return len(batch.offsets) - 1

    def select_rows(self, batch: TokenBatch, rows: IntArray) -> TokenBatch:
        return batch.select_rows(rows)

    def convert_to_dicts(self, batch: TokenBatch) -> list[dict[FeatureName, Any]]:
        tokens, samples = convert_to_list(batch.tokens), []
        for start, stop in pairwise(batch.offsets):
            sample: dict[FeatureName, float] = {}
            for column, value in zip(
                batch.columns[start:stop].tolist(), batch.values[start:stop].tolist(), strict=True
            ):
                if value:
                    sample[tokens[column]] = sample.get(tokens[column], 0.0) + value
            samples.append(sample)
        return samples

    def check_capacity(self, class_count: int, batch: TokenBatch | None = None) -> None:
        """Accept any size, because eviction bounds the table."""

    def reindex_classes(self, classes: IntArray) -> None:
        self._enforce_limit(self._compute_token_limit(len(classes)))
        self._compact_table()
        self._set_class_weights(self.class_weights.reindex_classes(classes))
        self.table = self._trim_table().reindex_classes(classes)
        self._recompute_derived_state()

    def learn_fast_path(self, arguments: LearnArguments) -> int:
        classes, weights, x = self._class_buffer, self._weight_buffer, arguments[SAMPLE_INDEX]
        if read_label_and_weight(arguments, classes, weights) and self._can_use_fast_path(
            self.read_fast_path(x)
        ):
            return self._add_batch(self.sample_buffer, classes, weights, 0, x)
        return 0

    def learn_batch(self, batch: TokenBatch, classes: IntArray, weights: FloatArray) -> None:
        old_sample_count = self.table.sample_count.item()
        try:
            self._learn_with_eviction(batch, classes, weights)
        except KeyboardInterrupt:  # completing a sample here is cheaper than guarding every one
            learned_count = self.table.sample_count.item() - old_sample_count
            self._complete_interrupted_update(batch, classes, weights, learned_count)
            raise

    def unlearn_sample(self, batch: TokenBatch, k: int, weight: float) -> UnlearnPrecision:
        rows = self.vocabulary.find_rows(batch.tokens)
        sample = IndexedBatch(batch.offsets, batch.columns, batch.values, rows)
        if not self.has_evicted:  # eviction discards counts that were learned
            self._check_learned(batch, sample, k, weight)
        self.peak_count = max(self.peak_count, weight * float(batch.values.max(initial=0)))
        add_class_weight(self.class_weights, k, -weight)
        self._subtract_sample(sample, k, weight)
        self._compact_table()
        is_imprecise = (
            self.class_weights.counts[k] > 0
            and self.table.group_totals[:, k].sum() < _PRECISION_LOSS_FRACTION * self.peak_count
        )
        return UnlearnPrecision.PRECISION_LOST if is_imprecise else UnlearnPrecision.EXACT

    def merge_from(self, other: Self) -> None:
        other_rows = other.table.find_active_rows()
        rows = self._insert_tokens(other.vocabulary.get_tokens(other_rows))
        table = self.table
        table.counts[...] /= self.class_weights.weight_scale
        table.counts[rows] += other.table.counts[other_rows] / other.class_weights.weight_scale
        table.last_added_at[rows] = other.table.last_added_at[other_rows] + table.sample_count
        table.sample_count[0] += other.table.sample_count[0]
        self.class_weights = self.class_weights.merge_with(other.class_weights)
        self.has_evicted |= other.has_evicted
        self.peak_count = max(self.peak_count, other.peak_count)
        self._recompute_derived_state()
        self._enforce_limit(self._token_limit)
        self._compact_table()

    def get_state(self) -> ModelState:
        statistics = {
            "tokens": list(self.vocabulary.rows),
            "evicted": self.has_evicted,
            "peak": self.peak_count,
            **self._get_saved_arrays(),
        }
        return ModelState(statistics, self._get_cache())

    def restore_state(
        self, class_count: int, statistics: StateDict, cache: StateDict | None
    ) -> None:
        self.vocabulary = Vocabulary(statistics["tokens"])
        half_life = self.class_weights.half_life
        self._set_class_weights(ClassWeights.create_empty(class_count, half_life))
        self.table = CountTable.create_empty(len(self.vocabulary.rows), class_count)
        restore_arrays(self._get_saved_arrays(), statistics)
        self.has_evicted = bool(statistics["evicted"])
        self.peak_count = float(statistics["peak"])
        if cache is None:
            self._recompute_derived_state()
        else:
            self._restore_cache(cache)

    def _get_saved_arrays(self) -> StateDict:
        return {
            "tally": self.class_weights.get_saved_arrays(),
            **self._trim_table().get_saved_arrays(),
        }

    def _get_cache(self) -> StateDict:
        return self.table.get_cached_arrays()

    def _restore_cache(self, cache: StateDict) -> None:
        restore_arrays(self.table.get_cached_arrays(), cache)

    def _trim_table(self) -> CountTable:
        """Return a view of the table without its spare rows."""
        return self.table.select_rows(slice(len(self.vocabulary.rows)))

    def _learn_with_eviction(
        self, batch: TokenBatch, classes: IntArray, weights: FloatArray
    ) -> None:
        """Add `batch`, evicting tokens after each sample that exceeds the token limit."""
        token_limit = self._token_limit
        token_count = min(len(batch.tokens), len(batch.values))
        if len(classes) > 1 and token_count > max(2 * token_limit, _MAX_UNSPLIT_TOKENS):
            for half in np.array_split(np.arange(len(classes)), 2):  # keeps the table bounded
                self._learn_with_eviction(batch.select_rows(half), classes[half], weights[half])
            return
        rows = self._insert_tokens(batch.tokens)
        indexed_batch, start = IndexedBatch(batch.offsets, batch.columns, batch.values, rows), 0
        while start < len(classes):
            start = self._add_batch(indexed_batch, classes, weights, start)
            if len(self.vocabulary.rows) > token_limit:
                self._enforce_limit(token_limit)
        self._compact_table()

    @defer_sigint
    def _complete_interrupted_update(
        self, batch: TokenBatch, classes: IntArray, weights: FloatArray, learned_count: int
    ) -> None:
        """Finish learning a sample after SIGINT. Every step but adding its counts is idempotent."""
        if not learned_count:
            self._learn_with_eviction(batch, classes, weights)
        self._enforce_limit(self._token_limit)
        self._compact_table()

    def _can_use_fast_path(self, token_count: int) -> bool:
        """Return whether a kernel can learn `sample_buffer`, given `read_fast_path`'s result."""
        return token_count >= 0

    def _insert_tokens(self, tokens: Sequence[FeatureName] | IntArray) -> IntArray:
        """Return the row of each of `tokens`, allocating empty rows for the new ones."""
        known_count = len(self.vocabulary.rows)
        if known_count + len(tokens) > len(self.table.counts):
            spare_row_count = len(tokens) + known_count // 4
            self.table = self.table.select_rows(slice(known_count), spare_row_count)
        return self.vocabulary.find_rows(tokens, insert=True)

    def _add_batch(
        self, batch: IndexedBatch, classes: IntArray, weights: FloatArray, start: int, x: Any = None
    ) -> int:
        """Call the kernel `count_table.add_batch`, and return its result."""
        return count_table.add_batch(
            self.class_weights,
            self.table,
            batch,
            classes,
            weights,
            start,
            self._token_limit,
            self.vocabulary.rows,
            x,
        )

    def _subtract_sample(self, sample: IndexedBatch, k: int, weight: float) -> None:
        tolerance = _RELATIVE_ERROR * self.peak_count
        count_table.subtract_sample(self.table, sample, k, weight, tolerance)

    def _check_learned(
        self, batch: TokenBatch, sample: IndexedBatch, k: int, weight: float
    ) -> None:
        """Raise `UnlearnError` if the counts show that class `k` has not learned `sample`."""
        tolerance = _RELATIVE_ERROR * self.peak_count
        column = count_table.find_insufficient_count(self.table, sample, k, weight, tolerance)
        if column >= 0:
            raise UnlearnError(
                f"the weighted count of {format_value(batch.tokens[column])}, "
                f"{weight * sample.values[column]:g}, exceeds the count that its class has learned"
            )
        if add_weight(self.class_weights.counts[k], -weight) == 0:
            class_total = self.table.group_totals[:, k].sum()
            remainder = class_total - weight * batch.values.sum()
            if remainder > ROUNDING_TOLERANCE * max(self.peak_count, class_total):
                raise UnlearnError(
                    f"w={weight:g} would empty its class, but token counts that total "
                    f"{remainder:g} would remain"
                )

    def _set_class_weights(self, class_weights: ClassWeights) -> None:
        self.class_weights = class_weights
        self._token_limit = self._compute_token_limit(len(class_weights.counts))

    def _compute_token_limit(self, class_count: int) -> int:
        return min(self.max_tokens, MAX_TABLE_CELLS // max(class_count, 1))

    def _enforce_limit(self, token_limit: int) -> None:
        if self.table.active_count[0] > token_limit:
            self._evict_tokens(max(int(token_limit * _RETAINED_FRACTION), 1))

    @defer_sigint
    def _evict_tokens(self, max_retained: int) -> None:
        count_table.evict_tokens(self.table, max_retained)
        self.has_evicted = True
        self._recompute_derived_state()

    def _recompute_derived_state(self) -> None:
        """Recompute everything that is derived from the counts."""
        count_table.recompute_totals(self.table, 1.0)

    def _compact_table(self) -> None:
        """Drop the inactive tokens once they are a fifth of the vocabulary."""
        active_count = self.table.active_count.item()
        if len(self.vocabulary.rows) > active_count + active_count // 4 + 64:
            self._retain_rows(self.table.find_active_rows())

    @defer_sigint
    def _retain_rows(self, rows: IntArray) -> None:
        self.vocabulary = Vocabulary(self.vocabulary.get_tokens(rows))
        self.table = self.table.select_rows(rows)
        self._recompute_derived_state()
