# The description of one call (Job), and one thread's state for a block of its queries (Tile).
#
# Distances are in the tree's scale. With point bandwidths, each is also divided by its point's.

from libc.float cimport DBL_EPSILON
from libc.math cimport log, sqrt
from libc.stdint cimport int64_t, uint64_t, uint8_t
from libc.string cimport memset

from pcakernel_fast._engine.kernels cimport (
    EXPONENTIAL, GAUSSIAN, UNDERFLOW_NATS, KernelScale, Profile, compute_edge_square,
    compute_inverse_square, compute_matern_factor, get_decay_rate, is_unbounded,
)
from pcakernel_fast._engine.tree cimport MAX_SQUARE, Layout, Weights
from pcakernel_fast._engine.tuning cimport LEAF_SIZE, MAX_BACKOFF, TILE_SIZE
from pcakernel_fast._engine.vector cimport vleast, vsplat

cdef struct Query:
    double cutoff_square  # points beyond this squared distance are pruned; a reduction may lower it
    double cutoff
    double square  # bandwidth^2
    double inverse  # 1 / bandwidth^2
    double offset  # see KernelScale
    double kth_square  # a squared distance at which more points would change nothing, or -1
    int64_t excluded  # a label if the job has labels, else a position, or -1
    int64_t row  # the row of its result

cdef struct Work:
    int64_t pairs
    int64_t nodes
    int64_t summarised
    int64_t sieved
    int64_t summarised_pairs  # about the pairs in summarised nodes, other than nodes of duplicates

# Exponential backoff of an optional test: each failure doubles the number of times it is skipped.
cdef struct Backoff:
    int64_t remaining
    int64_t next_delay

cdef struct Prefilter:
    Backoff backoff
    double scale
    double* centre  # [dim]
    float* queries  # [slot][dim], times -2
    float* points  # [dim][LEAF_SIZE]
    double norms[TILE_SIZE]
    float point_norms[LEAF_SIZE]

cdef struct Job

cdef struct Tile:
    Query queries[TILE_SIZE]
    # The staged leaf: its squared distances from the n_staged queries in `slots`.
    double squares[TILE_SIZE + 1][LEAF_SIZE]
    int slots[TILE_SIZE + 1]
    int n_staged
    int n_queries
    const Job* job
    double max_cutoff  # the largest initial cutoff
    const double* half_periods  # NULL unless a ball of this tile crosses a periodic boundary
    int64_t first_excluded
    int64_t last_excluded
    Work work
    Prefilter prefilter
    Backoff leaf_test_backoff
    double* coordinates  # [slot][dim]
    char* states  # [slot][state_bytes], for the reduction
    void* scratch  # scratch_bytes for the reduction, shared by the slots

# A reduction is what varies between jobs. Masks have one bit for each slot of the tile.
cdef struct Reduction:
    void (*start)(Tile* tile, int slot) noexcept nogil
    void (*visit)(Tile* tile, Py_ssize_t leaf, uint64_t active) noexcept nogil
    void (*finish)(Tile* tile, int slot) noexcept nogil
    # The rest may be NULL. Add whole nodes of a group, and clear their bits in `hits`:
    void (*summarise)(Tile* tile, int level, Py_ssize_t group, uint64_t active,
                      uint8_t* hits) noexcept nogil
    # Lower a query's cutoff from its partial result. Nearer nodes are then visited first:
    void (*tighten)(Tile* tile, int slot) noexcept nogil
    # Called after each large node, to keep rounding errors from accumulating:
    void (*carry)(Tile* tile, int slot) noexcept nogil
    bint tightens_in_visit  # whether `visit` lowers cutoffs too
    Py_ssize_t ordered_visit_limit  # nodes up to this size are all visited in order of distance
    Py_ssize_t pair_work  # multiplications for each neighbour, if far more than a sum needs
    Py_ssize_t state_bytes
    Py_ssize_t scratch_bytes
    void* settings

