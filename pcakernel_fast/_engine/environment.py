"""What the host process allows: OpenMP's environment variables, CPU affinity and CPU quota."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
lazy import ctypes
lazy from pathlib import Path

lazy from threadpoolctl import ThreadpoolController

_BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY")
_CGROUP_DIRECTORY = "/sys/fs/cgroup"
# The files that hold a quota and its period, for cgroup v2 and v1.
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))


def read_thread_variable(name: str) -> int:
    """Return the outermost level's count in an OpenMP variable, or `sys.maxsize` if it has none."""
    count = os.environ.get(name, "").partition(",")[0].strip()
    return (int(count) if count.isdecimal() else 0) or sys.maxsize


@cache
def read_cpu_quota() -> int:
    """Return the container's CPU quota, rounded up, or `sys.maxsize` if there is none."""
    # Not joblib.cpu_count: its import changes os.environ, and JOBLIB_MULTIPROCESSING=0 makes it 1.
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):  # No quota is "max" in v2, and -1 in v1.
            text = " ".join(Path(_CGROUP_DIRECTORY, name).read_text("ascii") for name in names)
            quota, period = map(int, text.split())
            if quota > 0:
                return -(-quota // period)
    return sys.maxsize


@contextmanager
def suspend_openmp_binding() -> Iterator[None]:
    """Give this thread the CPUs of every place of the loaded OpenMP runtimes, within the block.

    libgomp takes its CPUs from the affinity of the thread that loads it, and then binds that thread
    to one place. A second copy, such as ours after scikit-learn's, would see only that place.
    """
    if sys.platform != "linux" or not any(name in os.environ for name in _BINDING_VARIABLES):
        yield
        return
    affinity = os.sched_getaffinity(0)
    cpus = set(affinity)
    for controller in ThreadpoolController().select(prefix="libgomp").lib_controllers:
        library = controller.dynlib
        for place in range(library.omp_get_num_places()):
            place_cpus = (ctypes.c_int * library.omp_get_place_num_procs(place))()
            library.omp_get_place_proc_ids(place, place_cpus)
            cpus.update(place_cpus)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        if cpus != affinity:
            os.sched_setaffinity(0, affinity)
