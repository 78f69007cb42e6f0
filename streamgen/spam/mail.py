"""Extract the text of raw mail, for use with any estimator."""

from ..mail import MAX_MESSAGE_BYTES, check_message_size, normalize_text, parse_mail, unwrap_message

__all__ = ["MAX_MESSAGE_BYTES", "message_text"]


def message_text(raw: bytes) -> str:
    """Return the subject, the sender and the visible text of raw mail.

    Parameters
    ----------
    raw
        A message in RFC 5322 format. Malformed mail is decoded as far as a mail client shows it.

    Returns
    -------
    str
        The subject, the sender and the text of each part, joined by newlines. Hidden HTML text is
        omitted, and obfuscated characters are normalized.

    Raises
    ------
    ValueError
        If `raw` is larger than `MAX_MESSAGE_BYTES`, or its parts are nested more than 256 deep.

    Examples
    --------
    >>> message_text(b"From: ann@example.org\\nSubject: =?utf-8?q?Caf=C3=A9?=\\n\\nAt ten?")
    'Café\\nann@example.org\\nAt ten?'
    """
    check_message_size(len(raw))
    mail = parse_mail(unwrap_message(raw))
    lines = [*mail.headers.get(b"subject", ()), *mail.headers.get(b"from", ()), *mail.texts]
    text, _ = normalize_text(b"\n".join(lines))
    return text.decode()
