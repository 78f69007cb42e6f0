"""Hash the words and character n-grams of a message directly from its UTF-8.

A message yields one set of tokens for each token group. Saved models hold the hashes, so any change
to them needs a migration.

Each `scan_*` kernel reads `text[offset:end]`, fills `buffer` from its start, and returns the number
of tokens. `buffer` needs one record for each byte read, plus one. The loops select by arithmetic
where they can, because branches on text are badly predicted.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..jit import ZERO, IntArray, Unsigned, kernel
from .characters import (
    INVISIBLE,
    JOINER,
    LOWERCASE_SHAPE,
    SYLLABLE,
    align_to_character,
    decode_character,
    fold_character,
    get_character_shape,
    is_han_or_hangul,
)
from .hashed_counts import KeyArray, is_collision

#: The token groups. A group's index seeds its hashes.
HEADER_WORDS = 0
HEADER_PAIRS = 1
HEADER_SHAPES = 2
WORDS = 3
PAIRS = 4
NGRAMS = 5
SHAPES = 6
MARKUP = 7
GROUP_COUNT = 8
#: The name of each token group in a model file, by index.
STORED_GROUP_NAMES = (
    *("header words", "header pairs", "header shapes"),
    *("words", "pairs", "grams", "shapes", "markup"),
)

#: Byte offsets into a message's text.
type OffsetArray = NDArray[np.uint32]
#: Records of `TOKEN_DTYPE`.
type TokenBuffer = NDArray[Any]
#: A token's hash, and the offset of its first word or of its last character.
TOKEN_DTYPE = np.dtype([("key", "u4"), ("offset", "u4")], align=True)

#: N-grams come only from the most informative bytes: these many at the start and at the end. Words
#: and pairs cover the middle at a fraction of the cost.
NGRAM_SCAN_LIMIT_BYTES = (200, 100)
SHAPE_SCAN_LIMIT_BYTES = (1000, 1000)
HEADER_SHAPE_SCAN_LIMIT_BYTES = (0, 400)  # the last headers are the ones that the sender wrote

#: Once a group has this many distinct tokens, its scan skips to the last `CHUNK_BYTES`.
MAX_DISTINCT_TOKENS = 2**15
#: Text is scanned in chunks of this size, which bounds the memory for a text of any length.
CHUNK_BYTES = 2**15
#: 2⁶⁴ divided by the golden ratio, for multiplicative hashing.
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

_MAX_CHARACTER_BYTES = 4  # a chunk is extended to the end of its last character
_MAX_WORDS_PER_GROUP = MAX_DISTINCT_TOKENS + 2 * (CHUNK_BYTES + _MAX_CHARACTER_BYTES)
_MAX_NGRAM_COUNT = sum(
    NGRAM_SCAN_LIMIT_BYTES + SHAPE_SCAN_LIMIT_BYTES + HEADER_SHAPE_SCAN_LIMIT_BYTES
)
_KEY_BITS = np.uint64(32)  # a key is the upper half of a product, which is the better mixed
_NEWLINE, _COLON = b"\n:"
_UINT32 = np.dtype(np.uint32)
_INT64 = np.dtype(np.int64)


@dataclass(slots=True)
class NormalizedMessage:
    """A message as valid UTF-8: header lines of the form `name:value`, the body, then markup."""

    text: bytes
    body_start: int
    markup_start: int


class TokenizedMessage:
    """The distinct tokens of a message, ordered by group.

    Attributes
    ----------
    message
        The message that was tokenized.
    keys
        The hash of each token.
    offsets
        The offset of each token in `message.text`.
    group_bounds
        The tokens of group g are those from `group_bounds[g]` up to `group_bounds[g + 1]`.
    fingerprint
        A hash of all the keys.
    """

    __slots__ = ("fingerprint", "group_bounds", "keys", "message", "offsets")

    def __init__(self, message: NormalizedMessage) -> None:
        self.message = message
        text = message.text
        capacity = min(2 * len(text), 5 * _MAX_WORDS_PER_GROUP) + _MAX_NGRAM_COUNT + 1
        keys, offsets = np.empty(capacity, _UINT32), np.empty(capacity, _UINT32)
        self.group_bounds = np.empty(GROUP_COUNT + 1, _INT64)
        token_count, self.fingerprint = _tokenize_text(
            text, message.body_start, message.markup_start, keys, offsets, self.group_bounds
        )
        self.keys, self.offsets = keys[:token_count], offsets[:token_count]

    def get_group_slice(self, group: int) -> slice:
        """Return the slice of `keys` and `offsets` that holds `group`."""
        return slice(self.group_bounds[group], self.group_bounds[group + 1])


@kernel
def _tokenize_text(
    text: bytes,
    body_start: int,
    markup_start: int,
    keys: KeyArray,
    offsets: OffsetArray,
    group_bounds: IntArray,
) -> tuple[int, int]:
    """Fill `keys`, `offsets` and `group_bounds`. Return the token count and the fingerprint."""
    buffer = np.empty(min(len(text), CHUNK_BYTES) + _MAX_CHARACTER_BYTES, TOKEN_DTYPE)
    set_storage = np.empty(_compute_set_size(len(text)), np.uint32)
    group_bounds[0] = token_count = scanned_count = ZERO
    for group in range(GROUP_COUNT):
        offset = 0 if group < WORDS else body_start if group < MARKUP else markup_start
        end = body_start if group < WORDS else markup_start if group < MARKUP else len(text)
        is_single_chunk, seen_keys = end - offset <= CHUNK_BYTES, set_storage[:0]
        while offset < end:
            chunk_end, is_pair_group = end, group in (HEADER_PAIRS, PAIRS)
            if group == NGRAMS:
                scanned_count = scan_ngrams(text, offset, end, buffer)
            elif group in (HEADER_SHAPES, SHAPES):
                scanned_count = scan_shapes(text, offset, end, group, buffer)
            else:
                chunk_end = align_to_character(text, min(offset + CHUNK_BYTES, end))
                # For a single chunk, the previous group has left its words in `buffer`.
                if not (is_pair_group and is_single_chunk):
                    word_group = group - is_pair_group
                    scanned_count = scan_words(text, offset, chunk_end, word_group, buffer)
                if is_pair_group:
                    scanned_count = _hash_word_pairs(buffer, scanned_count)
            if not len(seen_keys):
                max_count = scanned_count if chunk_end == end else _MAX_WORDS_PER_GROUP
                seen_keys = set_storage[: min(_compute_set_size(max_count), len(set_storage))]
                seen_keys.fill(0)
            token_count = _append_distinct_tokens(
                buffer, scanned_count, seen_keys, keys, offsets, token_count
            )
            if token_count - group_bounds[group] >= MAX_DISTINCT_TOKENS:
                offset = align_to_character(text, max(chunk_end, end - CHUNK_BYTES))
            else:
                offset = chunk_end
        group_bounds[group + 1] = token_count
    fingerprint = 0
    for index in range(token_count):
        fingerprint += np.int64(keys[index]) ** 2  # type: ignore[assignment]
    return token_count, fingerprint


@kernel
def _compute_set_size(token_count: int) -> int:
    """Return a power of two at which a hash set of `token_count` keys is at most a quarter full."""
    size = 16
    while size < 4 * min(token_count, _MAX_WORDS_PER_GROUP):
        size *= 2
    return size


@kernel
def _append_distinct_tokens(
    buffer: TokenBuffer,
    scanned_count: int,
    seen_keys: KeyArray,
    keys: KeyArray,
    offsets: OffsetArray,
    token_count: int,
) -> int:
    """Append the tokens of `buffer` that are new to the hash set `seen_keys`; return the count."""
    mask = Unsigned(len(seen_keys) - 1)
    for index in range(scanned_count):
        key = max(buffer[index].key, np.uint32(1))  # zero marks an empty slot
        slot_index = key & mask
        while is_collision(seen_keys[slot_index], key):
            slot_index = (slot_index + Unsigned(1)) & mask
        keys[Unsigned(token_count)], offsets[Unsigned(token_count)] = key, buffer[index].offset
        token_count += seen_keys[slot_index] == 0
        seen_keys[slot_index] = key
    return token_count


@kernel
def scan_words(text: bytes, offset: int, end: int, group: int, buffer: TokenBuffer) -> int:
    """Hash the words, in lower case.

    In `WORDS`, each symbol is a word. In the other groups, symbols only separate words, and a host
    name is one word. In `HEADER_WORDS`, the header's name also seeds the hash of its words.
    """
    min_word_class, joiner_class = (JOINER, -1) if group == WORDS else (SYLLABLE, JOINER)
    seed = state = group_seed = Unsigned(group + 1) * HASH_MULTIPLIER
    word_count, is_in_word = 0, False
    while offset < end:
        buffer[Unsigned(word_count)].offset = offset  # overwritten unless a word starts here
        code_point, offset = decode_character(text, offset)
        folded = fold_character(code_point)
        if folded == INVISIBLE:
            continue
        if group == HEADER_WORDS and (code_point == _NEWLINE) | (
            (code_point == _COLON) & (seed == group_seed)
        ):
            seed = group_seed if code_point == _NEWLINE else state * HASH_MULTIPLIER
        is_alphanumeric = folded > SYLLABLE
        continues_word = is_in_word & (is_alphanumeric | (folded == joiner_class))
        starts_word = (folded >= min_word_class) & (not continues_word)
        state = seed ^ (seed ^ state) * Unsigned(continues_word)
        hashed_value = Unsigned(code_point + (folded - code_point) * is_alphanumeric)
        state = (state ^ hashed_value) * HASH_MULTIPLIER
        buffer[Unsigned(word_count - continues_word)].key = state >> _KEY_BITS
        word_count += starts_word
        is_in_word = continues_word | is_alphanumeric
    return word_count


@kernel
def _hash_word_pairs(buffer: TokenBuffer, word_count: int) -> int:
    """Replace each word's key with the hash of it and the next word. Return the pair count."""
    for index in range(word_count - 1):
        pair = Unsigned(buffer[index].key) << _KEY_BITS | Unsigned(buffer[index + 1].key)
        buffer[index].key = pair * HASH_MULTIPLIER >> _KEY_BITS
    return max(word_count - 1, 0)


