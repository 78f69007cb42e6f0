"""--label-file: labels from a separate file, joined to the records by id."""

from collections.abc import Iterator

from streamgen.core.validation import Label, format_value

from .. import terminal
from ..io.files.mail_directories import SingleRecord, SourceRecord
from ..io.files.sources import FileError, Sources
from ..io.records import RawRecord, RecordError, normalize_name
from ..pipeline.fields import USER_FIELD, Fields, index_by_path
from ..pipeline.parser import parse_feedback, replace_label
from ..pipeline.values import parse_identifier

#: An id and a normalized user. A label whose user is None applies to every user's record.
type _JoinKey = tuple[str, str | None]


class LabelFile:
    """The labels in the file `file_name`. The last for an id applies to all records with that id.

    It is read with the `encoding` and `skip_bad` of `sources`.
    """

    def __init__(self, file_name: str, sources: Sources, fields: Fields) -> None:
        self._file_name = file_name
        self._fields = fields
        # A label is None if it was unlearned.
        self._labels: dict[_JoinKey, Label] = {}
        self._matched_keys: set[_JoinKey] = set()
        records = Sources((file_name,), encoding=sources.encoding).read_records(
            fields.label_path, fields.string_fields, terminal.print_notice
        )
        for source_name, line, content in _split_chunks(records):
            try:
                if isinstance(content, RecordError):
                    raise content
                self._add_label(content)
            except RecordError as error:
                if not sources.skip_bad:
                    raise FileError(source_name, line, f"{error} (--skip-bad skips it)") from None
                terminal.print_notice(f"skipping {FileError(source_name, line, error)}")

    def join_labels(self, records: Iterator[SourceRecord]) -> Iterator[SourceRecord]:
        """Yield each record with its label from the file, or unchanged if the file has none."""
        for file_name, line, content in _split_chunks(records):
            try:
                if isinstance(content, dict):
                    content = self._apply_label(content)
            except RecordError as error:
                content = error
            yield file_name, line, content
        if not self._matched_keys:
            raise ValueError(
                f"no record has an id for which {self._file_name} has a label; "
                f"the id is read from the field {format_value(self._fields.id_path)} (--id-field)"
            )
        if unmatched_ids := [key[0] for key in self._labels if key not in self._matched_keys]:
            terminal.print_notice(
                f"{len(unmatched_ids):,} labels of {self._file_name} match no record, "
                f"such as the one for the id {format_value(unmatched_ids[0])}"
            )

    def _add_label(self, raw_record: RawRecord) -> None:
        feedback = parse_feedback(raw_record, self._fields, require_label=False)
        if feedback.label is not None or feedback.unlearn:
            key = str(feedback.id), _normalize_user(feedback.user)
            self._labels[key] = None if feedback.unlearn else feedback.label

    def _apply_label(self, raw_record: RawRecord) -> RawRecord:
        values = index_by_path(raw_record)
        if (id := parse_identifier(values.get(self._fields.id_path))) is not None:
            user = self._fields.user if values.get(USER_FIELD) in (None, "") else values[USER_FIELD]
            for key in (str(id), _normalize_user(user)), (str(id), None):
                if key in self._labels:
                    self._matched_keys.add(key)
                    return replace_label(raw_record, self._fields, self._labels[key])
        return raw_record


def _normalize_user(user: object) -> str | None:
    return None if user is None else normalize_name(user)


def _split_chunks(records: Iterator[SourceRecord]) -> Iterator[SingleRecord]:
    for file_name, line, content in records:
        if isinstance(content, dict | RecordError):
            yield file_name, line, content
        else:
            for row_line, raw_record in enumerate(content.to_records(), line):
                yield file_name, row_line, raw_record
