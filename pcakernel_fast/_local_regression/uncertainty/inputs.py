"""The arrays that a regression supplies to its noise model."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Estimates:
    """A regression's results at m rows.

    Attributes
    ----------
    predictions : (m, k)
        In the units of y. NaN where the regression has no estimate.
    variance_factors : (m,)
        The sum of the squared smoother weights. NaN where the regression has no estimate.
    features : (m, F)
        The model's scores, then other functions of X on which the noise may depend.
    subspace_residuals, nearest_distances : (m,)
        Distances to the principal subspace and to the nearest training row, in score units.
    input_scores : (m, G) or None
        The standardized columns of X, or their leading principal components.
    input_residuals : (m,) or None
        Distances to the subspace of `input_scores`.
    """

    predictions: Floats
    variance_factors: Floats
    features: Floats
    subspace_residuals: Floats
    nearest_distances: Floats
    input_scores: Floats | None = None
    input_residuals: Floats | None = None

    def take(self, rows: NDArray[np.bool_]) -> Self:
        """Return the estimates of the selected rows."""
        arrays = {name: array[rows] for name, array in vars(self).items() if array is not None}
        return type(self)(**arrays)


@dataclass(frozen=True)
class Calibration:
    """Held-out estimates at m training rows, with their observed targets.

    Attributes
    ----------
    estimates : Estimates
        Each computed without the row itself and without its group.
    targets : (m, k)
    weights : (m,)
        Positive. Only their ratios matter.
    groups : (m,) or None
        Rows with the same label are dependent.
    score_count : int
        How many of the leading features are the model's scores.
    effective_count : float
        The number of independent observations in the whole training set.
    selected_count : int
        The number of settings that were selected by the error on these rows.
    """

    estimates: Estimates
    targets: Floats
    weights: Floats
    groups: Indices | None
    score_count: int
    effective_count: float
    selected_count: int
