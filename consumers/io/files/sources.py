"""The files that a command reads, as one stream of raw records."""

import io
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

lazy from streamgen.mail import extract_reported_messages

from ..compression import BUFFER_BYTES
from ..formats.detection import read_file
from ..formats.tables import ReadOptions
from ..records import RAW_MAIL_FIELD, FormatError
from .mail_directories import (
    SingleRecord,
    SourceRecord,
    interleave_mailboxes,
    is_deleted,
    is_gmail_spam,
    list_mail_files,
)

STDIN = "-"
_STDIN_NAME = "standard input"


class FileError(ValueError):
    """An error in a file. The message has the file's name and, unless it is 0, the line number."""

    def __init__(self, file_name: str, line: int, reason: object) -> None:
        location = f"{file_name}, line {line}" if line else file_name
        super().__init__(f"{location}: {reason}")


@dataclass
class Sources:
    """Files of records, in order, followed by mailboxes of spam and ham, interleaved by date.

    Each name is that of a file or a directory, or `STDIN`. `decimal`, `encoding`, `columns` and
    `sheet` are the fields of `ReadOptions` that the user sets.
    """

    files: tuple[str, ...] = ()
    spam: tuple[str, ...] = ()
    ham: tuple[str, ...] = ()
    decimal: str | None = None
    encoding: str | None = None
    columns: tuple[str, ...] = ()
    sheet: str | None = None
    #: Whether the command skips invalid records, instead of stopping at the first.
    skip_bad: bool = False

    def __post_init__(self) -> None:
        self.names = (*self.files, *self.spam, *self.ham)
        self._completed_bytes = 0
        # The file that is being read, if it can report its offset.
        self._current_file: io.BufferedReader | None = None

    def read_records(
        self, label_field: str, string_fields: Collection[str], warn: Callable[[str], None]
    ) -> Iterator[SourceRecord]:
        """Yield every record, singly or in a chunk of rows, or raise `FileError`.

        `label_field` and `string_fields` are as in `ReadOptions`. `warn` is called with a message
        about mail that was skipped.
        """
        options = ReadOptions(
            label_field=label_field,
            string_fields=string_fields,
            decimal_mark=self.decimal,
            encoding=self.encoding,
            column_names=self.columns,
            sheet_name=self.sheet,
        )
        for name in self.files:
            yield from self._read_source(name, options)
        mailboxes = [
            self._read_mailbox(name, label, options, warn)
            for label, names in (("spam", self.spam), ("ham", self.ham))
            for name in names
        ]
        if mailboxes:
            with tempfile.TemporaryFile() as spool:
                for file_name, line, content in interleave_mailboxes(mailboxes, spool):
                    if isinstance(content, dict):
                        self._completed_bytes += len(content[RAW_MAIL_FIELD])
                    yield file_name, line, content

    def can_be_reread(self) -> bool:
        """Return whether all sources are files or directories, and none is a pipe."""
        paths = map(Path, self.names)
        return STDIN not in self.names and all(path.is_file() or path.is_dir() for path in paths)

    def get_total_bytes(self) -> int | None:
        """Return an estimate of the final value of `get_bytes_read`, or None for a pipe."""
        if not self.can_be_reread():
            return None
        # Mailboxes of spam and ham are read twice: into the spool, and out of it.
        names = self.names + self.spam + self.ham
        return sum(path.stat().st_size for name in names for path in _list_files(name))

    def get_bytes_read(self) -> int:
        return self._completed_bytes + (self._current_file.tell() if self._current_file else 0)

    def _read_mailbox(
        self, name: str, label: str, options: ReadOptions, warn: Callable[[str], None]
    ) -> Iterator[SingleRecord]:
        """Yield a mailbox's messages with `label`. A report is replaced by what it forwards."""
        gmail_spam_count = 0
        records = cast(Iterator[SingleRecord], self._read_source(name, options, require_mail=True))
        for file_name, line, content in records:
            if not isinstance(content, dict):
                yield file_name, line, content
            elif label == "ham" and is_gmail_spam(content[RAW_MAIL_FIELD]):
                gmail_spam_count += 1
            else:
                for message in extract_reported_messages(content[RAW_MAIL_FIELD], label == "spam"):
                    yield file_name, line, {RAW_MAIL_FIELD: message, options.label_field: label}
        if gmail_spam_count:
            warn(f"skipped {gmail_spam_count:,} messages of {name} that Gmail has labeled Spam")

    def _read_source(
        self, name: str, options: ReadOptions, require_mail: bool = False
    ) -> Iterator[SourceRecord]:
        if name == STDIN:
            stdin: Any = sys.stdin.buffer
            stdin = stdin if hasattr(stdin, "peek") else io.BufferedReader(stdin)
            yield from _read_undeleted_records(_STDIN_NAME, stdin, options, False, require_mail)
            return
        in_directory = Path(name).is_dir()
        for path in _list_files(name):
            with open(path, "rb", buffering=BUFFER_BYTES) as opened_file:
                file = cast(io.BufferedReader, opened_file)
                self._current_file = file if file.seekable() else None
                try:
                    yield from _read_undeleted_records(
                        str(path), file, options, in_directory, require_mail
                    )
                finally:
                    self._current_file = None
            self._completed_bytes += path.stat().st_size


def _read_undeleted_records(
    file_name: str,
    file: io.BufferedReader,
    options: ReadOptions,
    in_directory: bool,
    require_mail: bool,
) -> Iterator[SourceRecord]:
    """Yield a file's records, except for the messages of an mbox that are flagged as deleted."""
    # The flags of mail that is piped in to be scored were set by its sender, so they are ignored.
    trust_flags = require_mail or file_name != _STDIN_NAME
    try:
        for line, content in read_file(file_name, file, options, in_directory, require_mail):
            message = content.get(RAW_MAIL_FIELD) if trust_flags and type(content) is dict else None
            if line and isinstance(message, bytes) and _is_deleted_mbox_message(message):
                continue
            yield file_name, line, content
    except FormatError as error:
        raise FileError(file_name, error.line, error) from None


def _is_deleted_mbox_message(message: bytes) -> bool:
    return message.startswith(b"From ") and is_deleted(message)


def _list_files(name: str) -> list[Path]:
    return list_mail_files(Path(name)) if Path(name).is_dir() else [Path(name)]
