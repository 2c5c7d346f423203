# Sums over whole nodes, from their moments. That is exact for the naive and Epanechnikov kernels
# on a node inside the ball, and for every kernel on a node whose points are all the same.
# Other polynomial kernels use the higher moments of node_moments.pxd.

# Only well inside the ball, where rounding cannot make a node's sum negative.
cdef double INTERIOR_FRACTION = 0.999


cdef inline vec sum_scaled_squares(const Query* query, const double* coordinates, Py_ssize_t dim,
                                   const double* centres, vec radius, vec squares,
                                   const double* moments,
                                   const double* half_periods) noexcept nogil:
    """Sum w v^2 over whole nodes, by |x - q|^2 = |c - q|^2 + 2 r z.(c - q) + r^2 |z|^2."""
    cdef vec inverse = vsplat(query.inverse), scaled_radius = radius * inverse
    cdef vec offsets, linear_term = vsplat(0)
    cdef Py_ssize_t d
    for d in range(dim):
        offsets = compute_offsets(vload(centres + d * FANOUT), coordinates[d], half_periods, d)
        linear_term += offsets * scaled_radius * vload(moments + (2 + d) * FANOUT)
    return (vload(moments) * (squares * inverse) + linear_term * 2
            + vload(moments + FANOUT) * (radius * scaled_radius))


cdef inline void summarise_nodes(bint duplicates, bint is_plain, Tile* tile, int level,
                                 Py_ssize_t index, uint64_t active, uint8_t* hits) noexcept nogil:
    """Add the nodes of `duplicates`, or else those inside the ball, to the partial sums.

    `is_plain` specialises this for tiles with no periodic boundary and no point bandwidths.
    """
    cdef const Job* job = tile.job
    cdef Group group = get_group(job.layout, level, index)
    cdef Py_ssize_t dim = job.layout.dim, column
    cdef const double* half_periods = tile.half_periods if not is_plain else NULL
    cdef const double* coordinates
    cdef const double* moments
    cdef const Query* query
    cdef vec max_distance = vsplat(find_min_half_period(half_periods, dim))
    cdef vec radius, margin, squares, sums, bandwidths = vsplat(1), factors = vsplat(1)
    cdef VectorBlock values
    cdef KernelScale scale
    cdef unsigned accepted, allowed
    cdef int slot, at, i
    while active:
        active = pop_slots(active, 1, &slot)
        query, coordinates = &tile.queries[slot], tile.coordinates + slot * dim
        allowed = clear_excluded_node(query, level, index, hits[slot])
        for at from 0 <= at < FANOUT by LANES:
            if not is_plain and job.point_factors:
                bandwidths = vload(get_min_point_bandwidths(job.layout, level, index) + at)
                factors = vload(get_node_factors(job.layout, level, index) + at)
            radius = vload(group.radius + at)
            squares = compute_centre_squares(coordinates, group.centre + at, dim, half_periods)
            if duplicates:
                accepted = veq(radius, vsplat(0)) & veq(vsplat(1) / (bandwidths * bandwidths),
                                                        factors)
            else:
                margin = bandwidths * (INTERIOR_FRACTION * query.cutoff)
                margin = (margin if is_plain else vmin(margin, max_distance)) - radius
                accepted = vlt(squares, margin * vabs(margin))
            accepted &= allowed >> at
            if accepted == 0:
                continue
            hits[slot] ^= accepted << at
            tile.work.summarised += count_bits(accepted)
            if duplicates:
                scale = get_kernel_scale(query)
                for i in range(4):
                    values.part[i] = vchoose(accepted, squares * factors, vsplat(EXCLUDED_SQUARE))
                apply_any_kernel(&job.profile, &values, &scale)
            else:
                tile.work.summarised_pairs += count_bits(accepted) * get_node_capacity(level)
            for column in range(job.weights.n_columns):
                moments = get_moments(job.weights, level, index, column) + at
                sums = vload(moments + (0 if is_plain else job.weights.total_row * FANOUT))
                if duplicates:
                    sums *= values.part[0]
                elif job.profile.kind == EPANECHNIKOV:
                    sums -= sum_scaled_squares(query, coordinates, dim, group.centre + at, radius,
                                               squares, moments, half_periods)
                (<vec*>get_state(tile, slot))[column] += vchoose(accepted, sums, vsplat(0))


cdef inline void summarise_polynomial(int dim, Tile* tile, int level, Py_ssize_t index,
                                      uint64_t active, uint8_t* hits) noexcept nogil:
    cdef const MomentTable* table = <MomentTable*>tile.job.node_moments
    cdef Group group = get_group(tile.job.layout, level, index)
    cdef double scratch[MAX_MONOMIALS * FANOUT]
    cdef const double* moments
    cdef NodeFrame frame
    cdef Py_ssize_t column
    cdef int slot, at
    while active:
        active = pop_slots(active, 1, &slot)
        for at from 0 <= at < FANOUT by LANES:
            if not find_interior_nodes(dim, tile, slot, level, index, &group, at, hits, &frame):
                continue
            for column in range(tile.job.weights.n_columns):
                moments = get_node_moments(table, tile.job.weights, level, index, column) + at
                moments = apply_node_kernel(dim, table, &frame, 0, moments, scratch)
                (<vec*>get_state(tile, slot))[column] += load_accepted(&frame, moments, 0)


cdef void summarise_sum(Tile* tile, int level, Py_ssize_t index, uint64_t active,
                        uint8_t* hits) noexcept nogil:
    cdef Group group = get_group(tile.job.layout, level, index)
    cdef const double* bandwidths = NULL
    cdef double max_ratio = INTERIOR_FRACTION if level else MAX_LEAF_RADIUS_RATIO
    cdef double min_radius = INFINITY, radius
    cdef int child
    if tile.job.point_factors:
        bandwidths = get_min_point_bandwidths(tile.job.layout, level, index)
    for child in range(group.size):
        radius = group.radius[child]
        min_radius = min(min_radius, radius / bandwidths[child] if bandwidths else radius)
    if min_radius == 0:
        summarise_nodes(True, False, tile, level, index, active, hits)
    if tile.job.profile.kind in (NAIVE, EPANECHNIKOV) and min_radius <= max_ratio * tile.max_cutoff:
        if tile.half_periods or bandwidths:
            summarise_nodes(False, False, tile, level, index, active, hits)
        else:
            summarise_nodes(False, True, tile, level, index, active, hits)
    elif tile.job.node_moments and may_be_interior(tile, level, group):
        if tile.job.layout.dim == 1:
            summarise_polynomial(1, tile, level, index, active, hits)
        elif tile.job.layout.dim == 2:
            summarise_polynomial(2, tile, level, index, active, hits)
        else:
            summarise_polynomial(3, tile, level, index, active, hits)
