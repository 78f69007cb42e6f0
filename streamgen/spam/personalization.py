"""A linear model for each user, on word pairs, of how their labels differ from the shared filter.

Its weights are tokens in the shared count table, with keys salted by the user's hash, so one memory
bound holds for any number of users. A weight is the token's spam count minus its ham count.
"""

import math

import numpy as np

from ..jit import IntArray, kernel
from ..text.hashed_counts import KeyArray, SlotArray, add_counts, find_slot, get_counts
from ..text.tokenizer import HASH_MULTIPLIER, HEADER_PAIRS, PAIRS

#: The user hash of a call without a user.
NO_USER = 0

# Unrelated messages have few pairs in common, and the messages of a mailing list have many.
_PERSONALIZED_GROUPS = (HEADER_PAIRS, PAIRS)
# Increments are multiples of this, so that subtracting one is exact.
_WEIGHT_QUANTUM = 2.0**-14


@kernel
def compute_user_log_odds(
    slots: SlotArray, keys: KeyArray, group_bounds: IntArray, user_hash: int
) -> float:
    """Return the term that the user's model adds to a message's log-odds of spam."""
    if user_hash == NO_USER:
        return 0.0
    # Without this check, a new user's salted keys could collide with other tokens.
    if not slots[find_slot(slots, _create_marker_keys(user_hash)[0])].key:
        return 0.0
    total, nonempty_count = 0.0, 0
    for group in _PERSONALIZED_GROUPS:
        start, end = group_bounds[group], group_bounds[group + 1]
        token_count = end - start
        if token_count:
            counts = get_counts(slots, _salt_keys(keys[start:end], user_hash))
            weight_sum = 0.0
            for index in range(token_count):
                weight_sum += counts[1, index] - counts[0, index]
            total += weight_sum / math.sqrt(token_count)
            nonempty_count += 1
    return total / max(nonempty_count, 1)


@kernel
def update_user_weights(
    slots: SlotArray,
    keys: KeyArray,
    group_bounds: IntArray,
    user_hash: int,
    is_spam: bool,
    step: float,
    scale: float,
    timestamp: int,
    max_new_keys: int,
) -> int:
    """Move a message's user log-odds towards its label by `step`. Return the number of new keys.

    `scale` multiplies each increment after it is quantized: 1 learns, and −2⁻ᵏ unlearns exactly
    after k halvings.
    """
    marker_keys = _create_marker_keys(user_hash)
    new_key_count = add_counts(slots, marker_keys, is_spam, scale, timestamp, max_new_keys)
    for group in _PERSONALIZED_GROUPS:
        start, end = group_bounds[group], group_bounds[group + 1]
        token_count = end - start
        if token_count:
            quantum_count = math.ceil(step / math.sqrt(token_count) / _WEIGHT_QUANTUM)
            amount = scale * _WEIGHT_QUANTUM * quantum_count
            salted_keys = _salt_keys(keys[start:end], user_hash)
            new_key_count += add_counts(
                slots, salted_keys, is_spam, amount, timestamp, max_new_keys - new_key_count
            )
    return new_key_count


@kernel
def _create_marker_keys(user_hash: int) -> KeyArray:
    """Return an array of the one key whose presence shows that the user has weights."""
    return _salt_keys(np.zeros(1, np.uint32), user_hash)


@kernel
def _salt_keys(keys: KeyArray, user_hash: int) -> KeyArray:
    salted_keys = np.empty(len(keys), np.uint32)
    for index in range(len(keys)):
        product = (np.uint64(keys[index]) ^ np.uint64(user_hash)) * HASH_MULTIPLIER
        salted_keys[index] = max(product >> np.uint64(32), np.uint64(1))
    return salted_keys
