"""Runs independent tasks on threads, in GIL-free time slices between which signals are checked.

A task's result must not depend on the thread that runs it. Tasks cannot fail: each thread's
scratch memory is allocated beforehand, aligned and uninitialised.
"""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport fabs
from libc.stdint cimport int64_t
from libc.stdlib cimport free, malloc

from pcakernel_fast._engine.memory cimport CACHE_LINE, aligned, round_up
from pcakernel_fast._engine.thread_team cimport read_clock, run_on_team

# No task is started later than this after the previous check for signals.
cdef double TIME_SLICE_SECONDS = 0.05

cdef struct Schedule:
    Task task
    void* context
    int64_t n_items
    int64_t next_item
    double start_time
    char* scratch
    Py_ssize_t scratch_bytes


cdef void run_time_slice(void* context, int thread_index) noexcept nogil:
    cdef Schedule* schedule = <Schedule*>context
    cdef char* scratch = schedule.scratch + thread_index * schedule.scratch_bytes
    cdef int64_t item = atomic_add(&schedule.next_item, 1)
    while item < schedule.n_items:
        schedule.task(schedule.context, item, scratch)
        if item + 1 == schedule.n_items:
            return
        if fabs(read_clock() - schedule.start_time) > TIME_SLICE_SECONDS:
            return
        item = atomic_add(&schedule.next_item, 1)


cdef int run_parallel(Task task, void* context, Py_ssize_t n_items, int n_threads,
                      Py_ssize_t scratch_bytes, int64_t* cancelled=NULL) except -1:
    """Call task(context, item, scratch) for every item in range(n_items).

    Tasks must not wait for each other: one thread may run them all. Those that can outlast a time
    slice must poll `cancelled`, and return once it is not 0.
    """
    cdef Schedule schedule
    n_threads = max(1, min(n_threads, n_items))
    schedule.task, schedule.context = task, context
    schedule.n_items, schedule.next_item = n_items, 0
    schedule.scratch_bytes = round_up(scratch_bytes, CACHE_LINE)
    cdef void* memory = malloc(n_threads * schedule.scratch_bytes + CACHE_LINE)
    if memory == NULL:
        raise MemoryError(f"cannot allocate {scratch_bytes} bytes of scratch for each thread")
    schedule.scratch = <char*>aligned(memory)
    try:
        while schedule.next_item < n_items:
            schedule.start_time = read_clock()
            run_on_team(run_time_slice, &schedule, n_threads, cancelled)
            PyErr_CheckSignals()
    finally:
        free(memory)
    return 0
