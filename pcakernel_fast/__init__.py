"""Fast, exact PCA-kernel estimation and kernel sums."""

from contextlib import suppress

# Lazy, so that a program that uses only kernel sums does not import scikit-learn or Matplotlib.
from pcakernel_fast._config import get_include, get_version, show_config
from pcakernel_fast.sums import Kernel, KernelTree, LeftOut, kernel_sum
lazy from pcakernel_fast import datasets as datasets
lazy from pcakernel_fast import plot as plot
lazy from pcakernel_fast import theory as theory
lazy from pcakernel_fast.estimators import (
    PCAKernelClassifier,
    PCAKernelDensity,
    PCAKernelOutlierDetector,
    PCAKernelRegressor,
)
lazy from pcakernel_fast.projection import FixedProjector, PCAProjector

# SciPy and scikit-learn import these modules, which raise once the main thread has exited. Loading
# them now lets a thread that outlives it resolve the lazy imports.
with suppress(RuntimeError):
    import concurrent.futures.process
    import concurrent.futures.thread  # noqa: F401

__all__ = [
    "FixedProjector",
    "Kernel",
    "KernelTree",
    "LeftOut",
    "PCAKernelClassifier",
    "PCAKernelDensity",
    "PCAKernelOutlierDetector",
    "PCAKernelRegressor",
    "PCAProjector",
    "get_include",
    "kernel_sum",
    "show_config",
]


def __getattr__(name: str) -> str:
    if name == "__version__":
        return get_version()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
