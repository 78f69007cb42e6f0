"""A model's position in its labels topic, with the digests that identify that topic.

These are the values that a `Checkpoint` stores. `kafka/labels/` computes and compares them.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from streamgen.core.validation import format_value


class OffsetRange(NamedTuple):
    """The offsets from `first` to `last`, inclusive, of one partition."""

    partition: int
    first: int
    last: int

    @classmethod
    def from_string(cls, text: str) -> Self:
        """Parse "PARTITION:FIRST-LAST", the format of `str` and of `--skip-labels`."""
        match = re.fullmatch(r"(\d+):(\d+)-(\d+)", text)
        if not match or int(match[2]) > int(match[3]):
            raise ValueError(
                "skip_labels (--skip-labels) must be PARTITION:FIRST-LAST with FIRST <= LAST, "
                f"such as 0:1200-1350; got {format_value(text)}"
            )
        return cls(*map(int, match.groups()))

    def __str__(self) -> str:
        return f"{self.partition}:{self.first}-{self.last}"


class RecordDigest(NamedTuple):
    """Identifies a consumed record. Another digest at the same offset means another topic."""

    offset: int
    digest: str


@dataclass
class DigestHistory:
    """Digests of the values consumed from one partition, which locate them in a copy of it.

    Each `bytes` field is a concatenation of 8-byte digests, oldest first.
    """

    record_count: int = 0
    #: The first records of the partition, and the last ones consumed. Both lengths are bounded.
    first_digests: bytes = b""
    recent_digests: bytes = b""
    #: Records that were learned from another topic, and that a lagging mirror may still deliver.
    pending_digests: bytes = b""
    #: The leader epoch of the last record; -1 if it is unknown.
    leader_epoch: int = -1


@dataclass
class LabelOffsets:
    """How far a model has consumed each partition of `topic`. The dicts are keyed by partition."""

    topic: str
    #: None if the broker does not assign topic ids.
    topic_id: str | None = None
    next_offsets: dict[int, int] = field(default_factory=dict)
    last_records: dict[int, RecordDigest] = field(default_factory=dict)
    histories: dict[int, DigestHistory] = field(default_factory=dict)
    #: Offsets that must not be learned.
    skipped_ranges: set[OffsetRange] = field(default_factory=set)

    def export_offsets(self) -> dict[str, dict[str, int]]:
        """Return the next offsets by topic and partition, as JSON data."""
        offsets = sorted(self.next_offsets.items())
        return {self.topic: {str(partition): offset for partition, offset in offsets}}

    def find_unskipped_offset(self, partition: int, offset: int) -> int:
        """Return the first offset, from `offset` on, that is in no skipped range."""
        for skipped in sorted(self.skipped_ranges):
            if skipped.partition == partition and skipped.first <= offset <= skipped.last:
                offset = skipped.last + 1
        return offset

    def add_skipped_ranges(self, ranges: Iterable[OffsetRange]) -> None:
        """Add ranges to skip. Raise `ValueError` if an offset in one has been learned."""
        for skipped in ranges:
            consumed_end = min(skipped.last + 1, self.next_offsets.get(skipped.partition, 0))
            if self.find_unskipped_offset(skipped.partition, skipped.first) < consumed_end:
                raise ValueError(
                    f"cannot skip the labels {skipped}: the model has already learned up to "
                    f"offset {self.next_offsets[skipped.partition] - 1}; start from a backup "
                    "that is older than this range, or from no model file"
                )
            self.skipped_ranges.add(skipped)
