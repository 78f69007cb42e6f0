"""Split a message's log-odds of spam into contributions, by word and by component."""

import bisect
from typing import NamedTuple

import numpy as np

from ..core.explanation import PRIOR
from ..jit import ZERO, FloatArray, IntArray, Signed, kernel
from ..text.characters import align_to_character
from ..text.hashed_counts import KeyArray, SlotArray
from ..text.token_names import find_header_name, format_token_name
from ..text.tokenizer import (
    GROUP_COUNT,
    HEADER_SHAPES,
    MARKUP,
    NGRAMS,
    SHAPE_SCAN_LIMIT_BYTES,
    SHAPES,
    TOKEN_DTYPE,
    WORDS,
    OffsetArray,
    TokenizedMessage,
    scan_words,
)
from .calibration import VARIANCE_INFLATION, compute_log_odds
from .features import (
    BIAS,
    DEVIATION,
    INPUT_COUNT,
    LENGTH,
    LENGTH_PADDING_TOKENS,
    MEAN_EVIDENCE,
    NOVELTY,
    STRONGEST_TOKEN_SCALE,
    STRONGEST_TOKENS,
    USER_LOG_ODDS,
    compute_log_ratios,
)
from .state import SpamFilterState
from .update import apply_score_floor

# The components of a message, and their public names: the keys of `Explanation.parts`.
_SENDER = 0
_SUBJECT = 1
_TEXT = 2
_MARKUP = 3
_USER = 4
_BASELINE = 5
_COMPONENT_NAMES = (
    *("sender and route", "subject", "text", "markup"),
    *("this user's taste", "prior, length and novelty"),
)

_NEWLINE = ord("\n")


class SpamContributions(NamedTuple):
    """Two decompositions of the same log-odds of spam."""

    #: Pairs of a name and a contribution. A name may occur more than once.
    by_name: list[tuple[str, float]]
    by_component: dict[str, float]


def explain_message(
    state: SpamFilterState,
    tokens: TokenizedMessage,
    user_hash: int,
    has_subject: bool,
    max_names: int | None,
) -> SpamContributions:
    """Return the contributions to a message's log-odds, naming at most `max_names` tokens."""
    state.predict_spam_probability(tokens, user_hash)
    arrays, features = state.arrays, state.arrays.features
    log_odds, shrinkage = compute_log_odds(
        arrays.mean, arrays.covariance, features, VARIANCE_INFLATION
    )
    coefficients = shrinkage * arrays.mean

    # The terms that belong to no token, each with its component and its name.
    message_terms = [
        (_BASELINE, PRIOR, coefficients[BIAS]),
        (_BASELINE, "(length)", coefficients[LENGTH] * features[LENGTH]),
        (_BASELINE, "(novelty)", coefficients[NOVELTY:] @ features[NOVELTY:INPUT_COUNT]),
    ]
    prefix_term, suffix_term = apply_score_floor(log_odds, features)
    if prefix_term:
        message_terms.append((_TEXT, "(opens like spam)", prefix_term))
    if suffix_term:
        message_terms.append((_TEXT, "(ends like spam)", suffix_term))
    if features[USER_LOG_ODDS]:
        message_terms.append((_USER, "(this user's taste)", features[USER_LOG_ODDS]))

    contributions = _compute_token_contributions(
        state.counts.slots, arrays.totals, coefficients, tokens.keys, tokens.group_bounds
    )
    component_sums = _sum_by_component(tokens, contributions, has_subject)
    for component, _, term in message_terms:
        component_sums[component] += term
    return SpamContributions(
        by_name=[
            *((name, float(term)) for _, name, term in message_terms),
            *_name_contributions(tokens, contributions, max_names),
        ],
        by_component={
            _COMPONENT_NAMES[component]: total
            for component, total in enumerate(component_sums.tolist())
            if total or component == _BASELINE
        },
    )


@kernel
def _compute_token_contributions(
    slots: SlotArray,
    totals: FloatArray,
    coefficients: FloatArray,
    keys: KeyArray,
    group_bounds: IntArray,
) -> FloatArray:
    """Return the term that each token adds to the log-odds."""
    contributions, nonempty_count, deviation_sum = np.zeros(len(keys)), 0, 0.0
    for group in range(GROUP_COUNT):
        if group_bounds[group + 1] > group_bounds[group]:
            nonempty_count += 1
            deviation_sum += coefficients[DEVIATION + group]
    for group in range(GROUP_COUNT):
        start, end = group_bounds[group], group_bounds[group + 1]
        if start == end:
            continue
        log_ratios = compute_log_ratios(slots, totals, keys[start:end], group)
        weight = coefficients[MEAN_EVIDENCE] + coefficients[DEVIATION + group]
        weight -= deviation_sum / nonempty_count
        weight /= (end - start + LENGTH_PADDING_TOKENS) * nonempty_count
        max_index = min_index = 0
        for index in range(end - start):
            contributions[start + index] = weight * log_ratios[index]
            max_index = index if log_ratios[index] > log_ratios[max_index] else max_index
            min_index = index if log_ratios[index] < log_ratios[min_index] else min_index
        strongest_weight = coefficients[STRONGEST_TOKENS] / STRONGEST_TOKEN_SCALE / nonempty_count
        contributions[start + max_index] += strongest_weight * max(log_ratios[max_index], 0.0) ** 2
        contributions[start + min_index] -= strongest_weight * min(log_ratios[min_index], 0.0) ** 2
    return contributions


