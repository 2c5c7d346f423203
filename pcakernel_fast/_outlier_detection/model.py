"""The fitted outlier model, which turns scores and residuals into outlier scores and p-values."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pcakernel_fast._outlier_detection.calibration import compute_p_values
from pcakernel_fast._outlier_detection.isolation import Neighborhoods, compute_isolation
from pcakernel_fast._outlier_detection.lookup import ScoreTable, look_up_scores
from pcakernel_fast._training.duplicates import FloatArray
from pcakernel_fast.sums import Kernel


def combine_distances(isolations: FloatArray, residuals: FloatArray, gain: float) -> FloatArray:
    """Return the outlier scores for these distances within the subspace and to it."""
    return -np.log(np.hypot(isolations, gain * residuals))


@dataclass(frozen=True)
class OutlierModel:
    """The reference points and their calibration."""

    reference: Neighborhoods
    kernel: Kernel
    residual_gain: float
    edges: FloatArray
    levels: FloatArray
    table: ScoreTable | None  # None in a model stored in format 1

    def compute_scores(
        self, scores: FloatArray, residuals: FloatArray, n_threads: int | None
    ) -> FloatArray:
        """Return the outlier scores of the rows with these `scores` and `residuals`."""
        if self.table is None:
            result = np.full(len(scores), np.nan)
        else:
            result = look_up_scores(self.table, np.column_stack([scores, residuals]))
        is_new = np.isnan(result)
        isolations = compute_isolation(self.reference, scores[is_new], self.kernel, n_threads)
        result[is_new] = combine_distances(isolations, residuals[is_new], self.residual_gain)
        return result

    def compute_p_values(
        self, scores: FloatArray, residuals: FloatArray, n_threads: int | None
    ) -> FloatArray:
        """Return the p-values of the rows with these `scores` and `residuals`."""
        outlier_scores = self.compute_scores(scores, residuals, n_threads)
        return compute_p_values(self.edges, self.levels, outlier_scores)

    def to_state(self) -> dict[str, Any]:
        """Return the fields as arrays, plain values and public classes."""
        table = self.table and self.table._asdict()
        return {**vars(self), "reference": self.reference._asdict(), "table": table}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Return the model whose `to_state` is `state`."""
        table = state["table"] and ScoreTable(**state["table"])
        return cls(**{**state, "reference": Neighborhoods(**state["reference"]), "table": table})
