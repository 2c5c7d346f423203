# Local moments in few dimensions, where most of a visited leaf lies within the cutoff.
#
# Packing the neighbours (products.pxi) would then cost more than it saves. Here a query's state is
# 1 / bandwidth, then one vector of partial sums for each moment, in the order: w, the first
# moments, the upper triangle of the second, and for each response its sum and its D products with
# the offsets. The second moments and those products are divided by the bandwidth once more at the
# end, which keeps them in range.

cdef enum:
    # The moments with one response, in the most dimensions in which they fit in the registers.
    MAX_REGISTER_MOMENTS = (MAX_DENSE_COMPACT_DIM + 1) * (MAX_DENSE_COMPACT_DIM + 4) // 2


cdef inline Py_ssize_t count_moments(const Job* job) noexcept nogil:
    cdef Py_ssize_t dim = job.layout.dim
    return (1 + dim) * job.weights.n_columns + dim * (dim + 1) // 2


cdef inline vec add_products_serially(vec total, VectorBlock a, VectorBlock b) noexcept nogil:
    # One chain has the fewest operations, and the other moments' chains hide its latency.
    cdef int i
    for i in range(4):
        total = vfma(a.part[i], b.part[i], total)
    return total


cdef inline vec add_block(vec total, VectorBlock a) noexcept nogil:
    return total + ((a.part[0] + a.part[1]) + (a.part[2] + a.part[3]))


cdef inline void add_row(int first, int dim, vec* partial, VectorBlock row,
                         const VectorBlock* offsets) noexcept nogil:
    """Add the products of `row` with the offsets from `first` on."""
    cdef int j
    for j in range(first, dim):
        partial[j - first] = add_products_serially(partial[j - first], row, offsets[j])


