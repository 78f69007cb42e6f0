"""A command's input files as batches of rows, with progress and warnings on standard error."""

import os
import select
import sys
from collections.abc import Iterator, Sequence
from itertools import chain
from operator import length_hint
from typing import NamedTuple

from streamgen.core.validation import format_value

from .. import terminal
from ..io.batches import DictBatch, RawBatch, RowChunk
from ..io.files.mail_directories import SourceRecord
from ..io.files.sources import STDIN, FileError, Sources
from ..io.records import RawRecord, RecordError, normalize_name
from ..pipeline.fields import USER_FIELD, Fields, is_under
from ..pipeline.model_pipeline import ModelPipeline
from ..pipeline.warnings import WarningReporter
from .label_file import LabelFile

# A batch ends at whichever limit it reaches first, which bounds memory for records of any size.
_MAX_BATCH_RECORDS = 512
_MAX_BATCH_BYTES = 2**21
# The approximate size of a number in a dict.
_CELL_BYTES = 64


class SourceBatch(NamedTuple):
    """A batch of rows, with the file name and the line number of each."""

    rows: RawBatch
    file_names: Sequence[str]
    lines: Sequence[int]


class FileStream:
    """One pass over `sources`, with the labels of the file `label_file` if there is one.

    An invalid record raises `FileError`, or is counted and skipped if `sources.skip_bad` is set.
    """

    def __init__(self, sources: Sources, fields: Fields, label_file: str | None = None) -> None:
        self._sources = sources
        self._fields = fields
        self._warnings = WarningReporter(terminal.print_notice)
        #: The number of records read so far, including the skipped ones.
        self.read_count = 0
        self.skipped_count = 0
        self._records = sources.read_records(
            fields.label_path, fields.string_fields, terminal.print_notice
        )
        if label_file is not None:
            self._records = LabelFile(label_file, sources, fields).join_labels(self._records)
        #: The first record that can be decoded, or an empty one if there is none.
        self.first_record = self._peek_record()

    def iter_records(self) -> Iterator[RawRecord]:
        """Yield the raw records one at a time."""
        for batch in self._read_batches():
            yield from batch.rows.to_records()

    def iter_batches(
        self, description: str, pipeline: ModelPipeline | None, show_progress: bool = True
    ) -> Iterator[SourceBatch]:
        """Yield the records in batches. After each, report how `pipeline` has parsed them."""
        with terminal.show_progress(description, self._sources, show_progress) as advance_progress:
            for batch in self._read_batches():
                yield batch
                advance_progress(len(batch.rows))
                if pipeline:
                    self._warnings.report_fields(pipeline)
                    self._warnings.report_labels(pipeline)
        if self.skipped_count:
            terminal.print_notice(f"skipped {self.skipped_count:,} bad records")

    def reject_row(self, batch: SourceBatch, index: int, error: RecordError) -> None:
        """Raise `FileError` for the row at `index` or, with --skip-bad, count it as skipped."""
        self._reject_line(batch.file_names[index], batch.lines[index], error)

    def check_labels_and_features(
        self, pipeline: ModelPipeline, labeled_count: int, feature_names: Sequence[str]
    ) -> None:
        """After a pass, raise `ValueError` if no record had a label or one of `feature_names`."""
        if not labeled_count and self.read_count == self.skipped_count:
            raise ValueError("there are no records to read")
        if not labeled_count and self.skipped_count:
            raise ValueError("every labeled record was skipped")
        if not labeled_count:
            raise ValueError(
                f"no record has a value for {format_value(pipeline.fields.label or 'label')} "
                f"(the first has {terminal.format_names(self.first_record)}); name the label with "
                "--label-field, pass mailboxes with --spam and --ham, or, if there is no header "
                "row, use --columns"
            )
        if unlabeled_count := self.read_count - self.skipped_count - labeled_count:
            terminal.print_notice(f"skipped {unlabeled_count:,} records that have no label")
        for name in feature_names:
            paths = frozenset([normalize_name(name)])
            if not any(is_under(normalize_name(key), paths) for key in pipeline.usage.seen_keys):
                raise ValueError(f"--features names {format_value(name)}, which no record has")

    def _peek_record(self) -> RawRecord:
        """Reject any leading errors, and return the next record without consuming it."""
        for source_record in self._records:
            file_name, line, content = source_record
            if not isinstance(content, RecordError):
                self._records = chain([source_record], self._records)
                return content if isinstance(content, dict) else content[:1].to_records()[0]
            self.read_count += 1
            self._reject_line(file_name, line, content)
        return {}

    def _reject_line(self, file_name: str, line: int, error: RecordError) -> None:
        if not self._sources.skip_bad:
            raise FileError(file_name, line, f"{error} (--skip-bad skips such records)")
        self.skipped_count += 1
        self._warnings.report_once(f"skipping {FileError(file_name, line, error)}")

    def _read_batches(self) -> Iterator[SourceBatch]:
        """Group single records into batches, pass chunks through, and reject errors, in order."""
        pending: list[SourceRecord] = []
        pending_bytes = 0
        may_be_live = STDIN in self._sources.files and os.name == "posix"
        # Text can have any size, but measuring every cell of a numeric table would be slow.
        reserved_paths = {self._fields.id_path, self._fields.label_path, USER_FIELD}
        data_paths = set(map(normalize_name, self.first_record)) - reserved_paths
        has_text = not self._fields.string_fields.isdisjoint(data_paths)
        for source_record in self._records:
            file_name, line, content = source_record
            if type(content) is dict:
                pending.append(source_record)
                if has_text:
                    pending_bytes += sum(map(length_hint, content.values()))
                else:
                    pending_bytes += _CELL_BYTES * len(content)
                is_full = len(pending) == _MAX_BATCH_RECORDS or pending_bytes > _MAX_BATCH_BYTES
                if not (is_full or (may_be_live and _is_stdin_idle())):
                    continue
            if pending:
                yield self._build_batch(pending)
                pending, pending_bytes = [], 0
            if isinstance(content, RowChunk):
                row_count = len(content)
                self.read_count += row_count
                yield SourceBatch(content, [file_name] * row_count, range(line, line + row_count))
            elif isinstance(content, RecordError):
                self.read_count += 1
                self._reject_line(file_name, line, content)
        if pending:
            yield self._build_batch(pending)

    def _build_batch(self, source_records: list[SourceRecord]) -> SourceBatch:
        """Return single records as one batch, and count them as read."""
        self.read_count += len(source_records)
        file_names, lines, raw_records = zip(*source_records, strict=True)
        return SourceBatch(DictBatch(list(raw_records)), file_names, lines)


def _is_stdin_idle() -> bool:
    """Return whether standard input has no data ready, so that a batch should not wait for more."""
    try:
        return not select.select([sys.stdin], [], [], 0)[0]
    except OSError:  # it has no file descriptor
        return False
