"""The demo's live progress display."""

import time
from itertools import pairwise
from typing import NamedTuple

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table

from ..kafka import Status

_BAR_WIDTH_COLUMNS = 30
_FIRST_COLUMN_WIDTH = 16
_CELL_PADDING = 0, 2, 0, 0


class _Counters(NamedTuple):
    """The cumulative counts at a boundary between two intervals of the stream."""

    published_count: int
    tested_count: int
    correct_count: int


class ProgressDisplay:
    """A rich renderable with the prequential accuracy of each interval, and the running totals.

    `total_count` is the length of the stream, if it is known.
    """

    def __init__(self, status: Status, total_count: int | None) -> None:
        self.published_count = 0
        self._status = status
        self._total_count = total_count
        self._interval_starts: list[_Counters] = []
        self._timer_start: float | None = None
        self._timed_count = 0
        self._records_per_second: float | None = None

    def start_interval(self) -> None:
        self._interval_starts.append(self._get_counters())

    def add_records(self, record_count: int) -> None:
        """Count records that the worker has scored and learned."""
        self.published_count += record_count
        if self._timer_start is None:  # the first batch is not timed: it may compile kernels
            self._timer_start = time.monotonic()
        else:
            self._timed_count += record_count
            self._records_per_second = self._timed_count / (time.monotonic() - self._timer_start)

    def __rich__(self) -> RenderableType:
        return Group("", self._build_accuracy_table(), "", self._build_totals_table())

    def _get_counters(self) -> _Counters:
        return _Counters(self.published_count, self._status.tested, self._status.correct)

    def _build_accuracy_table(self) -> Table:
        table = Table(box=None, padding=_CELL_PADDING, header_style="bold")
        table.add_column("Records", justify="right", min_width=_FIRST_COLUMN_WIDTH)
        table.add_column("Accuracy", justify="right")
        table.add_column("(each is scored, then learned)", header_style="dim")
        for start, end in pairwise([*self._interval_starts, self._get_counters()]):
            tested_count = end.tested_count - start.tested_count
            if tested_count > 0 and end.published_count > start.published_count:
                accuracy = (end.correct_count - start.correct_count) / tested_count
                bar = ProgressBar(
                    total=1,
                    completed=accuracy,
                    width=_BAR_WIDTH_COLUMNS,
                    complete_style="green",
                    finished_style="green",
                )
                record_range = f"{start.published_count + 1:,}-{end.published_count:,}"
                table.add_row(record_range, f"{accuracy:.1%}", bar)
        return table

    def _build_totals_table(self) -> Table:
        table = Table.grid(padding=_CELL_PADDING)
        table.add_column(justify="right", min_width=_FIRST_COLUMN_WIDTH, style="bold")
        total_text = f" of {self._total_count:,}" if self._total_count else ""
        table.add_row("Predictions", f"{self._status.scored:,}{total_text}")
        table.add_row("Labels learned", f"{self._status.learned:,}")
        table.add_row("Dead letters", f"{self._status.dead_letters:,}")
        if self._records_per_second is not None:
            rate_text = f"{self._records_per_second:,.0f} (published, scored and learned)"
            table.add_row("Records a second", rate_text)
        return table
