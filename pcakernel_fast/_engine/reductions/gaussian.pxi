# Gaussian sums that spend part of `rtol` on cheaper arithmetic.
#
# With p = (q - c) / h and y = (x - c) / h about the tile's mean c, a term's exponent is
# -|y|^2 / 2 + p.y - |p|^2 / 2. The first part is computed once a leaf and the last once a query,
# which leaves one multiplication a coordinate, where a distance needs a subtraction as well. With
# point bandwidths, the last part depends on the point too, and becomes one more coordinate.
#
# The tail takes half of `rtol`. The coarse exponential takes at most a tenth, and cancellation in
# the exponent at most a quarter: queries too far from c for that use plain distances.

cdef enum:
    STAGE_VALUES, ADD_WEIGHTED, ADD_UNWEIGHTED

cdef struct Expansion:
    double factors[TILE_SIZE]  # exp(-|p|^2 / 2), or 1 with point bandwidths
    double bases[LEAF_SIZE]  # -|y|^2 / 2; this and `queries` are in bits
    uint64_t eligible  # the queries that are near enough to the centre
    Py_ssize_t n_terms
    double scale  # 1 / h
    double* points  # [term][LEAF_SIZE]
    double* queries  # [slot][term]
    double* centre

cdef double MIN_EXPANSION_RTOL = 3e-11
# Until a query's factor is applied, exp(|p|^2 / 2) times the total weight must stay finite.
cdef double MAX_EXPANSION_RADIUS = 25
cdef double MAX_EXPANSION_WEIGHT = 1e150


cdef inline Py_ssize_t count_expansion_bytes(Py_ssize_t dim) noexcept nogil:
    return round_up(sizeof(Expansion), CACHE_LINE) + 8 * (dim + 1) * (LEAF_SIZE + TILE_SIZE + 1)


cdef void expand_queries(Tile* tile) noexcept nogil:
    cdef Expansion* expansion = <Expansion*>tile.scratch
    cdef const Job* job = tile.job
    cdef Py_ssize_t dim = job.layout.dim, d
    cdef double offset, square
    cdef double* terms
    cdef int slot
    # A term that does not underflow has |y| < |p| + 39, and about dim + 8 roundings of its parts.
    cdef double radius = (sqrt(job.rtol / ((dim + 8) * DBL_EPSILON)) - 39) / 2
    radius = min(radius, MAX_EXPANSION_RADIUS)
    expansion.eligible, expansion.n_terms = 0, dim + (job.point_factors != NULL)
    if tile.half_periods:
        return
    expansion.scale = sqrt(tile.queries[0].inverse)
    expansion.points = <double*>(<char*>expansion + round_up(sizeof(Expansion), CACHE_LINE))
    expansion.queries = expansion.points + expansion.n_terms * LEAF_SIZE
    expansion.centre = expansion.queries + expansion.n_terms * TILE_SIZE
    for d in range(dim):
        offset = 0
        for slot in range(tile.n_queries):
            offset += tile.coordinates[slot * dim + d]
        expansion.centre[d] = offset / tile.n_queries
    for slot in range(tile.n_queries):
        terms, square = expansion.queries + slot * expansion.n_terms, 0
        for d in range(dim):
            offset = (tile.coordinates[slot * dim + d] - expansion.centre[d]) * expansion.scale
            terms[d], square = offset * M_LOG2E, square + offset * offset
        expansion.eligible |= <uint64_t>(square <= radius * fabs(radius)) << slot
        if job.point_factors:
            terms[dim], square = square * (-0.5 * M_LOG2E), 0
        expansion.factors[slot] = exp(-0.5 * square)


cdef void start_gaussian(Tile* tile, int slot) noexcept nogil:
    if slot == 0:
        expand_queries(tile)
    start_sum(tile, slot)


cdef inline void expand_leaf(Expansion* expansion, const Job* job, Py_ssize_t leaf) noexcept nogil:
    cdef const double* points = get_leaf(job.layout, leaf)
    cdef VectorBlock offsets, scaled, factors, squares
    cdef Py_ssize_t dim = job.layout.dim, d
    cdef int at, i
    for at from 0 <= at < LEAF_SIZE by BLOCK_LANES:
        for i in range(4):
            squares.part[i], factors.part[i] = vsplat(0), vsplat(1)
        if job.point_factors:
            factors = load_block(job.point_factors + leaf * LEAF_SIZE + at)
            store_block(expansion.points + dim * LEAF_SIZE + at, factors)
        for d in range(dim):
            offsets = load_offsets(points + d * LEAF_SIZE + at, expansion.centre[d], NULL, d)
            for i in range(4):
                offsets.part[i] *= vsplat(expansion.scale)
                scaled.part[i] = offsets.part[i] * factors.part[i]
                squares.part[i] += offsets.part[i] * scaled.part[i]
            store_block(expansion.points + d * LEAF_SIZE + at, scaled)
        for i in range(4):
            vstore(expansion.bases + at + i * LANES, squares.part[i] * vsplat(-0.5 * M_LOG2E))


