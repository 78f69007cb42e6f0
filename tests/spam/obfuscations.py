"""Functions that obfuscate a text without changing how it reads."""

import re
import unicodedata
from collections.abc import Callable

_TO_FULL_WIDTH = {code_point: code_point + 0xFEE0 for code_point in range(0x21, 0x7F)}
_TO_BOLD = {ord("a") + index: 0x1D41A + index for index in range(26)} | {
    ord("A") + index: 0x1D400 + index for index in range(26)
}
_TO_CYRILLIC = str.maketrans("aceopxyABCEHKMOPTX", "асеорхуАВСЕНКМОРТХ")


def _make_inserter(character: str) -> Callable[[str], str]:
    """Return a function that inserts `character` after the second letter of each word."""
    return lambda text: re.sub(r"\b([A-Za-z]{2})(?=[A-Za-z])", rf"\1{character}", text)


OBFUSCATIONS: dict[str, Callable[[str], str]] = {
    "Full-width": lambda text: text.translate(_TO_FULL_WIDTH),
    "Mathematical bold": lambda text: text.translate(_TO_BOLD),
    "U+FEFF in each word": _make_inserter("\ufeff"),
    "U+200B between all characters": "\u200b".join,
    "A combining mark in each word": _make_inserter("\u0310"),
    "An accent in each word": _make_inserter("\u0301"),
    "Strikethrough": lambda text: "".join(f"{character}\u0336" for character in text),
    "Cyrillic homoglyphs": lambda text: text.translate(_TO_CYRILLIC),
    "No-break spaces": lambda text: text.replace(" ", "\xa0"),
    "Decomposed (NFD)": lambda text: unicodedata.normalize("NFD", text),
}
