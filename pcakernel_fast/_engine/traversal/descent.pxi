# The traversal. A tile of nearby queries descends together, so that each node is loaded once for
# all of them, but every query is pruned by its own cutoff: a mask says which are still active. One
# vector operation tests a query against a whole group of siblings.

cdef enum:
    # Reductions carry after each node of this level: 131,072 points.
    CARRY_LEVEL = 4

# Rounding may shrink a radius or stretch a distance, but by less than this factor.
cdef double BALL_SLACK = 1 + 1e-9


cdef inline void test_query_block(Py_ssize_t dim, bint tests_balls, int size, const Tile* tile,
                                  const Group* group, const double* factors, uint64_t active,
                                  uint8_t* hits, double* gaps) noexcept nogil:
    """Test the first `size` active queries together. The last is repeated if there are fewer."""
    cdef const double* queries[QUERY_BLOCK]
    cdef int slots[QUERY_BLOCK]
    cdef unsigned bits[QUERY_BLOCK]
    cdef vec to_box[QUERY_BLOCK]
    cdef vec to_centre[QUERY_BLOCK]
    cdef vec q, gap
    cdef unsigned near
    cdef Py_ssize_t d
    cdef int j, at
    for j in range(size):
        slots[j], bits[j] = lowest_bit(active), 0
        queries[j] = tile.coordinates + slots[j] * dim
        active = active & (active - 1) if active & (active - 1) else active
    for at from 0 <= at < FANOUT by LANES:
        for j in range(size):
            to_box[j] = to_centre[j] = vsplat(0)
        for d in range(dim):
            for j in range(size):
                q = vsplat(queries[j][d])
                gap = vmin(vmax(q, vload(group.low + d * FANOUT + at)),
                           vload(group.high + d * FANOUT + at)) - q
                to_box[j] = vfma(gap, gap, to_box[j])
                if tests_balls:
                    gap = vload(group.centre + d * FANOUT + at) - q
                    to_centre[j] = vfma(gap, gap, to_centre[j])
        for j in range(size):
            if factors:
                to_box[j] *= vload(factors + at)
            vstore(gaps + slots[j] * FANOUT + at, to_box[j])
            near = vle(to_box[j], vsplat(tile.queries[slots[j]].cutoff_square))
            if tests_balls:
                gap = vload(group.radius + at) + vsplat(tile.queries[slots[j]].cutoff)
                near &= vle(to_centre[j], gap * gap * vsplat(BALL_SLACK))
            bits[j] |= near << at
    for j in range(size):
        hits[slots[j]] = bits[j] & ((1 << group.size) - 1)


cdef inline void test_queries(Py_ssize_t dim, bint tests_balls, int size, const Tile* tile,
                              Group group, const double* factors, uint64_t active, uint8_t* hits,
                              double* gaps) noexcept nogil:
    while active:
        test_query_block(dim, tests_balls, size, tile, &group, factors, active, hits, gaps)
        for _ in range(size):
            active &= active - 1


cdef void test_periodic(const Tile* tile, Group group, const double* factors, uint64_t active,
                        uint8_t* hits, double* gaps) noexcept nogil:
    cdef Py_ssize_t dim = tile.job.layout.dim, d
    cdef vec low, high, gap, to_box
    cdef double query
    cdef unsigned bits
    cdef int slot, at
    while active:
        active, bits = pop_slots(active, 1, &slot), 0
        for at from 0 <= at < FANOUT by LANES:
            to_box = vsplat(0)
            for d in range(dim):
                query = tile.coordinates[slot * dim + d]
                low, high = vload(group.low + d * FANOUT + at), vload(group.high + d * FANOUT + at)
                gap = compute_wrapped_gaps(vmax(-low, high), query, tile.half_periods[d])
                gap = vmin(gap, vabs(vmin(vmax(vsplat(query), low), high) - vsplat(query)))
                to_box = vfma(gap, gap, to_box)
            if factors:
                to_box *= vload(factors + at)
            vstore(gaps + slot * FANOUT + at, to_box)
            bits |= vle(to_box, vsplat(tile.queries[slot].cutoff_square)) << at
        hits[slot] = bits & ((1 << group.size) - 1)


