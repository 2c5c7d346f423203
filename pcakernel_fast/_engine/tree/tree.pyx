"""Builds the ball tree and its weights, in the layout that tree.pxd describes."""

from cpython.exc cimport PyErr_CheckSignals
from cpython.pycapsule cimport PyCapsule_New
from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint16_t, uint8_t
from libc.string cimport memcpy, memset

from pcakernel_fast._engine.memory cimport allocate, ceil_div, round_up
from pcakernel_fast._engine.parallel cimport run_parallel, threads_for
from pcakernel_fast._engine.selection cimport select_rank
from pcakernel_fast._engine.tuning cimport (
    FANOUT, LEAF_SIZE, MAX_KEY_DIM, MAX_MOMENT_DIM, PREFETCH_ROWS, TASK_ROWS, TASK_VALUES,
)
from pcakernel_fast._engine.vector cimport (
    FLANES, LANES, count_bits, feq, fload, flt, fmagnitude, fpack, fsplat, ftotal, fvec, prefetch,
    prepare_packing, vabs, vec, vgreatest, vleast, vload, vmax, vmin, vsplat, vtotal,
)

import numpy as np

prepare_packing()
MAX_MAGNITUDE = MAX_VALUE

include "scan.pxi"
include "ordering.pxi"
include "geometry.pxi"
include "weights.pxi"
