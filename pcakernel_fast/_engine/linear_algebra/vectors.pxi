# Operations on contiguous float64 vectors.


cdef inline double compute_dot(const double* a, const double* b, Py_ssize_t count) noexcept nogil:
    cdef vec even = vsplat(0), odd = vsplat(0)
    cdef Py_ssize_t i = 0
    while i + 2 * LANES <= count:
        even = vfma(vload(a + i), vload(b + i), even)
        odd = vfma(vload(a + i + LANES), vload(b + i + LANES), odd)
        i += 2 * LANES
    if i + LANES <= count:
        even = vfma(vload(a + i), vload(b + i), even)
        i += LANES
    cdef double total = vtotal(even + odd)
    while i < count:
        total += a[i] * b[i]
        i += 1
    return total


cdef inline void add_scaled(
    double* target, double factor, const double* source, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i = 0
    while i + LANES <= count:
        vstore(target + i, vfma(vsplat(factor), vload(source + i), vload(target + i)))
        i += LANES
    while i < count:
        target[i] += factor * source[i]
        i += 1
