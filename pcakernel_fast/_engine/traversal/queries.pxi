# Loads a tile's queries: their coordinates, bandwidths, initial cutoffs and exclusions.


cdef void load_query_rows(Tile* tile, Py_ssize_t first, int count) noexcept nogil:
    cdef const Job* job = tile.job
    cdef Py_ssize_t dim = job.layout.dim, d
    cdef double scale = job.layout.scale
    cdef const double* point
    cdef Query* query
    cdef int slot
    if job.rows:
        # Rows lie anywhere in memory, so all are prefetched before the first is read.
        for slot in range(count):
            if job.queries:
                prefetch(job.queries + job.rows[first + slot] * dim)
                prefetch(job.queries + job.rows[first + slot] * dim + dim - 1)
            if job.bandwidth_per_query:
                prefetch(job.bandwidths + job.rows[first + slot])
        for slot in range(count):
            prefetch_to_write(job.out + job.rows[first + slot] * job.out_width, 1)
    tile.first_excluded, tile.last_excluded = INT64_MAX, -1
    for slot in range(count):
        query = &tile.queries[slot]
        query.row = job.rows[first + slot] if job.rows else first + slot
        query.excluded, query.kth_square = -1, -1
        if job.queries:
            for d in range(dim):
                tile.coordinates[slot * dim + d] = job.queries[query.row * dim + d] * scale
        else:
            query.excluded = job.positions[first + slot] if job.positions else first + slot
            point = get_leaf(job.query_layout, query.excluded >> LEAF_BITS)
            for d in range(dim):
                tile.coordinates[slot * dim + d] = point[d * LEAF_SIZE + query.excluded % LEAF_SIZE]
            if job.query_layout != job.layout:
                query.excluded = -1
            tile.first_excluded = min(tile.first_excluded, query.excluded)
            tile.last_excluded = max(tile.last_excluded, query.excluded)
        if job.labels:
            query.excluded = job.query_labels[query.row]


cdef void load_bandwidths(Tile* tile, int count) noexcept nogil:
    cdef const Job* job = tile.job
    cdef double bandwidth, previous = 0, inverse = 0, cutoff_square = 0
    cdef Query* query
    cdef int slot
    tile.max_cutoff = 0
    for slot in range(count):
        query = &tile.queries[slot]
        if job.bandwidths == NULL:
            set_cutoff(query, MAX_SQUARE)
            continue
        bandwidth = job.bandwidths[query.row if job.bandwidth_per_query else 0]
        bandwidth *= job.layout.bandwidth_scale
        if bandwidth != previous:
            previous, inverse = bandwidth, invert_bandwidth_square(job, bandwidth)
            cutoff_square = compute_cutoff_square(job, bandwidth)
        query.square, query.inverse = bandwidth * bandwidth, inverse
        query.offset = job.offsets[query.row] if job.offsets else 0
        query.cutoff_square, query.cutoff = cutoff_square, bandwidth
        if is_unbounded(job.tail_kind):
            query.cutoff_square = MAX_SQUARE
            truncate_tail(query, job.tail_kind,
                          job.tail_nats[query.row] if job.tail_nats else UNDERFLOW_NATS)
        tile.max_cutoff = max(tile.max_cutoff, query.cutoff)


cdef void wrap_queries(Tile* tile, int count) noexcept nogil:
    """Wrap the coordinates. The tile is periodic only if a ball then crosses a boundary."""
    cdef const Layout* layout = tile.job.layout
    cdef double* coordinates
    cdef double radius
    cdef Py_ssize_t d
    cdef int slot
    for slot in range(count):
        coordinates = tile.coordinates + slot * layout.dim
        radius = tile.queries[slot].cutoff * layout.max_point_bandwidth * (1 + 1e-9)
        for d in range(layout.dim):
            coordinates[d] = wrap_coordinate(coordinates[d], layout.half_periods[d])
            if radius >= layout.half_periods[d] - fabs(coordinates[d]):
                tile.half_periods = layout.half_periods


cdef void load_queries(Tile* tile, Py_ssize_t first, int count) noexcept nogil:
    load_query_rows(tile, first, count)
    load_bandwidths(tile, count)
    tile.half_periods = NULL
    if tile.job.layout.half_periods:
        wrap_queries(tile, count)
