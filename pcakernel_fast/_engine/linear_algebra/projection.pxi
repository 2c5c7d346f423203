# Scores and residuals of the rows of a matrix.
#
# A row is centred first and then multiplied, in an order that depends on its width alone. So its
# scores have the same bits in any batch and for any number of threads, and a training row that is
# queried again lies at distance exactly 0 from itself.


cdef struct Projection:
    const SampleMatrix* x
    Py_ssize_t count, task_rows
    const double* analysis  # columns x count
    const double* synthesis  # count x columns, negated
    const double* quadrature  # columns x 1
    double* scores
    double* residuals  # NULL unless requested
    bint finite


cdef void compute_scores(
    const Projection* p, Py_ssize_t row, double* tile, double* out
) noexcept nogil:
    cdef Py_ssize_t stride = get_stride(min(p.x.columns, MAX_TILE_WIDTH))
    cdef Py_ssize_t out_stride = get_stride(p.count)
    cdef Window w = get_window(p.x, row, PROJECTED_ROWS, 0, MAX_TILE_WIDTH), next_window
    memset(out, 0, PROJECTED_ROWS * out_stride * sizeof(double))
    while w.row == row:
        if w.column + w.columns < p.x.columns:
            next_window = get_window(p.x, row, PROJECTED_ROWS, w.column + w.columns, MAX_TILE_WIDTH)
        else:
            next_window = get_window(p.x, row + PROJECTED_ROWS, PROJECTED_ROWS, 0, MAX_TILE_WIDTH)
        read_tile(p.x, w, tile, stride)
        add_product(
            out, out_stride, tile, stride, 1, p.analysis + w.column * out_stride, out_stride,
            pad_to_eight(w.rows), pad_to_eight(p.count), w.columns, False,
            plan_prefetch(p.x, next_window),
        )
        w = next_window


cdef void compute_residuals(
    Projection* p, Py_ssize_t row, double* tile, const double* scores
) noexcept nogil:
    # The reconstruction is subtracted from each coordinate: |x|^2 - |scores|^2 would cancel.
    cdef Py_ssize_t stride = get_stride(min(p.x.columns, MAX_TILE_WIDTH)), i, j
    cdef Window w = get_window(p.x, row, PROJECTED_ROWS, 0, MAX_TILE_WIDTH)
    cdef double[PROJECTED_ROWS * 8] squares
    memset(squares, 0, sizeof(squares))
    while w.columns > 0:
        read_tile(p.x, w, tile, stride)
        add_product(
            tile, stride, scores, get_stride(p.count), 1,
            p.synthesis + w.column, get_stride(p.x.columns),
            pad_to_eight(w.rows), pad_to_eight(w.columns), p.count, False, skip_prefetch(),
        )
        for i in range(w.rows):
            for j in range(pad_to_eight(w.columns)):
                tile[i * stride + j] *= tile[i * stride + j]
        add_product(
            squares, 8, tile, stride, 1, p.quadrature + w.column * 8, 8,
            pad_to_eight(w.rows), 8, w.columns, False, skip_prefetch(),
        )
        w = get_window(p.x, row, PROJECTED_ROWS, w.column + w.columns, MAX_TILE_WIDTH)
    for i in range(w.rows):
        p.residuals[row + i] = sqrt(squares[i * 8])
        if not isfinite(squares[i * 8]):
            p.finite = False


cdef void run_projection_task(void* context, Py_ssize_t task, void* scratch) noexcept nogil:
    cdef Projection* p = <Projection*>context
    cdef Py_ssize_t stride = get_stride(p.count), row = task * p.task_rows, i, k
    cdef Py_ssize_t stop = min(row + p.task_rows, p.x.rows)
    cdef double* scores = <double*>scratch
    cdef double* tile = scores + PROJECTED_ROWS * stride
    cdef bint finite = True
    while row < stop:
        compute_scores(p, row, tile, scores)
        for i in range(min(PROJECTED_ROWS, stop - row)):
            for k in range(p.count):
                p.scores[(row + i) * p.count + k] = scores[i * stride + k]
                finite &= isfinite(scores[i * stride + k]) != 0
        if p.residuals:
            compute_residuals(p, row, tile, scores)
        row += PROJECTED_ROWS
    if not finite:
        p.finite = False


def project_rows(
    Samples samples not None, analysis, int n_threads, synthesis=None, quadrature=None
):
    """Return the scores `samples @ analysis`, the residuals, and whether all are finite.

    A row's residual is the norm of `row - scores @ synthesis` with the weights `quadrature`;
    without `synthesis` the residuals are None. A NaN or an infinity in a row reaches each of its
    scores, since even 0 times it is NaN.
    """
    cdef Projection p
    cdef Samples factor = Samples(analysis)
    cdef TileMemory analysis_tile, synthesis_tile, quadrature_tile
    cdef double[:, ::1] score_view
    cdef double[::1] residual_view
    p.x, p.count, p.finite, p.residuals = &samples.matrix, factor.matrix.columns, True, NULL
    if factor.matrix.rows != p.x.columns or p.x.columns == 0 or p.count == 0:
        raise ValueError("analysis needs a row for each column of the samples")
    scores = np.empty((p.x.rows, p.count))
    residuals = None if synthesis is None else np.empty(p.x.rows)
    if p.x.rows == 0:
        return scores, residuals, True
    analysis_tile = read_matrix(&factor.matrix)
    score_view = scores
    p.analysis, p.scores = analysis_tile.data, &score_view[0, 0]
    if synthesis is not None:
        if synthesis.shape != analysis.shape[::-1] or quadrature.shape != analysis.shape[:1]:
            raise ValueError("synthesis and quadrature do not match analysis")
        factor = Samples(-synthesis)
        synthesis_tile = read_matrix(&factor.matrix)
        factor = Samples(quadrature[:, None])
        quadrature_tile = read_matrix(&factor.matrix)
        residual_view = residuals
        p.synthesis, p.quadrature = synthesis_tile.data, quadrature_tile.data
        p.residuals = &residual_view[0]
    cdef Py_ssize_t tile_work = PROJECTED_ROWS * pad_to_eight(p.x.columns) * pad_to_eight(p.count)
    p.task_rows = PROJECTED_ROWS * (1 + PROJECT_TASK_WORK // tile_work)
    run_parallel(
        run_projection_task, &p, ceil_div(p.x.rows, p.task_rows), n_threads,
        PROJECTED_ROWS * (get_stride(p.count) + get_stride(MAX_TILE_WIDTH)) * sizeof(double),
    )
    return scores, residuals, p.finite
