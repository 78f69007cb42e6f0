"""A small table of the most discriminative words, with the text that the count table lacks."""

import numpy as np

from ..jit import FloatArray, IntArray, kernel
from ..persistence.state import StateDict
from ..text.hashed_counts import KeyArray, SlotArray, find_slot, get_counts
from ..text.token_names import format_token_name
from ..text.tokenizer import (
    GROUP_COUNT,
    HEADER_WORDS,
    MARKUP,
    STORED_GROUP_NAMES,
    WORDS,
    TokenizedMessage,
)
from .features import compute_count_scales, compute_log_ratios

_BUCKET_COUNT = 1024
# The likelihood ratio that a word needs after the first labels. It excludes words seen only once.
_MIN_LIKELIHOOD_RATIO = 25.0
_WORD_GROUPS = (HEADER_WORDS, WORDS, MARKUP)


class TopTokenTable:
    """A hash table in which each bucket holds the most discriminative word that hashes to it."""

    def __init__(self) -> None:
        self._keys = np.zeros(_BUCKET_COUNT, np.uint32)
        self._groups = np.zeros(_BUCKET_COUNT, np.int64)
        self._names_by_bucket: dict[int, str] = {}

    def add_candidates(
        self, tokens: TokenizedMessage, slots: SlotArray, totals: FloatArray, label_count: int
    ) -> None:
        """Store each word of a message that is more discriminative than the one in its bucket."""
        min_ratio = min(1.0 + label_count / 2, _MIN_LIKELIHOOD_RATIO)
        replacements = _replace_weaker_tokens(
            slots, totals, tokens.keys, tokens.group_bounds, min_ratio, self._keys, self._groups
        )
        text = tokens.message.text
        for index, group in replacements.tolist():
            name = format_token_name(text, group, tokens.offsets.item(index))
            self._names_by_bucket[tokens.keys.item(index) % _BUCKET_COUNT] = name

    def remove_uncounted_tokens(self, slots: SlotArray) -> None:
        """Remove the words whose counts in `slots` are both zero."""
        is_uncounted = (self._keys != 0) & ~get_counts(slots, self._keys).any(axis=0)
        for bucket in np.flatnonzero(is_uncounted):
            self._keys[bucket] = self._groups[bucket] = 0
            del self._names_by_bucket[int(bucket)]

    def compute_log_ratios(self, slots: SlotArray, totals: FloatArray) -> dict[str, float]:
        """Return the log-likelihood ratio of spam to ham of each word, by name."""
        log_ratios_by_group = [
            compute_log_ratios(slots, totals, self._keys, group) for group in range(GROUP_COUNT)
        ]
        return {
            name: float(log_ratios_by_group[self._groups[bucket]][bucket])
            for bucket, name in sorted(self._names_by_bucket.items())
        }

    def get_state(self) -> StateDict:
        """Return the key, the token group and the name of each word, as columns."""
        buckets = sorted(self._names_by_bucket)
        return {
            "key": self._keys[buckets],
            "view": [STORED_GROUP_NAMES[group] for group in self._groups[buckets]],
            "name": [self._names_by_bucket[bucket] for bucket in buckets],
        }

    def restore_state(self, state: StateDict) -> None:
        """Load the result of `get_state` into an empty table."""
        groups_by_name = {STORED_GROUP_NAMES[group]: group for group in _WORD_GROUPS}
        entries = zip(state["key"].tolist(), state["view"], state["name"], strict=True)
        for key, group_name, name in entries:
            if group_name in groups_by_name:
                bucket = key % _BUCKET_COUNT
                self._keys[bucket], self._groups[bucket] = key, groups_by_name[group_name]
                self._names_by_bucket[bucket] = str(name)


@kernel
def _replace_weaker_tokens(
    slots: SlotArray,
    totals: FloatArray,
    keys: KeyArray,
    group_bounds: IntArray,
    min_ratio: float,
    stored_keys: KeyArray,
    stored_groups: IntArray,
) -> IntArray:
    """Store each word whose likelihood ratio exceeds `min_ratio` and that of its bucket's word.

    Return a row for each replacement: the word's index in `keys`, and its group.
    """
    replacements, replacement_count = np.empty((len(keys), 2), np.int64), 0
    for group in _WORD_GROUPS:
        for index in range(group_bounds[group], group_bounds[group + 1]):
            key = keys[index]
            bucket, ratio = key % _BUCKET_COUNT, _compute_strength(slots, totals, key, group)
            if ratio <= min_ratio or stored_keys[bucket] == key:
                continue
            if ratio > _compute_strength(slots, totals, stored_keys[bucket], stored_groups[bucket]):
                stored_keys[bucket], stored_groups[bucket] = key, group
                replacements[replacement_count, 0] = index
                replacements[replacement_count, 1] = group
                replacement_count += 1
    return replacements[:replacement_count]


@kernel
def _compute_strength(slots: SlotArray, totals: FloatArray, key: np.uint32, group: int) -> float:
    """Return a token's likelihood ratio or its reciprocal, whichever is larger."""
    slot = slots[find_slot(slots, key)]
    ham_scale, spam_scale = compute_count_scales(totals, group)
    ratio = (1 + spam_scale * slot.positive_count) / (1 + ham_scale * slot.negative_count)
    return float(max(ratio, 1 / ratio))
