# Cython declarations. fastparse.h documents them.
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int64_t

cdef extern from "fastparse.h":
    enum:
        FASTPARSE_FLOAT64, FASTPARSE_PROJECTIVE, FASTPARSE_MANY_ROOTS, FASTPARSE_HEAD_FIRST
        FASTPARSE_OK, FASTPARSE_BAD_SCORES, FASTPARSE_BAD_ARGUMENT, FASTPARSE_NO_MEMORY

    ctypedef struct fastparse_api:
        int version
        int (*decode)(const void*, int, ptrdiff_t, int, int64_t*) noexcept nogil
        int (*sum)(const void*, int, ptrdiff_t, int, void*, void*) noexcept nogil

    const fastparse_api* fastparse_import() except NULL
