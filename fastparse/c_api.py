"""The functions and constants of `fastparse.h` as ctypes objects, which Numba's `@njit` can call.

`decode(scores, word_count, stride, options, heads)` and
`sum(scores, word_count, stride, options, log_partition, marginals)` take pointers and return a
status code. The header documents their parameters.
"""

import ctypes
from ctypes import c_int, c_ssize_t, c_void_p
from pathlib import Path

from fastparse import _core

FLOAT64, PROJECTIVE, MANY_ROOTS, HEAD_FIRST = 1, 2, 4, 8
OK, BAD_SCORES, BAD_ARGUMENT, NO_MEMORY = range(4)

_INPUT_TYPES = c_void_p, c_int, c_ssize_t, c_int
decode = ctypes.CFUNCTYPE(c_int, *_INPUT_TYPES, c_void_p)(_core.C_FUNCTION_ADDRESSES[0])
sum = ctypes.CFUNCTYPE(c_int, *_INPUT_TYPES, c_void_p, c_void_p)(_core.C_FUNCTION_ADDRESSES[1])


def get_include() -> str:
    """Get the include directory for C and Cython callers.

    Returns:
        The path of the directory that contains `fastparse.h` and `fastparse_api.pxd`.
    """
    return str(Path(__file__).with_name("include"))
