# cython: language_level=3, boundscheck=False
"""Another project's module, which runs kernel sums from its own parallel loop."""

from cython.parallel cimport prange

from pcakernel_fast cimport capi

import numpy as np

if capi.abi_version() != capi.ABI_VERSION:
    raise ImportError("consumer was compiled against another pcakernel_fast: rebuild it")

STATUS = {
    capi.OK: "OK",
    capi.BAD_QUERY: "BAD_QUERY",
    capi.BAD_BANDWIDTH: "BAD_BANDWIDTH",
    capi.BAD_RTOL: "BAD_RTOL",
    capi.NO_MEMORY: "NO_MEMORY",
}


def sums(tree, const double[:, ::1] queries, double h, kernel, double rtol, Py_ssize_t batch):
    """Return the sums, NaN where none was written, and the status of each batch of queries."""
    cdef const capi.TreeHandle* handle = capi.tree_handle(tree)
    cdef const capi.KernelHandle* shape = capi.kernel_handle(kernel)
    if queries.shape[1] != capi.tree_dim(handle):
        raise ValueError("queries must be as wide as the points")
    cdef Py_ssize_t i, m = queries.shape[0]
    cdef double[:, ::1] out = np.full((m, capi.tree_columns(handle)), np.nan)
    cdef int[::1] status = np.empty((m + batch - 1) // batch, np.intc)
    for i in prange(status.shape[0], nogil=True, num_threads=3, schedule="dynamic"):
        status[i] = capi.tree_sum(
            handle, &queries[i * batch, 0], min(batch, m - i * batch), h, shape, rtol,
            &out[i * batch, 0],
        )
    return np.asarray(out), [STATUS[code] for code in status]
