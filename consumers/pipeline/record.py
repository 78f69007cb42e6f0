"""Parsed records, as a model takes them."""

from collections.abc import Collection
from typing import Any, NamedTuple, Self

import msgspec

from streamgen.core.types import CategoricalSample, MessageSample, NumericSample
from streamgen.core.validation import Label

from .schema import SchemaChanges

type Sample = NumericSample | CategoricalSample | MessageSample


class Record(msgspec.Struct, gc=False):
    """A sample to score or, if it has a label, to learn.

    A worker's `read` function returns one for each Kafka message.

    Parameters
    ----------
    x
        The sample, as the model's `learn_one` and `predict_proba_one` take it: a mapping of
        features or, for a spam filter, text, raw mail or a mapping of texts.
    label
        The sample's class, or None if the record is unlabeled.
    id
        The identifier that is copied to the prediction, and by which feedback and a spam filter's
        corrections refer to the record.
    unlearn
        Whether to unlearn `label` for this sample instead of learning it.
    user
        For a spam filter, the user who received the message. Other models ignore it.

    Examples
    --------
    >>> Record({"temperature": 21.5}, "occupied", id="r7")
    Record(x={'temperature': 21.5}, label='occupied', id='r7', unlearn=False, user=None)
    """

    x: Sample
    label: Label = None
    id: str | int | None = None
    unlearn: bool = False
    user: str | int | None = None


class LabeledRecord(Record, gc=False):
    """A labeled record, with the updates that learning it makes to the schema."""

    changes: SchemaChanges | None = None
    is_new_class: bool = False


class Batch(NamedTuple):
    """Parsed records, by column."""

    #: In any form that the model's `learn_many` and `predict_proba_many` take.
    samples: Any
    labels: list[Label]
    ids: list[str | int | None]
    #: None if no record has a user.
    users: list[str | int | None] | None = None

    @classmethod
    def from_records(cls, records: Collection[Record]) -> Self:
        users = [record.user for record in records]
        return cls(
            samples=[record.x for record in records],
            labels=[record.label for record in records],
            ids=[record.id for record in records],
            users=None if users.count(None) == len(users) else users,
        )
