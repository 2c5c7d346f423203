"""What a local fit averages: real responses or class labels, in the form that the engine takes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]

# A class is rare if it has less than this fraction of an equal part of the weight.
_RARE_FRACTION = 0.25


@dataclass(frozen=True)
class Targets:
    """Labels 0, 1, ... of shape (n,), or responses (y - origin) / unit of shape (n, k).

    `loss_terms` has a column for each output. A loss clips estimates to its first two rows. The
    third multiplies the errors of responses, or the probabilities of classes.
    """

    data: np.ndarray
    loss_terms: Floats
    origin: Floats | float = 0.0
    unit: Floats | float = 1.0

    @classmethod
    def from_responses(cls, y: Floats, weights: Floats | None, margin: float = np.inf) -> Self:
        """Prepare `y` of shape (n, k). Losses clip `margin` times its range beyond that range."""
        low, high = y.min(axis=0), y.max(axis=0)
        # This origin removes an offset but, unlike the mean, costs small values no digits.
        origin = np.clip(0.0, low, high)
        # A power of two changes no digits either, and keeps squares in range.
        unit = np.ldexp(0.5, np.frexp(np.maximum(high - origin, origin - low))[1])
        data = np.ascontiguousarray((y - origin) / unit)
        centred = data - np.average(data, axis=0, weights=weights)
        spread = np.sqrt(np.average(centred * centred, axis=0, weights=weights) * y.shape[1])
        factors = np.divide(1.0, spread, out=np.zeros_like(spread), where=spread > 0)
        limits = widen_range((low - origin) / unit, (high - origin) / unit, margin)
        return cls(data, np.array([*limits, factors]), origin, unit)

    @classmethod
    def from_labels(cls, labels: NDArray[np.intp], count: int, weights: Floats | None) -> Self:
        """Prepare labels below `count`. Losses weigh a rare class as if it were more frequent."""
        totals = np.bincount(labels, weights, count)
        ratios = totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
        # The factor rises from 1 at the threshold until it balances the class.
        factors = (_RARE_FRACTION * ratios) ** 2
        factors = factors.clip(max=ratios).clip(min=1.0)
        return cls(labels, np.array([np.zeros(count), np.ones(count), factors]))

    @property
    def has_labels(self) -> bool:
        """Whether the outputs are the probabilities of classes."""
        return self.data.ndim == 1

    @property
    def output_count(self) -> int:
        """The number of responses or classes."""
        return self.loss_terms.shape[1]

    @property
    def loss_factors(self) -> Floats:
        """The factor of each output in a loss."""
        return self.loss_terms[2]

    def take(self, rows: NDArray[np.intp] | slice) -> Self:
        """Return the targets of some rows, with the same units and losses."""
        return replace(self, data=self.data[rows])

    def subtract(self, values: Floats) -> Self:
        """Return the responses less `values`, with losses that clip nothing."""
        limits = np.full(self.output_count, np.inf)
        return replace(
            self, data=self.data - values, loss_terms=np.array([-limits, limits, self.loss_factors])
        )

    def restore_units(self, estimates: Floats) -> Floats:
        """Return estimates of shape (m, k) in the units of y."""
        return estimates * self.unit + self.origin

    def get_columns(self) -> Floats:
        """Return the (n, outputs) array whose local means are the estimates."""
        if not self.has_labels:
            return self.data
        return np.equal.outer(self.data, np.arange(self.output_count)).astype(np.float64)

    def compute_loss_weights(self, weights: Floats) -> Floats:
        """Return each row's weight in a mean loss."""
        return weights * self.loss_factors[self.data] if self.has_labels else weights

    def compute_baseline_loss(self, weights: Floats) -> float:
        """Return the mean loss of guessing the target of a random row: twice the variance."""
        if not self.has_labels:
            return 2.0
        totals = np.bincount(self.data, self.compute_loss_weights(weights))
        return float(2 - 2 * np.square(totals / totals.sum()).sum())


def widen_range(low: Floats, high: Floats, margin: float) -> tuple[Floats, Floats]:
    """Return the limits that lie `margin` times the range beyond `low` and `high`."""
    slack = margin if np.isinf(margin) else margin * high - margin * low
    return low - slack, high + slack
