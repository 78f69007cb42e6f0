"""Terminal output: notices and progress on standard error, and tables on standard output."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Protocol

lazy from rich.console import Console
lazy from rich.progress import Progress, TextColumn

#: This many names fit in one or two lines.
MAX_LISTED_NAMES = 12
_MAX_LISTED_NAME_LENGTH = 40


def escape_control_characters(value: object) -> str:
    """Return `value` as text that is safe to print: untrusted input cannot control the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(value))


def format_names(names: Collection[object], max_names: int = MAX_LISTED_NAMES) -> str:
    """Return a comma-separated list of the first `max_names` names, and a count of the rest."""
    text = ", ".join(
        str(name)[:_MAX_LISTED_NAME_LENGTH] or "(unnamed)" for name in islice(names, max_names)
    )
    omitted_count = len(names) - max_names
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text


def print_line(text: str) -> None:
    """Print one escaped line to standard output."""
    print(escape_control_characters(text))


def print_notice(notice: str) -> None:
    """Print one escaped line to standard error."""
    print(escape_control_characters(notice), file=sys.stderr, flush=True)


def print_table(rows: Iterable[Sequence[object]], alignments: str) -> None:
    """Print rows in aligned columns. `alignments` has a "<" or a ">" for each column."""
    cells = [[escape_control_characters(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map("{:{}{}}".format, row, alignments, widths, strict=False)).rstrip())


class ProgressSource(Protocol):
    """An input whose progress is measured in bytes."""

    def get_total_bytes(self) -> int | None: ...

    def get_bytes_read(self) -> int: ...


@contextmanager
def show_progress(
    description: str, source: ProgressSource, enabled: bool = True
) -> Iterator[Callable[[int], None]]:
    """Show a progress bar if standard error is a terminal.

    Yields a function to call after each batch, with the number of records in that batch.
    """
    if not (enabled and sys.stderr.isatty()):
        yield lambda record_count: None
        return
    with Progress(
        *Progress.get_default_columns(),
        TextColumn("{task.fields[records]:,} records"),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as progress:
        task_id = progress.add_task(description, total=source.get_total_bytes(), records=0)

        def advance_progress(record_count: int) -> None:
            total_count = progress.tasks[0].fields["records"] + record_count
            progress.update(task_id, completed=source.get_bytes_read(), records=total_count)

        yield advance_progress
