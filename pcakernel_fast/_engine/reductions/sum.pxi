# Weighted kernel sums. A query's state is one vector of partial sums a column, then one carried
# total a column.

cdef enum:
    # Columns of a leaf's weights that fit in the vector registers.
    REGISTER_COLUMNS = 2 + 3 * (LANES // 8)


cdef inline double* get_carried(const Tile* tile, int slot) noexcept nogil:
    return <double*>get_state(tile, slot) + tile.job.weights.n_columns * LANES


cdef void start_sum(Tile* tile, int slot) noexcept nogil:
    cdef Py_ssize_t column
    for column in range(tile.job.reduction.state_bytes // sizeof(vec)):
        (<vec*>get_state(tile, slot))[column] = vsplat(0)


cdef void carry_sum(Tile* tile, int slot) noexcept nogil:
    cdef vec* partial = <vec*>get_state(tile, slot)
    cdef Py_ssize_t column
    for column in range(tile.job.weights.n_columns):
        get_carried(tile, slot)[column] += vtotal(partial[column])
        partial[column] = vsplat(0)


cdef void finish_sum(Tile* tile, int slot) noexcept nogil:
    cdef Py_ssize_t n_columns = tile.job.weights.n_columns, column
    cdef double* out = tile.job.out + tile.queries[slot].row * n_columns
    for column in range(n_columns):
        out[column] = get_carried(tile,
                                  slot)[column] + vtotal((<vec*>get_state(tile, slot))[column])


cdef inline void sum_from_registers(int kind, int dim, const double* factors, Tile* tile,
                                    Py_ssize_t leaf, uint64_t active) noexcept nogil:
    """All three stages at once, for one column, with the leaf held in registers.

    A query's distances overlap the previous query's kernel values, which hides their latency.
    """
    cdef const Job* job = tile.job
    cdef const double* coordinates = tile.coordinates
    cdef const double* weights = get_leaf_weights(job.weights, leaf)
    cdef char* states = tile.states
    cdef Py_ssize_t state_bytes = job.reduction.state_bytes, slot
    cdef VectorBlock points[MAX_REGISTER_DIM]
    cdef VectorBlock squares, values
    cdef KernelScale scale
    cdef uint64_t remaining
    cdef vec* partial
    cdef int at
    for at from 0 <= at < LEAF_SIZE by BLOCK_LANES:
        load_coordinates(get_leaf(job.layout, leaf) + at, dim, points)
        slot, remaining = lowest_bit(active), active
        squares = compute_squares(points, coordinates + slot * dim, dim)
        while True:
            scale = get_kernel_scale(&tile.queries[slot])
            partial = <vec*>(states + slot * state_bytes)
            if factors:
                squares = multiply_blocks(squares, load_block(factors + at))
            values = compute_values(kind, &job.profile, squares, &scale)
            remaining &= remaining - 1
            if remaining == 0:
                break
            slot = lowest_bit(remaining)
            squares = compute_squares(points, coordinates + slot * dim, dim)
            partial[0] = add_products(partial[0], values, load_block(weights + at))
        partial[0] = add_products(partial[0], values, load_block(weights + at))


cdef inline uint64_t sum_query_block(int kind, int size, Tile* tile, Py_ssize_t leaf,
                                     uint64_t active) noexcept nogil:
    cdef const Job* job = tile.job
    cdef VectorBlock squares[QUERY_BLOCK]
    cdef int slots[QUERY_BLOCK]
    cdef KernelScale scales[QUERY_BLOCK]
    cdef vec* partial
    cdef int j, at
    active = pop_slots(active, size, slots)
    for at from 0 <= at < LEAF_SIZE by BLOCK_LANES:
        compute_block_squares(tile.coordinates, slots, size, get_leaf(job.layout, leaf) + at,
                              job.layout.dim, squares)
        for j in range(size):
            scales[j] = get_kernel_scale(&tile.queries[slots[j]])
        apply_kernel(kind, &job.profile, size, squares, scales)
        for j in range(size):
            partial = <vec*>get_state(tile, slots[j])
            partial[0] = add_products(partial[0], squares[j],
                                      load_block(get_leaf_weights(job.weights, leaf) + at))
    return active


cdef inline void sum_fused(int kind, const double* factors, Tile* tile, Py_ssize_t leaf,
                           uint64_t active) noexcept nogil:
    """For one column and a kernel so cheap that storing the distances would cost more.

    `factors` are the leaf's point factors, which need `dim` <= MAX_REGISTER_DIM, or NULL.
    """
    cdef Py_ssize_t dim = tile.job.layout.dim
    cdef int count = count_bits(active)
    if dim == 1:
        sum_from_registers(kind, 1, factors, tile, leaf, active)
    elif dim == 2:
        sum_from_registers(kind, 2, factors, tile, leaf, active)
    elif dim == 3:
        sum_from_registers(kind, 3, factors, tile, leaf, active)
    elif dim == 4:
        sum_from_registers(kind, 4, factors, tile, leaf, active)
    elif dim == 5:
        sum_from_registers(kind, 5, factors, tile, leaf, active)
    elif factors == NULL:
        for _ in range(count // QUERY_BLOCK):
            active = sum_query_block(kind, QUERY_BLOCK, tile, leaf, active)
        if count % QUERY_BLOCK == 1:
            sum_query_block(kind, 1, tile, leaf, active)
        elif count % QUERY_BLOCK == 2:
            sum_query_block(kind, 2, tile, leaf, active)
        elif count % QUERY_BLOCK == 3:
            sum_query_block(kind, QUERY_BLOCK - 1, tile, leaf, active)


cdef inline void add_register_columns(Tile* tile, const double* weights, Py_ssize_t first,
                                      int size) noexcept nogil:
    cdef char* states = tile.states + first * sizeof(vec)
    cdef Py_ssize_t state_bytes = tile.job.reduction.state_bytes
    cdef VectorBlock columns[REGISTER_COLUMNS]
    cdef VectorBlock values
    cdef vec* partial
    cdef vec total
    cdef int i, j, at, part, count = tile.n_staged
    for at from 0 <= at < LEAF_SIZE by BLOCK_LANES:
        for j in range(size):
            columns[j] = load_block(weights + (first + j) * LEAF_SIZE + at)
        for i in range(count):
            values = load_block(tile.squares[i] + at)
            partial = <vec*>(states + tile.slots[i] * state_bytes)
            for j in range(size):
                total = partial[j]
                for part in range(4):
                    total = vfma(values.part[part], columns[j].part[part], total)
                partial[j] = total


cdef void add_columns(Tile* tile, const double* weights) noexcept nogil:
    """Multiply the staged rows, which now hold kernel values, by each column of weights."""
    cdef Py_ssize_t first = 0, n_columns = tile.job.weights.n_columns
    while n_columns - first >= REGISTER_COLUMNS:
        add_register_columns(tile, weights, first, REGISTER_COLUMNS)
        first += REGISTER_COLUMNS
    while n_columns - first >= 2:
        add_register_columns(tile, weights, first, 2)
        first += 2
    if first < n_columns:
        add_register_columns(tile, weights, first, 1)


cdef inline void sum_column_step(int kind, void* context) noexcept nogil:
    cdef const LeafVisit* visit = <LeafVisit*>context
    cdef Tile* tile = visit.tile
    cdef const double* factors = tile.job.point_factors
    cdef bint is_plain = not (tile.half_periods or may_exclude(tile, visit.leaf))
    if kind <= TRIWEIGHT and is_plain and factors == NULL:
        sum_fused(kind, NULL, tile, visit.leaf, visit.active)
    elif kind == EPANECHNIKOV and is_plain and tile.job.layout.dim <= MAX_REGISTER_DIM:
        sum_fused(kind, factors + visit.leaf * LEAF_SIZE, tile, visit.leaf, visit.active)
    else:
        evaluate_leaf(kind, True, visit)


cdef void sum_leaf(Tile* tile, Py_ssize_t leaf, uint64_t active) noexcept nogil:
    cdef LeafVisit visit = LeafVisit(tile, 0, leaf, active)
    if tile.job.weights.n_columns == 1:
        dispatch_kind(tile.job.profile.kind, sum_column_step, &visit)
    else:
        stage_kernel_values(tile, leaf, active)
        add_columns(tile, get_leaf_weights(tile.job.weights, leaf))


cdef void tighten_sum(Tile* tile, int slot) noexcept nogil:
    """Truncate an unbounded kernel's tail where the total weight would add less than rtol / 2.

    The size of any partial sum is a lower bound of sum |w| K, whatever the weights' signs.
    """
    cdef const Weights* weights = tile.job.weights
    cdef double partial_total, ratio = 1
    cdef Py_ssize_t column
    for column in range(weights.n_columns):
        if weights.abs_totals[column] > 0:
            partial_total = (vtotal(vabs((<vec*>get_state(tile, slot))[column]))
                             + fabs(get_carried(tile, slot)[column]))
            ratio = max(ratio, weights.abs_totals[column] / partial_total)
    truncate_tail(&tile.queries[slot], tile.job.tail_kind, log(2 * ratio / tile.job.rtol))


cdef void plan_sum(Job* job) noexcept nogil:
    cdef Reduction* reduction = &job.reduction
    reduction.start, reduction.visit, reduction.finish = start_sum, sum_leaf, finish_sum
    reduction.carry = carry_sum
    reduction.state_bytes = 8 * job.weights.n_columns * (LANES + 1)
    if is_unbounded(job.profile.kind):
        reduction.tighten = tighten_sum
    if job.weights.moments and job.labels == NULL:
        reduction.summarise = summarise_sum
