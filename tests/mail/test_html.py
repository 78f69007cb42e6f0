import pytest

from streamgen.mail.html import split_html
from streamgen.spam.mail import message_text
from streamgen.spam.message import normalize_message
from tests.spam.generated import HAM, SPAM, build_mail

HTML_HEADER = "Content-Type: text/html"


@pytest.mark.parametrize(
    "template",
    [
        '<div style="color:red; DISPLAY : none"><div>%s</div>%s</div>',
        "<span hidden>%s%s</span>",
        "<span style='visibility:hidden'>%s<br>%s</span>",
        '<span style="font-size:0.01em"><b>%s</b>%s</span>',
        '<p style="opacity:0">%s%s<p>',
        '<div style="max-height:0;overflow:hidden">%s%s</div>',
        '<div style="position:absolute;left:-9999px">%s%s</div>',
        "<font color=#FEFEFE>%s%s</font>",
        '<div style="background:#123"><i style="color:rgb(17, 34, 51)">%s%s</i></div>',
        '<style>p{margin:0} .a, #b {display:none}</style><i class="c a">%s</i><i id=b>%s</i>',
    ],
)
def test_hidden_text_is_omitted_and_tagged(template):
    raw = build_mail(f"{template % (HAM, HAM)} {SPAM}", HTML_HEADER)
    assert message_text(raw).strip() == SPAM
    assert b"<disguise-hidden>" in normalize_message(raw).text


@pytest.mark.parametrize(
    "document",
    [
        b'<div style="font-size:0"> <p style="font-size:14px">seen</p></div>',
        b"<td bgcolor=navy><font color=white>seen</font></td>",
        b'<td background="a.png"><font color=white>seen</font></td>',
        b'<font color=white><a href="//a.example">seen</a></font>',
        b'<img style="display:none"><input type=hidden>seen',
        b'<b title="hidden; display:none">seen</b>',
        b"<style>@media print {.a {display:none}} b .a {display:none}</style><i class=a>seen</i>",
        b"<style>.a {background:blue}</style><p class=a><font color=white>seen</font>",
        b"<p hidden>&nbsp;</p>seen",
    ],
)
def test_visible_text_is_not_classified_as_hidden(document):
    visible_text, _, has_hidden_text = split_html(document)
    assert (visible_text.strip(), has_hidden_text) == (b"seen", False)


@pytest.mark.parametrize(
    ("document", "visible_text"),
    [
        (b"V<!-- > -->ia<FONT size=0></FONT>gra", b"Viagra"),
        (b"one<BR/>two<td>three", b"one two three"),
        (b"a<style>p > b {}</STYLE>b<script>if (a<b) {}</script>c", b"abc"),
        (b"&#86;&eacute;&nbsp;&lt;b&gt;", "Vé <b>".encode()),
        (b"1 < 2 <", b"1 < 2 <"),
        (b"shown<!-- never closed", b"shown"),
    ],
)
def test_split_html_returns_rendered_text(document, visible_text):
    assert split_html(document)[0] == visible_text
