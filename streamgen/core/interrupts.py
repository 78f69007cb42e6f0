"""Deferral of SIGINT (Ctrl-C) until an update is complete.

Deferring costs two system calls, about as much as learning a row. An update that is a single
kernel call does not need it, because Python cannot interrupt a kernel.
"""

# `signal` wraps this module, and converts its arguments and results to enums. With it, deferring
# would take 3.4 µs instead of 2.0 µs.
import _signal  # type: ignore[import-not-found]
import functools
from collections.abc import Callable
from typing import Any, cast


class _DeferringHandler(list[tuple[Any, ...]]):
    """A signal handler that only records the arguments of each call."""

    def __call__(self, *args: Any) -> None:
        self.append(args)


def defer_sigint[FunctionT: Callable[..., Any]](function: FunctionT) -> FunctionT:
    """Decorate `function` so that a SIGINT during a call is handled after the call returns.

    The decorated function takes positional arguments only.
    """

    @functools.wraps(function)
    def call_with_sigint_deferred(*args: Any) -> Any:
        handler = _signal.getsignal(_signal.SIGINT)
        if type(handler) is _DeferringHandler or not callable(handler):
            return function(*args)
        deferred_signals = _DeferringHandler()
        try:
            _signal.signal(_signal.SIGINT, deferred_signals)
        except ValueError:  # not the main thread, which is the only one that handles signals
            handler = None
        try:
            return function(*args)
        finally:
            if handler:
                _signal.signal(_signal.SIGINT, handler)
                if deferred_signals:
                    handler(*deferred_signals[0])

    return cast(FunctionT, call_with_sigint_deferred)
