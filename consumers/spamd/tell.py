"""Parses the headers of a TELL request."""

from ..runtime.backend import LabelRequest
from .protocol import EX_PROTOCOL, Request, SpamdError


def parse_tell_request(request: Request) -> LabelRequest | None:
    """Return the label to learn or unlearn. Raise `SpamdError` if the headers are invalid.

    Return None if the request is only for shared blocklists ("remote"), which are not supported.
    """
    headers = request.headers
    learn = "local" in headers.get("set", "").lower()
    unlearn = "local" in headers.get("remove", "").lower()
    message_class = headers.get("message-class", "").lower()
    if learn and unlearn:
        raise SpamdError(EX_PROTOCOL, "the headers Set and Remove must not both include local")
    if learn and message_class not in ("spam", "ham"):
        raise SpamdError(EX_PROTOCOL, "Message-class must be spam or ham")
    if "set" not in headers and "remove" not in headers:
        raise SpamdError(EX_PROTOCOL, "TELL requires the header Set or Remove")
    if not (learn or unlearn):
        return None
    is_spam = message_class == "spam" if learn else None
    return LabelRequest(message=request.message, is_spam=is_spam, user=request.user)
