"""The record of each scored setting, how two records compare, and the table of them all."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pcakernel_fast._local_regression.smoother import Radius
from pcakernel_fast._local_regression.targets import Floats

# Losses are relative to the targets' variance. Differences below these are rounding error.
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 1e-9, 1e-20

_COLUMN_TYPES = {
    "metric": str,
    "n_components": int,
    "bandwidth": float,
    "n_neighbors": float,
    "degree": int,
    "ridge": float,
    "error": float,
    "penalty": float,
    "empty_share": float,
    "n_rows": int,
}


class Setting(NamedTuple):
    """One local model on given scores. The ridge of degree 0 is 0."""

    dim: int
    radius: Radius
    degree: int
    ridge: float


@dataclass(frozen=True)
class Trial:
    """A setting's loss on each validation row. The rows' `weights` add up to 1.

    `size` is the neighbour count that the radius stands for, and `loss` includes any penalty.
    """

    setting: Setting
    size: float
    loss: float
    row_losses: Floats
    weights: Floats

    def improves_on(self, other: Trial, min_gain: float = 0.0, min_z_score: float = 0.0) -> bool:
        """Whether the loss is lower by that fraction, and by that many paired standard errors."""
        gain = other.loss - self.loss
        deviations = other.row_losses - self.row_losses
        deviations -= (self.weights * deviations).sum()
        standard_error = np.sqrt(np.square(self.weights * deviations).sum())
        threshold = max(min_gain * other.loss, min_z_score * standard_error)
        return bool(gain > threshold + get_tolerance(other.loss))


def get_tolerance(loss: float) -> float:
    """Return the largest difference from `loss` that counts as a tie."""
    return _RELATIVE_TOLERANCE * loss + _ABSOLUTE_TOLERANCE


def tabulate_results(rows: list[tuple]) -> dict[str, np.ndarray]:
    """Return `cv_results_` from rows in the order of its columns. None becomes NaN."""
    return {
        name: np.array([row[index] for row in rows], dtype)
        for index, (name, dtype) in enumerate(_COLUMN_TYPES.items())
    }
