# Aligned allocation, and the rounding of sizes.

cdef enum:
    CACHE_LINE = 64
    HUGE_PAGE = 2 * 1024 * 1024


cdef inline Py_ssize_t ceil_div(Py_ssize_t count, Py_ssize_t unit) noexcept nogil:
    return (count + unit - 1) // unit


cdef inline Py_ssize_t round_up(Py_ssize_t count, Py_ssize_t unit) noexcept nogil:
    return ceil_div(count, unit) * unit


cdef inline void* aligned_to(void* memory, size_t boundary) noexcept nogil:
    """The first multiple of `boundary` in a block that has that many spare bytes."""
    return <char*>memory + (-<size_t>memory & (boundary - 1))


cdef inline void* aligned(void* memory) noexcept nogil:
    return aligned_to(memory, CACHE_LINE)


cdef object allocate(Py_ssize_t n_bytes, void* pointer)
