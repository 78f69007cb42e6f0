"""Deduplicate, replace and unlearn labels, so that a unique message has one active label."""

import math

from ..core.class_weights import ROUNDING_TOLERANCE
from ..core.interrupts import defer_sigint
from ..core.validation import format_value
from ..text.tokenizer import TokenizedMessage
from .identity import Identifier, MessageIdentity, hash_id, identify_message
from .state import SpamFilterState
from .undo_log import UndoLog

# A weight is learned as that many repetitions of the message. Further ones would change little.
_MAX_REPETITIONS = 16


@defer_sigint
def learn_label(
    state: SpamFilterState,
    tokens: TokenizedMessage,
    is_spam: bool,
    weight: float,
    id_hash: int,
    user_hash: int,
) -> None:
    """Learn a label. It replaces a different active label, and is ignored if it equals one."""
    if not weight:
        return
    identity = identify_message(tokens, id_hash, user_hash)
    if identity.is_unique and (active_rows := _get_active_rows(state.undo_log, identity)):
        record = state.undo_log.records[active_rows[0]]
        if record["is_spam"] == is_spam and not record["is_pseudo_label"]:
            return
        for row in active_rows:
            state.unlearn_record(tokens, row)
    repetition = 1
    while weight > 1 and repetition < _MAX_REPETITIONS:
        state.learn_message(tokens, is_spam, 1.0, identity, user_hash)
        weight, repetition = weight - 1, repetition + 1
    state.learn_message(tokens, is_spam, weight, identity, user_hash)


@defer_sigint
def learn_pseudo_label(
    state: SpamFilterState, tokens: TokenizedMessage, is_spam: bool, id_hash: int, user_hash: int
) -> None:
    """Learn a prediction as a pseudo-label, unless the message has a label or a pseudo-label."""
    identity = identify_message(tokens, id_hash, user_hash)
    if not _get_active_rows(state.undo_log, identity):
        state.learn_message(tokens, is_spam, 1.0, identity, user_hash, is_pseudo_label=True)


@defer_sigint
def unlearn_label(
    state: SpamFilterState,
    tokens: TokenizedMessage,
    is_spam: bool,
    weight: float,
    id: Identifier | None,
    user_hash: int,
) -> None:
    """Unlearn the whole label of a unique message, or `weight` of any other message's label."""
    undo_log, id_hash = state.undo_log, hash_id(id)
    if not weight:
        return
    identity = identify_message(tokens, id_hash, user_hash)
    rows = _get_active_rows(undo_log, identity)
    ignores_weight = bool(rows or id_hash)
    if not ignores_weight:
        rows = undo_log.scan_active_rows(identity.fingerprint_key)
    labels = undo_log.records[["is_spam", "is_pseudo_label"]]
    rows = [row for row in rows if labels[row].item() == (is_spam, False)]
    row_weights = undo_log.records["weight"][rows].tolist()
    if not rows or (not ignores_weight and sum(row_weights) < weight * (1 - ROUNDING_TOLERANCE)):
        arguments = f"id={format_value(id)}" if id_hash else f"id=None and w={weight:g}"
        raise ValueError(
            f"this message was not learned as {'spam' if is_spam else 'ham'} with {arguments}"
            f"{' for this user' if user_hash else ''}, "
            f"or is not among the last {undo_log.capacity:,} labels (max_history)"
        )
    remaining_weight = math.inf if ignores_weight else weight
    for row, row_weight in zip(rows, row_weights, strict=True):
        if remaining_weight > weight * ROUNDING_TOLERANCE:
            state.unlearn_record(tokens, row)
            remaining_weight -= row_weight
    if remaining_weight < -weight * ROUNDING_TOLERANCE:  # relearn the excess of the last record
        learn_label(state, tokens, is_spam, -remaining_weight, id_hash, user_hash)


def get_active_label(undo_log: UndoLog, identity: MessageIdentity) -> bool | None:
    """Return the active label of a unique message, or None. Pseudo-labels are ignored."""
    for record in undo_log.records[_get_active_rows(undo_log, identity)]:
        if not record["is_pseudo_label"]:
            return bool(record["is_spam"])
    return None


def _get_active_rows(undo_log: UndoLog, identity: MessageIdentity) -> list[int]:
    """Return the rows of the active label of a unique message, and none for any other message."""
    if not identity.is_unique:
        return []
    rows = undo_log.get_active_rows(identity.key)
    return rows or undo_log.get_active_rows(identity.fingerprint_key)