cdef struct Job:
    const Layout* layout
    const Weights* weights
    Py_ssize_t n_queries
    const double* queries  # NULL when the queries are points that leave themselves out
    const Layout* query_layout  # holds the points that are the queries, if `queries` is NULL
    const int64_t* rows  # the queries in spatial order, or NULL for the order given
    const int64_t* positions  # of left-out points, beside `rows`; NULL for all the points
    const int64_t* labels  # by position, or NULL: a query leaves out the points with its label
    const int64_t* query_labels  # by row
    Profile profile
    int tail_kind  # the kernel that sets the cutoff, which `profile` may only be counting
    const double* point_factors  # the layout's, or NULL for plain distances
    const double* bandwidths  # NULL for an unlimited cutoff
    bint bandwidth_per_query
    const double* offsets  # by row, or NULL for 0
    const double* tail_nats  # by row, the tail's length beyond the offset; or NULL for all of it
    double rtol
    const void* node_moments  # a MomentTable of node_moments.pxd, or NULL
    Reduction reduction
    double* out
    Py_ssize_t out_width  # how many values, on average, a query writes
    int tile_size
    int64_t cancelled  # not 0 once a signal has cancelled the call
    Work work

# The arguments of a step that is specialised by dispatch_kind.
cdef struct LeafVisit:
    Tile* tile
    int slot
    Py_ssize_t leaf
    uint64_t active


cdef inline bint is_backoff_over(Backoff* backoff) noexcept nogil:
    backoff.remaining -= 1
    return backoff.remaining < 0


cdef inline void update_backoff(Backoff* backoff, bint succeeded) noexcept nogil:
    backoff.remaining = 0 if succeeded else backoff.next_delay
    backoff.next_delay = 0 if succeeded else min(2 * backoff.next_delay + 1, MAX_BACKOFF)


cdef inline void* get_state(const Tile* tile, int slot) noexcept nogil:
    return tile.states + slot * tile.job.reduction.state_bytes


cdef inline double compute_tail_cutoff(int kind, double square, double offset,
                                       double nats) noexcept nogil:
    """A squared distance at which an unbounded kernel has fallen by `nats` from `offset`."""
    nats = min(nats, <double>UNDERFLOW_NATS)
    if kind == GAUSSIAN:
        square = offset + 2 * square * nats
    else:
        if kind != EXPONENTIAL:
            # K is log-concave, so it suffices that a - log P(a) >= nats. That holds at 2 nats + 6,
            # and after a fixed-point step from there.
            nats += log(vleast(compute_matern_factor(kind, vsplat(2 * nats + 6))))
        square = (sqrt(offset) + sqrt(square) * nats / get_decay_rate(kind)) ** 2
    return min(square * (1 + 1e-12), MAX_SQUARE)


cdef inline void set_cutoff(Query* query, double square) noexcept nogil:
    query.cutoff_square, query.cutoff = square, sqrt(max(square, 0))


cdef inline void truncate_tail(Query* query, int kind, double nats) noexcept nogil:
    set_cutoff(query, min(compute_tail_cutoff(kind, query.square, query.offset, nats),
                          query.cutoff_square))


cdef inline KernelScale get_kernel_scale(const Query* query) noexcept nogil:
    cdef KernelScale scale
    scale.edge, scale.inverse = vsplat(query.cutoff_square), vsplat(query.inverse)
    scale.offset = vsplat(query.offset)
    return scale


cdef inline void init_job(Job* job, const Weights* weights) noexcept nogil:
    memset(job, 0, sizeof(Job))
    job.layout, job.query_layout, job.weights = weights.layout, weights.layout, weights
    job.point_factors = weights.layout.point_factors


cdef inline double compute_cutoff_square(const Job* job, double bandwidth) noexcept nogil:
    """The squared radius of the closed ball. A point bandwidth adds three more roundings."""
    if job.point_factors:
        return bandwidth * bandwidth * (1 + 4 * DBL_EPSILON)
    return compute_edge_square(bandwidth)


cdef inline double invert_bandwidth_square(const Job* job, double bandwidth) noexcept nogil:
    """1 / bandwidth^2, such that a compact kernel has its edge value on the edge."""
    if job.point_factors and not is_unbounded(job.tail_kind):
        return compute_inverse_square(bandwidth) * (1 + 4 * DBL_EPSILON)
    return compute_inverse_square(bandwidth)
