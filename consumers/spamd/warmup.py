"""Kernel warm-up. Loading or compiling a kernel during a request blocks all clients for seconds."""

import copy

from streamgen import SpamFilter

from . import response

_HTML_MESSAGE_TEMPLATE = (
    "From: a@example.com\nSubject: {0} =?utf-8?q?caf=C3=A9?=\n"
    "Content-Type: text/html; charset=gb18030\n\n"
    '<p style="color: red">{0} naïve <a href="http://example.com">ｗords</a></p>\n'
)
# Each named charset builds a decoding table on first use. The empty name runs charset detection.
_CHARSETS = b"gb18030", b"big5", b"euc-kr", b"euc-jp", b""
_DOUBLE_BYTE_MESSAGE_TEMPLATE = b"Content-Type: text/plain; charset=%s\n\n" + b"\xb0\xa1" * 500
# Enough to make the filter confident, so that a contradicting label runs the personalization code.
_LABEL_COUNT = 100


def warm_up() -> None:
    """Run every kernel that the daemon uses, on a temporary model."""
    model = SpamFilter()
    for index in range(_LABEL_COUNT):
        is_spam = index % 2 == 1
        message = _HTML_MESSAGE_TEMPLATE.format("prize" if is_spam else "lunch").encode("gb18030")
        model.learn_one(message, is_spam, id=index)
    for label in not is_spam, is_spam:  # a contradicting label, then its correction
        model.learn_one(message, label, id="disputed", user="user")
    for sample in message, *(_DOUBLE_BYTE_MESSAGE_TEMPLATE % charset for charset in _CHARSETS):
        response.build_report(model, sample, "user", response.score_message(model, sample, "user"))
    copy.deepcopy(model)  # runs the kernels that save and load a model
