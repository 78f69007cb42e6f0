"""`Checkpoint` and `CheckpointWriter`. `tests/stored_state/` tests the stored keys."""

import contextlib
import errno

import numpy as np
import pytest

import streamgen
from streamgen.consumers.runtime.checkpoint import Checkpoint, DeduplicationState, InputGroup
from streamgen.consumers.runtime.checkpoint_writer import CheckpointWriter
from streamgen.consumers.runtime.label_offsets import (
    DigestHistory,
    LabelOffsets,
    OffsetRange,
    RecordDigest,
)
from streamgen.consumers.runtime.status import Status


class MemoryStore:
    path = "memory"

    def __init__(self):
        self.files = []
        self.error = None

    def write(self, *chunks):
        if self.error:
            raise self.error
        self.files.append(b"".join(chunks))


@pytest.fixture
def model():
    return streamgen.MultinomialNB()


def make_checkpoint(model):
    label_offsets = LabelOffsets(
        topic="labels",
        topic_id="id",
        next_offsets={0: 8, 1: 0},
        last_records={0: RecordDigest(7, "digest")},
        histories={0: DigestHistory(8, b"first...", b"recent..", b"pending.", 3)},
        skipped_ranges={OffsetRange(0, 2, 3)},
    )
    return Checkpoint(
        model,
        schema={"fields": []},
        label_offsets=label_offsets,
        deduplication=DeduplicationState((None, "hot"), b"entries"),
        journal_position=5,
        input_group=InputGroup("inputs", "group"),
    )


def save_and_load(checkpoint, directory):
    (directory / "model").write_bytes(b"".join(checkpoint.serialize()))
    return streamgen.load(directory / "model")


def test_checkpoint_round_trips_and_keeps_user_metadata(model, tmp_path):
    model.metadata["owner"] = {"team": "mail"}
    loaded = save_and_load(make_checkpoint(model), tmp_path)
    assert Checkpoint.from_model(loaded) == make_checkpoint(loaded)
    assert Checkpoint.from_model(loaded).get_user_metadata() == {"owner": {"team": "mail"}}


def test_none_field_leaves_stored_value_unchanged(model, tmp_path):
    make_checkpoint(model).serialize()
    loaded = save_and_load(Checkpoint(model, journal_position=6), tmp_path)
    checkpoint = Checkpoint.from_model(loaded)
    assert checkpoint.journal_position == 6
    assert checkpoint.label_offsets == make_checkpoint(model).label_offsets


def test_model_without_state_has_empty_checkpoint(model, tmp_path):
    assert Checkpoint.from_model(model) == Checkpoint(model)
    assert save_and_load(Checkpoint(model), tmp_path).metadata == {}


def test_malformed_reserved_key_error_names_key(model):
    model.metadata["feedback"] = "a note"
    with pytest.raises(ValueError, match=r"metadata\['feedback'\] is reserved"):
        Checkpoint.from_model(model)


def test_has_started_group_compares_group_or_assumes_it_for_format_1(model):
    input_group = InputGroup("inputs", "group")
    assert make_checkpoint(model).has_started_group(input_group)
    assert not make_checkpoint(model).has_started_group(InputGroup("inputs", "other"))
    assert not Checkpoint(model).has_started_group(input_group)
    assert Checkpoint(model, label_offsets=LabelOffsets("labels")).has_started_group(input_group)


def test_writer_writes_only_changed_checkpoints(model):
    checkpoint, store, status = make_checkpoint(model), MemoryStore(), Status()
    changes = [
        lambda: None,  # the first checkpoint is always written
        lambda: checkpoint.label_offsets.next_offsets.update({0: 9}),
        lambda: model.metadata.update(weights=np.zeros(2)),
        lambda: model.metadata.update(weights=np.ones(2)),
        lambda: model.metadata["weights"].fill(2),
    ]
    with contextlib.closing(CheckpointWriter(store, status)) as writer:
        for expected_count, apply_change in enumerate(changes, 1):
            apply_change()
            writer.start_write(checkpoint)
            writer.flush_checkpoint(checkpoint)
            assert len(store.files) == expected_count
    assert status.model_bytes == len(store.files[-1])


def test_writer_reports_failure_and_retries_same_checkpoint(model):
    checkpoint, store, status = make_checkpoint(model), MemoryStore(), Status(scoring=True)
    store.error = OSError(errno.ENOSPC, "No space left")
    with contextlib.closing(CheckpointWriter(store, status)) as writer:
        writer.start_write(checkpoint)
        with pytest.raises(OSError, match=r"cannot save memory \(No space left\)"):
            writer.flush_checkpoint(checkpoint)
        assert (status.failed_saves, list(status.troubles)) == (2, ["saving"])
        store.error = None
        writer.flush_checkpoint(checkpoint)
    assert (len(store.files), status.ready) == (1, True)
