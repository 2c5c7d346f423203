# Builds the geometry: orders the points, and bounds each node by a box and a ball.

cdef struct GeometryBuild:
    Layout* layout
    const double* points
    int level


cdef inline Py_ssize_t count_task_groups(Py_ssize_t width) noexcept nogil:
    return max(1, TASK_VALUES // (FANOUT * LEAF_SIZE * width))


cdef inline void gather_rows(const int64_t* order, const double* rows, Py_ssize_t width,
                             double* target) noexcept nogil:
    cdef Py_ssize_t lane, column
    cdef const double* row
    for lane in range(LEAF_SIZE):
        row = rows + order[lane + PREFETCH_ROWS] * width
        prefetch(row)
        if width > 2:
            prefetch(row + width - 1)
        if width > 9:
            prefetch(row + 8)
        row = rows + order[lane] * width
        for column in range(width):
            target[column * LEAF_SIZE + lane] = row[column]


cdef void gather_leaf(const Layout* layout, Py_ssize_t leaf, const double* rows, Py_ssize_t width,
                      double scale, double* target) noexcept nogil:
    """Copy a leaf's rows, transposed. The last point is repeated to fill the last leaf."""
    cdef const int64_t* order = layout.order + leaf * LEAF_SIZE
    cdef int64_t padded[LEAF_SIZE + PREFETCH_ROWS]
    cdef Py_ssize_t remaining = layout.n_points - leaf * LEAF_SIZE, at
    if remaining < LEAF_SIZE + PREFETCH_ROWS:
        for at in range(LEAF_SIZE + PREFETCH_ROWS):
            padded[at] = order[min(at, remaining - 1)]
        order = padded
    if width == 1:
        gather_rows(order, rows, 1, target)
    elif width == 2:
        gather_rows(order, rows, 2, target)
    elif width == 3:
        gather_rows(order, rows, 3, target)
    else:
        gather_rows(order, rows, width, target)
    if scale != 1:
        for at in range(width * LEAF_SIZE):
            target[at] *= scale


cdef object copy_rows(const int64_t[::1] positions, const double* leaves, Py_ssize_t width,
                      Py_ssize_t leaf_stride, double scale):
    """Undo gather_leaf, for these positions."""
    rows = np.empty((positions.shape[0], width))
    cdef double[:, ::1] view = rows
    cdef Py_ssize_t i, column
    for i in range(positions.shape[0]):
        if i % TASK_ROWS == 0:
            PyErr_CheckSignals()
        for column in range(width):
            view[i, column] = leaves[positions[i] // LEAF_SIZE * leaf_stride + column * LEAF_SIZE
                                     + positions[i] % LEAF_SIZE] / scale
    return rows


cdef void bound_leaf(const double* points, Py_ssize_t dim, Group group, int slot) noexcept nogil:
    cdef vec squares[LEAF_VECTORS]
    cdef vec low, high, total, v
    cdef Py_ssize_t d, at
    cdef int part
    for part in range(LEAF_VECTORS):
        squares[part] = vsplat(0)
    for d in range(dim):
        low = high = total = vload(points)
        for part in range(1, LEAF_VECTORS):
            v = vload(points + part * LANES)
            low, high, total = vmin(low, v), vmax(high, v), total + v
        at = d * FANOUT + slot
        group.low[at], group.high[at] = vleast(low), vgreatest(high)
        # Clamped, so that equal points get their own coordinates as the centre, and radius 0.
        group.centre[at] = min(max(vtotal(total) / LEAF_SIZE, group.low[at]), group.high[at])
        for part in range(LEAF_VECTORS):
            v = vload(points + part * LANES) - vsplat(group.centre[at])
            squares[part] += v * v
        points += LEAF_SIZE
    for part in range(1, LEAF_VECTORS):
        squares[0] = vmax(squares[0], squares[part])
    group.radius[slot] = sqrt(vgreatest(squares[0]))


cdef void bound_parent(Group children, Py_ssize_t dim, Group group, int slot) noexcept nogil:
    cdef double squares[FANOUT]
    cdef double low, high, centre, corner = 0, radius = 0
    cdef Py_ssize_t d, row
    cdef int child
    memset(squares, 0, sizeof(squares))
    for d in range(dim):
        low, high, centre, row = INFINITY, -INFINITY, 0, d * FANOUT
        for child in range(children.size):
            low, high = min(low, children.low[row + child]), max(high, children.high[row + child])
            centre += children.centre[row + child]
        centre = min(max(centre / children.size, low), high)
        group.low[row + slot], group.high[row + slot] = low, high
        group.centre[row + slot] = centre
        corner += max(high - centre, centre - low) ** 2
        for child in range(FANOUT):
            squares[child] += (children.centre[row + child] - centre) ** 2
    for child in range(children.size):
        radius = max(radius, sqrt(squares[child]) + children.radius[child])
    group.radius[slot] = min(radius, sqrt(corner))


cdef void run_build_task(void* context, Py_ssize_t item, void* scratch) noexcept nogil:
    cdef GeometryBuild* build = <GeometryBuild*>context
    cdef Layout* layout = build.layout
    cdef Py_ssize_t dim = layout.dim, step = count_task_groups(dim), index, node
    cdef Group group
    cdef int slot
    for index in range(item * step, min((item + 1) * step, count_groups(layout, build.level))):
        group, node = get_group(layout, build.level, index), index * FANOUT
        if group.size < FANOUT:
            memset(group.low, 0, 8 * (3 * dim + 1) * FANOUT)
        if build.level == 0:
            for slot in range(group.size):
                gather_leaf(layout, node + slot, build.points, dim, layout.scale,
                            get_leaf(layout, node + slot))
            for slot in range(group.size):
                bound_leaf(get_leaf(layout, node + slot), dim, group, slot)
        else:
            for slot in range(group.size):
                bound_parent(get_group(layout, build.level - 1, node + slot), dim, group, slot)


def wrap_points(const double[:, ::1] points not None, const double[::1] periods not None):
    """Return a copy of the points, each coordinate replaced by its image nearest to 0."""
    wrapped = np.empty((points.shape[0], points.shape[1]))
    cdef double[:, ::1] view = wrapped
    cdef Py_ssize_t row, d
    for row in range(points.shape[0]):
        if row % TASK_ROWS == 0:
            PyErr_CheckSignals()
        for d in range(points.shape[1]):
            view[row, d] = wrap_coordinate(points[row, d], periods[d] / 2)
    return wrapped


cdef void find_node_minima(const Layout* layout, const double* values, double* minima) noexcept:
    """Store the minimum in each node of `values`, which are in the order of the points."""
    cdef Py_ssize_t count = layout.n_points, child_count = LEAF_SIZE, node, index
    cdef double minimum
    cdef int level
    for level in range(layout.top + 1):
        for node in range(count_groups(layout, level) * FANOUT):
            minimum = values[min(node * child_count, count - 1)]
            for index in range(node * child_count, min((node + 1) * child_count, count)):
                minimum = min(minimum, values[index])
            minima[node] = minimum
        values, count, child_count = minima, layout.n_nodes[level], FANOUT
        minima += count_groups(layout, level) * FANOUT


cdef object bound_point_bandwidths(Layout* layout, const double[::1] bandwidths):
    """Fill the layout's arrays for point bandwidths >= 1. Return the owner of their memory."""
    cdef Py_ssize_t n_values = layout.n_nodes[0] * LEAF_SIZE, index
    cdef Py_ssize_t n_nodes = layout.first_group[layout.top + 1] * FANOUT
    owner = allocate(8 * (n_values + 2 * n_nodes), &layout.point_factors)
    cdef double* values = layout.point_factors
    layout.node_factors, layout.min_point_bandwidths = (
        values + n_values, values + n_values + n_nodes)
    for index in range(layout.n_points):
        values[index] = bandwidths[layout.order[index]]
    for index in range(layout.n_points, n_values):
        values[index] = 1
    layout.max_point_bandwidth = find_max_magnitude(values, n_values)
    find_node_minima(layout, values, layout.min_point_bandwidths)
    for index in range(n_values):
        values[index] = 1 / (values[index] * values[index])
    find_node_minima(layout, values, layout.node_factors)
    return owner


cdef class Geometry:
    """The points, ordered and bounded. It is immutable.

    The points are ordered by the rows of `keys`, whose values are at most `magnitude`, or not at
    all if that is None. With `periods` they must be wrapped. `point_bandwidths` are at least 1, in
    multiples of `bandwidth_unit`.
    """

    def __cinit__(self, const double[:, ::1] points not None, const double[:, ::1] keys,
                  double magnitude, double scale, periods, point_bandwidths, double bandwidth_unit,
                  int n_threads):
        cdef Layout* layout = &self.layout
        cdef Py_ssize_t n = points.shape[0], dim = points.shape[1], position
        cdef GeometryBuild build
        cdef const double[::1] half_periods
        cdef int64_t* order = NULL
        cdef int level = 0
        layout.n_points, layout.dim, layout.ordered = n, dim, keys is not None
        layout.scale, layout.bandwidth_scale = scale, scale * bandwidth_unit
        layout.min_bandwidth = max(1 / MAX_VALUE / layout.bandwidth_scale, 5e-324)
        layout.max_bandwidth = MAX_VALUE / layout.bandwidth_scale
        layout.max_coordinate, layout.max_point_bandwidth = MAX_VALUE / scale, 1
        while True:
            layout.n_nodes[level] = ceil_div(n, get_node_capacity(level))
            layout.first_group[level + 1] = (
                layout.first_group[level] + ceil_div(layout.n_nodes[level], FANOUT))
            if layout.n_nodes[level] <= FANOUT:
                break
            level += 1
        layout.top = level

        cdef Py_ssize_t leaf_values = layout.n_nodes[0] * dim * LEAF_SIZE
        cdef Py_ssize_t bound_values = layout.first_group[level + 1] * (3 * dim + 1) * FANOUT
        # One block, in which the leaves overwrite the float32 keys that ordered them.
        memory = allocate(max(8 * (round_up(n, LEAF_SIZE) + leaf_values + bound_values),
                              count_ordering_bytes(n, keys.shape[1] if layout.ordered else 0)),
                          &order)
        self.arrays = [memory]
        if layout.ordered:
            order_in_space(keys, magnitude, LEAF_SIZE, order, n_threads)
        else:
            for position in range(n):
                order[position] = position
        layout.order, layout.leaves = order, <double*>(order + round_up(n, LEAF_SIZE))
        cdef const uint8_t[::1] block = memory
        self.order = np.frombuffer(memory, np.int64, n, <uint8_t*>order - &block[0])
        layout.bounds = layout.leaves + leaf_values

        build.layout, build.points = layout, &points[0, 0]
        for level in range(layout.top + 1):
            build.level = level
            run_parallel(run_build_task, &build, ceil_div(count_groups(layout, level),
                                                          count_task_groups(dim)), n_threads, 0)
        for position in range(n, round_up(n, LEAF_SIZE)):
            get_leaf(layout, position // LEAF_SIZE)[position % LEAF_SIZE] = sqrt(EXCLUDED_SQUARE)
        if periods is not None:
            half_periods = periods * scale / 2
            layout.half_periods = &half_periods[0]
            self.arrays.append(half_periods)
        if point_bandwidths is not None:
            self.arrays.append(bound_point_bandwidths(layout, point_bandwidths))

    def gather_points(self, const int64_t[::1] positions):
        """A copy of the points at these positions."""
        return copy_rows(positions, self.layout.leaves, self.layout.dim,
                         self.layout.dim * LEAF_SIZE, self.layout.scale)
