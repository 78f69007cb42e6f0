"""State that release 0.2 stored opens completely, and is written again with the same contents."""

import base64
import contextlib
import dataclasses
import json
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import streamgen
from streamgen.consumers.kafka.backend import encode_mail_label
from streamgen.consumers.kafka.deserializers import DefaultDeserializer
from streamgen.consumers.kafka.feedback import segment_store
from streamgen.consumers.kafka.feedback.deduplication import (
    DeduplicationStore,
    compute_deduplication_key,
)
from streamgen.consumers.kafka.feedback.header import build_joined_record, parse_feedback_header
from streamgen.consumers.kafka.feedback.segment_store import SegmentStore, compute_index_key
from streamgen.consumers.kafka.labels.consumer import advance_offsets
from streamgen.consumers.kafka.processors import LabelProcessor
from streamgen.consumers.kafka.session import create_retrier
from streamgen.consumers.pipeline.fields import Fields
from streamgen.consumers.pipeline.model_pipeline import ModelPipeline
from streamgen.consumers.pipeline.record import Record
from streamgen.consumers.runtime.backend import LabelRequest
from streamgen.consumers.runtime.checkpoint import Checkpoint, InputGroup
from streamgen.consumers.runtime.file_backend import FileBackend
from streamgen.consumers.runtime.journal import Journal
from streamgen.consumers.runtime.label_offsets import LabelOffsets, OffsetRange
from streamgen.consumers.runtime.status import Status
from tests.stored_state.generate import generate_mail

STORED_DIRECTORY = Path(__file__).with_name("version2")
EXPECTED = json.loads((STORED_DIRECTORY / "expected.json").read_text())


@pytest.fixture
def directory(tmp_path):
    """A copy of the stored files, which a test may modify."""
    return Path(shutil.copytree(STORED_DIRECTORY, tmp_path / "stored"))


@pytest.fixture
def messages():
    """The records of the stored labels topic."""
    lines = (STORED_DIRECTORY / "labels_topic.jsonl").read_text().splitlines()
    return [
        SimpleNamespace(
            partition=0,
            offset=offset,
            leader_epoch=0,
            key=None,
            value=record["value"].encode(),
            headers=[(name, value.encode()) for name, value in record["headers"]],
        )
        for offset, record in enumerate(map(json.loads, lines))
    ]


def format_metadata(metadata):
    """Return JSON, so that a comparison also tells 1 from True and covers arrays."""
    return json.dumps(
        metadata, sort_keys=True, default=lambda array: [array.dtype.str, *array.data]
    )


def get_spam_counts(model):
    return {"ham": model.class_counts[False], "spam": model.class_counts[True]}


def test_worker_file_restores_model_offsets_and_feedback():
    model = streamgen.load(STORED_DIRECTORY / "worker.model")
    assert model.class_counts == EXPECTED["worker"]["class_counts"]
    assert model.predict_proba_one({"t": 5.0}) == pytest.approx(EXPECTED["worker"]["probabilities"])

    checkpoint = Checkpoint.from_model(model)
    assert checkpoint.input_group == InputGroup(topic="inputs", group="worker")
    assert checkpoint.get_user_metadata() == {"owner": "example"}
    offsets = checkpoint.label_offsets
    assert (offsets.topic, offsets.next_offsets) == ("labels", {0: 48})
    assert (offsets.last_records[0].offset, offsets.skipped_ranges) == (47, {OffsetRange(0, 3, 4)})
    history = offsets.histories[0]
    assert (history.record_count, history.leader_epoch, history.pending_digests) == (48, 0, b"")
    assert (len(history.recent_digests), history.first_digests) == (
        48 * 8,
        history.recent_digests[: 32 * 8],
    )

    store = DeduplicationStore(checkpoint.deduplication)
    applied = [
        store.get_feedback(compute_deduplication_key(f"r{n}", None)) for n in range(100, 107)
    ]
    assert applied.pop() is None
    assert [feedback.label for feedback in applied] == ["hot", None, "cold", "hot", "cold", "hot"]
    assert [feedback.position.offset for feedback in applied] == [6, 7, 2, 3, 4, 5]
    assert [feedback.input_location for feedback in applied] == [(0, n) for n in range(6)]


def test_mirrored_file_restores_pending_digests():
    original, mirrored = (
        Checkpoint.from_model(streamgen.load(STORED_DIRECTORY / name)).label_offsets
        for name in ("worker.model", "mirrored.model")
    )
    assert (mirrored.topic, mirrored.next_offsets) == ("mirror", {0: 30})
    assert mirrored.histories[0].pending_digests == original.histories[0].recent_digests[30 * 8 :]


@pytest.mark.parametrize("name", ["worker.model", "mirrored.model", "spamd.model"])
def test_rewritten_checkpoint_has_same_metadata(name, directory):
    model = streamgen.load(directory / name)
    expected = format_metadata(model.metadata)
    checkpoint = Checkpoint.from_model(model)
    checkpoint = dataclasses.replace(
        checkpoint,
        schema=checkpoint.schema and ModelPipeline(model).export_schema(),
        deduplication=DeduplicationStore(checkpoint.deduplication).export_state(),
    )
    model.metadata = checkpoint.get_user_metadata()
    (directory / name).write_bytes(b"".join(checkpoint.serialize()))
    assert format_metadata(streamgen.load(directory / name).metadata) == expected


