import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamgen.spam.message import normalize_message
from streamgen.text.characters import decode_character
from streamgen.text.token_names import format_token_name
from streamgen.text.tokenizer import (
    CHUNK_BYTES,
    HEADER_WORDS,
    MAX_DISTINCT_TOKENS,
    PAIRS,
    SHAPES,
    WORDS,
    TokenizedMessage,
)
from tests.spam.generated import build_mail


def get_token_keys(x, group):
    tokens = TokenizedMessage(normalize_message(x))
    return tokens.keys[tokens.get_group_slice(group)].tolist()


def get_token_names(x, group):
    tokens = TokenizedMessage(normalize_message(x))
    return [
        format_token_name(tokens.message.text, group, offset)
        for offset in tokens.offsets[tokens.get_group_slice(group)].tolist()
    ]


@given(st.characters(codec="utf-8"))
def test_decode_character_matches_python(character):
    assert decode_character(character.encode(), 0) == (ord(character), len(character.encode()))


@given(st.text("abAB1éÉЖж!. \n", max_size=60))
def test_words_and_pairs_are_deduplicated(text):
    words = re.findall(r"\w+|\S", text.lower())
    assert get_token_names(text, WORDS) == list(dict.fromkeys(words))
    assert len(get_token_keys(text, PAIRS)) == len(
        {tuple(words[i : i + 2]) for i in range(len(words) - 1)}
    )


@pytest.mark.parametrize(
    ("text", "pairs"), [("免费发票", ["免费", "费发", "发票"]), ("ไทย", ["ไท", "ทย"])]
)
def test_unspaced_scripts_yield_characters_and_character_pairs(text, pairs):
    assert get_token_names(text, WORDS) == list(text)
    assert get_token_names(text, PAIRS) == pairs


def test_invisible_characters_do_not_split_word():
    assert get_token_keys("vi\u200bag\u00adra", WORDS) == get_token_keys("viagra", WORDS)


def test_shapes_depend_only_on_character_classes():
    assert get_token_keys("Call 0800 NOW!", SHAPES) == get_token_keys("Phone 1234 TODAY!", SHAPES)
    assert get_token_keys("Call 0800 NOW!", SHAPES) != get_token_keys("call 0800 now!", SHAPES)


def test_header_words_are_scoped_by_header_name():
    raw = build_mail("", "To: ann@mail.example", "Cc: ann")
    assert get_token_names(raw, HEADER_WORDS)[:5] == [
        "to:",
        "to: ann",
        "to: mail.example",
        "cc:",
        "cc: ann",
    ]


@pytest.mark.parametrize("word_format", ["{:x}", "é{}", "{}字!"])
def test_tokenize_limits_token_count_and_includes_last_chunk(word_format):
    keys = get_token_keys(" ".join(map(word_format.format, range(500_000))) + " last", WORDS)
    assert len(keys) <= MAX_DISTINCT_TOKENS + 2 * CHUNK_BYTES
    assert keys[-1] == get_token_keys("last", WORDS)[0]


def test_token_hashes_match_released_models():
    raw = build_mail(
        '<a href="//x.example">Café 免费 ไทย 42 NOW!</a>', "To: a.b", "Content-Type: text/html"
    )
    assert TokenizedMessage(normalize_message(raw)).fingerprint == 413789259554341161
