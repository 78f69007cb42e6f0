"""Operations on Python objects for use in kernels, implemented with CPython's C API.

Each operation has a Python body, which specifies it and runs under NUMBA_DISABLE_JIT, and an
emitter, which generates its LLVM IR. An emitter receives numba's `PythonAPI` and the arguments.

References are borrowed. A key or value from a dict is valid only until Python code runs, because a
`__hash__`, `__eq__` or `__float__` can remove it from the dict. An operation that can run Python
code holds a reference to its argument until it returns; the kernel must not use it afterwards.
"""

import contextlib
import inspect
import math
import struct
from collections.abc import Callable
from itertools import islice
from typing import Any, cast, get_args

import numba
from numba.core import cgutils
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import NativeValue, box, lower_builtin, models, register_model, unbox

#: Any Python object. A kernel borrows an argument, and gives its reference to a result away.
type PyObject = Any

_cgutils: Any = cgutils

# Three fields are loaded directly, as the C API's own macros Py_TYPE, PyFloat_AS_DOUBLE and
# PyTuple_GET_ITEM do. Calling functions for them makes predicting and learning a sample with GDA
# 11% slower at 20 features and 21% at 50, and a list of dicts 30% to 60% slower. The offsets are
# derived from the sizes that the running interpreter reports.
_TYPE_OFFSET_BYTES = object.__basicsize__ - tuple.__itemsize__
_FLOAT_VALUE_OFFSET_BYTES = object.__basicsize__
_TUPLE_ITEMS_OFFSET_BYTES = tuple.__basicsize__


class PyObjectType(numba.types.Opaque):
    """The numba type of `PyObject`: a pointer that is neither converted nor reference-counted."""


PY_OBJECT_TYPE = cast(Any, PyObjectType)("object")
cast(Any, register_model)(PyObjectType)(models.OpaqueModel)
cast(Any, unbox)(PyObjectType)(lambda _, pointer, context: cast(Any, NativeValue)(pointer))
cast(Any, box)(PyObjectType)(lambda _, pointer, context: pointer)

_NUMBA_TYPES: dict[Any, Any] = {
    PyObject: PY_OBJECT_TYPE,
    int: numba.int64,
    float: numba.float64,
    bool: numba.boolean,
    None: numba.types.none,
}


def _register_emitter[FunctionT: Callable[..., Any]](
    emitter: Callable[..., Any],
) -> Callable[[FunctionT], FunctionT]:
    """Return a decorator that makes kernels compile calls of a function with `emitter`.

    The function's annotations give its signature.
    """

    def register_function(function: FunctionT) -> FunctionT:
        *parameter_annotations, return_annotation = inspect.get_annotations(function).values()
        return_type = _NUMBA_TYPES.get(return_annotation) or cast(Any, numba.types.Tuple)(
            [_NUMBA_TYPES[annotation] for annotation in get_args(return_annotation)]
        )
        signature = return_type(*map(_NUMBA_TYPES.get, parameter_annotations))

        def lower_call(context: Any, builder: Any, _: Any, args: Any) -> Any:
            result = emitter(context.get_python_api(builder), *args)
            if return_annotation is None:
                return context.get_dummy_value()
            if type(result) is tuple:
                return context.make_tuple(builder, return_type, result)
            return result

        template = type(
            function.__name__, (ConcreteTemplate,), {"key": function, "cases": [signature]}
        )
        cast(Any, infer_global)(function, cast(Any, numba.types.Function)(template))
        cast(Any, lower_builtin)(function, *signature.args)(lower_call)
        return function

    return register_function


def emit_call(api: Any, return_type: Any, name: str, *args: Any) -> Any:
    """Emit a call of the C API function `name`."""
    signature = _cgutils.ir.FunctionType(return_type, [argument.type for argument in args])
    return api.builder.call(api._get_function(signature, name), args)


def _emit_field_pointer(api: Any, x: Any, offset_bytes: int, llvm_type: Any) -> Any:
    return _cgutils.pointer_add(api.builder, x, offset_bytes, llvm_type.as_pointer())


def _emit_has_type(api: Any, x: Any, type_name: str) -> Any:
    """Emit a test for the exact type `type_name`, which a subclass fails."""
    actual_type = api.builder.load(_emit_field_pointer(api, x, _TYPE_OFFSET_BYTES, api.pyobj))
    return api.builder.icmp_unsigned("==", actual_type, api.get_c_object(type_name))


def _emit_raise_if(api: Any, condition: Any) -> None:
    """Emit a return from the kernel with the exception that is set, if `condition` is true."""
    with api.builder.if_then(condition, likely=False):
        api.context.call_conv.return_exc(api.builder)