cdef void test_group(Tile* tile, Group group, const double* factors, uint64_t active, uint8_t* hits,
                     double* gaps) noexcept nogil:
    """Store each active query's squared gaps to the boxes, and a bit for each node not pruned.

    `factors` are the nodes' factors for point bandwidths, or NULL.
    """
    cdef Py_ssize_t dim = tile.job.layout.dim
    tile.work.nodes += group.size * count_bits(active)
    if tile.half_periods:
        test_periodic(tile, group, factors, active, hits, gaps)
    elif dim == 1:
        test_queries(1, False, 1, tile, group, factors, active, hits, gaps)
    elif dim == 2:
        test_queries(2, False, 1, tile, group, factors, active, hits, gaps)
    elif dim == 3:
        test_queries(3, False, 1, tile, group, factors, active, hits, gaps)
    elif dim == 4:
        test_queries(4, False, 1, tile, group, factors, active, hits, gaps)
    elif dim == 5:
        test_queries(5, False, 2, tile, group, factors, active, hits, gaps)
    elif dim <= 8:
        test_queries(dim, False, 2, tile, group, factors, active, hits, gaps)
    elif dim < MIN_BALL_DIM or factors:
        test_queries(dim, False, QUERY_BLOCK, tile, group, factors, active, hits, gaps)
    else:
        test_queries(dim, True, QUERY_BLOCK, tile, group, factors, active, hits, gaps)


cdef void test_group_with_backoff(Tile* tile, Group group, const double* factors, uint64_t active,
                                  uint8_t* hits, double* gaps) noexcept nogil:
    """In many dimensions the leaves' bounds may prune too little to be worth testing."""
    cdef int slot, child, n_passed = 0
    if is_backoff_over(&tile.leaf_test_backoff):
        test_group(tile, group, factors, active, hits, gaps)
        for child in range(group.size):
            n_passed += count_bits(bit_plane(hits, child))
        update_backoff(&tile.leaf_test_backoff,
                       n_passed < MAX_BOX_PASS_RATE * group.size * count_bits(active))
        return
    while active:
        active = pop_slots(active, 1, &slot)
        hits[slot] = (1 << group.size) - 1
        for child in range(FANOUT):
            gaps[slot * FANOUT + child] = -INFINITY


cdef uint64_t retest_node(const Tile* tile, uint64_t active, const double* gaps,
                          bint single_point) noexcept nogil:
    """Test one node again, after cutoffs were lowered. `gaps` points at its column."""
    cdef uint64_t kept = 0
    cdef double gap
    cdef int slot
    while active:
        slot = lowest_bit(active)
        active &= active - 1
        gap = gaps[slot * FANOUT]
        kept |= <uint64_t>((gap <= tile.queries[slot].cutoff_square)
                           & ((gap != tile.queries[slot].kth_square) | (not single_point))) << slot
    return kept


cdef uint64_t pop_nearest(const Tile* tile, uint64_t active, const double* gaps, uint8_t* hits,
                          uint8_t* nearest) noexcept nogil:
    """Move each query's nearest node from `hits` to `nearest`. Return those that had one."""
    cdef uint64_t found = 0
    cdef unsigned bits
    cdef vec minimum
    cdef double gap
    cdef int slot, at
    memset(nearest, 0, TILE_SIZE)
    while active:
        slot, bits, minimum = lowest_bit(active), 0, vsplat(EXCLUDED_SQUARE)
        active &= active - 1
        for at from 0 <= at < FANOUT by LANES:
            minimum = vmin(minimum,
                           vchoose(hits[slot] >> at, vload(gaps + slot * FANOUT + at), minimum))
        gap = vleast(minimum)
        for at from 0 <= at < FANOUT by LANES:
            bits |= veq(vload(gaps + slot * FANOUT + at), vsplat(gap)) << at
        bits &= hits[slot] & -<unsigned>(gap <= tile.queries[slot].cutoff_square)
        nearest[slot] = bits & -bits
        hits[slot] ^= nearest[slot]
        found |= <uint64_t>(bits != 0) << slot
    return found


cdef inline void for_each_slot(Tile* tile, uint64_t active,
                               void (*action)(Tile*, int) noexcept nogil) noexcept nogil:
    while active:
        action(tile, lowest_bit(active))
        active &= active - 1


cdef inline void visit_node(Tile* tile, int level, Py_ssize_t node, uint64_t active,
                            bint is_nearest_first) noexcept nogil:
    cdef const Reduction* reduction = &tile.job.reduction
    if active == 0:
        return
    if level == 0:
        tile.work.pairs += LEAF_SIZE * count_bits(active)
        if count_bits(active) >= MIN_PREFILTER_QUERIES and is_backoff_over(&tile.prefilter.backoff):
            tile.work.sieved += LEAF_SIZE * count_bits(active)
            active = prefilter_leaf(tile, node, active)
            tile.work.sieved -= LEAF_SIZE * count_bits(active)
        if active:
            reduction.visit(tile, node, active)
        return
    if atomic_read(&tile.job.cancelled):
        return
    visit_group(tile, level - 1, node, active, is_nearest_first)
    if level == CARRY_LEVEL and reduction.carry:
        for_each_slot(tile, active, reduction.carry)


