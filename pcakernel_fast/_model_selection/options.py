"""The checked parameters of a regressor or classifier, and the candidates that they allow."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pcakernel_fast._local_regression.smoother import Radius
from pcakernel_fast._local_regression.targets import Floats
from pcakernel_fast.sums import Kernel


@dataclass(frozen=True)
class SearchSpace:
    """The candidates that the parameters allow. None leaves a setting to the search.

    `list_radii` takes the scores, because a rule of thumb depends on their spread.
    """

    dims: list[int] | None
    list_radii: Callable[[Floats], list[Radius]] | None
    radius_count: int  # the length of that list, or 0
    degrees: tuple[int, ...]
    ridges: list[float] | None
    fills_empty: bool

    @property
    def is_settled(self) -> bool:
        """Whether there is one candidate for given scores."""
        has_one_ridge = self.degrees == (0,) or len(self.ridges or ()) == 1
        return (
            has_one_ridge and self.radius_count == len(self.degrees) == len(self.dims or [0]) == 1
        )


@dataclass(frozen=True)
class FitOptions:
    """Checked parameters. `components` is that of `fit_embedding`, or "auto"."""

    space: SearchSpace
    components: Any
    projector: Any
    metric: Any
    kernel: Kernel
    periods: Floats | None
    on_empty: str
    cleans_data: bool
    class_count: int = 0
    clip_margin: float = np.inf
    robust_iterations: int = 0
    calibration: Any = None  # "auto", None, or a `ProbabilityCalibration`

    @property
    def metric_name(self) -> str | None:
        """Either "auto" or "learned" if the search chooses the metric, and None if it is given."""
        return self.metric if isinstance(self.metric, str) else None

    def scale_periods(self, metric: Floats | None) -> Floats | None:
        """Return the periods of the scores under a diagonal `metric`."""
        if self.periods is None or metric is None:
            return self.periods
        return np.where(metric == 0, 1, np.abs(metric)) * self.periods
