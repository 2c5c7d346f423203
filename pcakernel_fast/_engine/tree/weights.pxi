# The weights in the order of a geometry, and each node's moments of them.
#
# With z = (x - centre) / radius, a node stores sum w, sum w |z|^2 and sum w z for every column.
# Taken about the centre they lose no digits, and in units of the radius they cannot overflow. With
# point bandwidths b, these three are for the weights w / b^2, and sum w follows them.

# Beyond this ratio of point bandwidths, the moments of w / b^2 could underflow.
cdef double MAX_MOMENT_BANDWIDTH_RATIO = 1e10

cdef struct WeightsBuild:
    Weights* weights
    const double* rows  # NULL for unit weights
    double* task_totals  # [task][column]
    int level


cdef inline double compute_leaf_dot(const double* a, const vec* b) noexcept nogil:
    cdef vec total = vload(a) * b[0]
    cdef int part
    for part in range(1, LEAF_VECTORS):
        total += vload(a + part * LANES) * b[part]
    return vtotal(total)


cdef void compute_leaf_moments(const Weights* weights, Py_ssize_t leaf, Group group) noexcept nogil:
    cdef vec terms[3 + MAX_MOMENT_DIM][LEAF_VECTORS]
    cdef const double* points = get_leaf(weights.layout, leaf)
    cdef const double* values = get_leaf_weights(weights, leaf)
    cdef Py_ssize_t dim = weights.layout.dim, d, column, lane
    cdef int slot = leaf % FANOUT, part
    cdef vec z, inverse = vsplat(invert_radius(group.radius[slot]))
    cdef double* moments
    for part in range(LEAF_VECTORS):
        terms[0][part], terms[1][part] = vsplat(1), vsplat(0)
        for d in range(dim):
            z = vload(points + d * LEAF_SIZE + part * LANES)
            z = (z - vsplat(group.centre[d * FANOUT + slot])) * inverse
            terms[2 + d][part] = z
            terms[1][part] += z * z
        if weights.total_row:
            z = vload(weights.layout.point_factors + leaf * LEAF_SIZE + part * LANES)
            for d in range(2 + dim):
                terms[d][part] *= z
            terms[weights.total_row][part] = vsplat(1)
    for lane in range(weights.layout.n_points - leaf * LEAF_SIZE, LEAF_SIZE):
        for d in range(weights.n_moments):
            (<double*>terms[d])[lane] = 0
    for column in range(weights.n_columns):
        moments = get_moments(weights, 0, leaf // FANOUT, column) + slot
        for d in range(weights.n_moments):
            moments[d * FANOUT] = compute_leaf_dot(values + column * LEAF_SIZE, terms[d])


cdef void compute_parent_moments(const Weights* weights, int level, Py_ssize_t node,
                                 Group group) noexcept nogil:
    cdef Group children = get_group(weights.layout, level - 1, node)
    cdef Py_ssize_t dim = weights.layout.dim, d, column
    cdef int slot = node % FANOUT, child
    cdef double inverse = invert_radius(group.radius[slot]), ratio, shift, first
    cdef const double* inner
    cdef double* outer
    for column in range(weights.n_columns):
        outer = get_moments(weights, level, node // FANOUT, column) + slot
        for child in range(children.size):
            inner = get_moments(weights, level - 1, node, column) + child
            ratio = children.radius[child] * inverse
            outer[0] += inner[0]
            if weights.total_row:
                outer[weights.total_row * FANOUT] += inner[weights.total_row * FANOUT]
            outer[FANOUT] += inner[FANOUT] * ratio * ratio
            for d in range(dim):
                shift = (children.centre[d * FANOUT + child]
                         - group.centre[d * FANOUT + slot]) * inverse
                first = inner[(2 + d) * FANOUT] * ratio
                outer[FANOUT] += shift * (2 * first + shift * inner[0])
                outer[(2 + d) * FANOUT] += first + shift * inner[0]


cdef void gather_leaf_weights(const WeightsBuild* build, Py_ssize_t leaf,
                              double* abs_totals) noexcept nogil:
    cdef const Layout* layout = build.weights.layout
    cdef Py_ssize_t n_columns = build.weights.n_columns, column, lane
    cdef double* values = get_leaf_weights(build.weights, leaf)
    cdef vec total
    if build.rows == NULL:
        abs_totals[0] += min(LEAF_SIZE, layout.n_points - leaf * LEAF_SIZE)
        return
    gather_leaf(layout, leaf, build.rows, n_columns, 1, values)
    for column in range(n_columns):
        for lane in range(layout.n_points - leaf * LEAF_SIZE, LEAF_SIZE):
            values[column * LEAF_SIZE + lane] = 0
        total = vsplat(0)
        for lane in range(LEAF_VECTORS):
            total += vabs(vload(values + column * LEAF_SIZE + lane * LANES))
        abs_totals[column] += vtotal(total)


cdef void run_weights_task(void* context, Py_ssize_t item, void* scratch) noexcept nogil:
    cdef WeightsBuild* build = <WeightsBuild*>context
    cdef Weights* weights = build.weights
    cdef const Layout* layout = weights.layout
    cdef Py_ssize_t n_columns = weights.n_columns, step = count_task_groups(n_columns), index, node
    cdef int level = build.level
    cdef Group group
    memset(scratch, 0, 8 * n_columns)
    for index in range(item * step, min((item + 1) * step, count_groups(layout, level))):
        group = get_group(layout, level, index)
        if level == 0:
            for node in range(index * FANOUT, index * FANOUT + group.size):
                gather_leaf_weights(build, node, <double*>scratch)
        if weights.moments == NULL:
            continue
        memset(get_moments(weights, level, index, 0), 0, 8 * n_columns * weights.n_moments * FANOUT)
        for node in range(index * FANOUT, index * FANOUT + group.size):
            if level == 0:
                compute_leaf_moments(weights, node, group)
            else:
                compute_parent_moments(weights, level, node, group)
    if level == 0:
        memcpy(build.task_totals + item * n_columns, scratch, 8 * n_columns)


cdef class Tree:
    """A geometry with weights (ones, if None). It is immutable."""

    def __cinit__(self, Geometry geometry not None, const double[:, ::1] rows, int n_threads):
        cdef const Layout* layout = &geometry.layout
        cdef Weights* weights = &self.weights
        cdef Py_ssize_t n_columns = 1 if rows is None else rows.shape[1]
        weights.leaf_stride = 0 if rows is None else n_columns * LEAF_SIZE
        cdef Py_ssize_t n_values = max(layout.n_nodes[0] * weights.leaf_stride, LEAF_SIZE)
        cdef Py_ssize_t moment_values = 0
        cdef Py_ssize_t step = count_task_groups(n_columns)
        cdef WeightsBuild build
        cdef Py_ssize_t at
        cdef int level, lane
        self.geometry, self.cache = geometry, {}
        weights.layout, weights.n_columns = layout, n_columns
        weights.total_row = 2 + layout.dim if layout.point_factors else 0
        weights.n_moments = 2 + layout.dim + (layout.point_factors != NULL)
        if layout.ordered and layout.dim <= MAX_MOMENT_DIM:
            if layout.max_point_bandwidth <= MAX_MOMENT_BANDWIDTH_RATIO:
                moment_values = layout.first_group[layout.top + 1] * FANOUT
                moment_values *= n_columns * weights.n_moments
        self.memory = allocate(8 * (n_values + moment_values), &weights.values)
        weights.moments = weights.values + n_values if moment_values else NULL

        task_totals = np.empty((ceil_div(count_groups(layout, 0), step), n_columns))
        cdef double[:, ::1] task_totals_view = task_totals
        build.weights, build.task_totals = weights, &task_totals_view[0, 0]
        build.rows = NULL
        if rows is None:
            for lane in range(LEAF_SIZE):
                weights.values[lane] = 1
        else:
            build.rows = &rows[0, 0]
        for level in range(layout.top + 1 if moment_values else 1):
            build.level = level
            run_parallel(run_weights_task, &build, ceil_div(count_groups(layout, level), step),
                         n_threads, 8 * n_columns)
        weights.abs_totals = build.task_totals
        for at in range(n_columns, task_totals.size):
            weights.abs_totals[at % n_columns] += weights.abs_totals[at]
        self.abs_totals = task_totals[0]

    def make_capsule(self):
        return PyCapsule_New(&self.weights, NULL, NULL)

    def gather_weights(self, const int64_t[::1] positions):
        """A copy of the weights at these positions."""
        return copy_rows(positions, self.weights.values, self.weights.n_columns,
                         self.weights.leaf_stride, 1)
