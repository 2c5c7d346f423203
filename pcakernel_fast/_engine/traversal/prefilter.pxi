# In many dimensions, most leaves that pass the box test still hold no point within the cutoff. The
# prefilter finds those from float32 dot products, at under half the cost of the distances.
#
# It only ever drops a query for which a bound on all its rounding proves the leaf empty, so it
# changes no result. Coordinates are taken about the tile's mean, to keep that bound small.

cdef enum:
    # Queries whose products with two vectors of points fit in the registers.
    PREFILTER_BLOCK = 4 + 4 * (LANES // 8)


cdef inline bint can_prefilter(const Job* job) noexcept nogil:
    return (MIN_PREFILTER_DIM <= job.layout.dim <= MAX_PREFILTER_DIM
            and job.tile_size >= MIN_PREFILTER_QUERIES)


cdef inline Py_ssize_t count_prefilter_bytes(const Job* job) noexcept nogil:
    if not can_prefilter(job):
        return 0
    return round_up(job.layout.dim * (4 * LEAF_SIZE + 8 + 4 * job.tile_size), CACHE_LINE)


cdef inline double compute_norm_factor(Py_ssize_t dim) noexcept nogil:
    """|q - x|^2 >= this factor times (|q|^2 + |x|^2), minus 2 q.x, all as computed in float32."""
    return 1 - (dim + 8) * 2.0 ** -22


cdef void start_prefilter(Tile* tile, int count, void* memory) noexcept nogil:
    cdef Prefilter* prefilter = &tile.prefilter
    cdef Py_ssize_t dim = tile.job.layout.dim, d
    cdef const double* coordinates = tile.coordinates
    cdef double extent = 0, z, norm
    cdef int slot
    prefilter.backoff.remaining, prefilter.backoff.next_delay = INT64_MAX, 0
    if not can_prefilter(tile.job) or tile.job.point_factors or tile.half_periods:
        return
    prefilter.points = <float*>memory
    prefilter.centre = <double*>(prefilter.points + dim * LEAF_SIZE)
    prefilter.queries = <float*>(prefilter.centre + dim)
    memset(prefilter.centre, 0, 8 * dim)
    for slot in range(count):
        for d in range(dim):
            prefilter.centre[d] += coordinates[slot * dim + d] * (1.0 / count)
    for slot in range(count):
        norm = 0
        for d in range(dim):
            z = coordinates[slot * dim + d] - prefilter.centre[d]
            norm += z * z
        prefilter.norms[slot], extent = norm * compute_norm_factor(dim), max(extent, norm)
    if extent < 1e-290:
        return
    prefilter.scale, prefilter.backoff.remaining = 1 / sqrt(extent), 0
    for slot in range(count):
        for d in range(dim):
            prefilter.queries[slot * dim + d] = <float>(
                (coordinates[slot * dim + d] - prefilter.centre[d]) * (-2 * prefilter.scale))


cdef void convert_leaf(Prefilter* prefilter, const double* points, Py_ssize_t dim) noexcept nogil:
    cdef fvec norms[LEAF_VECTORS]
    cdef vec centre, scale = vsplat(prefilter.scale)
    cdef fvec z
    cdef float* converted = prefilter.points
    cdef Py_ssize_t d, at
    cdef int part
    for part in range(LEAF_SIZE // FLANES):
        norms[part] = fsplat(0)
    for d in range(dim):
        centre = vsplat(prefilter.centre[d])
        for part in range(LEAF_SIZE // FLANES):
            at = d * LEAF_SIZE + part * FLANES
            z = fnarrow((vload(points + at) - centre) * scale,
                        (vload(points + at + LANES) - centre) * scale)
            fstore(converted + at, z)
            norms[part] += z * z
    for part in range(LEAF_SIZE // FLANES):
        fstore(prefilter.point_norms + part * FLANES,
               norms[part] * fsplat(<float>compute_norm_factor(dim)))


cdef inline uint64_t prefilter_block(const Tile* tile, uint64_t active, int size,
                                     const double* next_leaf) noexcept nogil:
    """Of the first `size` active queries, those that may have a neighbour in the leaf.

    Meanwhile a quarter of a leaf is prefetched from `next_leaf`.
    """
    cdef const Prefilter* prefilter = &tile.prefilter
    cdef Py_ssize_t dim = tile.job.layout.dim, d
    cdef const float* queries[PREFILTER_BLOCK]
    cdef int slots[PREFILTER_BLOCK]
    cdef fvec sums[PREFILTER_BLOCK][2]
    cdef uint64_t kept = 0
    cdef double limit
    cdef fvec edge
    cdef int j, half, at
    for j in range(size):
        slots[j] = lowest_bit(active)
        queries[j] = prefilter.queries + slots[j] * dim
        active = active & (active - 1) if active & (active - 1) else active
    for at from 0 <= at < LEAF_SIZE by 2 * FLANES:
        for j in range(size):
            for half in range(2):
                sums[j][half] = fload(prefilter.point_norms + at + half * FLANES)
        for d in range(dim):
            prefetch(next_leaf + d * (LEAF_SIZE // 4))
            for j in range(size):
                for half in range(2):
                    sums[j][half] += fsplat(queries[j][d]) * fload(
                        prefilter.points + d * LEAF_SIZE + at + half * FLANES)
        for j in range(size):
            # The slack covers the limit's own rounding, and underflow. Overflow gives NaN, which
            # passes, or infinity, which is beyond every finite limit.
            limit = ((tile.queries[slots[j]].cutoff_square * (1 + 1e-6) - prefilter.norms[slots[j]])
                     * (prefilter.scale * prefilter.scale) + 1e-30)
            edge = fsplat(<float>limit if limit < 1e30 else INFINITY)
            kept |= <uint64_t>(flt(edge, sums[j][0]) & flt(edge, sums[j][1])
                               != (1 << FLANES) - 1) << slots[j]
    return kept


cdef uint64_t prefilter_leaf(Tile* tile, Py_ssize_t leaf, uint64_t active) noexcept nogil:
    """Return the active queries without those that have no neighbour in this leaf."""
    cdef Prefilter* prefilter = &tile.prefilter
    cdef int count = count_bits(active), remaining = count
    cdef uint64_t kept = 0
    cdef const double* next_leaf = get_leaf(tile.job.layout, leaf + 1)
    cdef Py_ssize_t quarter = tile.job.layout.dim * (LEAF_SIZE // 4), iteration = 0
    convert_leaf(prefilter, get_leaf(tile.job.layout, leaf), tile.job.layout.dim)
    while remaining > PREFILTER_BLOCK // 2:
        kept |= prefilter_block(tile, active, PREFILTER_BLOCK,
                                next_leaf + (iteration & 3) * quarter)
        for _ in range(PREFILTER_BLOCK):
            active &= active - 1
        remaining, iteration = remaining - PREFILTER_BLOCK, iteration + 1
    if remaining > 0:
        kept |= prefilter_block(tile, active, PREFILTER_BLOCK // 2,
                                next_leaf + (iteration & 3) * quarter)
    update_backoff(&prefilter.backoff,
                   count_bits(kept) + MIN_PREFILTER_QUERIES // 4 <= MAX_PREFILTER_PASS_RATE * count)
    return kept
