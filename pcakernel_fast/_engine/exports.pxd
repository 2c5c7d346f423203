# The table of functions through which `capi` calls the engine of the selected vector path.

cdef struct Limits:
    Py_ssize_t dim
    Py_ssize_t n_columns
    double min_bandwidth
    double max_bandwidth
    double max_coordinate
    double min_rtol

cdef struct Exports:
    Limits (*get_limits)(const void* tree) noexcept nogil
    double (*find_max_magnitude)(const double* values, Py_ssize_t count) noexcept nogil
    bint (*sum)(const void* tree, const double* queries, Py_ssize_t n_queries, double bandwidth,
                const void* profile, double rtol, double* out) noexcept nogil
