"""Mail in mbox files, Maildirs and ordinary directories."""

import bz2
import gzip
import lzma
import mailbox
import subprocess

import lz4.block
import pyarrow
import pytest

from streamgen.consumers.io.files.sources import Sources
from tests.spam import generated
from tests.support.cli import run_cli_error, run_cli_json, run_cli_ok, run_cli_score
from tests.support.processes import STREAMGEN_COMMAND

FROM_LINE = b"From ann@example.org Mon Jan  1 10:00:00 2024\n"


def build_mail(day, headers=""):
    date = f"Date: {day} Jan 2024 10:00:00 +0000\n" if day else ""
    return f"{headers}{date}Subject: day {day}\n\nFrom here on, text.\n".encode()


def write_mailbox(path, mailbox_format, messages):
    """Write `messages` as a mail program would, along with files that are not mail."""
    if mailbox_format == "eml":
        (path / "inner").mkdir(parents=True)
        (path / ".DS_Store").write_bytes(b"junk")
        for index, message in enumerate(messages):
            (path / ("inner" if index else "") / f"{index}.eml").write_bytes(message)
        return str(path)
    writer = mailbox.Maildir(path) if mailbox_format == "maildir" else mailbox.mbox(path)
    for message in messages:
        writer.add(message)
    writer.close()
    if mailbox_format == "maildir":
        (path / "dovecot-uidlist").write_text("3 V1 N1")
        (path / "tmp" / "half-written").write_text("Subject: no")
    if mailbox_format == "gzipped mbox":
        path.write_bytes(gzip.compress(path.read_bytes()))
    return str(path)


def write_unescaped_mbox(path, *messages):
    path.write_bytes(b"".join(FROM_LINE + message + b"\n" for message in messages))
    return str(path)


def read_field(field_name, **names):
    records = Sources(**names).read_records("label", (), warn=print)
    return [raw_record[field_name] for _, _, raw_record in records]


def read_label_initials(**names):
    return "".join(label[0] for label in read_field("label", **names))


def read_messages(**names):
    return read_field("raw_b64", **names)


@pytest.mark.parametrize("mailbox_format", ["mbox", "gzipped mbox", "maildir", "eml"])
def test_spam_and_ham_are_interleaved_by_date(tmp_path, mailbox_format):
    spam = write_mailbox(tmp_path / "junk", mailbox_format, map(build_mail, [5, 2, 3]))
    ham = write_mailbox(tmp_path / "inbox", mailbox_format, map(build_mail, [1, 4]))
    assert read_label_initials(spam=(spam,), ham=(ham,)) == "hsshs"
    run_cli_ok("train", tmp_path / "model", "--spam", spam, "--ham", ham)
    assert run_cli_json("inspect", tmp_path / "model")["classes"] == {"ham": 2, "spam": 3}
    assert len(run_cli_score(tmp_path / "model", spam)) == 3


def test_received_header_overrides_date_header(tmp_path):
    received = "Received: from a\n\tby b;\n\t9 Jan 2024 10:00:00 +0000\n"
    spam = write_mailbox(tmp_path / "junk", "mbox", [build_mail(1, received)])
    ham = write_mailbox(tmp_path / "inbox", "mbox", [build_mail(5)])
    assert read_label_initials(spam=(spam,), ham=(ham,)) == "hs"


def test_mailboxes_without_dates_are_interleaved_evenly(tmp_path):
    spam = write_mailbox(tmp_path / "junk", "mbox", [build_mail(None)] * 2)
    ham = write_mailbox(tmp_path / "inbox", "mbox", [build_mail(None)] * 4)
    assert read_label_initials(spam=(spam,), ham=(ham,)) == "hshhsh"


def test_single_message_is_read_from_stdin(tmp_path):
    run_cli_ok("train", tmp_path / "model", "--ham", "-", stdin=build_mail(1))
    prediction = run_cli_json("score", tmp_path / "model", "-", stdin=build_mail(2))
    assert prediction["prediction"] == "unsure"


def test_train_rejects_unlabeled_mail_and_table_passed_as_mail(tmp_path):
    mbox = write_mailbox(tmp_path / "box", "mbox", [build_mail(1)])
    assert "--spam" in run_cli_error("train", tmp_path / "model", mbox)
    (tmp_path / "a.csv").write_text("t,label\n1,a\n")
    assert "not mail" in run_cli_error("train", tmp_path / "model", "--spam", tmp_path / "a.csv")


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_mbox_is_split_only_at_separators(tmp_path, newline):
    with_from_lines = (
        build_mail(1) + b"\nFrom Monday on we open at 9:00\nNote: bring a coat\n" * 9000
    )
    body = b"See:\n\n" + FROM_LINE + build_mail(3)
    with_length = b"Content-Length: %d\n\n" % len(body.replace(b"\n", newline)) + body
    messages = [with_from_lines, with_length, build_mail(4, "Content-Length: 3\n"), with_length]
    path = tmp_path / "box"
    write_unescaped_mbox(path, *messages)
    path.write_bytes(path.read_bytes().replace(b"\n", newline))
    expected = [(FROM_LINE + message + b"\n").replace(b"\n", newline) for message in messages]
    assert read_messages(files=(str(path),)) == expected


