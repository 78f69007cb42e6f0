"""The built-in streams, which need no network: generated mail, and river's Shuttle data set."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

lazy from river.datasets import Shuttle

from ..io.records import RawRecord

_COMMON_WORDS = """the a to and of for you your we our this that with on is are please today now
    new week time more here will can have about next soon thanks see get one all from just"""
# The label and vocabulary of each subject. Each shares words with a subject of the other class.
_SUBJECTS = [
    ("ham", "meeting agenda review draft notes project deadline report team urgent slides"),
    ("spam", "winner prize claim cash lottery selected free reward urgent congratulations"),
    ("ham", "dinner weekend photos birthday garden train visit kids free holiday recipe"),
    ("spam", "pills pharmacy cheap discount order shipping dose offer doctor refill"),
    ("ham", "order receipt shipping parcel invoice delivery account tracking refund store"),
    ("spam", "account verify password suspended login security confirm invoice bank locked"),
    ("ham", "build patch release commit test security server login branch merge"),
    ("spam", "crypto profit invest returns wallet trading guaranteed report coin bonus"),
    ("ham", "doctor appointment clinic confirm reminder results refill nurse booking dose"),
    ("spam", "holiday cruise voucher exclusive booking offer resort flights weekend luxury"),
]
# Concept drift: a new ham subject and a new spam campaign start after this many messages.
_DRIFT_INTERVAL_MESSAGES = 4_000
# The fractions of a message's words from its own subject, and from a random one.
_OWN_SUBJECT_FRACTION = 0.25
_RANDOM_SUBJECT_FRACTION = 0.05


@dataclass
class DemoStream:
    """Labeled records, and the kind of model that learns them."""

    title: str
    model_kind: str
    records: Iterator[RawRecord]
    #: None if the length is not known in advance.
    record_count: int | None = None
    #: Whether each record has a unique id, so that its label can be sent as feedback.
    has_ids: bool = False


def generate_mail_stream(message_count: int = 20_000) -> DemoStream:
    title = f"generated mail, with new subjects every {_DRIFT_INTERVAL_MESSAGES:,} messages"
    records = _generate_mail_records(message_count)
    return DemoStream(title, "spam", records, message_count, has_ids=True)


def load_shuttle_stream() -> DemoStream:
    dataset: Any = Shuttle()  # type: ignore[no-untyped-call, unused-ignore]
    records = (
        {"id": index, **x, "label": "anomaly" if y else "normal"}
        for index, (x, y) in enumerate(dataset)
    )
    title = "space shuttle sensors (UCI Statlog Shuttle, bundled with river)"
    return DemoStream(title, "adaptive-gda", records, dataset.n_samples, has_ids=True)


def _generate_mail_records(message_count: int) -> Iterator[RawRecord]:
    rng = random.Random(0)
    common_words = _COMMON_WORDS.split()
    subjects = [(label, words.split()) for label, words in _SUBJECTS]
    common_fraction = 1 - _OWN_SUBJECT_FRACTION - _RANDOM_SUBJECT_FRACTION
    weights = _OWN_SUBJECT_FRACTION, _RANDOM_SUBJECT_FRACTION, common_fraction
    for index in range(message_count):
        active_subjects = subjects[: 2 * (1 + index // _DRIFT_INTERVAL_MESSAGES)]
        label, subject_words = rng.choice(active_subjects)
        _, noise_words = rng.choice(active_subjects)
        vocabularies = rng.choices(
            [subject_words, noise_words, common_words], weights, k=rng.randint(12, 60)
        )
        words = [rng.choice(vocabulary) for vocabulary in vocabularies]
        message = (
            f"From: sender{rng.randrange(500)}@example.com\r\nTo: you@example.org\r\n"
            f"Subject: {' '.join(words[:4])}\r\n\r\n{' '.join(words[4:])}\r\n"
        )
        yield {"id": f"m{index}", "raw_b64": message.encode(), "label": label}
