"""The daemon, tested through SpamAssassin's own client, spamc."""

import os
import re
import shutil
import subprocess
from typing import NamedTuple

import pytest

from tests.support.sample_messages import HAM, SPAM, make_message
from tests.support.spamd import Spamd
from tests.support.waiting import TIMEOUT_SECONDS

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("spamc"), reason="requires Debian's package spamc"),
]


class SpamcResult(NamedTuple):
    exit_code: int
    output: bytes


def run_spamc(daemon, message, *options):
    host, port = daemon.address
    address_options = [] if "-U" in options else ["-d", host, "-p", port]
    command = ["spamc", "-F", "/dev/null", *map(str, [*address_options, *options])]
    process = subprocess.run(command, input=message, capture_output=True, timeout=TIMEOUT_SECONDS)
    if "-z" in options and process.returncode == os.EX_USAGE:
        pytest.skip("this spamc was built without zlib, as Debian's is")
    return SpamcResult(process.returncode, process.stdout)


def get_score(daemon, message, *options):
    return float(run_spamc(daemon, message, "-c", *options).output.split(b"/")[0])


@pytest.mark.parametrize("compression_options", [(), ("-z",)], ids=["uncompressed", "zlib"])
@pytest.mark.parametrize("transport", ["tcp", "unix"])
def test_check_returns_score_and_exit_code(daemon, transport, compression_options):
    socket_options = ("-U", daemon.socket_path) if transport == "unix" else ()
    for message, is_spam in (SPAM, True), (HAM, False):
        exit_code, output = run_spamc(daemon, message, "-c", *socket_options, *compression_options)
        score = float(re.fullmatch(rb"(\S+)/5.0\n", output)[1])
        assert (exit_code, score >= 5) == (int(is_spam), is_spam)


@pytest.mark.parametrize("options", [(), ("--headers",), ("-z",)], ids=str)
@pytest.mark.parametrize("line_ending", [b"\n", b"\r\n"], ids=repr)
def test_filter_mode_adds_headers_and_preserves_message(daemon, options, line_ending):
    # With --headers, spamc appends its own copy of the body, which it truncates at a NUL byte.
    binary_data = b"\xff" if "--headers" in options else b"\xff\x00"
    message = (SPAM + b"\n%s bytes\n\nmore" % binary_data).replace(b"\n", line_ending)
    exit_code, output = run_spamc(daemon, message, *options)
    assert (exit_code, output[-len(message) :]) == (0, message)
    added_lines = output[: -len(message)].split(line_ending)
    assert added_lines[0] == b"X-Spam-Flag: YES"
    assert all(line.startswith(b"X-Spam-") for line in added_lines[:-1])


def test_filter_mode_with_exitcode_option_exits_one_for_spam(daemon):
    assert [run_spamc(daemon, message, "-E").exit_code for message in (SPAM, HAM)] == [1, 0]


def test_symbols_report_and_ping_return_expected_output(daemon):
    assert run_spamc(daemon, HAM, "-y") == (0, b"STREAMGEN_HAM")
    ham_report = run_spamc(daemon, HAM, "-R").output
    assert re.match(rb"-?[\d.]+/5.0\nVerdict: ham .*'agenda'", ham_report, re.DOTALL)
    assert b"'casino'" in run_spamc(daemon, SPAM, "-r").output
    assert run_spamc(daemon, HAM, "-r") == (0, b"")
    assert run_spamc(daemon, b"", "-K") == (0, b"SPAMD/1.5 0\n")


def test_tell_learns_deduplicates_corrects_and_unlearns_label(daemon):
    message = make_message("violet anchors drift past copper orchards", "new")
    initial_score = get_score(daemon, message)
    steps = ("spam", True), ("spam", False), ("ham", True), ("forget", True), ("forget", False)
    for learn_type, is_changed in steps:
        exit_code, output = run_spamc(daemon, message, "-L", learn_type)
        assert (exit_code, b"successfully" in output) == (0, is_changed)
        change = get_score(daemon, message) - initial_score
        assert {"spam": change > 0, "ham": change < 0, "forget": abs(change) < 0.11}[learn_type]


def test_tell_personalizes_scores_per_user(daemon):
    text = "budget review minutes agenda"
    for index in range(3):
        run_spamc(daemon, make_message(text, index), "-L", "spam", "-u", "ann")
    message = make_message(text, "next")
    assert get_score(daemon, message, "-u", "ann") > get_score(daemon, message, "-u", "bob") + 2


def test_collaborative_report_learns_locally_and_claims_no_remote_report(daemon):
    initial_label_count = daemon.get_metrics()["labels_total"]
    output = run_spamc(daemon, make_message("zebra prize", "z"), "-C", "report").output
    assert b"Unable to report" in output
    assert daemon.get_metrics()["labels_total"] == initial_label_count + 1


def test_oversized_message_passes_through_unchanged(daemon):
    message = SPAM + b"x" * 2**26
    assert run_spamc(daemon, message, "-s", 2**27) == (0, message)
    assert run_spamc(daemon, message, "-s", 2**27, "-x").exit_code != 0


def test_tell_is_disabled_by_default(tmp_path):
    with Spamd(tmp_path / "spam.model") as daemon:
        exit_code, output = run_spamc(daemon, SPAM, "-L", "spam")
        assert exit_code != 0
        assert b"successfully" not in output
        assert daemon.get_metrics()["labels_total"] == 0
