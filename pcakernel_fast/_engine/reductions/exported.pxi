# The entry point for compiled callers: sums on the calling thread, without the GIL.


cdef Limits get_limits(const void* tree) noexcept nogil:
    cdef const Layout* layout = (<Weights*>tree).layout
    return Limits(layout.dim, (<Weights*>tree).n_columns, layout.min_bandwidth,
                  layout.max_bandwidth, layout.max_coordinate, min_rtol)


cdef bint sum_serially(const void* tree, const double* queries, Py_ssize_t n_queries,
                       double bandwidth, const void* profile, double rtol,
                       double* out) noexcept nogil:
    """Return False if memory ran out."""
    cdef Job job
    cdef Py_ssize_t item
    init_job(&job, <Weights*>tree)
    job.queries, job.n_queries, job.bandwidths = queries, n_queries, &bandwidth
    job.profile, job.rtol = (<Profile*>profile)[0], rtol
    job.tail_kind = job.profile.kind
    job.out, job.out_width = out, job.weights.n_columns
    plan_sum(&job)
    plan_gaussian(&job)
    cdef void* scratch = malloc(plan_tiles(&job) + CACHE_LINE)
    if scratch == NULL:
        return False
    for item in range(ceil_div(n_queries, job.tile_size)):
        run_tile_task(&job, item, aligned(scratch))
    free(scratch)
    return True


cdef Exports exports = Exports(get_limits, find_max_magnitude, sum_serially)
EXPORTS = PyCapsule_New(&exports, NULL, NULL)
