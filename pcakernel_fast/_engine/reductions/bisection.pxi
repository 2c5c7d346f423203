# Radii in one dimension, by bisection on the sorted coordinates: O(log n) a query for any k.

cdef struct SortedPoints:
    const double* coordinates  # ascending, in the tree's scale
    Py_ssize_t k


cdef void skip_traversal(Tile* tile, int slot) noexcept nogil:
    set_cutoff(&tile.queries[slot], -1)


cdef inline double find_next_square(const double* coordinates, Py_ssize_t step, Py_ssize_t count,
                                    double query, double limit) noexcept nogil:
    """The first squared distance above `limit` among `count` points that recede from `query`."""
    cdef Py_ssize_t low = 0, high = count, middle = 0
    # The first probe is at 0, which ends the search unless there are ties.
    while low < high:
        if (coordinates[middle * step] - query) ** 2 > limit:
            high = middle
        else:
            low = middle + 1
        middle = (low + high) // 2
    return (coordinates[low * step] - query) ** 2 if low < count else EXCLUDED_SQUARE


cdef Py_ssize_t find_window(const SortedPoints* points, double query, Py_ssize_t first,
                            Py_ssize_t last) noexcept nogil:
    """The index, from `first` to `last`, at which the k nearest points start.

    They are consecutive, and follow each point that is farther than the one k positions later.
    """
    cdef const double* x = points.coordinates - 1
    cdef Py_ssize_t count = last - first + 1, half
    while count > 1:
        half = count >> 1
        first += half & -<Py_ssize_t>(query - x[first + half] > x[first + half + points.k] - query)
        count -= half
    return first


cdef void bound_windows(const Tile* tile, Py_ssize_t* bounds) noexcept nogil:
    """Store the windows of the tile's outermost queries, between which all its others lie."""
    cdef const SortedPoints* points = <SortedPoints*>tile.job.reduction.settings
    cdef Py_ssize_t last = tile.job.layout.n_points - points.k
    cdef double low = INFINITY, high = -INFINITY
    cdef int slot
    for slot in range(tile.n_queries):
        low, high = min(low, tile.coordinates[slot]), max(high, tile.coordinates[slot])
    bounds[0], bounds[1] = find_window(points, low, 0, last), find_window(points, high, 0, last)


cdef void bisect_radius(Tile* tile, int slot) noexcept nogil:
    cdef const SortedPoints* points = <SortedPoints*>tile.job.reduction.settings
    cdef const double* x = points.coordinates
    cdef Py_ssize_t* bounds = <Py_ssize_t*>tile.scratch
    cdef Py_ssize_t k = points.k, n = tile.job.layout.n_points
    cdef double query = tile.coordinates[slot]
    if slot == 0:
        bound_windows(tile, bounds)
    cdef Py_ssize_t first = find_window(points, query, bounds[0], bounds[1])
    cdef double kth_square = max((x[first] - query) ** 2, (x[first + k - 1] - query) ** 2)
    cdef double limit = kth_square * TIE_FACTOR
    cdef double left = find_next_square(x + first - 1, -1, first, query, limit)
    cdef double right = find_next_square(x + first + k, 1, n - first - k, query, limit)
    tile.job.out[tile.queries[slot].row] = compute_radius(tile.job, kth_square, min(left, right))
