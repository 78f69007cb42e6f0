"""A bounded log of how the latest labels changed the model, so that each can be unlearned."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..persistence.state import StateDict, restore_arrays
from .features import INPUT_COUNT, STORED_INPUT_NAMES

#: Records of `UNDO_RECORD_DTYPE`.
type UndoRecordArray = NDArray[Any]

UNDO_RECORD_DTYPE = np.dtype(
    [
        ("message_key", "i8"),  # a hash of the message, its id and its user
        ("user_hash", "i8"),
        ("timestamp", "i8"),  # the number of records before this one
        ("previous_run", "i8"),  # the filter's `label_run` before this label
        ("weight", "f8"),  # its increment of `class_counts`; zero once it is unlearned
        ("count_weight", "f8"),  # its weight in the token counts
        ("precision", "f8"),  # with `shift` and `inputs`, its update of the calibration
        ("shift", "f8"),
        ("inputs", "f4", INPUT_COUNT),
        ("user_step", "f4"),  # its update of the user's model
        ("label_confidence", "f4"),  # the probability that the label was correct
        ("noise_weight", "f4"),  # its weight in the noise counts
        ("budget_change", "i2"),  # its increment of the confirmation budget
        ("is_spam", "?"),
        ("is_unique", "?"),  # see `MessageIdentity.is_unique`
        ("is_pseudo_label", "?"),  # from `confirm_one`, and so not in `class_counts`
    ],
    align=True,
)

# The field of `UNDO_RECORD_DTYPE` that each key of a model file holds.
_FIELDS_BY_STORED_KEY = frozendict(
    {
        "message": "message_key",
        "user": "user_hash",
        "time": "timestamp",
        "run_before": "previous_run",
        "weight": "weight",
        "count_weight": "count_weight",
        "precision": "precision",
        "shift": "shift",
        "taste_step": "user_step",
        "trust": "label_confidence",
        "tallied": "noise_weight",
        "credit": "budget_change",
        "spam": "is_spam",
        "has_id": "is_unique",
        "confirmed": "is_pseudo_label",
    }
)


class UndoLog:
    """A ring buffer of the last `capacity` undo records."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        #: The number of records ever written, which is the filter's logical clock.
        self.total_count = 0
        self.records: UndoRecordArray = np.zeros(0, UNDO_RECORD_DTYPE)
        # The newest row of each unique message. It is built lazily, since scoring does not use it.
        self._rows_by_key: dict[int, int] | None = None

    def allocate_row(self, message_key: int, is_unique: bool) -> int:
        """Return the row of `records` for the next record, which the caller fills in."""
        row = self.total_count % self.capacity
        if row == len(self.records):
            extension = np.zeros(min(max(row, 64), self.capacity - row), UNDO_RECORD_DTYPE)
            self.records = np.concatenate([self.records, extension], dtype=UNDO_RECORD_DTYPE)
        if self._rows_by_key is not None:
            if self.total_count >= self.capacity:
                overwritten_key = int(self.records["message_key"][row])
                if self._rows_by_key.get(overwritten_key) == row:
                    del self._rows_by_key[overwritten_key]
            if is_unique:
                self._rows_by_key[message_key] = row
        self.total_count += 1
        return row

    def scan_active_rows(self, message_key: int) -> list[int]:
        """Return the rows of any message that are not unlearned, newest first, by a full scan."""
        rows = np.flatnonzero(self.records["message_key"] == message_key)
        active_rows = rows[self.records["weight"][rows] > 0]
        return list(self._sort_by_timestamp(active_rows)[::-1].tolist())

    def get_active_rows(self, message_key: int) -> list[int]:
        """Return the rows of a unique message that are not unlearned, newest first."""
        records = self.records
        if self._rows_by_key is None:
            unique_rows = self._sort_by_timestamp(np.flatnonzero(records["is_unique"]))
            keys = records["message_key"][unique_rows].tolist()
            self._rows_by_key = dict(zip(keys, unique_rows.tolist(), strict=True))
        rows: list[int] = []
        if (row := self._rows_by_key.get(message_key)) is not None:
            # A unique message has one active label, whose rows are consecutive.
            while records["message_key"][row] == message_key and records["weight"][row] > 0:
                rows.append(row)
                row = (row - 1) % len(records)
                if row == rows[0]:
                    break
        return rows

    def get_state(self) -> StateDict:
        """Return the clock, and a column for each field and for each calibration input."""
        records = self.records[: self.total_count]
        return {
            "now": self.total_count,
            **_get_stored_columns(records),
            "inputs": _get_stored_inputs(records),
        }

    def restore_state(self, state: StateDict) -> None:
        """Replace the records with those that `get_state` returned."""
        self.total_count, self._rows_by_key = int(state["now"]), None
        self.records = np.zeros(len(state["time"]), UNDO_RECORD_DTYPE)
        expected_length = min(self.total_count, self.capacity)
        if len(self.records) != expected_length:
            raise ValueError(
                f"the saved undo log must have {expected_length} records; got {len(self.records)}"
            )
        restore_arrays(_get_stored_columns(self.records), state)
        restore_arrays(_get_stored_inputs(self.records), state["inputs"])

    def _sort_by_timestamp(self, rows: NDArray[np.intp]) -> NDArray[np.intp]:
        return rows[np.argsort(self.records["timestamp"][rows])]


def _get_stored_columns(records: UndoRecordArray) -> StateDict:
    """Return views of the scalar fields of `records`, by their keys in a model file."""
    return {key: records[field] for key, field in _FIELDS_BY_STORED_KEY.items()}


def _get_stored_inputs(records: UndoRecordArray) -> StateDict:
    """Return views of the calibration inputs of `records`, by their keys in a model file."""
    return dict(zip(STORED_INPUT_NAMES, records["inputs"].T, strict=True))
