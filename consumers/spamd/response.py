"""A prediction in SpamAssassin's formats: a score in points, X-Spam headers and a report."""

import math
import re
from typing import NamedTuple

from streamgen import SpamFilter, __version__
from streamgen.mail.unwrap import MBOX_FROM_LINE

#: The score at `spam_cutoff`. The score at `ham_cutoff` is 0.
REQUIRED_SCORE = 5.0
# About the range of SpamAssassin's own scores.
_MIN_SCORE = -20.0
_MAX_SCORE = 50.0
_SCORE_RANGE_BY_VERDICT = frozendict(
    spam=(REQUIRED_SCORE, _MAX_SCORE),
    unsure=(0.1, REQUIRED_SCORE - 0.1),
    ham=(_MIN_SCORE, 0.0),
)
_MIN_PROBABILITY = 1e-15
# A report must fit in a mail header.
_MAX_REPORT_TOKENS = 10
_MAX_REPORT_TOKEN_LENGTH = 50

# Exim prepends these lines only to the copy that it sends to spamd. They reach no mailbox, so the
# model is never trained on them.
_EXIM_ENVELOPE = re.compile(rb"%s(?:X-Envelope-(?:From|To): .*\n){1,2}" % MBOX_FROM_LINE.pattern)
_END_OF_HEADERS = re.compile(rb"^\r?\n", re.MULTILINE)
_X_SPAM_HEADER = re.compile(
    rb"^X-Spam(?:-[!-9;-~]*)?[ \t]*:.*(?:\n[ \t].*)*\n?", re.IGNORECASE | re.MULTILINE
)
# After a HEADERS response, spamc appends its own copy of the message from the end of this match.
_SPAMC_BODY_SEPARATOR = re.compile(rb"\r\n\r\n|\n\n")


class SpamScore(NamedTuple):
    #: "spam", "unsure" or "ham".
    verdict: str
    probability: float
    #: Rounded to one decimal. At least 5 only for spam, and at most 0 only for ham.
    points: float

    @property
    def symbol(self) -> str:
        """The name of the SpamAssassin test that stands for `verdict`."""
        return f"STREAMGEN_{self.verdict.upper()}"

    @property
    def response_header(self) -> str:
        """The Spam header of the spamd response."""
        return f"Spam: {self.verdict == 'spam'} ; {self.points:.1f} / {REQUIRED_SCORE:.1f}"


def score_message(model: SpamFilter, message: bytes, user: str | None) -> SpamScore:
    """Classify `message`. The points are linear in the log-odds, clipped to the verdict's range."""
    probability = model.predict_proba_one(strip_exim_envelope(message), user)[True]
    verdict = model.verdict(probability)
    margin = _compute_log_odds(probability) - _compute_log_odds(model.spam_cutoff)
    points = REQUIRED_SCORE + _compute_points_per_log_odds(model) * margin
    min_points, max_points = _SCORE_RANGE_BY_VERDICT[verdict]
    points = round(min(max(points, min_points), max_points), 1) + 0.0  # -0.0 becomes 0.0
    return SpamScore(verdict, probability, points)


def add_spam_headers(message: bytes, score: SpamScore, include_body: bool) -> bytes:
    """Return `message` with X-Spam headers for `score` first, and any existing ones removed.

    The body is included only if `include_body` is true.
    """
    headers_start = match.end() if (match := MBOX_FROM_LINE.match(message)) else 0
    headers_end = output_end = len(message)
    if match := _END_OF_HEADERS.search(message, headers_start):
        headers_end = match.start()
    if not include_body and (match := _SPAMC_BODY_SEPARATOR.search(message)):
        output_end = match.end()
    newline_offset = message.find(b"\n", headers_start)
    uses_crlf = newline_offset > 0 and message[newline_offset - 1] == ord("\r")
    return b"".join(
        [
            message[:headers_start],
            _format_spam_headers(score, "\r\n" if uses_crlf else "\n"),
            _X_SPAM_HEADER.sub(b"", message[headers_start:headers_end]),
            message[headers_end:output_end],
        ]
    )


def build_report(model: SpamFilter, message: bytes, user: str | None, score: SpamScore) -> bytes:
    """Return the explanation as printable ASCII lines, which mail servers may put in a header."""
    explanation = model.explain_one(
        strip_exim_envelope(message), user=user, words=_MAX_REPORT_TOKENS
    )
    scale = _compute_points_per_log_odds(model)
    lines = [
        f"Verdict: {score.verdict} ({score.points:.1f} points, {REQUIRED_SCORE:.1f} required), "
        f"probability {score.probability:.4f}",
        *(f"{scale * log_odds:+6.1f} {name}" for name, log_odds in explanation.parts.items()),
        "The strongest words:",
        *(
            f"{scale * log_odds:+6.1f} {_escape_token(str(name))}"
            for name, log_odds in explanation.items()
            if not str(name).startswith("(")  # names in parentheses are not tokens
        ),
    ]
    return "\n".join([*lines, ""]).encode()


def strip_exim_envelope(message: bytes) -> bytes:
    """Return `message` as it will be delivered, without the envelope lines that Exim prepends."""
    return message[match.end() :] if (match := _EXIM_ENVELOPE.match(message)) else message


def _format_spam_headers(score: SpamScore, line_ending: str) -> bytes:
    is_spam = score.verdict == "spam"
    lines = [
        *(["X-Spam-Flag: YES"] if is_spam else []),
        f"X-Spam-Score: {score.points:.1f}",
        f"X-Spam-Level: {'*' * int(score.points)}",
        f"X-Spam-Status: {'Yes' if is_spam else 'No'}, score={score.points:.1f} "
        f"required={REQUIRED_SCORE:.1f} tests={score.symbol}",
        f"X-Spam-Verdict: {score.verdict}",
        # This goes last, because a message that starts with whitespace continues the last header.
        f"X-Spam-Checker-Version: streamgen {__version__}",
        "",
    ]
    return line_ending.join(lines).encode()


def _escape_token(token: str) -> str:
    """Truncate and quote `token`, escaping all but printable ASCII, and RFC 2047's "=?"."""
    return ascii(token[:_MAX_REPORT_TOKEN_LENGTH]).replace("=?", "=\\?")


def _compute_points_per_log_odds(model: SpamFilter) -> float:
    cutoff_distance = _compute_log_odds(model.spam_cutoff) - _compute_log_odds(model.ham_cutoff)
    return REQUIRED_SCORE / max(cutoff_distance, 1.0)


def _compute_log_odds(probability: float) -> float:
    return math.log(max(probability, _MIN_PROBABILITY) / max(1 - probability, _MIN_PROBABILITY))
