# The k nearest points, by a search with a decreasing cutoff.
#
# A query collects the points within its cutoff. Periodically it keeps the k nearest and lowers its
# cutoff: to below the k-th distance for lists, and to below the next larger distance for radii.

# Squared distances within this factor are tied: rounding alone may have separated them.
cdef double TIE_FACTOR = 1 + 2e-11

cdef struct NearestSettings:
    Py_ssize_t k
    Py_ssize_t low_rank  # for finish_bracket_estimate
    Py_ssize_t limit  # a query selects when it has more candidates
    Py_ssize_t capacity
    int64_t* indices  # NULL for radii

cdef struct Candidates:
    Py_ssize_t count
    double next_square  # the smallest squared distance seen that is larger than the k-th
    double* squares
    int64_t* positions  # NULL for radii


cdef void start_nearest(Tile* tile, int slot) noexcept nogil:
    cdef const NearestSettings* nearest = <NearestSettings*>tile.job.reduction.settings
    cdef Candidates* candidates = <Candidates*>get_state(tile, slot)
    candidates.count, candidates.next_square = 0, EXCLUDED_SQUARE
    candidates.squares = <double*>(<char*>candidates + CACHE_LINE)
    candidates.positions = (
        <int64_t*>candidates.squares + nearest.capacity if nearest.indices else NULL)


cdef void keep_nearest(Tile* tile, int slot, Py_ssize_t k) noexcept nogil:
    cdef const NearestSettings* nearest = <NearestSettings*>tile.job.reduction.settings
    cdef Candidates* candidates = <Candidates*>get_state(tile, slot)
    cdef double* scratch = <double*>tile.scratch
    cdef int64_t smaller = 0
    cdef double kth = select_rank(candidates.squares, candidates.count, k - 1, scratch,
                                  scratch + nearest.capacity, &smaller)
    cdef vec v, positions, next_square = vsplat(candidates.next_square)
    cdef Py_ssize_t n_kept = 0, n_tied = 0, at
    cdef unsigned valid, bits, tied
    for at from 0 <= at < candidates.count by LANES:
        v, valid = vload(candidates.squares + at), mask_first_lanes(candidates.count - at)
        bits = vlt(v, vsplat(kth)) & valid
        vpack(candidates.squares + n_kept, v, bits)
        if candidates.positions:
            positions, tied = vload(candidates.positions + at), veq(v, vsplat(kth)) & valid
            vpack(candidates.positions + n_kept, positions, bits)
            vpack(scratch + n_tied, positions, tied)
            n_tied += count_bits(tied)
        else:
            next_square = vmin(next_square,
                               vchoose(vlt(vsplat(kth * TIE_FACTOR), v) & valid, v, next_square))
        n_kept += count_bits(bits)
    for at in range(n_kept, k):
        candidates.squares[at] = kth
        if candidates.positions:
            memcpy(candidates.positions + at, scratch + at - n_kept, 8)
    candidates.count, candidates.next_square = k, vleast(next_square)
    tile.queries[slot].kth_square = kth
    cdef double limit = kth if candidates.positions else min(candidates.next_square, MAX_SQUARE)
    set_cutoff(&tile.queries[slot], get_previous_square(limit))


cdef inline double get_previous_square(double square) noexcept nogil:
    return square * (1 - DBL_EPSILON / 2) if square > 0 else -1


cdef void tighten_nearest(Tile* tile, int slot) noexcept nogil:
    cdef Py_ssize_t k = (<NearestSettings*>tile.job.reduction.settings).k
    cdef Py_ssize_t count = (<Candidates*>get_state(tile, slot)).count
    # A few new candidates would hardly move the k-th.
    if count > k + (k // 2 if tile.queries[slot].kth_square >= 0 else 0):
        keep_nearest(tile, slot, k)


cdef void collect_leaf_candidates(Tile* tile, Py_ssize_t leaf, uint64_t active) noexcept nogil:
    cdef const NearestSettings* nearest = <NearestSettings*>tile.job.reduction.settings
    cdef Candidates* candidates
    cdef int i, slot
    stage_leaf(tile, leaf, active)
    for i in range(tile.n_staged):
        slot = tile.slots[i]
        candidates = <Candidates*>get_state(tile, slot)
        candidates.count = append_within(tile.squares[i], tile.queries[slot].cutoff_square,
                                         leaf * LEAF_SIZE, candidates.squares, candidates.positions,
                                         candidates.count)
        if candidates.count > nearest.limit:
            keep_nearest(tile, slot, nearest.k)


cdef inline double compute_radius(const Job* job, double kth_square,
                                  double next_square) noexcept nogil:
    """The bandwidth midway from the k-th distance to the next larger one, if there is one."""
    cdef double scale = job.layout.bandwidth_scale
    if next_square < EXCLUDED_SQUARE:
        return (sqrt(kth_square) + sqrt(next_square)) / 2 / scale
    return 2 * sqrt(kth_square) / scale if kth_square > 0 else 1


cdef void finish_radius(Tile* tile, int slot) noexcept nogil:
    cdef const NearestSettings* nearest = <NearestSettings*>tile.job.reduction.settings
    cdef Candidates* candidates = <Candidates*>get_state(tile, slot)
    cdef const Query* query = &tile.queries[slot]
    if candidates.count:
        keep_nearest(tile, slot, min(nearest.k, candidates.count))
    tile.job.out[query.row] = compute_radius(tile.job, query.kth_square, candidates.next_square)


cdef void finish_lists(Tile* tile, int slot) noexcept nogil:
    cdef const NearestSettings* nearest = <NearestSettings*>tile.job.reduction.settings
    cdef Candidates* candidates = <Candidates*>get_state(tile, slot)
    cdef double* squares = tile.job.out + tile.queries[slot].row * nearest.k
    cdef int64_t* indices = nearest.indices + tile.queries[slot].row * nearest.k
    cdef Py_ssize_t at
    if candidates.count > nearest.k:
        keep_nearest(tile, slot, nearest.k)
    if candidates.count:
        sort_pairs(candidates.squares, candidates.positions, candidates.count, squares, indices,
                   <int32_t*>tile.scratch)
    for at in range(candidates.count):
        indices[at] = tile.job.layout.order[indices[at]]
    for at in range(candidates.count, nearest.k):
        squares[at], indices[at] = INFINITY, -1


cdef void plan_nearest(Job* job, NearestSettings* nearest, Py_ssize_t k,
                       int64_t* indices) noexcept nogil:
    cdef Reduction* reduction = &job.reduction
    nearest.k, nearest.limit, nearest.indices = k, 2 * k + 16, indices
    nearest.capacity = round_up(nearest.limit + LEAF_SIZE + FEW, FEW)
    job.bandwidths, job.bandwidth_per_query = NULL, False
    reduction.start, reduction.visit = start_nearest, collect_leaf_candidates
    reduction.finish = finish_lists if indices else finish_radius
    reduction.tighten, reduction.settings = tighten_nearest, nearest
    reduction.tightens_in_visit, reduction.ordered_visit_limit = True, 4 * k
    reduction.state_bytes = CACHE_LINE + 8 * nearest.capacity * (2 if indices else 1)
    reduction.pair_work = (1000 if indices else 200) * k // job.layout.n_points
    reduction.scratch_bytes = 16 * nearest.capacity
