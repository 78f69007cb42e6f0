"""The model backend of a standalone server: a model file, and a journal of later labels.

Together they always contain every acknowledged label. So `train` may replace the file at any
time: the backend reloads it, and replays the journal entries that it lacks.
"""

import contextlib
import os
import queue
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

from streamgen import SpamFilter
from streamgen.persistence import model_file

from ..pipeline.policies import SpamPolicy
from .backend import BackendUnavailableError, InvalidLabelError, LabelRequest
from .checkpoint import Checkpoint
from .checkpoint_writer import CheckpointWriter
from .journal import Journal, JournalEntry
from .logs import log
from .mail_labels import build_label_updates, get_fallback_id
from .status import Status

# How often an idle backend checks the model file and the checkpoint interval.
_POLL_INTERVAL_SECONDS = 0.2
# A journal that has grown by this much triggers a checkpoint before the interval has passed.
_CHECKPOINT_TRIGGER_BYTES = 2**26
# A journal of this size rejects further labels.
_MAX_JOURNAL_BYTES = 2**30
# The labels of one batch of jobs share one fsync.
_MAX_BATCH_SIZE = 100
_LOAD_OPERATION = "loading"


class _LabelJob(NamedTuple):
    request: LabelRequest
    result: Future[bool]


class _PseudoLabelJob(NamedTuple):
    message: bytes
    is_spam: bool
    user: str | None


class _ReloadJob(NamedTuple):
    #: Completes once the changed file has been loaded, or has failed to load.
    result: Future[None]


class _StopJob:
    pass


type _Job = _LabelJob | _PseudoLabelJob | _ReloadJob | _StopJob


class _FileSignature(NamedTuple):
    """Changes when a file is replaced or modified."""

    inode: int
    change_time_ns: int
    size_bytes: int


