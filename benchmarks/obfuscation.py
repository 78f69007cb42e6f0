"""Recall on obfuscated spam, after training on none: `python -m benchmarks.obfuscation`."""

import html
from collections import Counter

from benchmarks import harness
from streamgen import SpamFilter
from tests.corpora import Stream, load_mail_stream
from tests.spam.obfuscations import OBFUSCATIONS

STREAMS = ("sms", "enron1")
WARMUP_MESSAGES = 300


def build_html_mail(text: str, hidden_text: str = "") -> bytes:
    block = f'<div style="display:none">{html.escape(hidden_text)}</div>' if hidden_text else ""
    return f"Content-Type: text/html; charset=utf-8\n\n<p>{html.escape(text)}</p>{block}".encode()


def measure_recalls(stream: Stream) -> dict[str, float]:
    """Return the prequential spam recall under each obfuscation, in percent."""
    text_model, html_model = SpamFilter(), SpamFilter()
    hit_counts, spam_count, last_ham = Counter[str](), 0, ""
    for index, (text, is_spam) in enumerate(stream):
        if is_spam and index >= WARMUP_MESSAGES:
            verdicts = {"No obfuscation": text_model.verdict_one(text)}
            for name, obfuscate in OBFUSCATIONS.items():
                verdicts[name] = text_model.verdict_one(obfuscate(text))
            verdicts["HTML, no obfuscation"] = html_model.verdict_one(build_html_mail(text))
            verdicts["HTML, with the last ham as hidden text"] = html_model.verdict_one(
                build_html_mail(text, last_ham)
            )
            hit_counts.update({name: int(verdict == "spam") for name, verdict in verdicts.items()})
            spam_count += 1
        last_ham = last_ham if is_spam else text
        text_model.learn_one(text, is_spam)
        html_model.learn_one(build_html_mail(text), is_spam)
    return {name: 100 * hit_count / spam_count for name, hit_count in hit_counts.items()}


def main() -> None:
    columns = [measure_recalls(load_mail_stream(name)) for name in STREAMS]
    harness.print_table(
        ["Spam caught, %", *STREAMS],
        ([name, *(f"{recalls[name]:.1f}" for recalls in columns)] for name in columns[0]),
    )


if __name__ == "__main__":
    main()
