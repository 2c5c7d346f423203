# A batch of queries on a tree, on which reductions run. Arguments are trusted; `sums` checks them.


cdef void* get_data_pointer(object array) except? NULL:
    """The address of a C-contiguous array's data, or NULL for None."""
    cdef Py_buffer view
    if array is None:
        return NULL
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS)
    cdef void* data = view.buf
    PyBuffer_Release(&view)
    return data


cdef class Batch:
    """Queries in spatial order. It is made for one call, and is not shared between threads."""

    def __cinit__(self, Tree tree not None, int n_threads):
        self.tree, self.n_threads, self.arrays = tree, n_threads, []
        init_job(&self.job, &tree.weights)

    def __len__(self):
        return self.job.n_queries

    def with_tree(self, Tree tree not None):
        """Return the same queries, in the same order, on a tree of equal dimension and scale.

        They exclude no point of it, and have no kernel or bandwidth yet.
        """
        cdef Batch batch = Batch(tree, self.n_threads)
        batch.arrays.append(self)
        batch.job.n_queries, batch.job.queries = self.job.n_queries, self.job.queries
        batch.job.rows, batch.job.positions = self.job.rows, self.job.positions
        batch.job.query_layout = self.job.query_layout
        return batch

    def set_queries(self, queries):
        """Take the queries and return their largest magnitude, infinite if one is not finite."""
        cdef const double[:, ::1] view = queries
        cdef int64_t* order = NULL
        cdef double magnitude = compute_max_magnitude(view, self.n_threads)
        self.job.n_queries = view.shape[0]
        if view.shape[0]:
            self.job.queries = &view[0, 0]
        self.arrays.append(queries)
        if view.shape[0] > 4 * TILE_SIZE and magnitude <= MAX_VALUE:
            self.arrays.append(allocate(count_ordering_bytes(view.shape[0], view.shape[1]), &order))
            order_in_space(view, magnitude, TILE_SIZE, order, self.n_threads)
            self.job.rows = order
        return magnitude

    def set_left_out(self, rows, positions):
        """Query at ascending `positions` of the tree (all, if None), for these result `rows`."""
        self.arrays += [rows, positions]
        self.job.n_queries, self.job.rows = len(rows), <int64_t*>get_data_pointer(rows)
        self.job.positions = <int64_t*>get_data_pointer(positions)

    def set_labels(self, point_labels, query_labels):
        """Have each query exclude the points that share its label."""
        labels = np.zeros(self.job.layout.n_nodes[0] * LEAF_SIZE, np.int64)
        labels[:len(point_labels)] = point_labels[self.tree.geometry.order]
        self.arrays += [labels, query_labels]
        self.job.labels = <int64_t*>get_data_pointer(labels)
        self.job.query_labels = <int64_t*>get_data_pointer(query_labels)

    def set_kernel(self, str name, table, double rtol):
        cdef KernelProfile kernel = KernelProfile.__new__(KernelProfile, name, table)
        self.arrays.append(kernel)
        self.job.profile, self.job.tail_kind = kernel.profile, kernel.profile.kind
        self.job.rtol = rtol

    def set_bandwidth(self, bandwidth):
        """Take a float, or an array with one for each query."""
        self.job.bandwidth_per_query = not isinstance(bandwidth, float)
        if self.job.bandwidth_per_query:
            self.arrays.append(bandwidth)
            self.job.bandwidths = <double*>get_data_pointer(bandwidth)
        else:
            self.bandwidth, self.job.bandwidths = bandwidth, &self.bandwidth

    def set_tails(self, offsets, tail_nats):
        """For unbounded kernels: see `offsets` and `tail_nats` of Job. Either may be None."""
        self.arrays += [offsets, tail_nats]
        self.job.offsets = <double*>get_data_pointer(offsets)
        self.job.tail_nats = <double*>get_data_pointer(tail_nats)

    cdef object run(self, Job* job, Py_ssize_t size):
        """Run a copy of the job, with its reduction set, into a new, flat array."""
        out = np.empty(size)
        if size == 0:
            return out
        job.out, job.out_width = <double*>get_data_pointer(out), size // job.n_queries
        memset(&job.work, 0, sizeof(Work))
        cdef Py_ssize_t scratch_bytes = plan_tiles(job)
        cdef double work = <double>job.n_queries * job.layout.n_points * job.layout.dim / 64
        run_parallel(run_tile_task, job, ceil_div(job.n_queries, job.tile_size),
                     threads_for(work, self.n_threads), scratch_bytes,
                     &job.cancelled if estimate_query_work(job) > MAX_TILE_WORK else NULL)
        self.job.work = job.work
        return out

    def get_work(self):
        """The last reduction's counters, by name."""
        return self.job.work