cdef inline uint64_t sum_expanded_block(int size, int mode, Tile* tile, Py_ssize_t leaf,
                                        uint64_t active) noexcept nogil:
    """For `size` active queries, stage the kernel values or add them, by `mode`."""
    cdef const Job* job = tile.job
    cdef const Expansion* expansion = <Expansion*>tile.scratch
    cdef const double* weights = get_leaf_weights(job.weights, leaf)
    cdef const double* queries[QUERY_BLOCK]
    cdef VectorBlock exponents[QUERY_BLOCK]
    cdef int slots[QUERY_BLOCK]
    cdef VectorBlock points
    cdef vec value, total, factor
    cdef Py_ssize_t term
    cdef int at, i, j
    active = pop_slots(active, size, slots)
    for at from 0 <= at < LEAF_SIZE by BLOCK_LANES:
        for j in range(size):
            queries[j] = expansion.queries + slots[j] * expansion.n_terms
            exponents[j] = load_block(expansion.bases + at)
        for term in range(expansion.n_terms):
            points = load_block(expansion.points + term * LEAF_SIZE + at)
            for j in range(size):
                for i in range(4):
                    exponents[j].part[i] += points.part[i] * vsplat(queries[j][term])
        for j in range(size):
            factor = vsplat(expansion.factors[slots[j]])
            for i in range(4):
                value = vexp2_coarse(exponents[j].part[i])
                if mode == STAGE_VALUES:
                    vstore(tile.squares[tile.n_staged + j] + at + i * LANES, value * factor)
                elif mode == ADD_WEIGHTED:
                    value *= vload(weights + at + i * LANES)
                total = total + value if i else value
            if mode != STAGE_VALUES:
                (<vec*>get_state(tile, slots[j]))[0] += total * factor
            else:
                tile.slots[tile.n_staged + j] = slots[j]
    if mode == STAGE_VALUES:
        tile.n_staged += size
    return active


cdef inline void sum_expanded(int mode, Tile* tile, Py_ssize_t leaf,
                              uint64_t active) noexcept nogil:
    while count_bits(active) >= QUERY_BLOCK:
        active = sum_expanded_block(QUERY_BLOCK, mode, tile, leaf, active)
    while active:
        active = sum_expanded_block(1, mode, tile, leaf, active)


cdef void sum_gaussian_leaf(Tile* tile, Py_ssize_t leaf, uint64_t active) noexcept nogil:
    cdef const Job* job = tile.job
    cdef uint64_t expanded = active & (<Expansion*>tile.scratch).eligible
    if count_bits(expanded) < MIN_DOT_PRODUCT_QUERIES:
        sum_leaf(tile, leaf, active)
        return
    if expanded != active:
        sum_leaf(tile, leaf, active ^ expanded)
    expand_leaf(<Expansion*>tile.scratch, job, leaf)
    cdef bint excludes = may_exclude(tile, leaf)
    if job.weights.n_columns == 1 and not excludes:
        if job.weights.leaf_stride:
            sum_expanded(ADD_WEIGHTED, tile, leaf, expanded)
        else:
            sum_expanded(ADD_UNWEIGHTED, tile, leaf, expanded)
        return
    tile.n_staged = 0
    sum_expanded(STAGE_VALUES, tile, leaf, expanded)
    if excludes:
        mask_excluded(tile, leaf, 0)
    add_columns(tile, get_leaf_weights(job.weights, leaf))


cdef void plan_gaussian(Job* job) noexcept nogil:
    """Replace callbacks of `plan_sum`, if the job is a Gaussian sum that can use dot products."""
    if job.profile.kind != GAUSSIAN or job.rtol < MIN_EXPANSION_RTOL or job.offsets:
        return
    if job.bandwidth_per_query or job.n_queries < MIN_DOT_PRODUCT_QUERIES:
        return
    if job.layout.dim > MAX_DOT_PRODUCT_DIM:
        return
    if find_max_magnitude(job.weights.abs_totals, job.weights.n_columns) <= MAX_EXPANSION_WEIGHT:
        job.reduction.start, job.reduction.visit = start_gaussian, sum_gaussian_leaf
        job.reduction.scratch_bytes = count_expansion_bytes(job.layout.dim)
