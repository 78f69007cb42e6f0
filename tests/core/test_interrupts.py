"""Updates are atomic under SIGINT at any line, and copies are consistent across threads."""

import copy
import itertools
import pickle
import signal
import sys
import threading
from pathlib import Path

import pytest

import streamgen
from streamgen import GDA, AdaptiveGDA, CategoricalNB, MultinomialNB, SpamFilter, Window
from streamgen.core.interrupts import defer_sigint
from streamgen.persistence.model_file import serialize_model
from tests.samples import (
    ALL_MODELS,
    EXACT_MODELS,
    fit_model,
    generate_samples,
    parametrize_all_models,
)

LIBRARY_DIRECTORY = str(Path(streamgen.__file__).parent)
EVICTING_MODELS = {
    "evicting": MultinomialNB(max_tokens=12),
    "few-categories": CategoricalNB(max_tokens=14),
}
MODELS = ALL_MODELS | EVICTING_MODELS | {"full-window": Window(GDA(), 10)}
parametrize_models = pytest.mark.parametrize("empty_model", MODELS.values(), ids=MODELS)


def run_with_sigint(update, model, line_index):
    """Raise SIGINT before executed library line number `line_index`; return the line count."""
    line_counter = itertools.count()

    def trace_line(frame, event, _):
        # Python handles no signal while it leaves an `except` block, so none is raised there.
        if event == "line" and sys.exception() is None and next(line_counter) == line_index:
            signal.raise_signal(signal.SIGINT)
        return trace_line if frame.f_code.co_filename.startswith(LIBRARY_DIRECTORY) else None

    sys.settrace(trace_line)
    try:
        update(model)
    finally:
        sys.settrace(None)
    return next(line_counter)


def assert_update_is_atomic(model, update):
    updated = copy.deepcopy(model)
    update(updated)
    valid_states, actual_states = {serialize_model(model), serialize_model(updated)}, set()
    line_count = run_with_sigint(update, copy.deepcopy(model), line_index=None)
    for line_index in range(0, line_count, line_count // 120 + 1):
        interrupted = copy.deepcopy(model)
        with pytest.raises(KeyboardInterrupt):
            run_with_sigint(update, interrupted, line_index)
        actual_states.add(serialize_model(interrupted))
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert actual_states <= valid_states
    assert serialize_model(model) in actual_states


@pytest.fixture(autouse=True)
def _default_sigint_handler():
    """A test runner started in the background inherits an ignored SIGINT."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def change_features(x):
    """Return `x` with one feature missing and several new ones."""
    return (
        x + " new" if isinstance(x, str) else dict(list(x.items())[1:]) | dict.fromkeys("uvwxyz", 1)
    )


@parametrize_models
@pytest.mark.parametrize("change", ["nothing", "names", "class", "batch"])
@pytest.mark.slow
def test_sigint_leaves_learning_atomic(empty_model, change):
    rows = generate_samples(empty_model, 60)
    x, y, w = rows[7]
    other_label = (not y) if empty_model.input_type == "messages" else "new"
    updates = {
        "nothing": lambda model: model.learn_one(x, y, w),
        "names": lambda model: model.learn_one(change_features(x), y, w),
        "class": lambda model: model.learn_one(change_features(x), other_label, w),
        "batch": lambda model: model.learn_many([x, change_features(x), x], [y, other_label, y]),
    }
    assert_update_is_atomic(fit_model(empty_model, rows), updates[change])


@pytest.mark.parametrize(
    "empty_model", [*EXACT_MODELS.values(), SpamFilter()], ids=[*EXACT_MODELS, "spam"]
)
def test_sigint_leaves_unlearning_atomic(empty_model):
    rows = generate_samples(empty_model, 30)
    row = change_features(rows[0][0]), True if empty_model.input_type == "messages" else "singleton"
    assert_update_is_atomic(
        fit_model(empty_model, [*rows, row]), lambda model: model.unlearn_one(*row)
    )


@pytest.mark.parametrize("empty_model", [GDA(), AdaptiveGDA()], ids=str)
@pytest.mark.slow
def test_sigint_leaves_stale_feature_removal_atomic(empty_model):
    rows = generate_samples(empty_model, 30)
    model = fit_model(empty_model, [*rows, (rows[0][0] | dict.fromkeys(range(130), 1), "p")])
    lookahead_model = fit_model(
        empty_model, [*rows, (rows[0][0] | dict.fromkeys(range(130), 1), "p"), rows[1]]
    )
    while len(lookahead_model.features) > 130:
        model.learn_one(*rows[1])
        lookahead_model.learn_one(*rows[1])
    assert_update_is_atomic(model, lambda model: model.learn_one(*rows[1]))


def test_deferred_sigint_reaches_custom_handler():
    events = []
    signal.signal(signal.SIGINT, lambda *_: events.append("handled"))
    defer_sigint(lambda: (signal.raise_signal(signal.SIGINT), events.append("done")))()
    assert events == ["done", "handled"]


@parametrize_all_models
def test_saved_state_is_unaffected_by_later_learning(empty_model):
    rows = generate_samples(empty_model, 60)
    model = fit_model(empty_model, rows[:30])
    model.metadata["offsets"] = {"labels": [30]}
    state = model.__getstate__()
    before = pickle.dumps(state)
    model.learn_many(*map(list, zip(*rows[30:], strict=True)))
    model.metadata["offsets"]["labels"][0] = 60
    assert pickle.dumps(state) == before


@parametrize_all_models
def test_concurrent_copies_match_intermediate_models(empty_model):
    rows, model = generate_samples(empty_model, 150), empty_model.clone()
    valid_states = {serialize_model(model)}
    for row in rows:
        model.learn_one(*row)
        valid_states.add(serialize_model(model))
    model, copies, interval = empty_model.clone(), [], sys.getswitchinterval()
    thread = threading.Thread(target=lambda: [model.learn_one(*row) for row in rows])
    sys.setswitchinterval(1e-6)
    try:
        thread.start()
        while thread.is_alive() or not copies:
            copies += copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    finally:
        sys.setswitchinterval(interval)
    assert set(map(serialize_model, copies)) <= valid_states
