# The memory layout of the ball tree and of its weights. `tree/` builds them.
#
# The tree is implicit. Leaf i holds the ordered points from i * LEAF_SIZE on, one row of values a
# coordinate, and is node i of level 0. Node i of level l + 1 has the nodes from i * FANOUT on of
# level l as children. Siblings form a group, which stores one row of FANOUT values for each side
# of their boxes, each coordinate of their balls' centres, and their radii.

from libc.math cimport fabs, remainder
from libc.stdint cimport int64_t

from pcakernel_fast._engine.tuning cimport FANOUT, FANOUT_BITS, LEAF_SIZE
from pcakernel_fast._engine.vector cimport LANES

cdef enum:
    MAX_LEVELS = 20
    LEAF_VECTORS = LEAF_SIZE // LANES

# Inputs are at most MAX_VALUE, so their squared distances are below MAX_SQUARE. The padding of the
# last leaf, and points that a query excludes, lie at the squared distance EXCLUDED_SQUARE.
cdef extern from *:
    const double MAX_VALUE "1e150"
    const double MAX_SQUARE "9e307"
    const double EXCLUDED_SQUARE "1e308"

cdef struct Layout:
    Py_ssize_t n_points
    Py_ssize_t dim
    double scale  # a power of two that enlarges tiny coordinates, whose squares would underflow
    double bandwidth_scale  # `scale`, times the unit in which point bandwidths are stored
    double min_bandwidth  # these three limits apply before scaling
    double max_bandwidth
    double max_coordinate
    bint ordered  # if not, the nodes are correct but too wide to prune
    int top  # the level that has a single group
    Py_ssize_t n_nodes[MAX_LEVELS]
    Py_ssize_t first_group[MAX_LEVELS + 1]
    const int64_t* order  # the row that each position came from
    double* leaves  # [leaf][dim][LEAF_SIZE]
    double* bounds  # [group][low, high, centre][dim][FANOUT], then [FANOUT] radii
    # [dim], or NULL if no axis is periodic. No coordinate's magnitude exceeds its half period.
    const double* half_periods
    # With point bandwidths b >= 1, squared distances are multiplied by the factors 1 / b^2.
    double* point_factors  # [leaf][LEAF_SIZE], or NULL
    double* node_factors  # [group][FANOUT]: the minimum in each node
    double* min_point_bandwidths  # [group][FANOUT]: the minimum b in each node
    double max_point_bandwidth

cdef struct Group:
    double* low
    double* high
    double* centre
    double* radius
    int size

cdef struct Weights:
    const Layout* layout
    Py_ssize_t n_columns
    double* values  # [leaf][column][LEAF_SIZE]
    Py_ssize_t leaf_stride  # 0 for unit weights, whose leaves share one row
    double* moments  # [group][column][n_moments][FANOUT], or NULL: see tree/weights.pxi
    Py_ssize_t n_moments
    Py_ssize_t total_row  # the moment that is sum w
    double* abs_totals  # [column]: sum |w|


cdef class Geometry:
    cdef Layout layout
    cdef list arrays  # the owners of what `layout` points to
    cdef readonly object order


cdef class Tree:
    cdef Weights weights
    cdef object memory
    cdef readonly Geometry geometry
    cdef readonly object abs_totals
    cdef readonly dict cache  # what reductions derive from the tree on first use


cdef double find_max_magnitude(const double* values, Py_ssize_t count) noexcept nogil
cpdef double compute_max_magnitude(const double[:, ::1] values, int n_threads) except -1
cdef Py_ssize_t count_ordering_bytes(Py_ssize_t n_rows, Py_ssize_t dim) noexcept nogil
cdef int order_in_space(const double[:, ::1] rows, double magnitude, Py_ssize_t unit,
                        int64_t* order, int n_threads) except -1


cdef inline Group get_group(const Layout* layout, int level, Py_ssize_t index) noexcept nogil:
    cdef Py_ssize_t side = layout.dim * FANOUT
    cdef Group group
    group.low = layout.bounds + (layout.first_group[level] + index) * (3 * side + FANOUT)
    group.high, group.centre = group.low + side, group.low + 2 * side
    group.radius = group.low + 3 * side
    group.size = <int>min(FANOUT, layout.n_nodes[level] - index * FANOUT)
    return group


cdef inline double* get_leaf(const Layout* layout, Py_ssize_t leaf) noexcept nogil:
    return layout.leaves + leaf * layout.dim * LEAF_SIZE


cdef inline Py_ssize_t get_node_capacity(int level) noexcept nogil:
    return <Py_ssize_t>LEAF_SIZE << (FANOUT_BITS * level)


cdef inline Py_ssize_t count_groups(const Layout* layout, int level) noexcept nogil:
    return layout.first_group[level + 1] - layout.first_group[level]


cdef inline double* get_leaf_weights(const Weights* weights, Py_ssize_t leaf) noexcept nogil:
    return weights.values + leaf * weights.leaf_stride


cdef inline double* get_moments(const Weights* weights, int level, Py_ssize_t group,
                                Py_ssize_t column) noexcept nogil:
    group += weights.layout.first_group[level]
    return weights.moments + (
        (group * weights.n_columns + column) * weights.n_moments * FANOUT)


cdef inline double invert_radius(double radius) noexcept nogil:
    return 1 / radius if radius > 0 else 0


cdef inline double* get_node_factors(const Layout* layout, int level,
                                     Py_ssize_t group) noexcept nogil:
    return layout.node_factors + (layout.first_group[level] + group) * FANOUT


cdef inline double* get_min_point_bandwidths(const Layout* layout, int level,
                                             Py_ssize_t group) noexcept nogil:
    return layout.min_point_bandwidths + (layout.first_group[level] + group) * FANOUT


cdef inline double wrap_coordinate(double coordinate, double half_period) noexcept nogil:
    """The image of `coordinate` that is nearest to 0, without rounding."""
    return coordinate if fabs(coordinate) <= half_period else remainder(coordinate, 2 * half_period)
