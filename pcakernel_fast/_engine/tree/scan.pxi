# One pass over an array for its largest magnitude, which also finds NaN and infinity.

cdef struct Scan:
    const double* values
    Py_ssize_t count
    double* task_maxima


cdef double find_max_magnitude(const double* values, Py_ssize_t count) noexcept nogil:
    """The largest magnitude, or infinity if a value is not finite."""
    # Magnitudes order as their bits do, with NaN on top; and integer maxima vectorise.
    cdef int64_t bits = 0, maximum = 0
    cdef double result = 0
    cdef Py_ssize_t i
    for i in range(count):
        memcpy(&bits, values + i, 8)
        maximum = max(maximum, bits & INT64_MAX)
    memcpy(&result, &maximum, 8)
    return result if result == result else INFINITY


cdef void run_scan_task(void* context, Py_ssize_t item, void* scratch) noexcept nogil:
    cdef Scan* scan = <Scan*>context
    cdef Py_ssize_t start = item * TASK_VALUES
    scan.task_maxima[item] = find_max_magnitude(scan.values + start,
                                                min(TASK_VALUES, scan.count - start))


cpdef double compute_max_magnitude(const double[:, ::1] values, int n_threads) except -1:
    """The largest absolute value, or infinity if any value is not finite."""
    cdef Scan scan
    scan.count = values.shape[0] * values.shape[1]
    if scan.count == 0:
        return 0.0
    scan.values = &values[0, 0]
    if scan.count <= TASK_VALUES:
        return find_max_magnitude(scan.values, scan.count)
    cdef Py_ssize_t n_tasks = ceil_div(scan.count, TASK_VALUES)
    _owner = allocate(8 * n_tasks, &scan.task_maxima)
    run_parallel(run_scan_task, &scan, n_tasks, n_threads, 0)
    return find_max_magnitude(scan.task_maxima, n_tasks)
