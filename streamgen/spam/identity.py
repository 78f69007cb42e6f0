"""The hashes that identify a message, an id and a user."""

import hashlib
from dataclasses import dataclass

import numpy as np

from ..core.validation import format_value
from ..text.tokenizer import WORDS, TokenizedMessage
from .personalization import NO_USER

#: A message's id or a user's name. 7 and "7" are the same identifier.
type Identifier = str | int

#: The id hash of a message without an id.
NO_ID = 0


@dataclass(slots=True)
class MessageIdentity:
    """The keys of a message, together with its id and its user, in the undo log."""

    key: int
    #: Whether the message has an id or identifying headers, and so has one active label.
    #: Otherwise an equal message is a separate sample.
    is_unique: bool
    #: The key from the fingerprint of all tokens. Files of format version 1 use only this one.
    fingerprint_key: int


def identify_message(tokens: TokenizedMessage, id_hash: int, user_hash: int) -> MessageIdentity:
    """Return the identity of a message.

    Mail is identified by the headers that its sender wrote, because servers add others in transit.
    The key also covers the words, so a reused Message-ID does not match another message.
    """
    salt = id_hash ^ (user_hash >> 1)
    fingerprint_key = tokens.fingerprint ^ salt
    text, body_start = tokens.message.text, tokens.message.body_start
    if not body_start or not (
        id_hash or text.find(b"from:", 0, body_start) >= 0 or b"message-id:" in text[:body_start]
    ):
        return MessageIdentity(fingerprint_key, id_hash != NO_ID, fingerprint_key)
    header_lines = b"\n" + text[:body_start]
    message_id = _find_header_value(header_lines, b"\nmessage-id:")
    date = _find_header_value(header_lines, b"\ndate:")
    sender = _find_header_value(header_lines, b"\nfrom:")
    if not (id_hash or message_id or (date and sender)):
        return MessageIdentity(fingerprint_key, False, fingerprint_key)
    digest = hashlib.blake2b(b"\n".join([message_id, date, sender]), digest_size=8)
    digest.update(tokens.keys[tokens.get_group_slice(WORDS)].data)
    key = int.from_bytes(digest.digest(), signed=True) ^ salt
    return MessageIdentity(key, True, fingerprint_key)


def _find_header_value(header_lines: bytes, prefix: bytes) -> bytes:
    """Return the value after the first `prefix`, with its whitespace collapsed, or b""."""
    offset = header_lines.find(prefix)
    if offset < 0:
        return b""
    line_end = header_lines.find(b"\n", offset + 1)
    return b" ".join(header_lines[offset + len(prefix) : line_end].split())


def hash_id(id: Identifier | None) -> int:
    """Return a positive hash of `id`, or `NO_ID` for None."""
    return NO_ID if id is None else _hash_identifier("id", id)


def hash_user(user: Identifier | None) -> int:
    """Return a positive hash of `user`, or `NO_USER` for None or a blank name.

    Names are usually mail addresses, so their case is ignored.
    """
    if isinstance(user, str):
        user = user.strip().lower() or None
    return NO_USER if user is None else _hash_identifier("user", user)


def _hash_identifier(parameter: str, value: object) -> int:
    if not isinstance(value, (str, int, np.integer)) or isinstance(value, bool):
        raise TypeError(f"{parameter} must be a string or an integer; got {format_value(value)}")
    digest = hashlib.blake2s(str(value).encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest) >> 1 | 1
