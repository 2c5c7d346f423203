# Spreads weighted points on the grid.
#
# Tensor 0 holds a cell's moments. Tensor l collects the cells that differ only on the first l
# axes, which it holds as grid nodes, so they share its contraction. The last one is the window.
# Tasks fill their own windows, which are merged in task order, whatever the size of a wave.

cdef struct Spreading:
    Pass plan
    const double* weights  # NULL for unit weights
    const double* matrix  # [term][node]
    Py_ssize_t batch_size
    Py_ssize_t first_task  # of the current wave
    Py_ssize_t task_count
    double* windows


cdef inline void store_powers(double* out, double x, int term_count) noexcept nogil:
    """Store 1, x, x^2, ..."""
    cdef vec one = vsplat(1), factor = vsplat(x), powers = vchoose(0xaa, factor, one)
    cdef int term
    factor *= factor
    if LANES > 2:
        powers *= vchoose(0xcc, factor, one)
        factor *= factor
    if LANES > 4:
        powers *= vchoose(0xf0, factor, one)
        factor *= factor
    for term from 0 <= term < term_count by LANES:
        vstore(out + term, powers)
        powers *= factor


cdef inline void add_weighted_powers(const double* weights, const double* offsets, Py_ssize_t count,
                                     double* moments, int term_count) noexcept nogil:
    cdef double powers[MAX_TERM_COUNT]
    cdef vec totals[MAX_TERM_COUNT]
    cdef Py_ssize_t point
    cdef int part
    for part in range(term_count // LANES):
        totals[part] = vsplat(0)
    for point in range(count):
        store_powers(powers, offsets[point], term_count)
        for part in range(term_count // LANES):
            totals[part] += vsplat(weights[point]) * vload(powers + part * LANES)
    for part in range(term_count // LANES):
        vstore(moments + part * LANES, vload(moments + part * LANES) + totals[part])


cdef inline void add_moments(const Spreading* spreading, const int32_t* order, Py_ssize_t count,
                             const double* offsets, double* moments, double* scratch,
                             int term_count) noexcept nogil:
    """Add the sum over a batch of weight * outer product of the powers on each axis."""
    cdef int dim = spreading.plan.binning.dim, axis, term
    cdef Py_ssize_t row_size = spreading.plan.tensor_sizes[0] // term_count, size = 1, point, i
    cdef const double* weights = spreading.weights
    cdef double* powers = scratch  # [point][term]
    cdef double* products = scratch + MAX_BATCH_SIZE * term_count  # [point][row_size]
    cdef double* row
    cdef vec factor
    for point in range(count):
        if weights:
            prefetch(weights + order[point + PREFETCH_DISTANCE])
        products[point * row_size] = weights[order[point]] if weights else 1
    if dim == 1:
        add_weighted_powers(products, offsets, count, moments, term_count)
        return
    for axis in range(dim):
        for point in range(count):
            store_powers(powers + point * term_count, offsets[axis * MAX_BATCH_SIZE + point],
                         term_count)
        if axis == dim - 1:
            break
        for point in range(count):
            row = products + point * row_size
            for i in range(size - 1, -1, -1):
                factor = vsplat(row[i])
                for term from 0 <= term < term_count by LANES:
                    vstore(row + i * term_count + term,
                           factor * vload(powers + point * term_count + term))
        size *= term_count
    add_contraction(moments, term_count, products, row_size, powers, count, term_count)


cdef void fill_window(const Spreading* spreading, Py_ssize_t index, void* scratch) noexcept nogil:
    cdef const Pass* plan = &spreading.plan
    cdef const Binning* binning = plan.binning
    cdef const BlockTask* task = plan.tasks + spreading.first_task + index
    cdef Py_ssize_t position = task.start, stop = task.stop, cell_stop, count, next_code
    cdef Py_ssize_t code = find_cell(binning, task.first_code, position)
    cdef int dim = binning.dim, level
    cdef double* tensors[MAX_DIM + 1]
    cdef double* offsets = partition_scratch(plan, dim, <double*>scratch, tensors)
    cdef double* batch = offsets + MAX_DIM * MAX_BATCH_SIZE
    tensors[dim] = spreading.windows + index * plan.tensor_sizes[dim]
    for level in range(dim + 1):
        memset(tensors[level], 0, 8 * plan.tensor_sizes[level])
    while position < stop and not atomic_read(&plan.is_cancelled):
        cell_stop = min(stop, binning.cell_starts[code + 1])
        while position < cell_stop:
            count = min(spreading.batch_size, cell_stop - position)
            load_offsets(binning, task.slot, code, position, count, offsets)
            if plan.term_count == 8:
                add_moments(spreading, binning.order + position, count, offsets, tensors[0], batch,
                            8)
            else:
                add_moments(spreading, binning.order + position, count, offsets, tensors[0], batch,
                            16)
            position += count
        next_code = find_cell(binning, code, position) if position < stop else -1
        for level in range(dim):
            if (code ^ next_code) >> binning.axis_shifts[level] == 0:
                break
            add_contraction(
                tensors[level + 1] + get_cell_coordinate(binning, code, level) * plan.cell_step,
                plan.tiling.window_side, tensors[level],
                plan.tensor_sizes[level] // plan.term_count, spreading.matrix, plan.term_count,
                plan.node_count)
            memset(tensors[level], 0, 8 * plan.tensor_sizes[level])
        code = next_code


cdef void spread_task(void* context, Py_ssize_t item, void* scratch) noexcept nogil:
    cdef const Spreading* spreading = <Spreading*>context
    cdef Py_ssize_t step = spreading.plan.tasks_per_item, index
    for index in range(item * step, min((item + 1) * step, spreading.task_count)):
        fill_window(spreading, index, scratch)


cdef void merge_task(void* context, Py_ssize_t item, void* scratch) noexcept nogil:
    """Add a wave's windows to slice `item` of every tile."""
    cdef const Spreading* spreading = <Spreading*>context
    cdef const Pass* plan = &spreading.plan
    cdef Py_ssize_t task
    for task in range(spreading.task_count):
        transfer_window(
            &plan.tiling, spreading.windows + task * plan.tensor_sizes[plan.binning.dim], True, 0,
            plan.tasks[spreading.first_task + task].slot, 0, item, 1 << plan.tiling.side_bits)


def spread(Cells sources, const double[::1] weights, scheme, const double[:, ::1] matrix,
           Py_ssize_t grid_size, const int32_t[:, ::1] tile_indices, int n_threads):
    """Return the tiles, flat. `matrix` maps a cell's moments to its nodes."""
    cdef double[::1] padded = np.zeros(grid_size + CACHE_LINE // 8)
    cdef Py_ssize_t first = <double*>aligned(&padded[0]) - &padded[0]
    tiles = padded.base[first:first + grid_size]
    cdef Spreading spreading
    cdef Pass* plan = &spreading.plan
    tasks = plan_pass(plan, sources, scheme, tiles, tile_indices)
    cdef int dim = plan.binning.dim
    cdef Py_ssize_t window_size = plan.tensor_sizes[dim], task_count = len(tasks)
    cdef Py_ssize_t row_size = plan.tensor_sizes[0] // plan.term_count
    cdef Py_ssize_t wave_size = min(task_count, max(n_threads, WAVE_BYTES // (8 * window_size)))
    windows = allocate(8 * wave_size * window_size, &spreading.windows)
    spreading.weights = NULL
    if weights is not None:
        spreading.weights = &weights[0]
    spreading.matrix = &matrix[0, 0]
    spreading.batch_size = min(max(BATCH_VALUE_COUNT // row_size, 16), MAX_BATCH_SIZE)
    cdef Py_ssize_t scratch_size = (sum_tensor_sizes(plan, dim) + spreading.batch_size * row_size
                                    + (MAX_DIM + plan.term_count) * MAX_BATCH_SIZE)
    for first_task in range(0, task_count, wave_size):
        spreading.first_task = first_task
        spreading.task_count = min(wave_size, task_count - first_task)
        run_parallel(spread_task, &spreading, ceil_div(spreading.task_count, plan.tasks_per_item),
                     n_threads, 8 * scratch_size, get_cancellation_flag(plan))
        run_parallel(merge_task, &spreading, 1 << plan.tiling.side_bits if dim > 1 else 1,
                     threads_for(spreading.task_count * window_size / 64, n_threads), 0)
    del windows
    return tiles
