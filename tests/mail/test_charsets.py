import base64
import encodings

import pytest

from streamgen.mail import cjk_codecs
from streamgen.spam.mail import message_text
from tests.spam.generated import build_mail

BASE64_HEADER = "Content-Transfer-Encoding: base64"


@pytest.mark.parametrize(
    ("charset", "codec", "text"),
    [
        ("utf-8", "utf-8", "naïve 😀"),
        ("ISO-8859-1", "cp1252", "café €5"),
        ('"GB2312"', "gb18030", "免费发票 镕"),
        ("big5", "big5", "免費"),
        ("iso-2022-jp", "iso2022_jp", "無料です"),
        ("koi8-r", "koi8_r", "привет"),
        ("windows-1251", "cp1251", "привет"),
        ("windows-874", "cp874", "สวัสดี"),
        ("ks_c_5601-1987", "cp949", "안녕"),
        ("windows-31j", "cp932", "無料①"),
        ("x-sjis", "cp932", "無料"),
        ("x-gbk", "gb18030", "免费😀"),
        ("gb_2312-80", "gbk", "免费"),
        ("x-euc-jp", "euc_jp", "無料"),
        ("windows-949", "cp949", "안녕"),
        ("x-cp1251", "cp1251", "привет"),
        ("x-mac-cyrillic", "mac_cyrillic", "привет"),
        ("iso-2022-kr", "iso2022_kr", "안녕하세요"),
        ("utf-16", "utf-16", "wide"),
        *((charset, "utf-8", "café") for charset in ("us-ascii", "nonsense", "hex", "punycode")),
    ],
)
def test_text_is_decoded_with_declared_charset(charset, codec, text):
    content = base64.encodebytes(text.encode(codec))
    raw = build_mail(content, f"Content-Type: text/plain; charset={charset}", BASE64_HEADER)
    assert message_text(raw) == text


def test_unknown_charset_is_not_cached_by_encodings():
    message_text(build_mail("a", "Content-Type: text/plain; charset=madeup"))
    assert "madeup" not in encodings._cache


def test_charset_detection_limit_resets_for_each_message():
    text = "Schöne Grüße aus München, für Sie völlig gratis"
    assert {message_text(build_mail(text.encode("latin-1"))) for _ in range(60)} == {text}


@pytest.mark.parametrize("codec", cjk_codecs.STATELESS_CODECS)
def test_cjk_fast_path_matches_codec(codec):
    fast_path_count = 0
    for pair in range(0x8000, 0x10000):
        content = b"a" + pair.to_bytes(2) * 2 + b"\\"
        if (utf8 := cjk_codecs.transcode_to_utf8(content, codec)) is not None:
            assert utf8.decode() == content.decode(codec)
            fast_path_count += 1
    assert fast_path_count > 5000
