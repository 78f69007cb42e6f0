"""The names of a worker's topics."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from streamgen.core.validation import format_value


@dataclass(frozen=True)
class Topics:
    """The topics that a worker reads and writes. Only `input` and `labels` may be the same.

    Parameters
    ----------
    input
        The records to score. The workers of one consumer group share its partitions.
    labels
        The labeled records to learn. Every worker reads all of its partitions.
    output
        Receives one prediction for each input.
    dead_letter
        Receives each record that cannot be learned or scored, with the reason.

    Raises
    ------
    ValueError
        If a name is not a valid Kafka topic name, or if two topics other than `input` and
        `labels` have the same name.
    """

    input: str
    labels: str
    output: str
    dead_letter: str

    def __post_init__(self) -> None:
        last_role_by_topic = {topic: role for role, topic in vars(self).items()}
        for role, topic in vars(self).items():
            check_topic_name(topic)
            if (other_role := last_role_by_topic[topic]) not in (role, "labels"):
                raise ValueError(
                    f"the {role} and {other_role.replace('_', '-')} topics are both {topic!r}; "
                    "only the input and labels topics may be the same"
                )


def check_topic_name(topic: str) -> None:
    """Raise `ValueError` unless `topic` is a valid Kafka topic name."""
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", topic) or topic in (".", ".."):
        raise ValueError(
            f"{format_value(topic)} is not a topic name: use 1 to 249 letters, digits, "
            "'.', '_' and '-'"
        )


def has_reached(positions: Mapping[int, int], end_offsets: Mapping[int, int]) -> bool:
    """Return whether a consumer's `positions` are at or past `end_offsets` in every partition."""
    return all(positions.get(partition, 0) >= offset for partition, offset in end_offsets.items())