def test_index_finds_inputs_and_is_rewritten_identically(directory, tmp_path, monkeypatch):
    stored_index = directory / "worker.model.index"
    topic_identity = json.loads((stored_index / "contents.json").read_text())["topic"]
    store = SegmentStore(stored_index, topic_identity)
    keys = [compute_index_key(f"r{n}") for n in range(100, 110)]
    entries_by_key = store.find_entries(keys, exhaustive_keys=())
    entries = [entry for key in keys for entry in entries_by_key[key]]
    assert [(entry.partition, entry.offset) for entry in entries] == [(0, n) for n in range(10)]
    assert [store.labels[entry.label_index] for entry in entries] == ["cold", "hot"] * 5
    assert store.end_offsets == {0: 10}

    monkeypatch.setattr(segment_store, "SEGMENT_ENTRY_COUNT", len(entries))
    new_store = SegmentStore(tmp_path / "index", topic_identity)
    new_store.labels.extend(store.labels)
    new_store.add_entries(np.array(list(map(tuple, entries)), segment_store.ENTRY_DTYPE))
    new_store.flush_if_full(store.end_offsets)
    for name in "contents.json", "0.entries":
        assert (tmp_path / "index" / name).read_bytes() == (stored_index / name).read_bytes()


def test_journal_is_read_and_rewritten_identically(directory, tmp_path, monkeypatch):
    with contextlib.closing(Journal(directory / "spamd.model")) as stored_journal:
        entries = list(stored_journal.read_entries(after=0))
    assert [entry.request for entry in entries] == [
        LabelRequest(message.encode(), label and label == "spam", user)
        for message, label, user in EXPECTED["journal"]["entries"]
    ]

    with contextlib.closing(Journal(tmp_path / "new.model")) as journal:
        for entry in entries:
            with monkeypatch.context() as patch:
                patch.setattr(time, "time_ns", lambda entry=entry: entry.sequence_number)
                journal.append_requests([entry.request])
    assert journal.path.read_bytes() == stored_journal.path.read_bytes()


def test_file_backend_replays_journal_once(directory):
    path = directory / "spamd.model"
    for _ in range(2):  # the second start has the entries both in the file and in the journal
        shutil.copy(STORED_DIRECTORY / "spamd.model.journal", directory)
        backend = FileBackend(path, lambda: streamgen.load(path), Status(), save_every=60)
        backend.stop()
        backend.run()
        model = streamgen.load(path)
        assert get_spam_counts(model) == EXPECTED["journal"]["class_counts"]
        assert model.label_of(generate_mail(0)) is None
        assert model.label_of(generate_mail(4), user="ann") is False
        assert list(model.metadata) == ["journal"]


def test_labels_topic_replay_gives_same_model_and_checkpoint(messages):
    expected = EXPECTED["labels_topic"]
    model, status, store = streamgen.SpamFilter(), Status(), DeduplicationStore()
    deserializer = DefaultDeserializer(ModelPipeline(model), {}, create_retrier(status))
    offsets = LabelOffsets("mail-labels")
    processor = LabelProcessor(deserializer, store, status)
    assert processor.learn_batch(advance_offsets(offsets, 0, messages)) == []
    assert get_spam_counts(model) == expected["class_counts"]
    assert status.confirmations == expected["confirmations"]
    assert model.label_of(generate_mail(1), user="ann") is True

    Checkpoint(model, label_offsets=offsets, deduplication=store.export_state()).serialize()
    feedback, topic_state = model.metadata["feedback"], model.metadata["labels_topic"]
    assert feedback["labels"] == expected["feedback_labels"]
    assert feedback["entries"].tobytes() == base64.b64decode(expected["feedback_entries"])
    assert topic_state["last_records"] == {"0": expected["last_record"]}
    assert topic_state["trails"] == {"0": expected["digest_history"]}


def test_feedback_headers_are_rewritten_identically(messages):
    joined = [(message, parse_feedback_header(message)) for message in messages if message.headers]
    cases = {(header.position is None, header.unlearn) for _, header in joined}
    assert cases == {(False, False), (False, True), (True, False)}  # label, unlearn, pseudo-label
    for message, header in joined:
        message.partition, message.offset = header.input_location
        record = build_joined_record("mail-labels", header, message, message)
        assert (record.value, record.headers) == (message.value, message.headers)


def test_tell_records_are_rewritten_identically(messages):
    records = [
        Record(generate_mail(1), True, user="ann"),
        Record(generate_mail(2), False),
        Record(generate_mail(2), False, unlearn=True),
    ]
    stored_values = [message.value for message in messages if b"raw_b64" in message.value]
    assert [encode_mail_label(record, Fields()) for record in records] == stored_values
