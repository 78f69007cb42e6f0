"""The features of a message, from a multinomial naive Bayes model of each token group.

A group's evidence is its log-likelihood ratio of spam to ham, divided by its token count plus
`LENGTH_PADDING_TOKENS`. In the count table, spam is the positive class.
"""

import math

import numpy as np
from numpy.typing import NDArray

from ..jit import ZERO, FloatArray, IntArray, Unsigned, kernel
from ..text.hashed_counts import KeyArray, SlotArray, add_counts, get_counts
from ..text.tokenizer import (
    GROUP_COUNT,
    HEADER_PAIRS,
    HEADER_WORDS,
    PAIRS,
    STORED_GROUP_NAMES,
    WORDS,
)

#: Indices into a feature vector. Its first `INPUT_COUNT` values are the calibration's inputs.
BIAS = 0
LENGTH = 1
MEAN_EVIDENCE = 2
STRONGEST_TOKENS = 3
DEVIATION = 4  # the first of one value for each token group
NOVELTY = DEVIATION + GROUP_COUNT  # likewise
INPUT_COUNT = NOVELTY + GROUP_COUNT
PREFIX_SCORE = INPUT_COUNT
SUFFIX_SCORE = INPUT_COUNT + 1
USER_LOG_ODDS = INPUT_COUNT + 2
FEATURE_COUNT = INPUT_COUNT + 3
#: The name of each input in a model file, by index.
STORED_INPUT_NAMES = (
    *("bias", "length", "mean evidence", "strongest tokens"),
    *(f"deviation of {group}" for group in STORED_GROUP_NAMES),
    *(f"novelty of {group}" for group in STORED_GROUP_NAMES),
)

#: Added to a group's token count, so that a few words do not give a confident prediction.
LENGTH_PADDING_TOKENS = 8.0
#: Divides the squared log ratio of the strongest tokens, to match the scale of the other inputs.
STRONGEST_TOKEN_SCALE = 50.0

# The smoothing parameter α. It is small, because a token seen in only one class is informative.
_ALPHA = 0.04
# Added to both class totals, to stabilize their ratio over the first messages.
_PRIOR_TOTAL = 30.0
# These center the novelty and length inputs, to decorrelate them from the bias.
_TYPICAL_NOVELTY = 0.3
_TYPICAL_LENGTH_TOKENS = 300
# The length input is clipped here, so that a sender cannot exploit it with padding.
_MAX_LENGTH_TOKENS = 1500
# The tokens of a longer group are counted with less weight, so that no message dominates.
_FULL_WEIGHT_TOKENS = 100
# A shorter suffix cannot dilute the evidence of the prefix before it.
_MIN_APPENDED_TOKENS = 32
# Replaces `LENGTH_PADDING_TOKENS` for a suffix, since ham often ends in a signature or a footer.
_SUFFIX_PADDING_TOKENS = 32.0
# Increments are multiples of this, so that subtracting one is exact.
_COUNT_QUANTUM = 2.0**-10
# A product of this many likelihoods cannot overflow, so one logarithm serves the whole block.
_BLOCK_TOKENS = 24