class FileBackend:
    """A `ModelBackend` whose `run` makes every change to the model and its files, on one thread.

    `open_model` loads the file at `path`, or creates a model if there is none. A checkpoint is
    written every `save_every` seconds. With `learn_pseudo_labels`, the model learns some of its
    own verdicts.
    """

    model: SpamFilter

    def __init__(
        self,
        path: Path,
        open_model: Callable[[], SpamFilter],
        status: Status,
        *,
        save_every: float,
        learn_pseudo_labels: bool = False,
    ) -> None:
        self._path = path.resolve()
        self._open_model = open_model
        self._status = status
        self._save_every = save_every
        self._learn_pseudo_labels = learn_pseudo_labels
        self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._pending_reload: Future[None] | None = None
        #: The signatures of the file that is in memory, and of the last that failed to load.
        self._loaded_signature: _FileSignature | None = None
        self._failed_signature: _FileSignature | None = None
        #: The sequence number of the last journal entry that `model` has learned.
        self._journal_position: int | None = None
        self._has_unsaved_pseudo_labels = False
        self._is_saving = False
        self._next_save_time = time.monotonic() + save_every

        model_file.check_parent_directory(self._path)
        # The lock is held only during a write, so that `train` can take it in between.
        self._file_writer = model_file.ModelFileWriter(self._path, queued=True, wait=False)
        self._checkpoint_writer = CheckpointWriter(self._file_writer, status)
        self._journal = Journal(self._path)
        self._load_model()
        status.scoring = True

    def get_pending_reload(self) -> Future[None] | None:
        if self._pending_reload is None or self._pending_reload.done():
            self._pending_reload = None
            if self._is_new_file(self._read_signature()) and not self._is_saving:
                self._pending_reload = Future()
                self._jobs.put(_ReloadJob(self._pending_reload))
        return self._pending_reload

    def submit_label(self, request: LabelRequest) -> Future[bool]:
        result = Future[bool]()
        self._jobs.put(_LabelJob(request, result))
        return result

    def submit_prediction(self, message: bytes, verdict: str, user: str | None) -> None:
        """A later label overrides a pseudo-label, so this need not wait for feedback."""
        if (
            self._learn_pseudo_labels
            and verdict in SpamPolicy.confirmable_verdicts
            and self._jobs.qsize() < min(self.model.confirmations_wanted, _MAX_BATCH_SIZE)
        ):
            self._jobs.put(_PseudoLabelJob(message, verdict == "spam", user))

    def stop(self) -> None:
        self._jobs.put(_StopJob())

    def run(self) -> None:
        with contextlib.closing(self._journal), contextlib.closing(self._checkpoint_writer):
            size_after_save = 0  # not 0 after a failed save, which must not be retried at once
            while self._process_jobs():
                growth_bytes = self._journal.size_bytes - size_after_save
                is_due = time.monotonic() >= self._next_save_time
                if is_due or growth_bytes >= _CHECKPOINT_TRIGGER_BYTES:
                    self._save_checkpoint()
                    size_after_save = self._journal.size_bytes
            self._save_checkpoint()

    def _process_jobs(self) -> bool:
        """Process one batch of jobs. Return False if `stop` has been called."""
        jobs = []
        with contextlib.suppress(queue.Empty):
            jobs.append(self._jobs.get(timeout=_POLL_INTERVAL_SECONDS))
            while len(jobs) < _MAX_BATCH_SIZE:
                jobs.append(self._jobs.get_nowait())
        self._reload_changed_file()
        for job in jobs:
            if isinstance(job, _ReloadJob):
                job.result.set_result(None)
            elif isinstance(job, _PseudoLabelJob):
                self._learn_pseudo_label(job)
        if label_jobs := [job for job in jobs if isinstance(job, _LabelJob)]:
            self._commit_labels(label_jobs)
        return not any(isinstance(job, _StopJob) for job in jobs)

    def _commit_labels(self, jobs: list[_LabelJob]) -> None:
        # 1. Make the labels durable.
        try:
            if self._journal.size_bytes >= _MAX_JOURNAL_BYTES:
                raise OSError(f"it has reached {_MAX_JOURNAL_BYTES:,} bytes with no checkpoint")
            entries = self._journal.append_requests([job.request for job in jobs])
        except OSError as error:
            message = f"cannot write {self._journal.path}: {error}"
            self._status.log_throttled_warning("journal", message)
            for job in jobs:
                job.result.set_exception(BackendUnavailableError("cannot write to the journal"))
            return
        for entry, job in zip(entries, jobs, strict=True):
            # 2. Learn each label.
            self._journal_position = entry.sequence_number
            try:
                learned_count = _learn_entry(self.model, entry)
            except ValueError:
                job.result.set_exception(InvalidLabelError("the message cannot be learned"))
            except Exception as error:  # if raised, the journal entry would stop every restart too
                job.result.set_exception(error)
            else:
                # 3. Acknowledge it.
                self._status.learned += learned_count
                job.result.set_result(learned_count > 0)

    def _learn_pseudo_label(self, job: _PseudoLabelJob) -> None:
        """It is not journaled: a model that loses one in a crash requests another."""
        model, budget = self.model, self.model.confirmations_wanted
        with contextlib.suppress(Exception):  # as with a label, no message may stop the server
            message_id = get_fallback_id(model, job.message)
            model.confirm_one(job.message, job.is_spam, user=job.user, id=message_id)
        if model.confirmations_wanted < budget:
            self._status.confirmations += 1
            self._has_unsaved_pseudo_labels = True

    def _read_signature(self) -> _FileSignature | None:
        """Return the model file's signature; None if there is no file."""
        try:
            stat = os.stat(self._path)
        except OSError:
            return None
        return _FileSignature(stat.st_ino, stat.st_ctime_ns, stat.st_size)

    def _is_new_file(self, signature: _FileSignature | None) -> bool:
        return signature not in (self._loaded_signature, self._failed_signature, None)

    def _load_model(self) -> None:
        """Open the model file, and replay the journal entries that it lacks."""
        signature = self._read_signature()
        model = self._open_model()
        position = Checkpoint.from_model(model).journal_position
        for entry in self._journal.read_entries(after=position or 0):
            position = entry.sequence_number
            with contextlib.suppress(Exception):  # it was rejected when it was submitted, too
                _learn_entry(model, entry)
        self.model, self._journal_position, self._loaded_signature = model, position, signature

    def _reload_changed_file(self) -> None:
        signature = self._read_signature()
        if not self._is_new_file(signature):
            return
        try:
            self._load_model()
        except (OSError, ValueError) as error:
            self._failed_signature = signature
            self._status.set_error(_LOAD_OPERATION, f"{error}; continuing with the model in memory")
        else:
            self._status.clear_error(_LOAD_OPERATION)
            log.info("reloaded %s, which has changed", self._path)

    def _save_checkpoint(self) -> None:
        """Write the model file and clear the journal, unless the file is locked or corrupt."""
        self._next_save_time = time.monotonic() + self._save_every
        has_changed = self._journal.size_bytes or self._has_unsaved_pseudo_labels
        if not has_changed and self._read_signature() is not None:
            return
        try:
            with self._file_writer:
                self._reload_changed_file()
                if self._read_signature() not in (self._loaded_signature, None):
                    return  # a file that failed to load is never overwritten
                checkpoint = Checkpoint(self.model, journal_position=self._journal_position)
                self._is_saving = True
                self._checkpoint_writer.write_checkpoint(checkpoint)
                self._loaded_signature = self._read_signature()
                self._has_unsaved_pseudo_labels = False
                self._journal.clear_entries()
        except model_file.ModelFileError:  # another process holds the lock
            return
        except OSError as error:
            self._checkpoint_writer.report_failure(error)
        finally:
            self._is_saving = False


def _learn_entry(model: SpamFilter, entry: JournalEntry) -> int:
    """Learn a journal entry, and return the number of labels that changed."""
    updates = build_label_updates(model, entry.request)
    records = [update.record for update in updates if update.is_changed]
    for record in records:
        SpamPolicy(model).learn_record(record)
    return len(records)
