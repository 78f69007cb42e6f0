"""The decorators that compile a function to cached machine code on its first call."""

import contextlib
import functools
import gc
import inspect
import logging
from collections.abc import Callable, Iterator
from typing import Any, cast

import numba
from llvmlite.binding import ffi
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock

from ..core.interrupts import defer_sigint
from ..core.locks import register_lock
from .cache import KernelCache
from .cpython_api import PY_OBJECT_TYPE, PyObject, PyObjectType
from .dependencies import compute_source_digest
from .passes import CalleeCompiler, EntryPointCompiler

_numba: Any = numba
_logger = logging.getLogger("streamgen.jit")

# With NUMBA_BOUNDSCHECK, each call also checks that a kernel always receives the same types.
_CHECK_ARGUMENT_TYPES = _numba.config.BOUNDSCHECK
# Sums may be reordered and fused, which lets loops use SIMD. NaN and infinity keep their meaning.
_VECTOR_MATH_FLAGS = {"reassoc", "contract"}

# A child that is forked while another thread compiles needs these two locks to load its kernels.
register_lock(global_compiler_lock._lock)
register_lock(ffi.lib._lock._lock)


class _CompileLogger(event.Listener):
    """Logs the first compilation of a kernel, since compiling takes seconds."""

    has_logged = False

    def on_start(self, event: Any) -> None:
        compiler = event.data["dispatcher"]._compiler
        if not self.has_logged and compiler.pipeline_class is EntryPointCompiler:
            self.has_logged = True
            _logger.info("compiling kernels, to be cached for later runs ...")

    def on_end(self, event: Any) -> None:
        pass


cast(Any, event).register("numba:compile", _CompileLogger())


def kernel[FunctionT: Callable[..., Any]](function: FunctionT) -> FunctionT:
    """Compile `function` on its first call, with floating-point operations in source order."""
    return _create_kernel(function, fastmath=False)


def vector_kernel[FunctionT: Callable[..., Any]](function: FunctionT) -> FunctionT:
    """Like `kernel`, for dot products and other sums that may be reordered."""
    return _create_kernel(function, fastmath=_VECTOR_MATH_FLAGS)


def _create_kernel[FunctionT: Callable[..., Any]](
    function: FunctionT, fastmath: bool | set[str]
) -> FunctionT:
    if _numba.config.DISABLE_JIT:
        return function
    options = {"error_model": "numpy", "fastmath": fastmath, "no_cfunc_wrapper": True}
    dispatcher = _numba.njit(**options, pipeline_class=EntryPointCompiler)(function)
    callee = _numba.njit(**options, no_cpython_wrapper=True, pipeline_class=CalleeCompiler)(
        function
    )
    # The source is hashed during import, because it may have been replaced by the first call.
    source_digest = None
    with contextlib.suppress(OSError):  # a function without a source file is not cached
        source_digest = compute_source_digest(inspect.getfile(function))

    def load_and_call(*args: Any) -> Any:
        with global_compiler_lock:
            if source_digest:
                with contextlib.suppress(RuntimeError):  # no writable directory: always compile
                    dispatcher._cache = KernelCache(function, source_digest)
            entry_point = _load_entry_point(dispatcher, _get_argument_types(function, args))
        wrapper.__setstate__((entry_point, (), None, vars(wrapper)))
        return entry_point(*args)

    # Unlike a function, a partial can be redirected to machine code, and then needs no Python
    # frame. A frame for each kernel call makes GDA 10% to 14% slower per sample.
    wrapper: Any = functools.wraps(function)(functools.partial(load_and_call))
    # Other kernels call `callee`: numba finds it through `_numba_type_`, which holds it weakly.
    vars(wrapper).update(dispatcher=dispatcher, callee=callee, _numba_type_=callee._numba_type_)
    return cast(FunctionT, wrapper)


@defer_sigint  # LLVM calls back into Python, and would swallow a KeyboardInterrupt
def _load_entry_point(dispatcher: Any, argument_types: tuple[Any, ...]) -> Callable[..., Any]:
    """Return a kernel's machine code for `argument_types`, from the cache or by compiling it."""
    with _disable_garbage_collection():
        entry_point: Callable[..., Any] = dispatcher.compile(argument_types)
    if _contains_array(dispatcher.overloads[argument_types].signature.return_type):
        # numba runs Python code to box an array, and does not handle an exception from it.
        entry_point = defer_sigint(entry_point)

    def check_types_and_call(*args: Any) -> Any:
        actual_types = _get_argument_types(dispatcher.py_func, args)
        if actual_types != argument_types:
            raise AssertionError(f"{dispatcher} takes {argument_types}, not {actual_types}")
        return entry_point(*args)

    return check_types_and_call if _CHECK_ARGUMENT_TYPES else entry_point


def _contains_array(return_type: Any) -> bool:
    """Return whether a kernel may return more than scalars, Python objects or a tuple of them."""
    types = _numba.types
    item_types = return_type if isinstance(return_type, types.BaseAnonymousTuple) else [return_type]
    scalar_types = types.Number | types.Boolean | types.NoneType | PyObjectType
    return not all(isinstance(item_type, scalar_types) for item_type in item_types)


@contextlib.contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """Suspend the cyclic garbage collector, since compiling allocates millions of objects.

    Collecting them takes 5% of GDA's compile time.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _get_argument_types(function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(
        PY_OBJECT_TYPE if parameter.annotation is PyObject else _numba.typeof(argument)
        for parameter, argument in zip(_get_parameters(function), args, strict=True)
    )


@functools.cache
def _get_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())
