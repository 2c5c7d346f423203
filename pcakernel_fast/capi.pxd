# Kernel sums for compiled callers: `cimport pcakernel_fast.capi`.
#
# Take handles while holding the GIL, and keep a tree alive for as long as its handle is used.
# The sums then need no GIL, run on the calling thread, and may be called from many at once.

cdef enum:
    # Compare with abi_version(): it changes whenever this file changes incompatibly.
    ABI_VERSION = 1

cdef enum Status:
    OK = 0
    BAD_QUERY = 1  # a NULL pointer, a negative count, or a value that is not finite or too large
    BAD_BANDWIDTH = 2
    BAD_RTOL = 3
    NO_MEMORY = 4

cdef struct TreeHandle
cdef struct KernelHandle

cdef int abi_version() noexcept nogil

# From a KernelTree, and from a Kernel or its name.
cdef const TreeHandle* tree_handle(object tree) except NULL
cdef const KernelHandle* kernel_handle(object kernel) except NULL

cdef Py_ssize_t tree_dim(const TreeHandle* tree) noexcept nogil
cdef Py_ssize_t tree_columns(const TreeHandle* tree) noexcept nogil

# `queries` is n_queries x tree_dim and `out` is n_queries x tree_columns, both in C order. Unless
# the result is OK, `out` is untouched. Nearby queries are fastest side by side in one call.
cdef Status tree_sum(const TreeHandle* tree, const double* queries, Py_ssize_t n_queries,
                     double bandwidth, const KernelHandle* kernel, double rtol,
                     double* out) noexcept nogil
