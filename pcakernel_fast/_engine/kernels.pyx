"""Kernels for callers that do not inline them: see kernels.pxd."""

from cpython.pycapsule cimport PyCapsule_New

from pcakernel_fast._engine.vector cimport LANES, vload, vsplat, vstore

cdef tuple KERNEL_NAMES = ("naive", "epanechnikov", "biweight", "triweight", "triangular",
                           "tricube", "cosine", "gaussian", "exponential", "matern32",
                           "matern52", "tabulated")


cdef class KernelProfile:
    """The immutable description of a kernel that the engine reads."""

    def __cinit__(self, str name, const double[:, ::1] table):
        self.profile.kind, self.table = KERNEL_NAMES.index(name), table
        if table is not None:
            self.profile.table = &table[0, 0]
            self.profile.degree, self.profile.pieces = table.shape[0] - 1, table.shape[1]

    def make_capsule(self):
        return PyCapsule_New(&self.profile, NULL, NULL)


cdef void apply_any_kernel(const Profile* profile, VectorBlock* block,
                           const KernelScale* scale) noexcept nogil:
    """For loops where the kernel is too small a part of the work to specialise on."""
    apply_kernel(profile.kind, profile, 1, block, scale)


cdef void evaluate_kernel(const Profile* profile, double* squares, Py_ssize_t count,
                          bint slope) noexcept nogil:
    """Replace each v^2 by K(v), or by -K'(v) / v. `squares` is padded to a multiple of 32."""
    cdef KernelScale unit = KernelScale(vsplat(1), vsplat(1), vsplat(0))
    cdef VectorBlock values
    cdef Py_ssize_t start
    cdef int i
    for start from 0 <= start < count by BLOCK_LANES:
        for i in range(4):
            values.part[i] = vload(squares + start + i * LANES)
        if slope:
            values = compute_slopes(profile, values, &unit)
        else:
            apply_common_kernel(profile, &values, &unit)
        for i in range(4):
            vstore(squares + start + i * LANES, values.part[i])
