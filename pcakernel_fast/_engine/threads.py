"""The thread count of a call."""

import os

from pcakernel_fast._engine.environment import read_cpu_quota, read_thread_variable
from pcakernel_fast._engine.runtime import get_openmp_limit, get_unbound_cpu_count
from pcakernel_fast._validation import check_positive_int

# OpenMP terminates the process when it cannot start a thread, so `n_threads` is capped.
_MAX_THREADS_PER_CPU = 8
_PROCESS_THREAD_LIMIT = read_thread_variable("OMP_THREAD_LIMIT")

if get_openmp_limit():
    _get_thread_limit = get_openmp_limit
else:
    from pcakernel_fast._engine.thread_limit import get_thread_limit as _get_thread_limit


def resolve_threads(n_threads: int | None) -> int:
    """Return the thread count for a call; None means all that the calling thread may use."""
    if n_threads is not None and (n_threads := check_positive_int(n_threads, "n_threads")) == 1:
        return 1  # Counting the CPUs is a system call, and a tenth of one query's time.
    # OMP_PROC_BIND and OMP_PLACES reduce this thread's affinity, but not the workers'.
    cpu_count = min(get_unbound_cpu_count() or os.process_cpu_count() or 1, read_cpu_quota())
    if n_threads is None:
        return min(_get_thread_limit(), cpu_count, _PROCESS_THREAD_LIMIT)
    return min(n_threads, _MAX_THREADS_PER_CPU * cpu_count, _PROCESS_THREAD_LIMIT)
