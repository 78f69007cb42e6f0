"""Parse raw mail into what its recipient sees: MIME, character sets, HTML and deobfuscation.

This package knows no probabilities, and imports only `jit` and itself.
"""

from .deobfuscation import is_normalized, normalize_text
from .parser import MAX_MESSAGE_BYTES, ParsedMail, check_message_size, parse_mail
from .unwrap import extract_reported_messages, unwrap_message

__all__ = [
    "MAX_MESSAGE_BYTES",
    "ParsedMail",
    "check_message_size",
    "extract_reported_messages",
    "is_normalized",
    "normalize_text",
    "parse_mail",
    "unwrap_message",
]
