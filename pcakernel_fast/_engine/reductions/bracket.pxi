# Radii for many neighbours, from a bracket that probably contains each k-th squared distance.
#
# Points below the bracket are only counted, so one selection among the few inside it suffices. The
# result is that of nearest.pxi, or 0 if the bracket turns out not to determine it.

cdef struct BracketSettings:
    const double* brackets  # [row][low, high]
    Py_ssize_t k
    Py_ssize_t capacity

cdef struct BracketState:
    Py_ssize_t count  # the length of the list that follows this struct: see packing.pxd
    Py_ssize_t n_below
    double low


cdef void finish_bracket_estimate(Tile* tile, int slot) noexcept nogil:
    """End a search on a sample of the points with its squared distances at two ranks."""
    cdef const NearestSettings* nearest = <NearestSettings*>tile.job.reduction.settings
    cdef double* bracket = tile.job.out + 2 * tile.queries[slot].row
    cdef Candidates* candidates = <Candidates*>get_state(tile, slot)
    cdef double* scratch = <double*>tile.scratch
    cdef int64_t smaller = 0
    cdef int side
    for side in range(2):
        bracket[side] = MAX_SQUARE
        if candidates.count >= nearest.k:
            bracket[side] = select_rank(candidates.squares, candidates.count,
                                        (nearest.k if side else nearest.low_rank) - 1, scratch,
                                        scratch + nearest.capacity, &smaller)


cdef void start_bracket(Tile* tile, int slot) noexcept nogil:
    cdef const BracketSettings* settings = <BracketSettings*>tile.job.reduction.settings
    cdef const double* bracket = settings.brackets + 2 * tile.queries[slot].row
    (<BracketState*>get_state(tile, slot))[0] = BracketState(0, 0, bracket[0])
    set_cutoff(&tile.queries[slot], bracket[1])


cdef void count_nodes_below(Tile* tile, int level, Py_ssize_t index, uint64_t active,
                            uint8_t* hits) noexcept nogil:
    """Count the full nodes whose farthest corner is below the bracket."""
    cdef const Layout* layout = tile.job.layout
    cdef Group group = get_group(layout, level, index)
    cdef Py_ssize_t capacity = get_node_capacity(level), d
    cdef unsigned accepted, full = (1 << min(layout.n_points // capacity - index * FANOUT,
                                             FANOUT)) - 1
    cdef BracketState* state
    cdef vec query, gap, corner
    cdef int slot, at
    while active:
        active = pop_slots(active, 1, &slot)
        state, accepted = <BracketState*>get_state(tile, slot), 0
        for at from 0 <= at < FANOUT by LANES:
            corner = vsplat(0)
            for d in range(layout.dim):
                query = vsplat(tile.coordinates[slot * layout.dim + d])
                gap = vmax(query - vload(group.low + d * FANOUT + at),
                           vload(group.high + d * FANOUT + at) - query)
                corner = vfma(gap, gap, corner)
            accepted |= vlt(corner, vsplat(state.low)) << at
        accepted = clear_excluded_node(&tile.queries[slot], level, index,
                                       accepted & full & hits[slot])
        hits[slot] ^= accepted
        state.n_below += count_bits(accepted) * capacity
        tile.work.summarised += count_bits(accepted)


cdef void collect_bracket_leaf(Tile* tile, Py_ssize_t leaf, uint64_t active) noexcept nogil:
    cdef Py_ssize_t capacity = (<BracketSettings*>tile.job.reduction.settings).capacity, count
    cdef BracketState* state
    cdef vec squares, low, high
    cdef double* kept
    cdef unsigned below, inside
    cdef int i, slot, at, n_below
    stage_leaf(tile, leaf, active)
    for i in range(tile.n_staged):
        slot = tile.slots[i]
        state, kept = <BracketState*>get_state(tile, slot), get_lists(tile, slot)
        low, high = vsplat(state.low), vsplat(tile.queries[slot].cutoff_square)
        count, n_below = state.count, 0
        for at from 0 <= at < LEAF_SIZE by LANES:
            squares = vload(tile.squares[i] + at)
            below = vlt(squares, low)
            inside = vle(squares, high) & ~below
            vpack(kept + count, squares, inside)
            count, n_below = count + count_bits(inside), n_below + count_bits(below)
        state.count, state.n_below = count, state.n_below + n_below
        if count > capacity - LEAF_SIZE - FEW:
            state.count = 0
            set_cutoff(&tile.queries[slot], -1)


cdef void finish_bracket(Tile* tile, int slot) noexcept nogil:
    cdef const BracketSettings* settings = <BracketSettings*>tile.job.reduction.settings
    cdef const BracketState* state = <BracketState*>get_state(tile, slot)
    cdef double* out = tile.job.out + tile.queries[slot].row
    cdef double* squares = get_lists(tile, slot)
    cdef double* scratch = <double*>tile.scratch
    cdef Py_ssize_t rank = settings.k - 1 - state.n_below, at
    cdef int64_t smaller = 0
    cdef vec values, next_square = vsplat(EXCLUDED_SQUARE)
    out[0] = 0
    if not 0 <= rank < state.count:
        return
    cdef double kth_square = select_rank(squares, state.count, rank, scratch,
                                         scratch + settings.capacity, &smaller)
    vstore(squares + state.count, vsplat(EXCLUDED_SQUARE))
    for at from 0 <= at < state.count by LANES:
        values = vload(squares + at)
        values = vchoose(vlt(vsplat(kth_square * TIE_FACTOR), values), values,
                         vsplat(EXCLUDED_SQUARE))
        next_square = vmin(next_square, values)
    if vleast(next_square) < MAX_SQUARE:
        out[0] = compute_radius(tile.job, kth_square, vleast(next_square))
