# Sums of f a b' over a query's neighbours, with u = (x - q) / bandwidth:
#
#   local moments   f = (w K)^power    a = [1, u]   b = [1, u, y]   (the weight columns are [w, y])
#   gradient        f = -K'(v) / v     a = [1, u]   b = the weight columns
#
# The neighbours' rows [f, u, weight columns] are packed contiguously, so the products run on full
# vectors however few points of a leaf are in the ball.

cdef struct MomentSettings:
    int power  # 0 for the gradient
    Py_ssize_t n_rows  # packed rows: f, 1, u, and the weight columns after w
    Py_ssize_t first_b  # the packed row of b's first entry
    Py_ssize_t capacity  # neighbours in a row, with room for one more leaf


cdef inline Py_ssize_t count_products(const Job* job,
                                      const MomentSettings* products) noexcept nogil:
    return (1 + job.layout.dim) * (products.n_rows - products.first_b)


cdef void start_products(Tile* tile, int slot) noexcept nogil:
    cdef const MomentSettings* products = <MomentSettings*>tile.job.reduction.settings
    cdef Py_ssize_t size = count_products(tile.job, products), at
    get_list_length(tile, slot)[0] = 0
    for at in range(products.capacity):
        get_lists(tile, slot)[products.capacity + at] = 1
    memset(tile.job.out + tile.queries[slot].row * size, 0, 8 * size)


cdef inline void add_product_block(const double* factors, const double* a, const double* b,
                                   Py_ssize_t stride, Py_ssize_t count, int size,
                                   double* out) noexcept nogil:
    cdef vec sums[4][2]
    cdef vec scaled
    cdef Py_ssize_t at
    cdef int j, half
    for j in range(size):
        sums[j][0] = sums[j][1] = vsplat(0)
    for at from 0 <= at < count by 2 * LANES:
        for half in range(2):
            scaled = vload(factors + at + half * LANES) * vload(a + at + half * LANES)
            for j in range(size):
                sums[j][half] += scaled * vload(b + j * stride + at + half * LANES)
    for j in range(size):
        out[j] += vtotal(sums[j][0] + sums[j][1])


cdef void reduce_products(Tile* tile, int slot) noexcept nogil:
    cdef const Job* job = tile.job
    cdef const MomentSettings* products = <MomentSettings*>job.reduction.settings
    cdef Py_ssize_t count = get_list_length(tile, slot)[0], stride = products.capacity, i, j
    cdef Py_ssize_t n_b = products.n_rows - products.first_b
    cdef double* rows = get_lists(tile, slot)
    cdef double* out = job.out + tile.queries[slot].row * count_products(job, products)
    cdef const double* a
    cdef const double* b = rows + products.first_b * stride
    for i in range(products.n_rows):
        if i != 1:
            vstore(rows + i * stride + count, vsplat(0))
            vstore(rows + i * stride + count + LANES, vsplat(0))
    for i in range(products.power == 0, 1 + job.layout.dim):
        # The moments are symmetric, so only their upper triangle is summed.
        a, j = rows + (1 + i) * stride, i if products.power else 0
        while j + 4 <= n_b:
            add_product_block(rows, a, b + j * stride, stride, count, 4, out + i * n_b + j)
            j += 4
        if j + 2 <= n_b:
            add_product_block(rows, a, b + j * stride, stride, count, 2, out + i * n_b + j)
            j += 2
        if j < n_b:
            add_product_block(rows, a, b + j * stride, stride, count, 1, out + i * n_b + j)
    get_list_length(tile, slot)[0] = 0


cdef inline void pack_neighbors(Tile* tile, int slot, Py_ssize_t leaf, int at,
                                VectorBlock squares) noexcept nogil:
    cdef const Job* job = tile.job
    cdef const MomentSettings* products = <MomentSettings*>job.reduction.settings
    cdef Py_ssize_t dim = job.layout.dim, stride = products.capacity, d
    cdef const double* weights = get_leaf_weights(job.weights, leaf) + at
    cdef const double* points = get_leaf(job.layout, leaf) + at
    cdef double* rows = get_lists(tile, slot) + get_list_length(tile, slot)[0]
    cdef KernelScale scale = get_kernel_scale(&tile.queries[slot])
    cdef unsigned bits[4]
    cdef VectorBlock values
    cdef int i, count = mark_within(squares, tile.queries[slot].cutoff_square, bits)
    if count == 0:
        return
    if products.power == 0:
        values = compute_slopes(&job.profile, squares, &scale)
        if job.point_factors:
            values = multiply_blocks(values, load_block(job.point_factors + leaf * LEAF_SIZE + at))
    else:
        values = squares
        apply_common_kernel(&job.profile, &values, &scale)
        for i in range(4):
            values.part[i] *= vload(weights + i * LANES)
            if products.power == 2:
                values.part[i] *= values.part[i]
        weights += LEAF_SIZE
    pack_block(rows, values, bits)
    cdef vec inverse = vsplat(sqrt(tile.queries[slot].inverse))
    for d in range(dim):
        values = load_offsets(points + d * LEAF_SIZE, tile.coordinates[slot * dim + d],
                              tile.half_periods, d)
        for i in range(4):
            values.part[i] *= inverse
        pack_block(rows + (2 + d) * stride, values, bits)
    for d in range(products.n_rows - 2 - dim):
        pack_block(rows + (2 + dim + d) * stride, load_block(weights + d * LEAF_SIZE), bits)
    get_list_length(tile, slot)[0] += count


cdef void pack_leaf(Tile* tile, Py_ssize_t leaf, uint64_t active) noexcept nogil:
    cdef const MomentSettings* products = <MomentSettings*>tile.job.reduction.settings
    cdef int i, at
    stage_leaf(tile, leaf, active)
    for i in range(tile.n_staged):
        for at from 0 <= at < LEAF_SIZE by BLOCK_LANES:
            pack_neighbors(tile, tile.slots[i], leaf, at, load_block(tile.squares[i] + at))
        if get_list_length(tile, tile.slots[i])[0] > products.capacity - LEAF_SIZE - 2 * LANES:
            reduce_products(tile, tile.slots[i])


cdef void finish_products(Tile* tile, int slot) noexcept nogil:
    cdef const MomentSettings* products = <MomentSettings*>tile.job.reduction.settings
    cdef Py_ssize_t n_b = products.n_rows - products.first_b, i, j
    cdef double* out = tile.job.out + tile.queries[slot].row * count_products(tile.job, products)
    reduce_products(tile, slot)
    if products.power:
        for i in range(1 + tile.job.layout.dim):
            for j in range(i):
                out[i * n_b + j] = out[j * n_b + i]


cdef void plan_products(Job* job, MomentSettings* products, int power) noexcept nogil:
    cdef Reduction* reduction = &job.reduction
    products.power = power
    products.n_rows = 2 + job.layout.dim + job.weights.n_columns - (power != 0)
    products.first_b = 1 if power else 2 + job.layout.dim
    products.capacity = LIST_CAPACITY + 8
    reduction.start, reduction.visit = start_products, pack_leaf
    reduction.finish, reduction.settings = finish_products, products
    reduction.pair_work = count_products(job, products)
    reduction.state_bytes = CACHE_LINE + 8 * products.n_rows * products.capacity
