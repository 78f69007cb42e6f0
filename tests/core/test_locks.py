"""The model's lock, and `fork` while other threads hold locks.

Each test that forks runs a function of this module in a new process, so that a deadlock ends in a
timeout and the test runner is not forked.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time

import pytest

from streamgen import GDA, Window
from streamgen.jit import kernel
from streamgen.persistence.model_file import serialize_model
from tests.samples import ALL_MODELS, generate_samples, parametrize_all_models

CHILD_TIMEOUT_SECONDS = 120
PROCESS_TIMEOUT_SECONDS = 600  # allows for compiling every estimator


def run_in_new_process(pytestconfig, function):
    script = f"from tests.core.test_locks import *; {function.__name__}()"
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script]
    subprocess.run(command, cwd=pytestconfig.rootpath, check=True, timeout=PROCESS_TIMEOUT_SECONDS)


def assert_true_in_child(predicate):
    """Fork, and assert that `predicate` returns true in the child."""
    if (pid := os.fork()) == 0:
        try:
            signal.alarm(CHILD_TIMEOUT_SECONDS)
            os._exit(0 if predicate() else 1)
        finally:
            os._exit(2)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 0


@contextlib.contextmanager
def repeat_in_threads(*functions):
    """Call each of `functions` repeatedly in its own thread, until the block ends."""
    should_stop = threading.Event()

    def repeat_until_stopped(function):
        while not should_stop.is_set():
            function()

    threads = [threading.Thread(target=repeat_until_stopped, args=[f]) for f in functions]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        should_stop.set()
        for thread in threads:
            thread.join()


def fork_while_learning():
    for empty_model in ALL_MODELS.values():
        assert_forks_see_complete_batches(empty_model)


def assert_forks_see_complete_batches(empty_model):
    X, y, _ = map(list, zip(*generate_samples(empty_model, 40), strict=True))
    model, batch_counts = empty_model.clone(), [0]

    def learn_batch():
        with model.lock:
            model.learn_many(X, y)
            batch_counts[0] += 1

    def is_consistent():
        expected = empty_model.clone()
        for _ in range(batch_counts[0]):
            expected.learn_many(X, y)
        is_equal = serialize_model(model) == serialize_model(expected)
        return is_equal and model.predict_proba_one(X[0]) == expected.predict_proba_one(X[0])

    for _ in range(3):  # compile in the parent
        learn_batch()
    assert is_consistent()
    with repeat_in_threads(learn_batch):
        for _ in range(2):
            assert_true_in_child(is_consistent)


def fork_while_locks_are_nested():
    """Whichever of a pair of locks `fork` acquires first, some thread is waiting for it."""
    pairs = [(GDA(), Window(GDA(), 5)) for _ in range(4)]

    def create_worker(outer_model, inner_model):
        def use_both_models():
            with outer_model.lock:
                time.sleep(0.005)
                with inner_model.lock:
                    inner_model.clone()  # creates a lock

        return use_both_models

    with repeat_in_threads(*(create_worker(*pair) for pair in pairs)):
        for _ in range(10):
            assert_true_in_child(lambda: not any(m.classes for pair in pairs for m in pair))


def fork_while_holding_lock():
    model = GDA()
    with repeat_in_threads(model.clone, lambda: model.classes), model.lock:
        assert_true_in_child(lambda: model.classes == [])


def fork_while_compiling():
    from numba.core import event

    is_compiling = threading.Event()

    class SlowCompileListener(event.Listener):
        def on_start(self, _):
            is_compiling.set()
            time.sleep(0.3)

        def on_end(self, _):
            pass

    event.register("numba:compile", SlowCompileListener())
    # A function without a source file is never cached.
    first_kernel, second_kernel = (kernel(eval(f"lambda x: x + {n}")) for n in (1, 2))
    with repeat_in_threads(lambda: first_kernel(1)):
        assert is_compiling.wait(CHILD_TIMEOUT_SECONDS)
        assert_true_in_child(lambda: (first_kernel(1), second_kernel(1)) == (2, 3))


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")
@pytest.mark.parametrize(
    "scenario",
    [
        fork_while_learning,
        fork_while_locks_are_nested,
        fork_while_holding_lock,
        fork_while_compiling,
    ],
)
def test_forked_child_has_usable_consistent_state(pytestconfig, scenario, monkeypatch):
    monkeypatch.delenv("NUMBA_DISABLE_JIT", raising=False)
    run_in_new_process(pytestconfig, scenario)


@parametrize_all_models
def test_lock_is_reentrant_and_blocks_learning_in_other_threads(empty_model):
    model, (first_row, second_row) = empty_model.clone(), generate_samples(empty_model, 2)
    thread = threading.Thread(target=model.learn_one, args=second_row)
    with model.lock:
        model.learn_one(*first_row)
        before = model.class_counts
        thread.start()
        thread.join(timeout=0.02)
        assert thread.is_alive()
        assert model.class_counts == before
    thread.join()
    assert model.class_counts != before
