"""A description of this installation, for bug reports and for packages that compile against it."""

lazy from importlib.metadata import version
lazy from pathlib import Path

from pcakernel_fast._engine import SIMD, get_vector_paths, resolve_threads
from pcakernel_fast._engine.runtime import get_openmp_limit

_VECTOR_BITS = {"baseline": 128, "avx2": 256, "avx512": 512}


def get_version() -> str:
    """Return the version of the installed distribution."""
    return version("pcakernel-fast")


def get_include() -> str:
    """Return the directory that Cython must search to ``cimport pcakernel_fast.capi``.

    Returns
    -------
    str
    """
    return str(Path(__file__).parent.parent)


def show_config() -> None:
    """Print the version, the vector path and the threads in use."""
    print(f"pcakernel_fast {get_version()}")
    supported_paths = ", ".join(get_vector_paths())
    print(f"vector path: {SIMD}, {_VECTOR_BITS[SIMD]} bits wide (of {supported_paths})")
    print(f"threads: {resolve_threads(None)} ({'OpenMP' if get_openmp_limit() else 'no OpenMP'})")
