"""Writes a service's checkpoints to its store, and reports the results in its status."""

import copy
import pickle
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Protocol

from .checkpoint import Checkpoint
from .status import Status

#: The key of a failed write in `Status.troubles`.
SAVE_OPERATION = "saving"


class CheckpointStore(Protocol):
    """The destination of checkpoints. `ModelFileWriter` is the store for a local file."""

    @property
    def path(self) -> object:
        """The location, as error messages show it."""

    def write(self, *chunks: bytes | memoryview) -> None:
        """Replace the stored checkpoint atomically. Raise `OSError` on failure."""


class CheckpointWriter:
    """The only writer of a service's checkpoints.

    Call it from the one thread that updates the model: it serializes the model without taking its
    lock, so that no prediction waits. Changes are detected by comparing `Checkpoint` values, whose
    label offsets advance with every update of a replica's model.
    """

    def __init__(self, store: CheckpointStore, status: Status) -> None:
        self._store = store
        self._status = status
        self._executor = ThreadPoolExecutor(1, "streamgen-checkpoint")
        #: The background write, whose result is its size in bytes.
        self._pending_write: Future[int] | None = None
        #: What the store holds once that write has succeeded; None if it is unknown.
        self._last_checkpoint: Checkpoint | None = None
        self._last_user_metadata = b""

    def close(self) -> None:
        """Wait for the background write to end."""
        self._executor.shutdown()

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Write on this thread, with no copy of the model. Raise the store's `OSError`."""
        self._last_checkpoint = None  # a reference would keep a model alive after a reload
        self._record_success(self._write_chunks(*checkpoint.serialize()))

    def start_write(self, checkpoint: Checkpoint) -> None:
        """Write a copy in the background, unless it is unchanged or a write is in progress."""
        if self._pending_write is None and self._has_changed(checkpoint):
            contents = b"".join(checkpoint.serialize())
            self._set_last_checkpoint(checkpoint)
            self._pending_write = self._executor.submit(self._write_chunks, contents)

    def poll_write(self) -> None:
        """Record the result of the background write if it has ended. A failure is not raised."""
        if self._pending_write is not None and self._pending_write.done():
            finished_write, self._pending_write = self._pending_write, None
            try:
                self._record_success(finished_write.result())
            except OSError as error:
                self.report_failure(error)

    def flush_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Return once the store holds `checkpoint`. Raise `OSError` on failure."""
        if self._pending_write is not None:
            self._pending_write.exception()  # blocks until the write has ended
            self.poll_write()
        if self._has_changed(checkpoint):
            try:
                self.write_checkpoint(checkpoint)
            except OSError as error:
                raise OSError(self._record_failure(error)) from error

    def report_failure(self, error: OSError) -> None:
        """Count a failed write. The service is not ready until a later one succeeds."""
        self._status.set_error(SAVE_OPERATION, f"{self._record_failure(error)}; retrying later")

    def _has_changed(self, checkpoint: Checkpoint) -> bool:
        return (
            checkpoint != self._last_checkpoint
            or _pickle_user_metadata(checkpoint) != self._last_user_metadata
        )

    def _set_last_checkpoint(self, checkpoint: Checkpoint) -> None:
        label_offsets = copy.deepcopy(checkpoint.label_offsets)  # its consumer updates it in place
        self._last_checkpoint = replace(checkpoint, label_offsets=label_offsets)
        self._last_user_metadata = _pickle_user_metadata(checkpoint)

    def _write_chunks(self, *chunks: bytes | memoryview) -> int:
        self._store.write(*chunks)
        return sum(map(len, chunks))

    def _record_success(self, size_bytes: int) -> None:
        self._status.model_bytes = size_bytes
        self._status.saved_at = time.time()
        self._status.clear_error(SAVE_OPERATION)

    def _record_failure(self, error: OSError) -> str:
        """Count a failed write, and return its message."""
        self._last_checkpoint = None
        self._status.failed_saves += 1
        return (
            f"cannot save {self._store.path} ({error.strerror or error}); the last good file is "
            "kept, and the labels since then are still in the labels topic or the journal"
        )


def _pickle_user_metadata(checkpoint: Checkpoint) -> bytes:
    """Return a snapshot to compare. The values may hold arrays, and may be updated in place."""
    return pickle.dumps(checkpoint.get_user_metadata())
