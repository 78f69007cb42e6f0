"""Handles that pass a `NamedTuple` of arrays to a kernel as one pointer."""

import functools
import struct
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple, Self, cast

import numba
import numpy as np
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, models, register_model, typeof_impl, unbox

from .cpython_api import emit_call

_numba: Any = numba
_cgutils: Any = cgutils
_WORD_BYTES = 8


def make_struct_handle[StructT: tuple[Any, ...]](fields: StructT) -> StructT:
    """Return a handle to pass to kernels in place of `fields`, whose fields they read by name.

    `fields` is a `NamedTuple` of C-contiguous arrays, floats and other such tuples. numba unboxes a
    tuple on each call and copies it into each callee, which takes longer than the arithmetic on a
    row. A handle is one word. It shares the arrays and is the only reference to them that a kernel
    has, so no kernel may return one of them to Python.
    """
    return fields if _numba.config.DISABLE_JIT else cast(StructT, _StructHandle(fields))


class _StructHandle(bytes):
    """Packed words: the value of each float, and the address and shape of each array."""

    fields: tuple[Any, ...]

    def __new__(cls, fields: tuple[Any, ...]) -> Self:
        handle = super().__new__(cls, b"".join(_pack_fields(fields)))
        handle.fields = fields
        return handle

    @functools.cached_property
    def numba_type(self) -> _StructType:
        return _StructType(self.fields)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pack a copy again, because its arrays have other addresses."""
        return _StructHandle, (self.fields,)


def _pack_fields(fields: tuple[Any, ...]) -> Iterator[bytes]:
    for value in fields:
        if isinstance(value, tuple):
            yield from _pack_fields(value)
        elif not isinstance(value, np.ndarray):
            yield struct.pack("d", value)
        elif value.flags.c_contiguous:
            yield struct.pack(f"Q{value.ndim}q", value.ctypes.data, *value.shape)
        else:
            raise AssertionError(
                f"a struct handle takes only C-contiguous arrays, not strides={value.strides}"
            )


class _FieldLayout(NamedTuple):
    numba_type: Any
    word_offset: int


class _StructType(numba.types.Type):
    """The numba type of a handle. Its name identifies the tuple's class and layout."""

    def __init__(self, fields: Any) -> None:
        self.layout: dict[str, _FieldLayout] = {}
        self.word_count = 0
        for name, value in zip(fields._fields, fields, strict=True):
            numba_type: Any
            if isinstance(value, tuple):
                numba_type = _StructType(value)
                word_count = numba_type.word_count
            elif isinstance(value, np.ndarray):
                numba_type, word_count = _numba.typeof(value), 1 + value.ndim
            else:
                numba_type, word_count = numba.types.float64, 1
            self.layout[name] = _FieldLayout(numba_type, self.word_count)
            self.word_count += word_count
        checksum = zlib.crc32(repr(self.layout).encode())
        cast(Any, super()).__init__(f"Struct{type(fields).__name__}{checksum:x}")


@cast(Any, infer_getattr)
class _FieldTypeResolver(AttributeTemplate):
    key = _StructType

    def generic_resolve(self, struct_type: _StructType, name: str) -> Any:  # type: ignore[override]
        return struct_type.layout[name].numba_type if name in struct_type.layout else None


def _unbox_handle(struct_type: _StructType, handle: Any, context: Any) -> Any:
    address = emit_call(context.pyapi, context.pyapi.voidptr, "PyBytes_AsString", handle)
    return cast(Any, NativeValue)(address)


def _emit_get_field(
    context: Any, builder: Any, struct_type: _StructType, address: Any, name: str
) -> Any:
    numba_type, word_offset = struct_type.layout[name]
    if isinstance(numba_type, _StructType):
        return builder.gep(address, [_cgutils.intp_t(_WORD_BYTES * word_offset)])

    def load_word(index: int, llvm_type: Any) -> Any:
        pointer = builder.gep(address, [_cgutils.intp_t(_WORD_BYTES * (word_offset + index))])
        value = builder.load(builder.bitcast(pointer, llvm_type.as_pointer()))
        # This lets LLVM hoist the load out of a loop, and then vectorize the loop.
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    if not isinstance(numba_type, numba.types.Array):
        return load_word(0, context.get_value_type(numba_type))
    array = context.make_array(numba_type)(context, builder)
    shape = [load_word(1 + axis, _cgutils.intp_t) for axis in range(numba_type.ndim)]
    strides = [_cgutils.intp_t(context.get_abi_sizeof(context.get_data_type(numba_type.dtype)))]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    data = load_word(0, array.data.type)
    context.populate_array(
        array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None
    )
    return array._getvalue()


cast(Any, typeof_impl).register(_StructHandle, lambda handle, _: handle.numba_type)
cast(Any, register_model)(_StructType)(models.OpaqueModel)
cast(Any, unbox)(_StructType)(_unbox_handle)
cast(Any, lower_getattr_generic)(_StructType)(_emit_get_field)