def _sum_by_component(
    tokens: TokenizedMessage, contributions: FloatArray, has_subject: bool
) -> FloatArray:
    """Sum `contributions` by component. The subject is a header, and the body's first line."""
    text, body_start = tokens.message.text, tokens.message.body_start
    header_start = (b"\n" + text[:body_start]).find(b"\nsubject:")
    header_end = text.find(b"\n", header_start) + 1 if header_start >= 0 else 0
    line_end = text.find(b"\n", body_start) if has_subject else 0
    sums = np.zeros(len(_COMPONENT_NAMES))
    _add_to_components(
        contributions, tokens.offsets, tokens.group_bounds, header_start, header_end, line_end, sums
    )
    return sums


@kernel
def _add_to_components(
    contributions: FloatArray,
    offsets: OffsetArray,
    group_bounds: IntArray,
    subject_header_start: int,
    subject_header_end: int,
    subject_line_end: int,
    sums: FloatArray,
) -> None:
    for index in range(len(contributions)):
        if index < group_bounds[WORDS]:
            is_subject = subject_header_start <= offsets[index] < subject_header_end
            component = _SUBJECT if is_subject else _SENDER
        elif index < group_bounds[MARKUP]:
            component = _SUBJECT if offsets[index] < subject_line_end else _TEXT
        else:
            component = _MARKUP
        sums[component] += contributions[index]


def _name_contributions(
    tokens: TokenizedMessage, contributions: FloatArray, max_names: int | None
) -> list[tuple[str, float]]:
    """Merge `contributions` into words, in place, and name the `max_names` largest.

    The limit exists because naming a token takes far longer than scoring it.
    """
    message, offsets, group_bounds = tokens.message, tokens.offsets, tokens.group_bounds
    _merge_header_shapes(message.text, offsets, group_bounds, contributions)
    _merge_ngrams_into_words(
        message.text,
        message.body_start,
        message.markup_start,
        tokens.keys,
        offsets,
        group_bounds,
        contributions,
    )
    indices, remainder = contributions.nonzero()[0], []
    if max_names is not None and len(indices) > max_names:
        ranked = indices[(-abs(contributions[indices])).argpartition(max_names)]
        indices = ranked[:max_names]
        remainder = [("(other words)", float(contributions[ranked[max_names:]].sum()))]
    bounds = group_bounds.tolist()
    columns = indices.tolist(), offsets[indices].tolist(), contributions[indices].tolist()
    return [
        (_format_name(message.text, bisect.bisect(bounds, index) - 1, offset), contribution)
        for index, offset, contribution in zip(*columns, strict=True)
    ] + remainder


def _format_name(text: bytes, group: int, offset: int) -> str:
    if group == HEADER_SHAPES:
        return f"{find_header_name(text, offset)} (layout)"
    return "(layout)" if group in (NGRAMS, SHAPES) else format_token_name(text, group, offset)


@kernel
def _merge_header_shapes(
    text: bytes, offsets: OffsetArray, group_bounds: IntArray, contributions: FloatArray
) -> None:
    """Move the contribution of each header shape token to the first such token on its line."""
    first_index = group_bounds[HEADER_SHAPES]
    for index in range(first_index + 1, group_bounds[HEADER_SHAPES + 1]):
        for offset in range(offsets[index - 1], offsets[index]):
            first_index = index if text[offset] == _NEWLINE else first_index
        if first_index != index:
            contributions[first_index] += contributions[index]
            contributions[index] = 0.0


@kernel
def _merge_ngrams_into_words(
    text: bytes,
    body_start: int,
    markup_start: int,
    keys: KeyArray,
    offsets: OffsetArray,
    group_bounds: IntArray,
    contributions: FloatArray,
) -> None:
    """Move the contribution of each character or shape n-gram to the last word that it overlaps."""
    prefix_size, suffix_size = SHAPE_SCAN_LIMIT_BYTES
    prefix_end = align_to_character(text, min(body_start + prefix_size + suffix_size, markup_start))
    suffix_start = align_to_character(text, max(prefix_end, markup_start - suffix_size))
    words = np.empty(prefix_end - body_start + markup_start - suffix_start + 2, TOKEN_DTYPE)
    word_count = scan_words(text, body_start, prefix_end, ZERO + WORDS, words)
    word_count += scan_words(text, suffix_start, markup_start, ZERO + WORDS, words[word_count:])
    index_table = _build_index_table(keys, group_bounds[WORDS], group_bounds[WORDS + 1])
    for group in (NGRAMS, SHAPES):
        word_index = 0
        for index in range(group_bounds[group], group_bounds[group + 1] if word_count else 0):
            while word_index + 1 < word_count and words[word_index + 1].offset < offsets[index]:
                word_index += 1
            target_index = index_table[_find_index_slot(index_table, keys, words[word_index].key)]
            if target_index >= 0:  # otherwise the scan limit has split the word
                contributions[target_index] += contributions[index]
                contributions[index] = 0.0


@kernel
def _build_index_table(keys: KeyArray, start: int, end: int) -> IntArray:
    """Return a hash table of the indices of the distinct `keys[start:end]`, with -1 for empty."""
    index_table = np.empty(2 * (end - start) + 1, np.int64)
    index_table.fill(-1)
    for index in range(start, end):
        index_table[_find_index_slot(index_table, keys, keys[index])] = index
    return index_table


@kernel
def _find_index_slot(index_table: IntArray, keys: KeyArray, key: np.uint32) -> int:
    """Return the slot of `index_table` that holds the index of `key`, or its empty slot."""
    slot_index: int = Signed(key % np.uint32(len(index_table)))
    while index_table[slot_index] >= 0 and keys[index_table[slot_index]] != key:
        slot_index = slot_index + 1 if slot_index + 1 < len(index_table) else 0
    return slot_index
