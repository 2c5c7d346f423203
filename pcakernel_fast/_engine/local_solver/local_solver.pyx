"""Local polynomial fits for many queries, from moments or from lists of neighbours.

`_local_regression/smoother.py` is the only caller. It guarantees the shapes, and at least one
query.
"""

cimport cython
from libc.math cimport INFINITY, M_SQRT2, NAN, rint
from libc.stdint cimport int64_t
from libc.string cimport memset

from pcakernel_fast._engine.kernels cimport KernelProfile, Profile, evaluate_kernel
from pcakernel_fast._engine.memory cimport ceil_div, round_up
from pcakernel_fast._engine.parallel cimport Task, atomic_read, run_parallel
from pcakernel_fast._engine.vector cimport (
    LANES, vchoose, vec, vload, vlt, vmax, vmin, vsplat, vstore, vtotal,
)

cdef enum:
    # Rows of the factor that are reduced together, to hide the latency of their dot products.
    FACTOR_ROWS = 4
    # Moments are padded to a multiple of this, which every vector width divides.
    MOMENT_BLOCK = 8
    # Neighbours gathered at a time: their features stay in the L1 cache.
    GATHER_COUNT = 64

# The multiplications in one task, and those beyond which the caller polls for signals.
cdef double TASK_WORK = 5e5
cdef double MAX_UNINTERRUPTIBLE_WORK = 3e9

include "local_system.pxi"
include "report.pxi"
include "from_moments.pxi"
include "from_lists.pxi"
