"""`FileBackend` in this process. `tests/consumers/spamd/test_daemon.py` tests it behind spamd."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import streamgen
from streamgen.consumers.runtime import file_backend
from streamgen.consumers.runtime.backend import (
    BackendUnavailableError,
    InvalidLabelError,
    LabelRequest,
)
from streamgen.consumers.runtime.file_backend import FileBackend
from streamgen.consumers.runtime.status import Status
from streamgen.persistence import model_file
from tests.support.sample_messages import SPAM, make_message
from tests.support.waiting import TIMEOUT_SECONDS


@pytest.fixture
def path(tmp_path):
    return tmp_path / "spam.model"


def test_model_error_on_one_message_stops_neither_run_nor_restart(path):
    class FailingFilter(streamgen.SpamFilter):
        def can_recognise(self, x):
            return 1 / (x != SPAM)

    backend = FileBackend(path, FailingFilter, Status(), save_every=60)
    messages = SPAM, make_message("valid", 1)
    results = [backend.submit_label(LabelRequest(message, True, None)) for message in messages]
    backend.stop()
    with model_file.ModelFileWriter(path):  # blocks the checkpoint, so both stay in the journal
        backend.run()
    assert (type(results[0].exception()), results[1].result()) == (ZeroDivisionError, True)
    assert FileBackend(path, FailingFilter, Status(), save_every=60).model.class_counts[True] == 1


def test_failed_save_is_not_retried_for_each_label(path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("the disk is full")

    monkeypatch.setattr(file_backend, "_CHECKPOINT_TRIGGER_BYTES", 2000)
    monkeypatch.setattr(model_file.ModelFileWriter, "write", raise_disk_full)
    backend = FileBackend(path, streamgen.SpamFilter, status := Status(), save_every=3600)
    with ThreadPoolExecutor(1) as executor:
        executor.submit(backend.run)
        for index, text in enumerate(["long " * 500, "one", "two", "three"]):
            request = LabelRequest(make_message(text, index), True, None)
            backend.submit_label(request).exception(TIMEOUT_SECONDS)
        backend.stop()
    assert status.failed_saves == 2  # the second is at shutdown


@pytest.mark.parametrize(
    ("message", "max_journal_bytes", "expected_error"),
    [(b" \n", 2**20, InvalidLabelError), (SPAM, 0, BackendUnavailableError)],
    ids=["empty message", "full journal"],
)
def test_rejected_label_fails_with_backend_error(
    path, monkeypatch, message, max_journal_bytes, expected_error
):
    monkeypatch.setattr(file_backend, "_MAX_JOURNAL_BYTES", max_journal_bytes)
    backend = FileBackend(path, streamgen.SpamFilter, Status(), save_every=60)
    result = backend.submit_label(LabelRequest(message, True, None))
    backend.stop()
    backend.run()
    assert type(result.exception()) is expected_error
