# Local moments in one dimension, where the balls of a tile have almost all their nodes in common.
#
# The nodes that are inside every ball and on one side of every query are merged, once a tile, into
# one node for each side. A query then evaluates those two, and the few leaves that remain.

cdef enum:
    MAX_SHARED_VECTORS = 128
    # With fewer queries, merging costs more than it saves.
    MIN_SHARING_QUERIES = 8

# Some lanes of one vector of siblings.
cdef struct NodeVector:
    Py_ssize_t index
    int level
    int at
    unsigned sides[2]  # the lanes to the left of the queries, and to the right

cdef struct SharedNodes:
    NodeVector vectors[MAX_SHARED_VECTORS]
    int count
    double limits[2][2]  # [side][low, high]: the interval in which nodes are shared
    double centres[FANOUT]  # of the merged nodes, with one lane for each side
    double radii[FANOUT]
    unsigned merged_sides
    # The merged moments follow, as [column][monomial][FANOUT].


cdef inline double* get_merged_moments(const Tile* tile) noexcept nogil:
    return <double*>(<SharedNodes*>tile.scratch + 1)


cdef void start_shared(Tile* tile, int slot) noexcept nogil:
    cdef SharedNodes* shared = <SharedNodes*>tile.scratch
    cdef double query = tile.coordinates[slot], radius = tile.queries[slot].cutoff * (1 - 1e-9)
    # The second term covers the rounding of the ball's ends.
    radius -= DBL_EPSILON * fabs(query)
    start_moments(tile, slot)
    if slot == 0:
        shared.count = 0
        shared.limits[0][0] = shared.limits[1][0] = -INFINITY
        shared.limits[0][1] = shared.limits[1][1] = INFINITY
    shared.limits[0][0] = max(shared.limits[0][0], query - radius)
    shared.limits[0][1] = min(shared.limits[0][1], query)
    shared.limits[1][0] = max(shared.limits[1][0], query)
    shared.limits[1][1] = min(shared.limits[1][1], query + radius)


cdef void summarise_shared(Tile* tile, int level, Py_ssize_t index, uint64_t active,
                           uint8_t* hits) noexcept nogil:
    cdef SharedNodes* shared = <SharedNodes*>tile.scratch
    cdef Group group = get_group(tile.job.layout, level, index)
    cdef NodeVector* vector
    cdef unsigned taken = 0
    cdef int at, side, slot
    cdef bint can_share = count_bits(active) == tile.n_queries and tile.half_periods == NULL
    for at from 0 <= at < group.size by LANES:
        if not can_share or shared.count == MAX_SHARED_VECTORS:
            break
        vector = &shared.vectors[shared.count]
        vector.index, vector.level, vector.at = index, level, at
        # The comparisons are strict, so no node holds a point that its own query excludes.
        for side in range(2):
            vector.sides[side] = (vlt(vsplat(shared.limits[side][0]), vload(group.low + at))
                                  & vlt(vload(group.high + at), vsplat(shared.limits[side][1]))
                                  & mask_first_lanes(group.size - at))
            taken |= vector.sides[side] << at
        shared.count += taken >> at != 0
    for slot in range(TILE_SIZE):
        hits[slot] &= ~taken
    tile.work.summarised += count_bits(taken) * tile.n_queries
    summarise_moments(tile, level, index, active, hits)


cdef void merge_side(Tile* tile, int side) noexcept nogil:
    """Bound one side's nodes, and shift their moments to the centre of those bounds."""
    cdef SharedNodes* shared = <SharedNodes*>tile.scratch
    cdef const MomentTable* table = <MomentTable*>tile.job.node_moments
    cdef const Weights* weights = tile.job.weights
    cdef vec low = vsplat(INFINITY), high = -low, shift, ratio
    cdef vec terms[MAX_MONOMIALS]
    cdef vec totals[MAX_ORDER + 1]
    cdef const NodeVector* vector
    cdef const double* source
    cdef Group group
    cdef Py_ssize_t column
    cdef int i, order
    for i in range(shared.count):
        vector = &shared.vectors[i]
        group = get_group(weights.layout, vector.level, vector.index)
        low = vmin(low, vchoose(vector.sides[side], vload(group.low + vector.at), low))
        high = vmax(high, vchoose(vector.sides[side], vload(group.high + vector.at), high))
    if vleast(low) > vgreatest(high):
        return
    cdef double centre = (vleast(low) + vgreatest(high)) / 2
    cdef double radius = max(vgreatest(high) - centre, centre - vleast(low))
    cdef vec inverse = vsplat(invert_radius(radius))
    shared.centres[side], shared.radii[side] = centre, radius
    shared.merged_sides |= 1 << side
    for column in range(weights.n_columns):
        for order in range(table.order + 1):
            totals[order] = vsplat(0)
        for i in range(shared.count):
            vector = &shared.vectors[i]
            if vector.sides[side] == 0:
                continue
            group = get_group(weights.layout, vector.level, vector.index)
            source = get_node_moments(table, weights, vector.level, vector.index, column)
            ratio = vload(group.radius + vector.at) * inverse
            shift = (vload(group.centre + vector.at) - centre) * inverse
            transform_moments(1, table, source + vector.at, ratio, &shift, terms)
            for order in range(table.order + 1):
                totals[order] += vchoose(vector.sides[side], terms[order], vsplat(0))
        for order in range(table.order + 1):
            get_merged_moments(tile)[(column * (table.order + 1) + order) * FANOUT + side] = (
                vtotal(totals[order]))


cdef void finish_shared(Tile* tile, int slot) noexcept nogil:
    cdef SharedNodes* shared = <SharedNodes*>tile.scratch
    cdef vec inverse = vsplat(tile.queries[slot].inverse * tile.queries[slot].cutoff)
    cdef NodeFrame frame
    if slot == 0:
        memset(get_merged_moments(tile), 0, tile.job.reduction.scratch_bytes - sizeof(SharedNodes))
        shared.merged_sides = 0
        merge_side(tile, 0)
        merge_side(tile, 1)
    frame.accepted = shared.merged_sides
    if frame.accepted:
        frame.centre[0] = (vload(shared.centres) - tile.coordinates[slot]) * inverse
        frame.centre[0] = vchoose(frame.accepted, frame.centre[0], vsplat(0))
        frame.radius = vchoose(frame.accepted, vload(shared.radii) * inverse, vsplat(0))
        add_interior_nodes(1, tile, slot, get_merged_moments(tile), &frame)
    finish_moments(tile, slot)


cdef void plan_shared_nodes(Job* job) noexcept nogil:
    """Replace the callbacks of `plan_dense_moments`, if the job's tiles can share nodes."""
    cdef const MomentTable* table = <MomentTable*>job.node_moments
    cdef Reduction* reduction = &job.reduction
    if table and job.layout.dim == 1 and job.n_queries >= MIN_SHARING_QUERIES:
        reduction.start, reduction.finish = start_shared, finish_shared
        reduction.summarise = summarise_shared
        reduction.scratch_bytes = 8 * FANOUT * job.weights.n_columns * (table.order + 1)
        reduction.scratch_bytes += sizeof(SharedNodes)
