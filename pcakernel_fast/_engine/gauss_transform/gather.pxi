# Evaluates the grid at the queries: the transpose of spreading.
#
# A block's window is contracted one axis at a time, down to the polynomial of each occupied cell.

cdef enum:
    # Independent Horner chains: enough to hide the latency of a multiply-add.
    CHAIN_COUNT = 8

cdef struct Gathering:
    Pass plan
    const double* matrices  # [axis][node][term]
    double* out
    Py_ssize_t out_stride


cdef inline void evaluate_first_axis(const double* coefficients, Py_ssize_t row_size, vec x,
                                     double* out, int term_count, int chain_count) noexcept nogil:
    """Store the vector sum over k of coefficients[k][i] x^k, for each i < row_size."""
    cdef vec totals[CHAIN_COUNT]
    cdef Py_ssize_t first
    cdef int term, chain
    for first from 0 <= first < row_size by chain_count:
        for chain in range(chain_count):
            totals[chain] = vsplat(coefficients[(term_count - 1) * row_size + first + chain])
        for term in range(term_count - 2, -1, -1):
            for chain in range(chain_count):
                totals[chain] = vfma(
                    totals[chain], x, vsplat(coefficients[term * row_size + first + chain]))
        for chain in range(chain_count):
            vstore(out + (first + chain) * LANES, totals[chain])


cdef inline void evaluate_batch(const Pass* plan, const double* coefficients, Py_ssize_t count,
                                const double* offsets, double* values,
                                int term_count) noexcept nogil:
    """Store the values of the cell's polynomial. Scratch follows `values`."""
    cdef double* rows = values + MAX_BATCH_SIZE
    cdef Py_ssize_t first, row_size, i
    cdef int dim = plan.binning.dim, axis, term
    cdef vec x, total
    for first from 0 <= first < count by LANES:
        x, row_size = vload(offsets + first), plan.tensor_sizes[0] // term_count
        if dim == 1:
            evaluate_first_axis(coefficients, 1, x, values + first, term_count, 1)
            continue
        evaluate_first_axis(coefficients, row_size, x, rows, term_count, CHAIN_COUNT)
        for axis in range(1, dim):
            x, row_size = vload(offsets + axis * MAX_BATCH_SIZE + first), row_size // term_count
            for i in range(row_size):
                total = vload(rows + ((term_count - 1) * row_size + i) * LANES)
                for term in range(term_count - 2, -1, -1):
                    total = vfma(total, x, vload(rows + (term * row_size + i) * LANES))
                vstore(rows + i * LANES, total)
        vstore(values + first, vload(rows))


cdef void evaluate_window(const Gathering* gathering, const BlockTask* task,
                          void* scratch) noexcept nogil:
    cdef const Pass* plan = &gathering.plan
    cdef const Binning* binning = plan.binning
    cdef Py_ssize_t position = task.start, stop = task.stop, code = task.first_code
    cdef Py_ssize_t previous_code = -1, stride = gathering.out_stride, count, row_count, i
    cdef int dim = binning.dim, axis, level
    cdef const int32_t* order
    cdef double* out = gathering.out
    cdef double* tensors[MAX_DIM + 1]
    cdef double* offsets = partition_scratch(plan, dim + 1, <double*>scratch, tensors)
    cdef double* values = offsets + MAX_DIM * MAX_BATCH_SIZE
    # The unused lanes of a batch keep earlier offsets, which must not be subnormal or NaN.
    memset(offsets, 0, 8 * dim * MAX_BATCH_SIZE)
    load_window(&plan.tiling, task.slot, tensors[dim])
    while position < stop and not atomic_read(&plan.is_cancelled):
        code = find_cell(binning, code, position)
        for axis in range(dim):
            if (code ^ previous_code) >> binning.axis_shifts[axis] == 0:
                continue
            level = dim - 1 - axis
            row_count = plan.tensor_sizes[level] // plan.term_count
            memset(tensors[level], 0, 8 * plan.tensor_sizes[level])
            add_contraction(
                tensors[level], plan.term_count,
                tensors[level + 1]
                + get_cell_coordinate(binning, code, axis) * plan.cell_step * row_count,
                row_count, gathering.matrices + axis * plan.node_count * plan.term_count,
                plan.node_count, plan.term_count)
        order = binning.order + position
        count = min(MAX_BATCH_SIZE, min(stop, binning.cell_starts[code + 1]) - position)
        load_offsets(binning, task.slot, code, position, count, offsets)
        for i in range(count):
            prefetch_to_write(out + order[i] * stride, 1)
        if plan.term_count == 8:
            evaluate_batch(plan, tensors[0], count, offsets, values, 8)
        else:
            evaluate_batch(plan, tensors[0], count, offsets, values, 16)
        for i in range(count):
            out[order[i] * stride] += values[i]
        position, previous_code = position + count, code


cdef void gather_task(void* context, Py_ssize_t item, void* scratch) noexcept nogil:
    cdef const Gathering* gathering = <Gathering*>context
    cdef Py_ssize_t step = gathering.plan.tasks_per_item, index
    for index in range(item * step, min((item + 1) * step, gathering.plan.task_count)):
        evaluate_window(gathering, gathering.plan.tasks + index, scratch)


def gather(Cells queries, scheme, const double[:, :, ::1] matrices, double[::1] tiles,
           const int32_t[:, ::1] tile_indices, double[:] out, int n_threads):
    """Add the grid's value at each sorted query to `out`. `matrices` map nodes to terms."""
    cdef Gathering gathering
    cdef Pass* plan = &gathering.plan
    tasks = plan_pass(plan, queries, scheme, tiles, tile_indices)
    gathering.matrices, gathering.out = &matrices[0, 0, 0], &out[0]
    gathering.out_stride = out.strides[0] // 8
    cdef Py_ssize_t scratch_size = (
        sum_tensor_sizes(plan, plan.binning.dim + 1) + (MAX_DIM + 1) * MAX_BATCH_SIZE
        + plan.tensor_sizes[0] // plan.term_count * LANES)
    run_parallel(gather_task, &gathering, ceil_div(len(tasks), plan.tasks_per_item), n_threads,
                 8 * scratch_size, get_cancellation_flag(plan))