def _emit_raise_if_null(api: Any, result: Any) -> Any:
    _emit_raise_if(api, _cgutils.is_null(api.builder, result))
    return result


def _emit_catch_exception(api: Any, may_have_failed: Any) -> Any:
    """Emit code that clears a pending `Exception`, and return whether there was one.

    Any other `BaseException`, such as `KeyboardInterrupt`, is raised from the kernel.
    """
    builder = api.builder
    has_failed = _cgutils.alloca_once_value(builder, _cgutils.false_bit)
    with builder.if_then(may_have_failed, likely=False), builder.if_then(api.c_api_error()):
        exception_type = api.get_c_object("PyExc_Exception")
        matches = emit_call(api, _cgutils.int32_t, "PyErr_ExceptionMatches", exception_type)
        _emit_raise_if(api, _cgutils.is_null(builder, matches))
        api.err_clear()
        builder.store(_cgutils.true_bit, has_failed)
    return builder.load(has_failed)


@_register_emitter(lambda api, x: api.builder.icmp_unsigned("==", x, api.borrow_none()))
def is_none(x: PyObject) -> bool:
    return x is None


@_register_emitter(lambda api, x: _emit_has_type(api, x, "PyDict_Type"))
def is_dict(x: PyObject) -> bool:
    return type(x) is dict


def _emit_is_float_or_int(api: Any, x: Any) -> Any:
    is_float = _emit_has_type(api, x, "PyFloat_Type")
    return api.builder.or_(is_float, _emit_has_type(api, x, "PyLong_Type"))


@_register_emitter(_emit_is_float_or_int)
def is_float_or_int(x: PyObject) -> bool:
    return type(x) in (float, int)


def _emit_read_float(api: Any, x: Any) -> Any:
    builder, result = api.builder, _cgutils.alloca_once(api.builder, api.double)
    with builder.if_else(_emit_has_type(api, x, "PyFloat_Type")) as (if_float, if_not_float):
        with if_float:
            pointer = _emit_field_pointer(api, x, _FLOAT_VALUE_OFFSET_BYTES, api.double)
            builder.store(builder.load(pointer), result)
        with if_not_float, builder.if_else(_emit_has_type(api, x, "PyLong_Type")) as branches:
            if_int, if_other = branches
            with if_int:
                builder.store(emit_call(api, api.double, "PyLong_AsDouble", x), result)
            with if_other:
                api.incref(x)
                builder.store(api.float_as_double(x), result)
                api.decref(x)
    value = builder.load(result)
    has_failed = _emit_catch_exception(api, builder.fcmp_ordered("==", value, api.double(-1)))
    return builder.not_(has_failed), value


@_register_emitter(_emit_read_float)
def read_float(x: PyObject) -> tuple[bool, float]:
    """Return whether `x` is a number and, if so, its value. A string is not a number."""
    with contextlib.suppress(struct.error, OverflowError):
        return True, struct.unpack("d", struct.pack("d", x))[0]
    return False, math.nan


@_register_emitter(lambda api, x: api.long_as_longlong(x))
def read_int(x: PyObject) -> int:
    """Return the value of `x`, which must be an int that fits in 64 bits."""
    return int(x)


def _emit_get_tuple_item(api: Any, items: Any, index: Any) -> Any:
    first_item = _emit_field_pointer(api, items, _TUPLE_ITEMS_OFFSET_BYTES, api.pyobj)
    return api.builder.load(api.builder.gep(first_item, [index]))


@_register_emitter(_emit_get_tuple_item)
def get_tuple_item(items: PyObject, index: int) -> PyObject:
    """Return `items[index]`. `items` must be a tuple, and `index` in range and not negative."""
    return items[index]


@_register_emitter(lambda api, *items: _emit_raise_if_null(api, api.tuple_pack(items)))
def create_pair(first: PyObject, second: PyObject) -> PyObject:
    """Return a new tuple, which the kernel must pass to `release_reference`."""
    return first, second


@_register_emitter(lambda api, x: api.decref(x))
def release_reference(x: PyObject) -> None:
    pass


def _emit_get_dict_size(api: Any, x: Any) -> Any:
    return emit_call(api, api.py_ssize_t, "PyDict_Size", x)


@_register_emitter(_emit_get_dict_size)
def get_dict_size(x: PyObject) -> int:
    return len(x)


