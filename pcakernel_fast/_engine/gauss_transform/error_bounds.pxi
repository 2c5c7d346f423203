# Bounds the error at the queries of each cell, from the masses of the source cells around it.
#
# On one axis, let a cell pair's factor be at most k in size and wrong by at most e. The product
# over the axes is then wrong by at most the sum over axes of e times the other axes' k.

cdef struct ErrorBounding:
    Tiling tiling  # of the masses: a window is a block and its neighbours
    const double* maxima  # [source cell][query cell] on one axis: k
    const double* errors  # the same: e
    double* out  # [code]


cdef void bound_errors_task(void* context, Py_ssize_t slot, void* scratch) noexcept nogil:
    cdef const ErrorBounding* bounding = <ErrorBounding*>context
    cdef int dim = bounding.tiling.dim, depth = bounding.tiling.window_side, axis
    cdef Py_ssize_t side = 1 << bounding.tiling.side_bits, size = compute_power(depth, dim), rows
    cdef double* masses = <double*>scratch
    cdef double* errors = masses + size
    cdef double* next_masses = errors + size
    cdef double* next_errors = next_masses + size
    load_window(&bounding.tiling, slot, masses)
    for axis in range(dim):
        rows = size // depth
        size = rows * side
        memset(next_masses, 0, 8 * size)
        memset(next_errors, 0, 8 * size)
        add_contraction(next_masses, side, masses, rows, bounding.maxima, depth, side)
        add_contraction(next_errors, side, masses, rows, bounding.errors, depth, side)
        if axis:
            add_contraction(next_errors, side, errors, rows, bounding.maxima, depth, side)
        masses, next_masses, errors, next_errors = next_masses, masses, next_errors, errors
    memcpy(bounding.out + slot * size, errors, 8 * size)


def bound_errors(Cells queries, double[::1] masses, const int32_t[:, ::1] source_slots,
                 const double[:, ::1] maxima, const double[:, ::1] errors, double[::1] out,
                 int n_threads):
    """Store a bound for each code in `out`. `masses` has the axis order of the queries' codes."""
    cdef int dim = queries.binning.dim, side_bits = queries.binning.side_bits
    cdef ErrorBounding bounding = ErrorBounding(
        Tiling(&masses[0], dim, side_bits, 3 << side_bits, 3, &source_slots[0, 0]),
        &maxima[0, 0], &errors[0, 0], &out[0])
    cdef Py_ssize_t size = compute_power(3 << side_bits, dim)
    run_parallel(bound_errors_task, &bounding, source_slots.shape[0],
                 threads_for(source_slots.shape[0] * size, n_threads), 4 * 8 * size)
