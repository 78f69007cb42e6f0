import pytest

from streamgen.spam.message import normalize_message
from tests.spam.generated import build_mail

HEADERS = ["Received: from a\n\tby b", "From: ann@example.org", "Subject: Plans", "X-Mailer: m"]


def test_headers_are_decoded_and_unfolded():
    text = normalize_message(
        build_mail("", "TO: a,\n\tb", "From: =?utf-8?q?Ren=C3=A9?=", "Cc: Zoë")
    ).text
    assert {"to:a, b", "from:René", "cc:Zoë"} <= set(text.decode().splitlines())


@pytest.mark.parametrize(
    "header",
    [
        "X-Spam-Status: No,\n score=-9",
        "x-spam-flag: YES",
        "X-Bogosity: Ham",
        "X-Rspamd-Score: 1",
        "X-DSPAM-Result: Innocent",
        "X-CRM114-Status: Good",
        "X-MS-Exchange-Organization-SCL: 9",
        "SpamDiagnosticOutput: 1",
        "X-Gmail-Labels: Spam",
        "Status: RO",
    ],
)
def test_verdict_headers_are_ignored(header):
    for index in range(len(HEADERS) + 1):
        with_header = build_mail("text", *HEADERS[:index], header, *HEADERS[index:])
        assert normalize_message(with_header) == normalize_message(build_mail("text", *HEADERS))
    assert normalize_message(
        {header.partition(":")[0]: "yes", "body": "text"}
    ) == normalize_message("text")


@pytest.mark.parametrize("tag", ["[SPAM] ", "*****SPAM***** ", "{Spam?} "])
def test_verdict_tag_in_subject_is_ignored(tag):
    expected = normalize_message(build_mail("", "Subject: Hi"))
    assert normalize_message(build_mail("", f"Subject: {tag}Hi")) == expected


def test_whitespace_is_collapsed_only_in_fast_path_headers():
    """Saved models hold the hashes of header shapes, which depend on this whitespace."""
    value = " a  b\t\r\n\t c "
    text = normalize_message(build_mail("", f"To:{value}", f"X-To:{value}")).text
    assert {b"to:a b c", b"x-to:a  b\t c "} <= set(text.split(b"\n"))
