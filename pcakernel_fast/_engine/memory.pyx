"""Aligned memory that a Python object owns."""

from libc.stdint cimport uint8_t

import numpy as np


cdef object allocate(Py_ssize_t n_bytes, void* pointer):
    """Store the address of aligned, uninitialised memory at `pointer`, and return its owner.

    It comes from NumPy, which reports to tracemalloc and asks for huge pages from 4 MB on. Large
    blocks are laid on whole huge pages: touching small ones first takes as long as a build.
    """
    cdef Py_ssize_t boundary = HUGE_PAGE if n_bytes > HUGE_PAGE // 4 else CACHE_LINE
    owner = np.empty(round_up(n_bytes, boundary) + boundary, np.uint8)
    cdef uint8_t[::1] view = owner
    (<void**>pointer)[0] = aligned_to(&view[0], boundary)
    return owner