@kernel
def compute_features(
    slots: SlotArray, totals: FloatArray, keys: KeyArray, group_bounds: IntArray
) -> FloatArray:
    """Return the feature vector of a message, with `USER_LOG_ODDS` left at zero.

    With m the number of non-empty groups:

    - `MEAN_EVIDENCE` is the mean evidence of those groups.
    - `STRONGEST_TOKENS` measures each group's strongest token for either class, which a mean
      would dilute in a long message.
    - `DEVIATION` is a group's evidence minus the mean, divided by m.
    - `NOVELTY` is a group's centered fraction of unknown tokens, divided by m.
    - `PREFIX_SCORE` is the highest evidence of a prefix of the words and of the pairs that ends
      well before their end, plus the evidence of the headers. `SUFFIX_SCORE` is that of a suffix.
    """
    counts = get_counts(slots, keys)
    nonempty_count = _count_nonempty_groups(group_bounds)
    features = np.zeros(FEATURE_COUNT)
    cumulative_log_ratios = np.empty(len(keys) // _BLOCK_TOKENS + 1)
    for group in range(GROUP_COUNT):
        start, end = group_bounds[group], group_bounds[group + 1]
        if start == end:
            continue
        ham_scale, spam_scale = compute_count_scales(totals, group)
        log_ratio, unknown_count, block_count = 0.0, 0, ZERO
        max_ratio, min_ratio = _find_extreme_ratios(
            counts[0, start:end], counts[1, start:end], ham_scale, spam_scale
        )
        strength = math.log(max_ratio) ** 2 - math.log(min_ratio) ** 2
        features[STRONGEST_TOKENS] += strength / STRONGEST_TOKEN_SCALE / nonempty_count
        for block_start in range(start, end, _BLOCK_TOKENS):
            ham_likelihood = spam_likelihood = 1.0
            block_end = min(block_start + _BLOCK_TOKENS, end)
            for index in range(Unsigned(block_start), Unsigned(block_end)):
                ham_likelihood *= 1 + ham_scale * counts[0, index]
                spam_likelihood *= 1 + spam_scale * counts[1, index]
                unknown_count += counts[0, index] + counts[1, index] == 0
            log_ratio += math.log(spam_likelihood / ham_likelihood)
            cumulative_log_ratios[block_count] = log_ratio
            block_count += 1
        padded_length = end - start + LENGTH_PADDING_TOKENS
        evidence = log_ratio / padded_length
        if group in (WORDS, PAIRS):
            prefix_score, suffix_score = _score_prefix_and_suffix(
                cumulative_log_ratios[:block_count], end - start
            )
            features[PREFIX_SCORE] += prefix_score
            features[SUFFIX_SCORE] += suffix_score
        elif group in (HEADER_WORDS, HEADER_PAIRS):
            features[PREFIX_SCORE] += evidence
            features[SUFFIX_SCORE] += evidence
        novelty = unknown_count / padded_length - _TYPICAL_NOVELTY
        features[DEVIATION + group] = evidence / nonempty_count
        features[NOVELTY + group] = novelty / nonempty_count
        features[MEAN_EVIDENCE] += features[DEVIATION + group]
    for group in range(GROUP_COUNT):
        if group_bounds[group + 1] > group_bounds[group]:
            features[DEVIATION + group] -= features[MEAN_EVIDENCE] / nonempty_count
    features[BIAS] = 1.0
    if nonempty_count:
        padded_length = min(len(keys), _MAX_LENGTH_TOKENS) + LENGTH_PADDING_TOKENS
        features[LENGTH] = math.log(padded_length / _TYPICAL_LENGTH_TOKENS)
    for input_index in range(INPUT_COUNT):  # the undo log stores the inputs in single precision
        features[input_index] = np.float32(features[input_index])
    return features


@kernel
def _score_prefix_and_suffix(
    cumulative_log_ratios: FloatArray, token_count: int
) -> tuple[float, float]:
    """Return the highest evidence of a prefix and of a suffix, over the splits between blocks."""
    prefix_score = suffix_score = -math.inf
    for block in range(len(cumulative_log_ratios) - 1):
        prefix_length = (block + 1) * _BLOCK_TOKENS
        suffix_length = token_count - prefix_length
        prefix_log_ratio = cumulative_log_ratios[block]
        if suffix_length >= _MIN_APPENDED_TOKENS:
            prefix_evidence = prefix_log_ratio / (prefix_length + LENGTH_PADDING_TOKENS)
            prefix_score = max(prefix_score, prefix_evidence)
        suffix_log_ratio = cumulative_log_ratios[-1] - prefix_log_ratio
        suffix_evidence = suffix_log_ratio / (suffix_length + _SUFFIX_PADDING_TOKENS)
        suffix_score = max(suffix_score, suffix_evidence)
    return prefix_score, suffix_score


@kernel
def _find_extreme_ratios(
    ham_counts: NDArray[np.float32],
    spam_counts: NDArray[np.float32],
    ham_scale: float,
    spam_scale: float,
) -> tuple[np.float32, np.float32]:
    """Return the tokens' highest likelihood ratio, at least 1, and their lowest, at most 1."""
    one, ham_factor, spam_factor = np.float32(1), np.float32(ham_scale), np.float32(spam_scale)
    # Positive floats have the same order as their bits, and a loop over integers can use SIMD.
    max_bits = min_bits = np.float32(1).view(np.int32)
    for index in range(len(ham_counts)):
        ratio = (one + spam_factor * spam_counts[index]) / (one + ham_factor * ham_counts[index])
        bits = np.float32(ratio).view(np.int32)
        max_bits, min_bits = max(max_bits, bits), min(min_bits, bits)
    return np.int32(max_bits).view(np.float32), np.int32(min_bits).view(np.float32)


@kernel
def compute_log_ratios(
    slots: SlotArray, totals: FloatArray, keys: KeyArray, group: int
) -> FloatArray:
    """Return log p(token|spam) / p(token|ham) for each of `keys`, as tokens of `group`."""
    counts = get_counts(slots, keys)
    ham_scale, spam_scale = compute_count_scales(totals, group)
    log_ratios = np.empty(len(keys))
    for index in range(len(keys)):
        ham_likelihood = 1 + ham_scale * counts[0, index]
        spam_likelihood = 1 + spam_scale * counts[1, index]
        log_ratios[index] = math.log(spam_likelihood / ham_likelihood)
    return log_ratios


@kernel
def compute_count_scales(totals: FloatArray, group: int) -> tuple[float, float]:
    """Return 1/α for ham and for spam.

    Each class's α is proportional to its total, so p(token|class) ∝ 1 + count/α with the same
    constant for both classes, and an unknown token favours neither.
    """
    balance = math.sqrt((totals[group, 0] + _PRIOR_TOTAL) / (totals[group, 1] + _PRIOR_TOTAL))
    return 1 / (_ALPHA * balance), balance / _ALPHA


@kernel
def _count_nonempty_groups(group_bounds: IntArray) -> int:
    nonempty_count = 0
    for group in range(GROUP_COUNT):
        nonempty_count += group_bounds[group + 1] > group_bounds[group]
    return nonempty_count


@kernel
def update_token_counts(
    slots: SlotArray,
    totals: FloatArray,
    keys: KeyArray,
    group_bounds: IntArray,
    is_spam: bool,
    weight: float,
    scale: float,
    timestamp: int,
    max_new_keys: int,
) -> int:
    """Add a message to the counts and `totals` with `weight`. Return the number of new keys.

    `scale` multiplies each increment after it is quantized: 1 learns, and −2⁻ᵏ unlearns exactly
    after k halvings.
    """
    new_key_count = 0
    for group in range(GROUP_COUNT):
        start, end = group_bounds[group], group_bounds[group + 1]
        token_count = end - start
        if token_count:
            amount = weight * min(1.0, math.sqrt(_FULL_WEIGHT_TOKENS / token_count))
            amount = scale * _COUNT_QUANTUM * math.ceil(amount / _COUNT_QUANTUM)
            new_key_count += add_counts(
                slots, keys[start:end], is_spam, amount, timestamp, max_new_keys - new_key_count
            )
            class_index = int(is_spam)
            totals[group, class_index] = max(totals[group, class_index] + amount * token_count, 0.0)
    return new_key_count
