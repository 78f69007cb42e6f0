"""Compilation, caching and calling of kernels. No other package imports numba.

A kernel is called like any function, from Python or from another kernel. A call from Python skips
numba's dispatch on argument types, which would take longer than most kernels do. Every such call
must therefore pass the same dtypes, dimensions and C layout: only arrays that the library has
created or normalized. A parameter that is annotated `PyObject` receives any Python object,
unconverted.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import cpython_api
from .compiler import kernel, vector_kernel
from .cpython_api import PyObject
from .struct_handle import make_struct_handle

__all__ = [
    "FALSE",
    "TRUE",
    "ZERO",
    "FloatArray",
    "IntArray",
    "PyObject",
    "Signed",
    "Unsigned",
    "cpython_api",
    "kernel",
    "make_struct_handle",
    "vector_kernel",
]

type FloatArray = NDArray[np.float64]
type IntArray = NDArray[np.int64]

#: Casts an index in an inner loop. numba checks a signed index for a negative value, which costs as
#: much as the rest of such a loop.
Unsigned: Any = np.uint64
#: Widens a stored index, so that the kernels that receive it are compiled for one type.
Signed: Any = np.int64
#: Constants to pass to other kernels. With the literals 0, False and True, numba compiles the
#: callee twice: for the literal and for its type.
ZERO: Any = np.int64(0)
FALSE: Any = np.False_
TRUE: Any = np.True_
