"""Feedback that has been consumed and not yet joined, and its timeout."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from ..client import Message, RecordLocation
from .deduplication import RETAINED_ID_COUNT
from .header import FeedbackHeader
from .prediction_index import PredictionIndex

# After a crash, all feedback from the oldest pending one on is consumed again, so the
# deduplication store must still have its ids.
_MAX_UNCOMMITTED_OFFSETS = RETAINED_ID_COUNT // 2
_MAX_SCHEDULED_LOOKUPS = 10_000  # each batch looks up all of them
_EXPIRY_INTERVAL_SECONDS = 0.5  # between requests to the cluster for the group's progress


@dataclass(slots=True)
class PendingFeedback:
    message: Message
    header: FeedbackHeader
    #: The user whose input it is for, if the feedback names one.
    user: str | int | None
    index_key: int
    poll_time: float = field(default_factory=time.monotonic)
    #: Inputs with the same index key that turned out to have another id or user.
    mismatched_inputs: tuple[RecordLocation, ...] = ()

    @property
    def location(self) -> RecordLocation:
        return self.message.partition, self.message.offset


@dataclass
class _Expiry:
    """The progress of expiring the feedback that was polled at or before `max_poll_time`."""

    max_poll_time: float
    #: Tests whether the inputs that existed at the end of its wait have been scored.
    are_inputs_scored: Callable[[], bool]
    #: The output topic's end offsets once they have been.
    output_end_offsets: dict[int, int] | None = None


class JoinBuffer:
    """Holds feedback for at least `wait_seconds`, until its prediction is indexed.

    `make_scored_check` returns a function that tests whether the current inputs have been scored.
    """

    def __init__(
        self,
        wait_seconds: float,
        index: PredictionIndex,
        make_scored_check: Callable[[], Callable[[], bool]],
    ) -> None:
        self._wait_seconds = wait_seconds
        self._index = index
        self._make_scored_check = make_scored_check
        #: All pending feedback, by its location in the feedback topic, in polling order.
        self._pending: dict[RecordLocation, PendingFeedback] = {}
        #: The pending feedback whose key must be looked up in the index.
        self.scheduled: dict[RecordLocation, PendingFeedback] = {}
        self._locations_by_key: dict[int, set[RecordLocation]] = {}
        self._last_offsets: dict[int, int] = {}
        self._expiry: _Expiry | None = None
        self._next_expiry_time = 0.0

    def __len__(self) -> int:
        return len(self._pending)

    @property
    def has_capacity(self) -> bool:
        oldest_offsets = self.get_oldest_offsets().items()
        uncommitted_count = sum(self._last_offsets[p] - offset for p, offset in oldest_offsets)
        return (
            uncommitted_count < _MAX_UNCOMMITTED_OFFSETS
            and len(self.scheduled) < _MAX_SCHEDULED_LOOKUPS
        )

    def get_oldest_offsets(self) -> dict[int, int]:
        """Return each partition's oldest pending offset, which a commit must not pass."""
        oldest_offsets: dict[int, int] = {}
        for partition, offset in self._pending:
            oldest_offsets[partition] = min(offset, oldest_offsets.get(partition, offset))
        return oldest_offsets

    def add_feedback(self, feedback: PendingFeedback) -> None:
        partition, offset = location = feedback.location
        self._last_offsets[partition] = offset
        # After a rebalance, pending feedback may be polled again.
        self.scheduled[location] = self._pending.setdefault(location, feedback)
        self._locations_by_key.setdefault(feedback.index_key, set()).add(location)

    def remove_feedback(self, feedback: PendingFeedback) -> None:
        location, key = feedback.location, feedback.index_key
        del self._pending[location]
        self.scheduled.pop(location, None)
        self._locations_by_key[key].remove(location)
        if not self._locations_by_key[key]:
            del self._locations_by_key[key]

    def defer_lookup(self, feedback: PendingFeedback) -> None:
        """Do not look `feedback` up again until another prediction has its key."""
        del self.scheduled[feedback.location]

    def schedule_lookups(self, keys: Collection[int]) -> None:
        """Schedule the feedback that has one of the newly indexed `keys`."""
        if self._locations_by_key:
            for key in self._locations_by_key.keys() & keys:
                for location in self._locations_by_key[key]:
                    self.scheduled[location] = self._pending[location]

    def retain_partitions(self, partitions: Collection[int]) -> None:
        """Drop the feedback of partitions that have been reassigned to other workers."""
        if revoked := self._last_offsets.keys() - partitions:
            for feedback in [f for f in self._pending.values() if f.message.partition in revoked]:
                self.remove_feedback(feedback)
            for partition in revoked:
                del self._last_offsets[partition]

    def get_expired(self) -> list[PendingFeedback]:
        """Return the feedback whose id no input had when its wait ended."""
        now = time.monotonic()
        if not self._pending or now < self._next_expiry_time:
            return []
        self._next_expiry_time = now + _EXPIRY_INTERVAL_SECONDS
        # 1. The oldest feedback has waited for `wait_seconds`.
        if self._expiry is None:
            max_poll_time = now - self._wait_seconds
            if next(iter(self._pending.values())).poll_time > max_poll_time:
                return []
            self._expiry = _Expiry(max_poll_time, self._make_scored_check())
        # 2. The inputs that existed then have been scored.
        expiry = self._expiry
        if expiry.output_end_offsets is None:
            if not expiry.are_inputs_scored():
                return []
            expiry.output_end_offsets = self._index.fetch_end_offsets()
        # 3. Their predictions have been indexed.
        if not self._index.has_reached(expiry.output_end_offsets):
            return []
        self._expiry = None
        return [
            feedback
            for location, feedback in self._pending.items()
            if feedback.poll_time <= expiry.max_poll_time and location not in self.scheduled
        ]
