"""A standalone daemon as a process: durability, pseudo-labels and concurrent `train` runs."""

import contextlib
import random
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import streamgen
from streamgen.persistence import model_file
from tests.spam import generated
from tests.support.cli import run_cli_error, run_cli_ok
from tests.support.processes import STREAMGEN_COMMAND
from tests.support.sample_messages import HAM, SPAM, generate_messages, make_message, train_filter
from tests.support.spamd import Spamd, build_request, build_tell_request
from tests.support.waiting import TIMEOUT_SECONDS, wait_until

pytestmark = pytest.mark.slow

MBOX_SEPARATOR = b"From a Mon Jan  4 10:00:00 2027\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "spam.model"


def read_learned_count(path):
    return sum(streamgen.load(path).class_counts.values())


def test_sigkills_lose_and_duplicate_no_acknowledged_label(path):
    """Only an unacknowledged TELL is sent again. Every third message has no Message-ID."""
    samples = generate_messages(10_000)
    samples[::3] = [(b"\nsample%dx %s" % (i, x[-80:]), y) for i, (x, y) in enumerate(samples[::3])]
    acknowledged, is_running = [], threading.Event()

    def send_until_acknowledged(sample):
        while is_running.wait(TIMEOUT_SECONDS):
            with contextlib.suppress(OSError):
                if daemon.send_request(build_tell_request(*sample)).startswith(b"SPAMD/1.1 0 "):
                    return acknowledged.append(sample)

    with (
        Spamd(path, "--allow-tell", "--save-every", "0.3") as daemon,
        ThreadPoolExecutor(8) as executor,
    ):
        is_running.set()
        results = executor.map(send_until_acknowledged, samples)
        for count in sorted(random.Random(0).sample(range(9_000), 10)):
            wait_until(lambda count=count: len(acknowledged) >= count, "labels")
            is_running.clear()
            daemon.kill()
            daemon.start()
            is_running.set()
        list(results)
        assert daemon.terminate() == 0
    model, spam_count = streamgen.load(path), sum(y for _, y in samples)
    assert model.class_counts == {False: len(samples) - spam_count, True: spam_count}
    assert all(
        model.label_of(x, None if i % 3 else "tell") == y for i, (x, y) in enumerate(samples)
    )


def test_daemon_reloads_trained_file_and_keeps_journaled_labels(path, tmp_path):
    for name, is_spam in ("spam", True), ("ham", False):
        messages = [MBOX_SEPARATOR + x + b"\n" for x, y in generate_messages(200) if y == is_spam]
        (tmp_path / name).write_bytes(b"".join(messages))
    with Spamd(path, "--allow-tell") as daemon:
        assert b"DidSet" in daemon.send_request(build_tell_request(make_message("first", 1), False))
        assert b"UNSURE" in daemon.send_request(build_request("SYMBOLS", SPAM))
        run_cli_ok("train", path, "--spam", tmp_path / "spam", "--ham", tmp_path / "ham")
        assert b"STREAMGEN_SPAM" in daemon.send_request(build_request("SYMBOLS", SPAM))
        assert b"DidSet" in daemon.send_request(
            build_tell_request(make_message("second", 2), False)
        )
        daemon.kill()
        daemon.start()
        assert daemon.terminate() == 0
    assert read_learned_count(path) == 202


def test_train_deduplicates_message_learned_from_tell(path, tmp_path):
    (tmp_path / "junk").write_bytes(MBOX_SEPARATOR + b"Delivered-To: b\n" + SPAM)
    with Spamd(path, "--allow-tell", "--save-every", "0.1") as daemon:
        daemon.send_request(build_tell_request(SPAM, True, User="ann"))
        wait_until(path.exists, "a checkpoint")
        run_cli_ok("train", path, "--spam", tmp_path / "junk", "--user", "ann")
        daemon.terminate()
    assert read_learned_count(path) == 1