def test_piped_message_is_scored_despite_deleted_flag(tmp_path):
    run_cli_ok("train", tmp_path / "model", "--ham", "-", stdin=build_mail(1))
    message = FROM_LINE + build_mail(2, "X-Status: D\n")
    assert len(run_cli_score(tmp_path / "model", "-", stdin=message)) == 1


def test_deleted_messages_and_index_files_are_skipped(tmp_path):
    flags = ["X-Mozilla-Status: 0001\n", "X-Mozilla-Status: 000b\n", "X-Status: AD\n", ""]
    write_unescaped_mbox(tmp_path / "Trips", *(build_mail(1, flag) for flag in flags))
    (tmp_path / "Trips.msf").write_text("// <!-- <mdb:mork")
    for directory in ("maildir/cur", "A.mbox/Messages", "A.mbox/Attachments"):
        (tmp_path / directory).mkdir(parents=True)
    for name in ("maildir/cur/1:2,S", "maildir/cur/2:2,STa", "A.mbox/Attachments/a.txt"):
        (tmp_path / name).write_bytes(build_mail(2))
    (tmp_path / "A.mbox/Info.plist").write_text("<plist/>")
    for flag in (1, 3):
        plist = b"<key>flags</key>\n<integer>%d</integer>" % flag
        emlx = b"%d  \n%s%s" % (len(build_mail(3)), build_mail(3), plist)
        (tmp_path / f"A.mbox/Messages/{flag}.emlx").write_bytes(emlx)
    undeleted = [FROM_LINE + build_mail(1, flag) + b"\n" for flag in (flags[0], "")]
    assert read_messages(ham=(str(tmp_path),)) == [*undeleted, build_mail(2), build_mail(3)]


def compress_dovecot_lz4(data):
    blocks = [lz4.block.compress(chunk, store_size=False) for chunk in (data[:20], data[20:])]
    payload = b"".join(len(block).to_bytes(4) + block for block in blocks)
    return b"Dovecot-LZ4\r*\x9b\xc5" + (2**16).to_bytes(4) + payload


def compress_zstd(data):
    return pyarrow.compress(data, "zstd", asbytes=True)


def compress_zstd_frames(data):
    return compress_zstd(data[:20]) + compress_zstd(data[20:])


@pytest.mark.parametrize(
    "compress",
    [
        gzip.compress,
        bz2.compress,
        lzma.compress,
        compress_zstd,
        compress_zstd_frames,
        compress_dovecot_lz4,
    ],
)
def test_compressed_maildir_is_read_unless_truncated(tmp_path, compress):
    (tmp_path / "cur").mkdir()
    (tmp_path / "cur/1:2,S").write_bytes(compress(build_mail(1)))
    assert read_messages(spam=(str(tmp_path),)) == [build_mail(1)]
    (tmp_path / "cur/1:2,S").write_bytes(compress(build_mail(1))[:-9])
    assert "file is corrupt" in run_cli_error("train", tmp_path / "model", "--spam", tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [("a.msg", b"\xd0\xcf\x11\xe0\xa1\xb1", "Outlook"), ("1", b"CRYPTED\3\7\2\0\0", "binary")],
)
def test_unreadable_mail_is_rejected_with_reason(tmp_path, name, content, reason):
    (tmp_path / name).write_bytes(content)
    error = run_cli_error("train", tmp_path / "model", "--spam", tmp_path)
    assert reason in error.replace(str(tmp_path), "")


def test_gmail_spam_is_excluded_from_ham(tmp_path, capsys):
    labels = ["Inbox", "Unread,Spam", "Spam reports", "=?UTF-8?Q?Spam,Ge=C3=B6ffnet?="]
    messages = (build_mail(1, f"X-Gmail-Labels: {label}\n") for label in labels)
    assert read_label_initials(ham=(write_unescaped_mbox(tmp_path / "All", *messages),)) == "hh"
    assert "skipped 2 messages" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("label", "text", "is_unwrapped"),
    [
        ("spam", "Junk!", True),
        ("spam", "pitch " * 99, False),
        ("ham", "", True),
        ("ham", "Look", False),
    ],
)
def test_report_is_replaced_by_forwarded_messages(tmp_path, label, text, is_unwrapped):
    messages = [build_mail(1), build_mail(2)]
    parts = [generated.build_mail(message, "Content-Type: message/rfc822") for message in messages]
    report = generated.build_multipart(generated.build_mail(text), *parts)
    (tmp_path / "report.eml").write_bytes(report)
    assert read_messages(**{label: (str(tmp_path),)}) == (messages if is_unwrapped else [report])


@pytest.mark.slow
def test_concurrent_train_commands_are_serialized(tmp_path):
    paths = [write_unescaped_mbox(tmp_path / str(day), build_mail(day)) for day in range(1, 5)]
    command = [*STREAMGEN_COMMAND, "train", tmp_path / "model", "--spam"]
    processes = [subprocess.Popen([*command, path]) for path in paths]
    assert [process.wait() for process in processes] == [0] * 4
    assert run_cli_json("inspect", tmp_path / "model")["classes"]["spam"] == 4
    assert not list(tmp_path.glob(".model.*"))
