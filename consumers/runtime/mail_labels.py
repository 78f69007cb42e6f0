"""Converts a `LabelRequest` into the records that a spam filter learns."""

from typing import NamedTuple

from streamgen import SpamFilter
from streamgen.mail import extract_reported_messages

from ..pipeline.record import Record
from .backend import LabelRequest

# Given any id, the filter deduplicates a message by its tokens, so a repeated request counts once.
# The value is stored in model files and in the labels topic.
_FALLBACK_ID = "tell"


class RequestedLabel(NamedTuple):
    record: Record
    #: False if the model already has this label for the message.
    is_changed: bool


def get_fallback_id(model: SpamFilter, message: bytes) -> str | None:
    """Return the id that `model` needs to deduplicate `message`; None if it needs none."""
    return None if model.can_recognise(message) else _FALLBACK_ID


def build_label_updates(model: SpamFilter, request: LabelRequest) -> list[RequestedLabel]:
    """Return an update for each message that `request` reports, such as an attached one.

    Raise `ValueError` if the message cannot be learned.
    """
    if not request.message.strip():
        raise ValueError("the message is empty")
    unlearn = request.is_spam is None
    messages = extract_reported_messages(request.message, request.is_spam is not False)
    if unlearn:  # the enclosing message may have been learned instead
        messages = [*messages, request.message]
    updates = []
    for message in dict.fromkeys(messages):
        message_id = get_fallback_id(model, message)
        current_label = model.label_of(message, id=message_id, user=request.user)
        label = current_label if unlearn else request.is_spam
        if label is not None:
            record = Record(message, label, id=message_id, unlearn=unlearn, user=request.user)
            updates.append(RequestedLabel(record, is_changed=current_label != request.is_spam))
    return updates
