"""Alignment of a digest history with a mirror. Integers stand for records."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamgen
from streamgen.consumers.kafka.labels.digests import (
    HISTORY_LENGTH,
    Alignment,
    extend_history,
    find_alignment,
    get_unaligned_digests,
    has_significant_overlap,
    migrate_history,
)
from streamgen.consumers.runtime.checkpoint import Checkpoint
from streamgen.consumers.runtime.label_offsets import DigestHistory, LabelOffsets


def generate_digests(*ranges):
    """Return a distinct digest for each integer in the `(start, stop)` ranges."""
    integers = np.concatenate([np.arange(*bounds, dtype=np.uint64) for bounds in ranges])
    return (integers + np.uint64(1)) ** np.uint64(3) * np.uint64(0xD1B54A32D192ED03)


def build_history(digests):
    """Return the history of `digests`, consumed in batches and restored from a checkpoint."""
    history, model = DigestHistory(), streamgen.MultinomialNB()
    for batch in np.array_split(digests, 7):
        extend_history(history, batch.tobytes())
    Checkpoint(model, label_offsets=LabelOffsets("labels", histories={0: history})).serialize()
    return Checkpoint.from_model(model).label_offsets.histories[0]


@given(st.integers(1, 3 * HISTORY_LENGTH), st.data())
def test_mirror_with_any_start_aligns_after_last_record(count, data):
    start = data.draw(st.integers(0, count - 1))
    history = build_history(generate_digests((0, count)))
    alignment = find_alignment(history, generate_digests((start, count + 50)))
    assert alignment == Alignment(count - start, min(count, HISTORY_LENGTH))


@given(st.integers(2, 3 * HISTORY_LENGTH), st.data())
def test_late_records_of_lagging_mirror_count_as_learned(count, data):
    mirrored_count = data.draw(st.integers(max(count - HISTORY_LENGTH + 1, 1), count - 1))
    old_history = build_history(generate_digests((0, count)))
    mirror = generate_digests((0, mirrored_count))
    history = migrate_history(old_history, mirror, find_alignment(old_history, mirror))
    batches = np.array_split(generate_digests((mirrored_count, count + 9)), 3)
    learned_count = sum(extend_history(history, batch.tobytes()) for batch in batches)
    assert learned_count == count - mirrored_count
    assert history == build_history(generate_digests((0, count + 9)))


def test_unexpected_record_clears_pending_digests():
    old_history, mirror = build_history(generate_digests((0, 100))), generate_digests((0, 90))
    history = migrate_history(old_history, mirror, find_alignment(old_history, mirror))
    assert extend_history(history, generate_digests((90, 92), (500, 501), (92, 100)).tobytes()) == 2
    assert not history.pending_digests


def test_alignment_skips_range_duplicated_by_mirror():
    history = build_history(generate_digests((0, 200)))
    assert find_alignment(history, generate_digests((0, 120), (80, 300))) == Alignment(240, 200)


@pytest.mark.parametrize("period", [1, 2, 500])
def test_periodic_records_align_by_count(period):
    mirror = np.resize(generate_digests((0, period)), 3 * HISTORY_LENGTH)
    count = 2 * HISTORY_LENGTH + 7
    assert find_alignment(build_history(mirror[:count]), mirror) == Alignment(count, HISTORY_LENGTH)


def test_unrelated_records_with_one_coincidence_do_not_align():
    history = build_history(generate_digests((0, 100)))
    unrelated = generate_digests((500, 600), (99, 100), (600, 700))
    recent = get_unaligned_digests(history, None)
    assert find_alignment(history, unrelated) is None
    assert not has_significant_overlap(recent, unrelated)
    assert has_significant_overlap(recent, generate_digests((0, 100, 3)))
