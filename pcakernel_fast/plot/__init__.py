"""Plots of fitted projectors and estimators. Needs matplotlib, from the extra "plot".

Each function draws on `ax`, or on a new figure, and returns the axes. None shows or saves it.
"""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("pcakernel_fast.plot needs matplotlib: pip install matplotlib") from error

from pcakernel_fast.plot.maps import plot_density, plot_prediction
from pcakernel_fast.plot.search import plot_search
from pcakernel_fast.plot.subspace import plot_components, plot_scree

__all__ = ["plot_components", "plot_density", "plot_prediction", "plot_scree", "plot_search"]
