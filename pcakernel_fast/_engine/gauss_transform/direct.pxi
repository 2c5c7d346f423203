# Sums over every pair of a query and its own range of points, where a grid would cost more.

cdef enum:
    # Queries in one task. A query's range may hold all points.
    DIRECT_TASK_SIZE = 32

cdef struct DirectSum:
    const double* points  # [axis][point_stride], padded by one vector
    Py_ssize_t point_stride
    const double* weights  # padded too
    const double* queries  # [query][dim]
    const int64_t* ranges  # [query][start, stop] of the points
    Py_ssize_t query_count
    int dim
    int degrees[MAX_DIM]
    double inverse_bandwidth
    double* out


cdef void direct_sum_task(void* context, Py_ssize_t item, void* scratch) noexcept nogil:
    cdef DirectSum job = (<DirectSum*>context)[0]
    cdef Py_ssize_t first = item * DIRECT_TASK_SIZE, query, point, stop
    cdef int axis
    cdef vec total, terms, squares, offsets
    for query in range(first, min(first + DIRECT_TASK_SIZE, job.query_count)):
        total, stop = vsplat(0), job.ranges[2 * query + 1]
        for point from job.ranges[2 * query] <= point < stop by LANES:
            terms = vchoose((1 << min(stop - point, LANES)) - 1, vload(job.weights + point),
                            vsplat(0))
            squares = vsplat(0)
            for axis in range(job.dim):
                offsets = vsplat(job.inverse_bandwidth) * (
                    vload(job.points + axis * job.point_stride + point)
                    - vsplat(job.queries[query * job.dim + axis]))
                # The kernel underflows before this limit, which keeps the products finite.
                offsets = vmin(vmax(offsets, vsplat(-40)), vsplat(40))
                squares += offsets * offsets
                for _ in range(job.degrees[axis]):
                    terms *= offsets
            total += terms * vexp2(squares * vsplat(-0.5 * M_LOG2E))
        job.out[query] = vtotal(total)


def sum_directly(const double[:, ::1] points, const double[::1] weights,
                 const double[:, ::1] queries, const int64_t[:, ::1] ranges, double bandwidth,
                 degrees, int n_threads):
    """Return each query's sum. `points` is [axis][point]; it and `weights` have 8 extra zeros."""
    result = np.empty(queries.shape[0])
    cdef double[::1] out = result
    cdef DirectSum job
    job.points, job.point_stride, job.weights = &points[0, 0], points.shape[1], &weights[0]
    job.queries, job.ranges, job.query_count = &queries[0, 0], &ranges[0, 0], queries.shape[0]
    job.dim, job.inverse_bandwidth, job.out = queries.shape[1], 1 / bandwidth, &out[0]
    for axis, degree in enumerate(degrees):
        job.degrees[axis] = degree
    run_parallel(direct_sum_task, &job, ceil_div(job.query_count, DIRECT_TASK_SIZE),
                 threads_for(job.query_count, n_threads), 0)
    return result
