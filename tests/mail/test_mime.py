import base64
from dataclasses import astuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamgen.spam.mail import message_text
from streamgen.spam.message import normalize_message
from streamgen.text.tokenizer import TokenizedMessage
from tests.spam.generated import build_mail, build_multipart

BASE64_HEADER = "Content-Transfer-Encoding: base64"
PADDING = "filler " * 5000


def test_multipart_yields_texts_and_attachment_names():
    raw = build_multipart(
        build_mail("caf=C3=A9 so=\nft", "Content-Transfer-Encoding: quoted-printable"),
        build_multipart(build_mail("<p>inner</p>", "Content-Type: text/html"), boundary=b"inner"),
        build_mail("c2VjcmV0", "Content-Type: application/zip; name=bill.zip", BASE64_HEADER),
    )
    assert message_text(raw).split() == ["café", "soft", "inner"]
    assert b"part:application/zip bill.zip\n" in normalize_message(raw).text


@pytest.mark.parametrize("padding", ["", PADDING], ids=["small", "large"])
def test_enclosed_message_is_decoded(padding):
    inner = build_mail(base64.encodebytes(f"forwarded {padding}".encode()), BASE64_HEADER)
    assert "forwarded" in message_text(
        build_multipart(build_mail(inner, "Content-Type: message/rfc822"))
    )


@pytest.mark.parametrize(
    "raw",
    [
        build_mail("aGVs*bG8g\nd29y!bGQ", BASE64_HEADER),
        build_mail("aGVsbG8gd29ybGQ=\n-- \nlist footer!", BASE64_HEADER),
        build_multipart(build_mail("!", BASE64_HEADER), build_mail("hello world")),
        build_mail("hello world", "Content-Type: multipart/mixed; boundary=absent"),
        build_mail("--b\n\nhello world", "Content-Type: multipart/mixed; boundary=b"),
        build_mail("hello world", "Content-Type: text"),
        b" starts with a blank\n\nhello world",
        b"To: ann\nhello world",
        b"hello world \xff\xfe",
    ],
)
def test_malformed_mail_yields_text(raw):
    assert "hello world" in message_text(raw)
    assert b"hello world" in normalize_message(raw).text


FRAGMENTS = [
    *(b"From ", b"To", b"Subject", b"x-", b":", b" ", b"\t", b"\n", b"\r\n", b"\xff", b"\xe4\xb8"),
    *(b"=?utf-8?b?", b"?=", b"<", b">", b"<!--", b"<style", b"&#x", b"d800;", b"--b\n", b"a"),
    b"Content-Type: multipart/mixed; boundary=b\n",
    b"Content-Type: text/html; charset=utf-7\n",
    b"Content-Type: message/rfc822\n",
    BASE64_HEADER.encode() + b"\n",
]


@given(st.lists(st.lists(st.sampled_from(FRAGMENTS)).map(b"".join), min_size=20, max_size=20))
def test_arbitrary_bytes_yield_valid_utf8(messages):
    for raw in messages:
        text, body_start, markup_start = astuple(normalize_message(raw))
        sections = text[:body_start], text[body_start:markup_start], text[markup_start:]
        assert "".join(section.decode() for section in sections) == text.decode()
        assert isinstance(message_text(raw), str)


def test_nesting_beyond_limit_is_rejected():
    def build_nested_mail(depth):
        raw = build_mail("core")
        for level in range(depth):
            raw = build_multipart(raw, boundary=b"b%dx" % level)
        return raw

    assert "core" in message_text(build_nested_mail(250))
    with pytest.raises(ValueError, match="nested deeper"):
        normalize_message(build_nested_mail(300))


@pytest.mark.slow
@pytest.mark.parametrize(
    "build_raw",
    [
        lambda: build_mail("core", "Subject: " + " =?a" * 2_000_000),
        lambda: build_mail("core", "Subject: " + " =?a" * 9000 + " " * 8_000_000),
        lambda: build_mail("core", "Subject: " + "*" * 8_000_000),
        lambda: b"Content-Type: message/rfc822\n\n" * 250 + build_mail("core " * 2_000_000),
        lambda: build_multipart(*[build_mail("core")] * 500_000),
        lambda: build_mail("core", *["X-A: b"] * 1_000_000),
    ],
    ids=["encoded words", "long line", "long subject", "enclosed", "parts", "headers"],
)
def test_pathological_mail_is_parsed(build_raw):
    assert b"core" in TokenizedMessage(normalize_message(build_raw())).message.text


