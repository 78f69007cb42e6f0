"""How mail programs store mail: which files hold messages, their flags, and their date order."""

import re
from collections.abc import Iterator, Sequence
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path
from typing import IO, NamedTuple

from ..batches import RowChunk
from ..formats.mailboxes import extract_header_block
from ..records import RAW_MAIL_FIELD, RawRecord, RecordError

#: A file's name, a line number, and the record, the error or the rows that start on that line.
#: It is a plain tuple because one is created for each record.
type SourceRecord[ContentT = RawRecord | RecordError | RowChunk] = tuple[str, int, ContentT]
#: Mail is never decoded as a `RowChunk`.
type SingleRecord = SourceRecord[RawRecord | RecordError]

_NON_MAIL_FILE = re.compile(
    r"^\.|^(Thumbs\.db|desktop\.ini)$"
    r"|[:;!]2,[A-Z]*T[A-Za-z]*$"  # a Maildir's flag for a deleted message
    r"|\.(msf|mozmsgs)$|^(filter|junk)log\.html$"  # Thunderbird
    r"|^(msgFilterRules|popstate|rules)\.dat$"
    r"|\.(plist|emlxpart)$|^(table_of_contents|MailData)$"  # Apple Mail
    r"|\.(cmeta|ev-summary|ibex\.index(\.data)?)$"  # Evolution
    r"|^dovecot[.-]|^(subscriptions|maildirfolder)$"
)
_DELETED_FLAG = re.compile(
    rb"\nX-Mozilla-Status: *[0-9a-f]{3}[89a-f]\s"  # Thunderbird, until the mailbox is compacted
    rb"|\nX-Mozilla-Status2: *[0-9a-f]{2}[2367abef][0-9a-f]{5}\s"  # the same, on an IMAP server
    rb"|\nX-Status: *[A-Z]{0,5}D[A-Z]{0,5}\r?\n"  # mutt and Dovecot
    rb"|\nX-IMAP: *\d+ \d",  # a pseudo-message with a server's metadata for the mailbox
    re.IGNORECASE,
)
_GMAIL_LABELS = re.compile(rb"\nX-Gmail-Labels:(.*(?:\n[ \t].*)*)", re.IGNORECASE)
# Takeout encodes the entire header if any label is not ASCII.
_GMAIL_SPAM_LABEL = re.compile(rb"(?:^|,|=2C|\?Q\?)\s*Spam\s*(?:$|,|=2C|\?=)", re.IGNORECASE)
# The receiving server's timestamp is preferred, because spammers forge the Date header.
_DATE_HEADERS = (
    re.compile(rb"^Received:(?:[^;\n]|\n[ \t]){0,2000};\s*([^\n]{0,100})", re.M | re.I),
    re.compile(rb"^Date:\s*([^\n]{0,100})", re.M | re.I),
)


def list_mail_files(directory: Path) -> list[Path]:
    """Return the mail files of a Maildir, or of an ordinary directory and its subdirectories."""
    paths = []
    is_maildir = (directory / "cur").is_dir() or (directory / "new").is_dir()
    is_apple_mail = (directory / "Messages").is_dir()
    for path in sorted(directory.iterdir()):
        if is_maildir and path.name not in ("cur", "new"):
            continue
        if _NON_MAIL_FILE.search(path.name) or (is_apple_mail and path.name == "Attachments"):
            continue
        if path.is_dir() and not path.is_symlink():
            paths += list_mail_files(path)
        elif path.is_file():
            paths.append(path)
    return paths


def is_deleted(message: bytes) -> bool:
    """Return whether a mail program has flagged a message of an mbox as deleted."""
    return _DELETED_FLAG.search(extract_header_block(message)) is not None


def is_gmail_spam(message: bytes) -> bool:
    """Return whether Google Takeout exported a message with the label Spam."""
    labels = _GMAIL_LABELS.search(extract_header_block(message))
    return bool(labels and _GMAIL_SPAM_LABEL.search(labels[1]))


class _SpoolEntry(NamedTuple):
    """A spooled message. Entries are sorted by their first three fields."""

    timestamp: float
    #: The message's position in its mailbox, from 0 to 1.
    relative_position: float
    offset: int
    size: int
    file_name: str
    line: int
    other_fields: RawRecord


def interleave_mailboxes(
    mailboxes: Sequence[Iterator[SingleRecord]], spool: IO[bytes]
) -> Iterator[SingleRecord]:
    """Yield the errors of all mailboxes, and then their messages in order of date.

    The messages are written to `spool`, so that only an index is in memory. A message without a
    date follows the one before it. Mailboxes without any dates are interleaved evenly.
    """
    index: list[_SpoolEntry] = []
    for mailbox in mailboxes:
        entries: list[_SpoolEntry] = []
        timestamp = 0.0
        other_fields: RawRecord = {}
        for file_name, line, content in mailbox:
            if isinstance(content, RecordError):
                yield file_name, line, content
                continue
            message = content.pop(RAW_MAIL_FIELD)
            timestamp = _parse_timestamp(message) or timestamp
            if content != other_fields:  # otherwise the mailbox's entries share one dict
                other_fields = content
            offset, size = spool.tell(), spool.write(message)
            entries.append(_SpoolEntry(timestamp, 0.0, offset, size, file_name, line, other_fields))
        index += (
            entry._replace(relative_position=(position + 0.5) / len(entries))
            for position, entry in enumerate(entries)
        )
    index.sort(key=lambda entry: (entry.timestamp, entry.relative_position, entry.offset))
    for entry in index:
        spool.seek(entry.offset)
        raw_record = {RAW_MAIL_FIELD: spool.read(entry.size), **entry.other_fields}
        yield entry.file_name, entry.line, raw_record


def _parse_timestamp(message: bytes) -> float | None:
    headers = extract_header_block(message)
    for pattern in _DATE_HEADERS:
        match = pattern.search(headers)
        try:
            if date := match and parsedate_tz(match[1].decode("ascii", "replace")):
                return mktime_tz(date)
        except ValueError, OverflowError:
            pass
    return None