@pytest.mark.parametrize(
    ("options", "learns_pseudo_labels"),
    [(["--allow-tell"], True), (["--allow-tell", "--no-confirm"], False), ([], False)],
)
def test_daemon_spends_confirmation_budget_only_if_enabled(path, options, learns_pseudo_labels):
    model = train_filter()
    model.learn_one(make_message(generated.HAM, "mistake"), True)
    model.save(path)
    assert 0 < (budget := model.confirmations_wanted) <= 40
    with Spamd(path, *options) as daemon:
        for message, _ in generate_messages(100, seed=1):
            daemon.send_request(build_request("CHECK", message))
        assert daemon.terminate() == 0
    saved = streamgen.load(path)
    assert saved.confirmations_wanted == (0 if learns_pseudo_labels else budget)
    assert saved.class_counts == model.class_counts


@pytest.mark.parametrize("message", [HAM, b"\n" + generated.HAM.encode()], ids=["id", "no id"])
def test_tell_overrides_pseudo_label(path, message):
    model = train_filter()
    model.learn_one(make_message("lunch minutes", "mistake"), True)
    model.save(path)
    with Spamd(path, "--allow-tell") as daemon:
        daemon.send_request(build_request("CHECK", message, User="ann"))
        daemon.wait_for_metrics(confirmations_total=1)
        assert b"DidSet" in daemon.send_request(build_tell_request(message, True, User="ann"))
        daemon.terminate()
    model.learn_one(message, True, id=None if message is HAM else "tell", user="ann")
    expected = generated.compute_probe_scores(model)
    assert generated.compute_probe_scores(streamgen.load(path)) == pytest.approx(expected, rel=0.02)


def test_reload_keeps_command_line_parameters_and_reads_others_from_file(path):
    with Spamd(path, "--allow-tell", "--set", "spam_cutoff=0.9") as daemon:
        streamgen.SpamFilter(spam_cutoff=0.99, ham_cutoff=0.1).save(path)
        daemon.send_request(build_tell_request(SPAM, True))
        daemon.terminate()
    saved = streamgen.load(path)
    assert (saved.spam_cutoff, saved.ham_cutoff) == (0.9, 0.1)


def test_shutdown_while_train_locks_file_loses_no_label(path):
    with Spamd(path, "--allow-tell") as daemon:
        with model_file.ModelFileWriter(path, queued=True) as writer:
            daemon.send_request(build_tell_request(SPAM, True))
            assert daemon.terminate() == 0
            writer.write(model_file.serialize_model(streamgen.SpamFilter()))
        daemon.start()
        daemon.terminate()
    assert read_learned_count(path) == 1


def test_corrupt_file_is_reported_and_not_overwritten(path):
    with Spamd(path, "--allow-tell", "--save-every", "0.1") as daemon:
        path.write_bytes(b"corrupt")
        assert b"DidSet" in daemon.send_request(build_tell_request(SPAM, True))
        assert (daemon.get_metrics()["ready"], path.read_bytes()) == (0, b"corrupt")
        streamgen.SpamFilter().save(path)
        wait_until(lambda: read_learned_count(path) == 1, "the label to be saved")


def test_shutdown_finishes_open_request_and_removes_socket(path, tmp_path_factory):
    socket_path = tmp_path_factory.mktemp("s") / "s"
    with Spamd(path, "--listen", str(socket_path)) as daemon, daemon.connect() as client:
        client.sendall(build_request("CHECK", SPAM)[:-5])
        daemon.send_request(build_request("PING"))
        daemon.process.terminate()
        client.sendall(SPAM[-5:])
        assert b"Spam: False" in client.recv(100)
        assert (daemon.process.wait(TIMEOUT_SECONDS), socket_path.exists()) == (0, False)
    assert "casino" not in daemon.log


def test_startup_errors_name_cause(path, tmp_path):
    def get_startup_error(*arguments):
        command = [*STREAMGEN_COMMAND, "spamd", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
        return result.stderr

    streamgen.GDA().save(tmp_path / "gda")
    assert "not spam" in get_startup_error(tmp_path / "gda")
    assert "spam_cutoff" in get_startup_error(path, "--threshold", "spam=0.9", "--listen", "0")
    assert "require --labels" in run_cli_error("spamd", path, "--bootstrap-servers", "127.0.0.1:1")
    with Spamd(path) as daemon:
        assert "another daemon" in get_startup_error(path, "--listen", "0")
        port = daemon.address[1]
        assert "cannot listen" in get_startup_error(tmp_path / "other", "--listen", port)