def _emit_get_next_entry(api: Any, x: Any, cursor: Any) -> Any:
    builder = api.builder
    defaults = cursor, api.borrow_none(), api.borrow_none()
    outputs = [_cgutils.alloca_once_value(builder, default) for default in defaults]
    has_entry = emit_call(api, _cgutils.int32_t, "PyDict_Next", x, *outputs)
    cursor, key, value = map(builder.load, outputs)
    return builder.select(_cgutils.is_null(builder, has_entry), cursor.type(-1), cursor), key, value


@_register_emitter(_emit_get_next_entry)
def get_next_entry(x: PyObject, cursor: int) -> tuple[int, PyObject, PyObject]:
    """Return the next cursor, and the key and value of the dict `x` at `cursor`, starting from 0.

    Past the last entry, and for a cursor of −1, the result is (−1, None, None).
    """
    if not 0 <= cursor < len(x):
        return -1, None, None
    key, value = next(islice(x.items(), cursor, None))
    return cursor + 1, key, value


def _emit_get_dict_item(api: Any, x: Any, key: Any) -> Any:
    builder = api.builder
    api.incref(key)
    value = emit_call(api, api.pyobj, "PyDict_GetItemWithError", x, key)
    api.decref(key)
    is_present = _cgutils.is_not_null(builder, value)
    return builder.not_(_emit_catch_exception(api, builder.not_(is_present))), is_present, value


@_register_emitter(_emit_get_dict_item)
def get_dict_item(x: PyObject, key: PyObject) -> tuple[bool, bool, PyObject]:
    """Return whether `key` is hashable, whether the dict `x` has it and, if so, its value."""
    with contextlib.suppress(TypeError):
        return True, key in x, x.get(key)
    return False, False, None


def _emit_truncate_dict(api: Any, x: Any, size: Any) -> None:
    exception = emit_call(api, api.pyobj, "PyErr_GetRaisedException")
    with _cgutils.for_range(api.builder, _emit_get_dict_size(api, x), start=size):
        api.decref(api.call_method(x, "popitem"))
    emit_call(api, _cgutils.ir.VoidType(), "PyErr_SetRaisedException", exception)


@_register_emitter(_emit_truncate_dict)
def truncate_dict(x: PyObject, size: int) -> None:
    """Remove the newest entries of the dict `x` until `size` are left. No key is hashed."""
    while len(x) > size:
        x.popitem()


def _emit_insert_key(api: Any, indices: Any, key: Any, rollback_size: Any) -> Any:
    builder = api.builder
    api.incref(key)
    index = emit_call(api, api.pyobj, "PyDict_GetItemWithError", indices, key)
    result = _cgutils.alloca_once_value(builder, index)
    with (
        builder.if_then(_cgutils.is_null(builder, index)),
        builder.if_then(builder.not_(api.c_api_error())),
    ):
        size = _emit_raise_if_null(api, api.long_from_ssize_t(_emit_get_dict_size(api, indices)))
        builder.store(emit_call(api, api.pyobj, "PyDict_SetDefault", indices, key, size), result)
        api.decref(size)
    api.decref(key)
    index, value = builder.load(result), _cgutils.alloca_once_value(builder, rollback_size.type(-1))
    with builder.if_else(_cgutils.is_null(builder, index), likely=False) as (if_error, if_success):
        with if_error:
            _emit_truncate_dict(api, indices, rollback_size)
            _emit_catch_exception(api, _cgutils.true_bit)
        with if_success:
            builder.store(api.long_as_longlong(index), value)
    return builder.load(value)


@_register_emitter(_emit_insert_key)
def insert_key(indices: PyObject, key: PyObject, rollback_size: int) -> int:
    """Return the index of `key` in the dict `indices`, where a new key gets the next index.

    If hashing or comparing `key` raises, truncate `indices` to `rollback_size`. Then return −1 for
    an `Exception`, and re-raise anything else.
    """
    try:
        return int(indices.setdefault(key, len(indices)))
    except BaseException as error:
        truncate_dict(indices, rollback_size)
        if not isinstance(error, Exception):
            raise
        return -1


@_register_emitter(lambda api: _emit_raise_if_null(api, api.dict_new()))
def create_dict() -> PyObject:
    """Return a new dict, which the kernel must return to Python."""
    return {}


def _emit_set_float_item(api: Any, x: Any, key: Any, value: Any) -> None:
    boxed_value = _emit_raise_if_null(api, api.float_from_double(value))
    status = api.dict_setitem(x, key, boxed_value)
    api.decref(boxed_value)
    _emit_raise_if(api, _cgutils.is_not_null(api.builder, status))


@_register_emitter(_emit_set_float_item)
def set_float_item(x: PyObject, key: PyObject, value: float) -> None:
    x[key] = float(value)
