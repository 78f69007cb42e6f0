"""Computes digests of records, and aligns a partition's `DigestHistory` with a mirror of it.

No single rule finds the alignment, because the mirrors that we accept give different evidence:

- `_align_by_count`: a complete mirror has each record at its old index. This is the only evidence
  when values repeat, since a run of them then occurs in many places.
- `_align_by_run`: a mirror that starts later, or has duplicates, has unknown indices, but shares a
  run of mostly distinct records.
- `_align_by_overlap`: a mirror that starts within the last run shares too few records to be
  significant at an arbitrary index, so they count only at its very start.

The alignment that covers most of the history wins.
"""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...runtime.label_offsets import DigestHistory, RecordDigest
from ..client import Message

type DigestArray = NDArray[np.uint64]

#: A mirror may lag by this many records and still be aligned. It costs 107 kB in the model file.
HISTORY_LENGTH = 10_000
# This many consecutive equal records, most of them distinct, are not a coincidence.
_RUN_LENGTH = 32
_DIGEST_BYTES = 8  # so that a digest is compared as one integer
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # any odd number with well-mixed bits


class Alignment(NamedTuple):
    """The last point that a mirror and a history have in common."""

    #: The number of the mirror's records up to that point.
    mirror_count: int
    #: The number of the history's `recent_digests` up to that point.
    history_count: int


def compute_record_digest(message: Message) -> RecordDigest:
    """The timestamp is excluded, so that an exact copy of the topic has the same digests."""
    digest = hashlib.sha256(repr((message.key, message.headers)).encode())
    digest.update(message.value or b"")
    return RecordDigest(message.offset, digest.hexdigest()[:16])


def compute_value_digests(messages: Iterable[Message]) -> bytes:
    """Hash only the values: mirroring tools change offsets, and may change keys and headers."""
    return b"".join([hashlib.sha256(m.value or b"").digest()[:_DIGEST_BYTES] for m in messages])


def unpack_digests(packed: bytes | bytearray) -> DigestArray:
    return np.frombuffer(packed, "<u8")


def extend_history(history: DigestHistory, packed: bytes) -> int:
    """Append digests. Return how many at their start were pending, and so are already learned."""
    learned_count = 0
    if pending := history.pending_digests:
        learned_count = _count_common_prefix(unpack_digests(pending), unpack_digests(packed))
        is_all_pending = learned_count * _DIGEST_BYTES == len(packed)
        history.pending_digests = pending[len(packed) :] if is_all_pending else b""
    if len(history.first_digests) == history.record_count * _DIGEST_BYTES:
        history.first_digests = (history.first_digests + packed)[: _RUN_LENGTH * _DIGEST_BYTES]
    history.recent_digests = (history.recent_digests + packed)[-HISTORY_LENGTH * _DIGEST_BYTES :]
    history.record_count += len(packed) // _DIGEST_BYTES
    return learned_count


def migrate_history(
    history: DigestHistory, mirror: DigestArray, alignment: Alignment
) -> DigestHistory:
    """Return the history of a consumer that has read `mirror` up to `alignment`."""
    migrated = DigestHistory()
    extend_history(migrated, mirror[: alignment.mirror_count].tobytes())
    unaligned = get_unaligned_digests(history, alignment)
    migrated.pending_digests = unaligned.tobytes() + history.pending_digests
    return migrated


def get_unaligned_digests(history: DigestHistory, alignment: Alignment | None) -> DigestArray:
    """Return the recent digests after `alignment`; all of them if it is None."""
    return unpack_digests(history.recent_digests)[alignment.history_count if alignment else 0 :]


def has_same_start(history: DigestHistory, mirror: DigestArray) -> bool:
    """Return whether `mirror` starts with the first records of the history's partition."""
    first = unpack_digests(history.first_digests)
    return 0 < _count_common_prefix(first, mirror) == min(len(first), len(mirror))


def has_significant_overlap(digests: DigestArray, mirror: DigestArray) -> bool:
    """Return whether `mirror` has more of `digests`, in any order, than repeats would explain."""
    common_count = np.isin(np.unique(digests), mirror).sum()
    return _is_mostly_distinct(digests) and bool(4 * common_count > min(len(digests), len(mirror)))


def find_alignment(history: DigestHistory, mirror: DigestArray) -> Alignment | None:
    """Return the last point of `history` that `mirror` contains; None if there is none."""
    methods = _align_by_count, _align_by_run, _align_by_overlap
    alignments = filter(None, [align(history, mirror) for align in methods])
    return max(alignments, key=lambda alignment: alignment.history_count, default=None)


def _align_by_count(history: DigestHistory, mirror: DigestArray) -> Alignment | None:
    """Compare the recent digests with the mirror's records at the same indices."""
    recent = unpack_digests(history.recent_digests)
    start = history.record_count - len(recent)
    if start and not has_same_start(history, mirror):
        return None
    count = _count_common_prefix(recent, mirror[start:])
    return Alignment(start + count, count) if count else None


def _align_by_run(history: DigestHistory, mirror: DigestArray) -> Alignment | None:
    """Find the last mostly distinct run in the mirror, nearest to its old index."""
    recent = unpack_digests(history.recent_digests)
    length = min(_RUN_LENGTH, len(recent))
    if not 0 < length <= len(mirror):
        return None
    recent_hashes, mirror_hashes = _hash_runs(recent, length), _hash_runs(mirror, length)
    for start in np.flatnonzero(np.isin(recent_hashes, mirror_hashes))[::-1]:
        if _is_mostly_distinct(recent[start : start + length]):
            indices = np.flatnonzero(mirror_hashes == recent_hashes[start])
            old_index = history.record_count - len(recent) + start
            nearest_index = indices[np.argmin(abs(indices - old_index))]
            return Alignment(int(nearest_index) + length, int(start) + length)
    return None


def _align_by_overlap(history: DigestHistory, mirror: DigestArray) -> Alignment | None:
    """Find the longest suffix of the last run that is a prefix of the mirror."""
    recent = unpack_digests(history.recent_digests)
    if not _is_mostly_distinct(recent[-_RUN_LENGTH:]):
        return None
    for length in range(min(_RUN_LENGTH, len(recent), len(mirror)), 0, -1):
        if np.array_equal(recent[-length:], mirror[:length]):
            return Alignment(length, len(recent))
    return None


def _is_mostly_distinct(digests: DigestArray) -> bool:
    return 2 * len(np.unique(digests)) > len(digests)


def _hash_runs(digests: DigestArray, length: int) -> DigestArray:
    """Return the polynomial hash of each window of `length` digests."""
    hashes = np.zeros(len(digests) - length + 1, np.uint64)
    for step in range(length):
        hashes *= _HASH_MULTIPLIER
        hashes += digests[step : step + len(hashes)]
    return hashes


def _count_common_prefix(left: DigestArray, right: DigestArray) -> int:
    length = min(len(left), len(right))
    mismatches = np.flatnonzero(left[:length] != right[:length])
    return int(mismatches[0]) if len(mismatches) else length