cdef void visit_group(Tile* tile, int level, Py_ssize_t index, uint64_t active,
                      bint is_nearest_first) noexcept nogil:
    """Visit one group of siblings.

    `is_nearest_first` holds on the first descent. Each query then visits its nearest node first,
    which lowers its cutoff before the other nodes are tested.
    """
    cdef const Reduction* reduction = &tile.job.reduction
    cdef Group group = get_group(tile.job.layout, level, index)
    cdef double gaps[TILE_SIZE * FANOUT]
    cdef uint8_t hits[TILE_SIZE]
    cdef uint8_t nearest[TILE_SIZE]
    cdef uint64_t chosen
    cdef int child, iteration, ordered_count
    cdef const double* factors = NULL
    if tile.job.point_factors:
        factors = get_node_factors(tile.job.layout, level, index)
    memset(hits, 0, TILE_SIZE)
    if level or is_nearest_first or tile.job.layout.dim < MIN_PREFILTER_DIM:
        test_group(tile, group, factors, active, hits, gaps)
    else:
        test_group_with_backoff(tile, group, factors, active, hits, gaps)
    if reduction.summarise:
        reduction.summarise(tile, level, index, active, hits)

    if is_nearest_first:
        ordered_count = FANOUT if get_node_capacity(level) <= reduction.ordered_visit_limit else 1
        for iteration in range(ordered_count):
            active = pop_nearest(tile, active, gaps, hits, nearest)
            if active == 0:
                return
            for child in range(group.size):
                visit_node(tile, level, index * FANOUT + child, bit_plane(nearest, child),
                           iteration == 0)
            for_each_slot(tile, active, reduction.tighten)

    cdef unsigned pending = 0
    for child in range(FANOUT):
        pending |= (bit_plane(hits, child) != 0) << child
    while pending:
        child = lowest_bit(pending)
        pending &= pending - 1
        chosen = bit_plane(hits, child)
        if is_nearest_first or reduction.tightens_in_visit:
            chosen = retest_node(tile, chosen, gaps + child,
                                 group.radius[child] == 0 and factors == NULL)
        visit_node(tile, level, index * FANOUT + child, chosen, False)


cdef inline Py_ssize_t count_coordinate_bytes(const Job* job) noexcept nogil:
    return round_up(8 * job.tile_size * job.layout.dim, CACHE_LINE)


cdef inline double estimate_query_work(const Job* job) noexcept nogil:
    """The multiplications for one query, if nothing is pruned."""
    return <double>job.layout.n_points * (
        job.layout.dim + 8 + job.weights.n_columns + job.reduction.pair_work)


cdef Py_ssize_t plan_tiles(Job* job) noexcept nogil:
    """Choose the tile size, never by the thread count. Return a tile's bytes of scratch."""
    cdef Reduction* reduction = &job.reduction
    reduction.state_bytes = round_up(max(reduction.state_bytes, 1), CACHE_LINE)
    # Small enough for the cache, and for several tiles to distribute; but at least a block.
    cdef double limit = max(QUERY_BLOCK,
                            min(MAX_TILE_BYTES // reduction.state_bytes, job.n_queries // 8))
    limit = min(limit, job.n_queries, MAX_TILE_WORK / estimate_query_work(job))
    job.tile_size = TILE_SIZE
    while job.tile_size > max(limit, 1):
        job.tile_size //= 2
    return (round_up(sizeof(Tile), CACHE_LINE) + count_prefilter_bytes(job)
            + count_coordinate_bytes(job) + job.tile_size * reduction.state_bytes
            + reduction.scratch_bytes)


cdef void run_tile_task(void* context, Py_ssize_t item, void* scratch) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Tile* tile = <Tile*>scratch
    cdef Py_ssize_t first = item * job.tile_size
    cdef int count = <int>min(job.tile_size, job.n_queries - first)
    cdef uint64_t active = UINT64_MAX >> (64 - count)
    tile.job, tile.n_queries = job, count
    scratch = <char*>scratch + round_up(sizeof(Tile), CACHE_LINE)
    tile.coordinates = <double*>(<char*>scratch + count_prefilter_bytes(job))
    tile.states = <char*>tile.coordinates + count_coordinate_bytes(job)
    tile.scratch = get_state(tile, job.tile_size)
    memset(&tile.work, 0, sizeof(Work))
    memset(&tile.leaf_test_backoff, 0, sizeof(Backoff))
    load_queries(tile, first, count)
    start_prefilter(tile, count, scratch)
    for_each_slot(tile, active, job.reduction.start)
    visit_group(tile, job.layout.top, 0, active, job.reduction.tighten != NULL)
    for_each_slot(tile, active, job.reduction.finish)
    atomic_add(&job.work.pairs, tile.work.pairs)
    atomic_add(&job.work.nodes, tile.work.nodes)
    atomic_add(&job.work.summarised, tile.work.summarised)
    atomic_add(&job.work.sieved, tile.work.sieved)
    atomic_add(&job.work.summarised_pairs, tile.work.summarised_pairs)