@kernel
def scan_ngrams(text: bytes, offset: int, end: int, buffer: TokenBuffer) -> int:
    """Hash the character 4-grams near both ends, skipping Han and Hangul, which pairs cover."""
    prefix_size, suffix_size = NGRAM_SCAN_LIMIT_BYTES
    character_count = ZERO
    for segment_end in (min(offset + prefix_size, end), end):
        while offset < segment_end:
            token = buffer[Unsigned(character_count)]
            token.offset = offset
            code_point, offset = decode_character(text, offset)
            token.key = code_point
            character_count += not is_han_or_hangul(code_point)
        offset = align_to_character(text, max(offset, end - suffix_size))
    return _hash_ngrams(buffer, character_count, 4, NGRAMS)


@kernel
def scan_shapes(text: bytes, offset: int, end: int, group: int, buffer: TokenBuffer) -> int:
    """Hash the n-grams of character shapes near both ends: n = 5, or n = 8 in the headers.

    A run of letters with the same shape is shortened to two, or to one in the headers.
    """
    n, (prefix_size, suffix_size) = (
        (5, SHAPE_SCAN_LIMIT_BYTES) if group == SHAPES else (8, HEADER_SHAPE_SCAN_LIMIT_BYTES)
    )
    shape_count = last_shape = second_last_shape = ZERO
    for segment_end in (min(offset + prefix_size, end), end):
        while offset < segment_end:
            token = buffer[Unsigned(shape_count)]
            token.offset = offset
            code_point, offset = decode_character(text, offset)
            token.key = shape = get_character_shape(code_point)
            is_repeat = (shape == last_shape) & ((shape == second_last_shape) | (group != SHAPES))
            shape_count += not (is_repeat & (shape <= LOWERCASE_SHAPE))
            second_last_shape, last_shape = last_shape, shape
        offset = align_to_character(text, max(offset, end - suffix_size))
    return _hash_ngrams(buffer, shape_count, n, group)


@kernel
def _hash_ngrams(buffer: TokenBuffer, token_count: int, n: int, group: int) -> int:
    """Replace each key, a code point or a shape, with the hash of the n-gram that ends there."""
    shift = Unsigned(-(-64 // n))  # n shifts move a value out of the 64-bit window
    window, seed = Unsigned(0), Unsigned(group + 1) * HASH_MULTIPLIER
    for index in range(token_count):
        window = window << shift ^ Unsigned(buffer[index].key)
        buffer[index].key = (window ^ seed) * HASH_MULTIPLIER >> _KEY_BITS
    return token_count
