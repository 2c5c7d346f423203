"""The thread limit of a build without OpenMP, which is set in the same ways as OpenMP's.

It starts from OMP_NUM_THREADS, is local to the calling thread, and is known to threadpoolctl.
"""

import os
import threading

import threadpoolctl

from pcakernel_fast._engine.environment import read_thread_variable


class _ThreadState(threading.local):
    limit = min(read_thread_variable("OMP_NUM_THREADS"), os.cpu_count() or 1)


_state = _ThreadState()


def get_thread_limit() -> int:
    """Return the maximum thread count for the calling thread."""
    return _state.limit


class _Controller(threadpoolctl.LibController):
    user_api = "openmp"
    internal_api = "pcakernel_fast"
    # threadpoolctl searches the loaded libraries, and every build loads its `runtime` module.
    filename_prefixes = ("runtime.",)
    check_symbols = ("pcakernel_fast_runtime",)

    def get_num_threads(self) -> int:
        return get_thread_limit()

    def set_num_threads(self, num_threads: int) -> None:
        _state.limit = max(1, num_threads)

    def get_version(self) -> None:
        return None


threadpoolctl.register(_Controller)
