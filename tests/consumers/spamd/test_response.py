"""Scores, X-Spam headers and reports."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamgen import SpamFilter
from streamgen.consumers.runtime.backend import LabelRequest
from streamgen.consumers.runtime.mail_labels import build_label_updates
from streamgen.consumers.spamd import response
from tests.support.sample_messages import SPAM, make_message, train_filter

UNSURE_SCORE = response.SpamScore("unsure", probability=0.5, points=2.0)


def test_add_spam_headers_removes_forged_headers_and_preserves_other_bytes():
    preserved = [b"From ann Mon Jan  4 10:00:00 2027\n", b"To: bob\n\tfolded\n", b"X-Spamcop: 1\n"]
    forged = [b"x-spam-flag : NO\n", b"X-Spam-Status: No,\n score=-9\n", b"X-Spam: no\n"]
    body = b"\nX-Spam-Flag: in the body\n"
    message = b"".join(line for pair in zip(preserved, forged, strict=True) for line in pair) + body
    spam_headers = response.add_spam_headers(b"", UNSURE_SCORE, include_body=True)
    expected = b"".join([preserved[0], spam_headers, *preserved[1:], body])
    assert response.add_spam_headers(message, UNSURE_SCORE, include_body=True) == expected
    assert b"X-Spam-Verdict: unsure\n" in spam_headers
    assert b"Flag" not in spam_headers


@given(st.lists(st.sampled_from([b"\n", b"\r", b" ", b"A: b", b"\xff"])).map(b"".join))
def test_add_spam_headers_preserves_any_bytes_and_splits_body_like_spamc(message):
    with_body = response.add_spam_headers(message, UNSURE_SCORE, include_body=True)
    headers_only = response.add_spam_headers(message, UNSURE_SCORE, include_body=False)
    assert with_body.endswith(message)
    body_offsets = [
        offset + len(separator)
        for separator in (b"\r\n\r\n", b"\n\n")
        if (offset := message.find(separator)) >= 0
    ]
    assert headers_only + message[min(body_offsets, default=len(message)) :] == with_body


@pytest.mark.parametrize(("spam_cutoff", "ham_cutoff"), [(0.95, 0.2), (0.5, 0.5), (1, 0)])
def test_score_maps_spam_cutoff_to_five_and_ham_cutoff_to_zero(spam_cutoff, ham_cutoff):
    model = train_filter()
    model.mutate({"spam_cutoff": spam_cutoff, "ham_cutoff": ham_cutoff})
    for text in ("prize", "prize agenda", "agenda", "prize casino bonus claim", "the"):
        score = response.score_message(model, make_message(text, 1), None)
        assert (score.points >= 5) == (score.verdict == "spam")
        assert (score.points <= 0) == (score.verdict == "ham")
    assert 0 < response.score_message(SpamFilter(), SPAM, None).points < 5


def test_report_contains_only_printable_ascii_without_encoded_words():
    model, message = train_filter(), make_message("приз \x1b[31mred\u202e =?utf-8?q?x?=", 1)
    model.learn_one(message, True)
    report_bytes = response.build_report(
        model, message, None, response.score_message(model, message, None)
    )
    assert b"\\u043f" in report_bytes
    assert all(line.isascii() and line.isprintable() for line in report_bytes.decode().split("\n"))
    assert b"=?" not in report_bytes


def test_delivery_headers_change_neither_score_nor_message_identity():
    model, message = train_filter(), make_message("prize agenda\n", 1)
    model.learn_one(message, True)
    score = response.score_message(model, message, None)
    processed = response.add_spam_headers(message, score, include_body=True)
    from_exim = (
        b"From a Mon Jan 04 10:00:00 2027\nX-Envelope-From: <a>\nX-Envelope-To: b\n" + message
    )
    for variant in processed, from_exim, processed.replace(b"\n", b"\r\n"):
        assert response.score_message(model, variant, None) == score
    delivered = b"Return-Path: <a>\nDelivered-To: b\nReceived: by c\n" + processed
    for variant in processed, from_exim, delivered:
        [(_, is_changed)] = build_label_updates(model, LabelRequest(variant, True, None))
        assert not is_changed
