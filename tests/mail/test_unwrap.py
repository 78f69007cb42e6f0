from streamgen.spam.mail import message_text
from streamgen.spam.message import normalize_message
from tests.spam.generated import build_mail, build_multipart

HEADERS = ["Received: from a\n\tby b", "From: ann@example.org", "Subject: Plans", "X-Mailer: m"]


def test_crlf_and_mbox_separator_are_ignored():
    raw = build_mail("one\ntwo\n", *HEADERS)
    assert normalize_message(raw.replace(b"\n", b"\r\n")) == normalize_message(raw)
    separator = b"From ann@example.org Thu Aug  2 03:26:09 2001\n"
    assert normalize_message(separator + raw) == normalize_message(raw)


def test_mbox_escaping_is_removed():
    raw = build_mail("Hello\nFrom now on\n>From a quote\n", *HEADERS)
    mbox_entry = (
        b"From ann Mon Jan  5 10:00:00 2026\n" + raw.replace(b"\nFrom ", b"\n>From ") + b"\n"
    )
    assert normalize_message(mbox_entry) == normalize_message(raw)
    assert normalize_message(mbox_entry.replace(b"\n>From a", b"\n>>From a")) == normalize_message(
        raw
    )


def test_spamassassin_wrapper_is_removed_unless_forged():
    original = build_mail("cheap pills\n", *HEADERS)
    enclosed = build_mail(original, "Content-Type: message/rfc822; x-spam-type=original")
    wrapped = build_multipart(build_mail("Our report"), enclosed)
    assert normalize_message(b"X-Spam-Flag: YES\n" + wrapped) == normalize_message(original)
    assert "Our report" in message_text(wrapped)
    forged = build_multipart(build_mail("<b>Buy now</b>", "Content-Type: text/html"), enclosed)
    assert "Buy now" in message_text(b"X-Spam-Flag: YES\n" + forged)
