# Stages a leaf: stores the active queries' squared distances to its points, or the kernel's values.


cdef void mask_excluded(Tile* tile, Py_ssize_t leaf, double value) noexcept nogil:
    """Store `value` in the staged rows, at the points that their queries exclude."""
    cdef const int64_t* labels = tile.job.labels
    cdef double* squares
    cdef int64_t excluded
    cdef int i, at
    for i in range(tile.n_staged):
        excluded, squares = tile.queries[tile.slots[i]].excluded, tile.squares[i]
        if labels:
            for at from 0 <= at < LEAF_SIZE by LANES:
                vstore(squares + at, vchoose_label(labels + leaf * LEAF_SIZE + at, excluded,
                                                   vsplat(value), vload(squares + at)))
        elif excluded // LEAF_SIZE == leaf:
            squares[excluded % LEAF_SIZE] = value


cdef inline uint64_t stage_query_block(Tile* tile, const double* points, Py_ssize_t dim,
                                       uint64_t active, int first, int size) noexcept nogil:
    cdef VectorBlock totals[QUERY_BLOCK]
    cdef int slots[QUERY_BLOCK]
    cdef int j, at
    active = pop_slots(active, size, slots)
    for at from 0 <= at < LEAF_SIZE by BLOCK_LANES:
        compute_block_squares(tile.coordinates, slots, size, points + at, dim, totals)
        for j in range(size):
            tile.slots[first + j] = slots[j]
            store_block(tile.squares[first + j] + at, totals[j])
    return active


cdef inline void stage_from_registers(Tile* tile, const double* leaf, int dim,
                                      uint64_t active) noexcept nogil:
    cdef const double* coordinates = tile.coordinates
    cdef VectorBlock points[MAX_REGISTER_DIM]
    cdef uint64_t remaining
    cdef int at, i, slot
    for at from 0 <= at < LEAF_SIZE by BLOCK_LANES:
        load_coordinates(leaf + at, dim, points)
        i, remaining = 0, active
        while remaining:
            remaining = pop_slots(remaining, 1, &slot)
            tile.slots[i] = slot
            store_block(tile.squares[i] + at,
                        compute_squares(points, coordinates + slot * dim, dim))
            i += 1


cdef void stage_periodic(Tile* tile, const double* points, uint64_t active) noexcept nogil:
    cdef Py_ssize_t dim = tile.job.layout.dim, d
    cdef vec squares[LEAF_VECTORS]
    cdef vec values, gap
    cdef double query
    cdef int i, part
    for i in range(tile.n_staged):
        active = pop_slots(active, 1, &tile.slots[i])
        for part in range(LEAF_VECTORS):
            squares[part] = vsplat(0)
        for d in range(dim):
            query = tile.coordinates[tile.slots[i] * dim + d]
            for part in range(LEAF_VECTORS):
                values = vload(points + d * LEAF_SIZE + part * LANES)
                gap = vmin(vabs(values - vsplat(query)),
                           compute_wrapped_gaps(vabs(values), query, tile.half_periods[d]))
                squares[part] = vfma(gap, gap, squares[part])
        for part in range(LEAF_VECTORS):
            vstore(tile.squares[i] + part * LANES, squares[part])


cdef inline void apply_point_factors(Tile* tile, const double* factors) noexcept nogil:
    cdef VectorBlock block
    cdef int i, at, count = tile.n_staged
    for at from 0 <= at < LEAF_SIZE by BLOCK_LANES:
        block = load_block(factors + at)
        for i in range(count):
            store_block(tile.squares[i] + at,
                        multiply_blocks(load_block(tile.squares[i] + at), block))


cdef void stage_leaf(Tile* tile, Py_ssize_t leaf, uint64_t active) noexcept nogil:
    """Fill the tile's `slots` and `squares` for this leaf."""
    cdef const double* points = get_leaf(tile.job.layout, leaf)
    cdef Py_ssize_t dim = tile.job.layout.dim
    cdef int count = count_bits(active), first = 0
    tile.n_staged = count
    if tile.half_periods:
        stage_periodic(tile, points, active)
    elif dim == 1:
        stage_from_registers(tile, points, 1, active)
    elif dim == 2:
        stage_from_registers(tile, points, 2, active)
    elif dim == 3:
        stage_from_registers(tile, points, 3, active)
    elif dim == 4:
        stage_from_registers(tile, points, 4, active)
    elif dim == 5:
        stage_from_registers(tile, points, 5, active)
    else:
        while count - first >= QUERY_BLOCK:
            active = stage_query_block(tile, points, dim, active, first, QUERY_BLOCK)
            first += QUERY_BLOCK
        if count - first == 1:
            stage_query_block(tile, points, dim, active, first, 1)
        elif count - first == 2:
            stage_query_block(tile, points, dim, active, first, 2)
        elif count - first == 3:
            stage_query_block(tile, points, dim, active, first, QUERY_BLOCK - 1)
    if tile.job.point_factors:
        apply_point_factors(tile, tile.job.point_factors + leaf * LEAF_SIZE)
    if may_exclude(tile, leaf):
        mask_excluded(tile, leaf, EXCLUDED_SQUARE)


cdef inline void stage_values_step(int kind, void* visit) noexcept nogil:
    evaluate_leaf(kind, False, <LeafVisit*>visit)


cdef void stage_kernel_values(Tile* tile, Py_ssize_t leaf, uint64_t active) noexcept nogil:
    """Stage a leaf with kernel values instead of squared distances."""
    cdef LeafVisit visit = LeafVisit(tile, 0, leaf, active)
    dispatch_kind(tile.job.profile.kind, stage_values_step, &visit)
