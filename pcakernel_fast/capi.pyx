# cython: language_level=3, freethreading_compatible=True
"""The interface for compiled callers; see capi.pxd. It forwards to the selected engine."""

from cpython.pycapsule cimport PyCapsule_GetPointer

from pcakernel_fast._engine.exports cimport Exports, Limits

from pcakernel_fast._engine import kernels, sum_reduction
from pcakernel_fast.sums import Kernel, KernelTree

cdef const Exports* engine = <Exports*>PyCapsule_GetPointer(sum_reduction.EXPORTS, NULL)
# Equal kernels share a profile, which lives as long as the process.
cdef dict profiles = {}


cdef int abi_version() noexcept nogil:
    return ABI_VERSION


cdef const TreeHandle* tree_handle(object tree) except NULL:
    if not isinstance(tree, KernelTree):
        raise TypeError(f"tree must be a KernelTree, not {type(tree).__name__}")
    return <TreeHandle*>PyCapsule_GetPointer(tree._weighted.tree.make_capsule(), NULL)


cdef const KernelHandle* kernel_handle(object kernel) except NULL:
    kernel = kernel if isinstance(kernel, Kernel) else Kernel(kernel)
    profile = profiles.setdefault(kernel, kernels.KernelProfile(kernel.name, kernel.table))
    return <KernelHandle*>PyCapsule_GetPointer(profile.make_capsule(), NULL)


cdef Py_ssize_t tree_dim(const TreeHandle* tree) noexcept nogil:
    return engine.get_limits(tree).dim


cdef Py_ssize_t tree_columns(const TreeHandle* tree) noexcept nogil:
    return engine.get_limits(tree).n_columns


cdef Status tree_sum(const TreeHandle* tree, const double* queries, Py_ssize_t n_queries,
                     double bandwidth, const KernelHandle* kernel, double rtol,
                     double* out) noexcept nogil:
    if tree == NULL or kernel == NULL or n_queries < 0:
        return BAD_QUERY
    if n_queries and (queries == NULL or out == NULL):
        return BAD_QUERY
    cdef Limits limits = engine.get_limits(tree)
    if not engine.find_max_magnitude(queries, n_queries * limits.dim) <= limits.max_coordinate:
        return BAD_QUERY
    if not limits.min_bandwidth <= bandwidth <= limits.max_bandwidth:
        return BAD_BANDWIDTH
    if not limits.min_rtol <= rtol < 1:
        return BAD_RTOL
    return OK if engine.sum(tree, queries, n_queries, bandwidth, kernel, rtol, out) else NO_MEMORY


def get_sum_address():
    """Return the address of the C function `tree_sum`, which does not need the GIL.

    Its signature is ``int (const void *tree, const double *queries, ssize_t n_queries,
    double bandwidth, const void *kernel, double rtol, double *out)``, and it returns 0 on success.
    """
    return <size_t>&tree_sum


def get_tree_address(tree):
    """Return the handle of a `KernelTree` as an integer. It is valid while `tree` is alive."""
    return <size_t>tree_handle(tree)


def get_kernel_address(kernel):
    """Return the handle of a `Kernel`, or of its name, as an integer. It never expires."""
    return <size_t>kernel_handle(kernel)
