"""Projectors: from vectors, curves and images to a few scores."""

from pcakernel_fast.projection.base import Projector
from pcakernel_fast.projection.fixed import FixedProjector
from pcakernel_fast.projection.pca import PCAProjector

__all__ = ["FixedProjector", "PCAProjector", "Projector"]
