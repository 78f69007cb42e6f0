"""Keys and values whose special methods modify the input while an estimator reads it."""

import itertools

import numpy as np
import pytest

from streamgen.core.dict_kernels import encode_dict_keys, encode_keys
from streamgen.persistence.model_file import serialize_model
from tests.samples import fit_model, generate_samples, parametrize_all_models


class Trigger:
    """Calls `action` once, at call number `call_index` of a special method after it is set."""

    def __init__(self, call_index=0):
        self.action, self.has_fired = None, False
        self._call_index, self._call_counter = call_index, itertools.count()

    def count_call(self):
        if self.action and next(self._call_counter) == self._call_index:
            self.has_fired = True
            self.action()


class HashHook(str):
    def __hash__(self):
        self.trigger.count_call()
        return super().__hash__()


class EqualityHook(str):
    __hash__ = str.__hash__

    def __eq__(self, other):
        self.trigger.count_call()
        return super().__eq__(other)


class FloatHook:
    def __float__(self):
        self.trigger.count_call()
        return 2.0


def create_sample(model, x, hook_class, trigger):
    """Return `x` with a hook in its first entry. Only the sample references the hook."""
    x = {"body": x, "subject": "hello"} if isinstance(x, str) else x
    (name, value), *other_items = x.items()
    hook = FloatHook() if hook_class is FloatHook else hook_class(name)
    hook.trigger = trigger
    new_items = [("new", 1.0)] if model.input_type == "counts" else []
    return dict(
        [(name, hook) if hook_class is FloatHook else (hook, value), *other_items, *new_items]
    )


def get_longest_row(rows):
    return max(rows, key=lambda row: len(row[0]))


MUTATIONS = {
    "clear": lambda x: x.clear(),
    "grow": lambda x: x.update(dict.fromkeys(range(500), 1.0)),
}
METHODS = {
    "learn_one": lambda model, x, y: model.learn_one(x, y),
    "learn_one_numpy_weight": lambda model, x, y: model.learn_one(x, y, np.float32(1)),
    "learn_one_new_class": lambda model, x, y: model.learn_one(x, True),
    "learn_many": lambda model, x, y: model.learn_many([x, x], [y, True]),
    "predict_one": lambda model, x, y: model.predict_one(x),
    "predict_many": lambda model, x, y: model.predict_many([x, x]),
}


def is_called_after_reading(model, hook_class, method):
    """Return whether the hook first runs when the input has already been copied to arrays.

    Naive Bayes compares the tokens of a batch with its vocabulary only then, so the call succeeds.
    """
    is_naive_bayes = model.input_type in ("counts", "categories")
    return is_naive_bayes and hook_class is EqualityHook and method.endswith("_many")


parametrize_hooks = pytest.mark.parametrize("hook_class", [HashHook, EqualityHook, FloatHook])


@parametrize_all_models
@parametrize_hooks
@pytest.mark.parametrize("method", METHODS)
def test_resizing_sample_raises_and_leaves_model_unchanged(empty_model, hook_class, method):
    rows = generate_samples(empty_model, 30)
    x, y, _ = get_longest_row(rows)
    for mutation in MUTATIONS.values():
        model, trigger = fit_model(empty_model, rows), Trigger()
        sample, before = create_sample(model, x, hook_class, trigger), serialize_model(model)
        trigger.action = lambda mutation=mutation, sample=sample: mutation(sample)
        try:
            METHODS[method](model, sample, y)
        except RuntimeError, KeyError:
            assert trigger.has_fired
            assert serialize_model(model) == before
        else:
            assert not trigger.has_fired or is_called_after_reading(model, hook_class, method)


@parametrize_all_models
@pytest.mark.parametrize("hook_class", [HashHook, EqualityHook])
@pytest.mark.parametrize("method", [name for name in METHODS if name.startswith("learn")])
def test_clearing_sample_at_any_point_applies_all_or_nothing(empty_model, hook_class, method):
    rows = generate_samples(empty_model, 30)
    x, y, _ = get_longest_row(rows)
    original = fit_model(empty_model, rows)
    updated = original.clone(include_attributes=True)
    METHODS[method](updated, create_sample(updated, x, hook_class, Trigger()), y)
    for call_index in itertools.count():
        model, trigger = original.clone(include_attributes=True), Trigger(call_index)
        sample = create_sample(model, x, hook_class, trigger)
        trigger.action, expected = sample.clear, updated
        try:
            METHODS[method](model, sample, y)
        except RuntimeError, KeyError:
            expected = original
        trigger.action = None
        np.testing.assert_equal(
            model.__getstate__()["statistics"], expected.__getstate__()["statistics"]
        )
        if not trigger.has_fired:
            break


@parametrize_all_models
@parametrize_hooks
@pytest.mark.parametrize("method", ["learn_many", "predict_many"])
def test_clearing_batch_list_raises_and_leaves_model_unchanged(empty_model, hook_class, method):
    rows = generate_samples(empty_model, 30)
    x, y, _ = get_longest_row(rows)
    model, trigger = fit_model(empty_model, rows), Trigger()
    batch = [create_sample(model, x, hook_class, trigger) for _ in range(3)]
    trigger.action, before = batch.clear, serialize_model(model)
    try:
        model.learn_many(batch, [y] * 3) if method == "learn_many" else model.predict_many(batch)
    except RuntimeError, ValueError:
        assert trigger.has_fired
        assert serialize_model(model) == before
    else:
        assert not trigger.has_fired or is_called_after_reading(model, hook_class, method)


def raise_keyboard_interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_failed_encoding_rolls_back_inserted_keys(error):
    key, indices = HashHook("hook"), {"known": 0}
    key.trigger = Trigger()
    x = {"new": 1, key: 1, "last": 1}
    key.trigger.action = x.clear if error is RuntimeError else raise_keyboard_interrupt
    with pytest.raises(error):
        encode_dict_keys(x, np.False_, indices, np.True_, np.empty(3, np.int64))
    assert indices == {"known": 0}


def test_unhashable_key_rolls_back_inserted_keys():
    indices = {"known": 0}
    with pytest.raises(TypeError, match=r"a token must be .*, not \[\]"):
        encode_keys(["new", "known", []], indices, True, "a token")
    assert indices == {"known": 0}