FOLDED_MAIL = build_mail("core", "Subject: a" + "\n b" * 1_000_000)


@pytest.mark.parametrize(
    "raw",
    [
        FOLDED_MAIL,
        FOLDED_MAIL.replace(b"\n", b"\r\n"),
        build_multipart(FOLDED_MAIL),
        build_multipart(b"\n" + FOLDED_MAIL).replace(b"multipart/mixed", b"multipart/digest"),
    ],
    ids=["folded", "crlf", "in a part", "in a digest"],
)
def test_oversized_headers_fall_back_to_plain_text(raw):
    assert b"part:unreadable" in normalize_message(raw).text
    assert "core" in message_text(raw)
    assert b"core" in normalize_message(raw).text


def test_quoted_printable_body_with_million_lines_is_decoded():
    body = " caf=C3=A9\n" * 1_000_000
    raw = build_multipart(build_mail(body, "Content-Transfer-Encoding: quoted-printable"))
    assert message_text(raw).count("café") == 1_000_000


RUSSIAN_TEXT = "выиграйте новый телефон прямо сейчас"
BASE64_TEXT = base64.encodebytes(RUSSIAN_TEXT.encode())
MULTIPART_HEADER = "Content-Type: multipart/mixed; "
ENCODED_WORD = b"=?utf-8?b?%s?="


@pytest.mark.parametrize(
    "raw",
    [
        build_mail(RUSSIAN_TEXT.replace(" ", "=20"), "Content-Transfer-Encoding: quoted-printable"),
        build_mail(
            f"<meta charset=koi8-r>{RUSSIAN_TEXT}".encode("koi8-r"), "Content-Type: text/html"
        ),
        build_mail(RUSSIAN_TEXT.encode("cp1251")),
        build_mail(b"plain words\n" * 500 + RUSSIAN_TEXT.encode("cp1251")),
        b"Subject: %s\nContent-Type: text/plain; charset=koi8-r\n\n"
        % RUSSIAN_TEXT.encode("koi8-r"),
        b"Subject: %s\n %s\n\n"
        % tuple(
            ENCODED_WORD % base64.b64encode(half)
            for half in (RUSSIAN_TEXT.encode()[:5], RUSSIAN_TEXT.encode()[5:])
        ),
        b"\xef\xbb\xbf" + build_mail(BASE64_TEXT, BASE64_HEADER),
        build_mail(
            b"".join(base64.encodebytes(character.encode()) for character in RUSSIAN_TEXT)
            + b"__\nThe list\n",
            BASE64_HEADER,
        ),
        build_mail(BASE64_TEXT, BASE64_HEADER + " "),
        build_mail(BASE64_TEXT, BASE64_HEADER + " (as usual)"),
        build_mail(RUSSIAN_TEXT.replace("е", "<b>е</b>"), "Content-Type: text/html (a comment)"),
        build_mail(
            b"--a;b\n" + build_mail(BASE64_TEXT, BASE64_HEADER), MULTIPART_HEADER + 'boundary="a;b"'
        ),
        build_mail(
            b"--a b\n" + build_mail(BASE64_TEXT, BASE64_HEADER),
            MULTIPART_HEADER + "boundary*0=a; boundary*1*=%20b",
        ),
        build_multipart(
            build_mail(build_mail(BASE64_TEXT, BASE64_HEADER), "Content-Type: message/global")
        ),
        build_multipart(
            build_mail(build_mail("", f"Subject: {RUSSIAN_TEXT}"), "Content-Type: message/rfc822")
        ),
        build_multipart(build_mail(BASE64_TEXT, "no header at all", BASE64_HEADER)),
        build_multipart(build_mail(BASE64_TEXT, " indented", BASE64_HEADER)),
        build_multipart(build_mail(BASE64_TEXT, BASE64_HEADER, "no header at all")),
        build_multipart(b"Content-Type: text/plain\n" + RUSSIAN_TEXT.encode()),
    ],
)
def test_decoding_matches_mail_client(raw):
    message = normalize_message(raw)
    assert RUSSIAN_TEXT in message.text[message.body_start : message.markup_start].decode()
    assert RUSSIAN_TEXT in message_text(raw)