cdef inline void add_coordinate(int i, int dim, vec* partial, VectorBlock scaled,
                                const VectorBlock* offsets) noexcept nogil:
    if i >= dim:
        return
    cdef VectorBlock row = multiply_blocks(scaled, offsets[i])
    partial[1 + i] = add_block(partial[1 + i], row)
    add_row(i, dim, partial + 1 + dim + i * dim - i * (i - 1) // 2, row, offsets)


cdef inline void add_moments(int dim, vec* partial, VectorBlock factors, const VectorBlock* offsets,
                             double inverse, const double* responses,
                             Py_ssize_t n_responses) noexcept nogil:
    cdef VectorBlock row = factors
    cdef vec* response_sums = partial + (1 + dim) * (2 + dim) // 2
    cdef Py_ssize_t column
    cdef int i
    partial[0] = add_block(partial[0], row)
    for i in range(4):
        row.part[i] *= vsplat(inverse)
    # Written out, as the compiler will not unroll a loop this large, and it must be for the
    # offsets to stay in registers.
    add_coordinate(0, dim, partial, row, offsets)
    add_coordinate(1, dim, partial, row, offsets)
    add_coordinate(2, dim, partial, row, offsets)
    add_coordinate(3, dim, partial, row, offsets)
    add_coordinate(4, dim, partial, row, offsets)
    add_coordinate(5, dim, partial, row, offsets)
    add_coordinate(6, dim, partial, row, offsets)
    add_coordinate(7, dim, partial, row, offsets)
    for column in range(n_responses):
        row = multiply_blocks(factors, load_block(responses + column * LEAF_SIZE))
        response_sums[0] = add_block(response_sums[0], row)
        add_row(0, dim, response_sums + 1, row, offsets)
        response_sums += 1 + dim


cdef inline void add_staged_moments(int dim, Tile* tile, Py_ssize_t leaf) noexcept nogil:
    """Add a leaf whose staged rows hold kernel values."""
    cdef const double* points = get_leaf(tile.job.layout, leaf)
    cdef const double* weights = get_leaf_weights(tile.job.weights, leaf)
    cdef Py_ssize_t n_responses = tile.job.weights.n_columns - 1
    cdef const double* half_periods = tile.half_periods if dim <= MAX_POLYNOMIAL_DIM else NULL
    cdef bint squared = (<MomentSettings*>tile.job.reduction.settings).power == 2
    cdef VectorBlock offsets[MAX_DENSE_DIM]
    cdef VectorBlock factors
    cdef vec* state
    cdef int i, slot, at, d
    for i in range(tile.n_staged):
        slot = tile.slots[i]
        state = <vec*>get_state(tile, slot)
        for at from 0 <= at < LEAF_SIZE by BLOCK_LANES:
            for d in range(dim):
                offsets[d] = load_offsets(points + d * LEAF_SIZE + at,
                                          tile.coordinates[slot * dim + d], half_periods, d)
            factors = multiply_blocks(load_block(tile.squares[i] + at), load_block(weights + at))
            if squared:
                factors = multiply_blocks(factors, factors)
            add_moments(dim, state + 1, factors, offsets, (<double*>state)[0],
                        weights + LEAF_SIZE + at, n_responses)


cdef void add_leaf_moments(Tile* tile, Py_ssize_t leaf, uint64_t active) noexcept nogil:
    cdef Py_ssize_t dim = tile.job.layout.dim
    stage_kernel_values(tile, leaf, active)
    if dim == 1:
        add_staged_moments(1, tile, leaf)
    elif dim == 2:
        add_staged_moments(2, tile, leaf)
    elif dim == 3:
        add_staged_moments(3, tile, leaf)
    elif dim == 4:
        add_staged_moments(4, tile, leaf)
    elif dim == 5:
        add_staged_moments(5, tile, leaf)
    elif dim == 6:
        add_staged_moments(6, tile, leaf)
    elif dim == 7:
        add_staged_moments(7, tile, leaf)
    else:
        add_staged_moments(8, tile, leaf)


cdef inline void add_leaves_in_registers(int dim, Tile* tile, int slot, Py_ssize_t index,
                                         unsigned leaves) noexcept nogil:
    """Add some leaves of a group to one query's Epanechnikov moments with one response."""
    cdef const Job* job = tile.job
    cdef bint is_squared = (<MomentSettings*>job.reduction.settings).power == 2
    cdef KernelScale scale = get_kernel_scale(&tile.queries[slot])
    cdef vec* state = <vec*>get_state(tile, slot)
    cdef vec sums[MAX_REGISTER_MOMENTS]
    cdef vec offsets[MAX_DENSE_COMPACT_DIM]
    cdef vec squares, factor, row, inverse = vsplat((<double*>state)[0])
    cdef int response = (1 + dim) * (2 + dim) // 2, at, i, j
    cdef const double* points
    cdef const double* weights
    cdef Py_ssize_t leaf
    for i in range(response):
        sums[i] = state[1 + i]
    for i in range(1 + dim):
        sums[response + i] = state[1 + response + i]
    while leaves:
        leaf, leaves = index * FANOUT + lowest_bit(leaves), leaves & (leaves - 1)
        points = job.layout.leaves + leaf * dim * LEAF_SIZE
        weights = job.weights.values + leaf * 2 * LEAF_SIZE
        for at from 0 <= at < LEAF_SIZE by LANES:
            for i in range(dim):
                offsets[i] = vload(points + i * LEAF_SIZE + at) - tile.coordinates[slot * dim + i]
                squares = vfma(offsets[i], offsets[i], squares) if i else offsets[i] * offsets[i]
            factor = compute_complement(squares, &scale) * vload(weights + at)
            if job.labels:
                factor = vchoose_label(job.labels + leaf * LEAF_SIZE + at,
                                       tile.queries[slot].excluded, vsplat(0), factor)
            if is_squared:
                factor *= factor
            row = factor * vload(weights + LEAF_SIZE + at)
            sums[0] += factor
            sums[response] += row
            for i in range(dim):
                sums[response + 1 + i] += row * offsets[i]
            factor *= inverse
            for i in range(dim):
                row = factor * offsets[i]
                sums[1 + i] += row
                for j in range(dim):
                    if j >= i:
                        sums[1 + dim + i * dim - i * (i + 1) // 2 + j] += row * offsets[j]
    for i in range(response):
        state[1 + i] = sums[i]
    for i in range(1 + dim):
        state[1 + response + i] = sums[response + i]


cdef inline void add_interior_nodes(int dim, Tile* tile, int slot, const double* source,
                                    const NodeFrame* frame) noexcept nogil:
    """Convert the nodes' moments of w K from z to u = centre + radius z, and add them."""
    cdef const MomentTable* table = <MomentTable*>tile.job.node_moments
    cdef vec* partial = <vec*>get_state(tile, slot) + 1
    cdef double scratch[MAX_MONOMIALS * FANOUT]
    cdef vec scaled[MAX_POLYNOMIAL_DIM]
    cdef vec total, first, second, bandwidth = vsplat(tile.queries[slot].cutoff)
    cdef const double* moments
    cdef Py_ssize_t column
    cdef int i, j, monomial
    for column in range(tile.job.weights.n_columns):
        moments = source + column * table.counts[table.order] * FANOUT
        # A response needs only order 1, but in one dimension a constant order unrolls the loops.
        moments = apply_node_kernel(dim, table, frame, 1 if column and dim > 1 else 2, moments,
                                    scratch)
        total, monomial = load_accepted(frame, moments, 0), 1 + dim
        partial[0] += total
        for i in range(dim):
            scaled[i] = frame.radius * vload(moments + (1 + i) * FANOUT)
        for i in range(dim):
            first = frame.centre[i] * total + scaled[i]
            if column:
                partial[1 + i] += first * bandwidth
                continue
            partial[1 + i] += first
            for j in range(i, dim):
                second = frame.radius * frame.radius * vload(moments + monomial * FANOUT)
                second += frame.centre[j] * first + frame.centre[i] * scaled[j]
                partial[monomial] += second * bandwidth
                monomial += 1
        partial += monomial


cdef inline void add_group(int dim, Tile* tile, int level, Py_ssize_t index, uint64_t active,
                           uint8_t* hits) noexcept nogil:
    cdef const Job* job = tile.job
    cdef Group group = get_group(job.layout, level, index)
    cdef bint tests_nodes = job.node_moments and may_be_interior(tile, level, group)
    cdef bint adds_leaves = (level == 0 and job.profile.kind == EPANECHNIKOV
                             and job.weights.n_columns == 2
                             and not (job.point_factors or tile.half_periods))
    cdef const double* moments
    cdef NodeFrame frame
    cdef unsigned leaves
    cdef int slot, at
    while active and (tests_nodes or adds_leaves):
        active = pop_slots(active, 1, &slot)
        if dim <= MAX_POLYNOMIAL_DIM and tests_nodes and hits[slot]:
            for at from 0 <= at < FANOUT by LANES:
                if find_interior_nodes(dim, tile, slot, level, index, &group, at, hits, &frame):
                    moments = get_node_moments(<MomentTable*>job.node_moments, job.weights, level,
                                               index, 0)
                    add_interior_nodes(dim, tile, slot, moments + at, &frame)
        leaves = hits[slot] if adds_leaves else 0
        if job.labels == NULL:
            leaves = clear_excluded_node(&tile.queries[slot], 0, index, leaves)
        if leaves:
            hits[slot] ^= leaves
            tile.work.pairs += LEAF_SIZE * count_bits(leaves)
            add_leaves_in_registers(dim, tile, slot, index, leaves)


cdef void summarise_moments(Tile* tile, int level, Py_ssize_t index, uint64_t active,
                            uint8_t* hits) noexcept nogil:
    cdef Py_ssize_t dim = tile.job.layout.dim
    if dim == 1:
        add_group(1, tile, level, index, active, hits)
    elif dim == 2:
        add_group(2, tile, level, index, active, hits)
    elif dim == 3:
        add_group(3, tile, level, index, active, hits)
    else:
        add_group(4, tile, level, index, active, hits)


cdef void tighten_moments(Tile* tile, int slot) noexcept nogil:
    """Truncate the tail by the partial sum, which is often far more than the nearest point's."""
    cdef double partial_total = vtotal((<vec*>get_state(tile, slot))[1])
    cdef double nats = log(tile.job.weights.abs_totals[0] / (partial_total * tile.job.rtol))
    if partial_total > 0:
        # Second moments multiply the truncated tail by the squared scaled distance.
        truncate_tail(&tile.queries[slot], GAUSSIAN, nats + log(4 * nats))


cdef void start_moments(Tile* tile, int slot) noexcept nogil:
    # The state opens with 1 / bandwidth.
    memset(get_state(tile, slot), 0, tile.job.reduction.state_bytes)
    (<double*>get_state(tile, slot))[0] = sqrt(tile.queries[slot].inverse)


cdef void finish_moments(Tile* tile, int slot) noexcept nogil:
    cdef Py_ssize_t dim = tile.job.layout.dim, n_b = dim + tile.job.weights.n_columns, i, j
    cdef double* out = tile.job.out + tile.queries[slot].row * (1 + dim) * n_b
    cdef double inverse = (<double*>get_state(tile, slot))[0]
    cdef const vec* partial = <vec*>get_state(tile, slot) + 1
    for i in range(1 + dim):
        for j in range(i, 1 + dim):
            out[i * n_b + j] = out[j * n_b + i] = vtotal(partial[0]) * (inverse if i else 1)
            partial += 1
    for j in range(1 + dim, n_b):
        for i in range(1 + dim):
            out[i * n_b + j] = vtotal(partial[0]) * (inverse if i else 1)
            partial += 1


cdef bint is_dense(const Job* job) noexcept nogil:
    """Whether local moments are faster without packing."""
    if job.layout.half_periods:
        return job.layout.dim <= MAX_POLYNOMIAL_DIM
    if is_unbounded(job.profile.kind):
        return job.layout.dim <= MAX_DENSE_DIM
    return job.layout.dim <= MAX_DENSE_COMPACT_DIM


cdef void plan_dense_moments(Job* job, int power) noexcept nogil:
    """Replace the callbacks of `plan_products`."""
    cdef Reduction* reduction = &job.reduction
    reduction.start, reduction.visit = start_moments, add_leaf_moments
    reduction.finish = finish_moments
    reduction.state_bytes = (1 + count_moments(job)) * sizeof(vec)
    if not is_unbounded(job.profile.kind):
        reduction.summarise = summarise_moments
    elif job.profile.kind == GAUSSIAN and power == 1:
        reduction.tighten = tighten_moments
