"""The p-values and threshold that left-out scores give.

Low scores are abnormal. A new inlier's rank among the left-out scores is uniform, so its p-value
is (1 + the number of them at or below its score) / (n + 1). With weights, the 1 is the mean weight
of an observation. A score equal to a left-out score is that of a training row, which is not counted
against itself.
"""

import math

import numpy as np

from pcakernel_fast._training.duplicates import FloatArray

# Scores this close are tied. They are logarithms, so this is a relative difference of distances.
_TIE_TOLERANCE = 1e-9
# Ranks cannot give a level below 1 / (n + 1). From this contamination up, the threshold is
# extrapolated below the lowest score, if there are at least this many rows.
_MIN_EXTRAPOLATED_LEVEL, _MIN_ROWS = 0.05, 9
# Copies may reduce the effective number of rows to this fraction of the required number.
_MIN_EFFECTIVE_FRACTION = 0.75


def check_row_count(row_count: float, contamination: float, effective_count: float) -> None:
    """Raise unless this many rows can calibrate a threshold at `contamination`."""
    required = math.ceil(1 / max(contamination, 1e-18) - 1 - _TIE_TOLERANCE)
    required_effective = _MIN_EFFECTIVE_FRACTION * required
    if contamination >= _MIN_EXTRAPOLATED_LEVEL:
        required, required_effective = min(max(required, 3), _MIN_ROWS), 1.5
    if row_count < required or effective_count < required_effective:
        raise ValueError(
            f"too few rows for contamination={contamination:g}: it requires {required}, and X has "
            f"n_samples={min(row_count, effective_count):.0f} after allowing for duplicates and "
            "sample_weight. Add rows or increase contamination"
        )


def compute_mean_observation_weight(weights: FloatArray, observation_weights: FloatArray) -> float:
    """Return the expected weight of a new observation; sum(w^2) / sum(w) for distinct rows."""
    return float(np.einsum("i,i", weights / weights.sum(), observation_weights))


def rank_scores(
    scores: FloatArray, weights: FloatArray, observation_weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return m ascending edges, and the m + 1 p-values of the intervals that they bound."""
    unit = compute_mean_observation_weight(weights, observation_weights)
    order = np.argsort(scores)
    scores = scores[order]
    starts = np.flatnonzero(np.diff(scores, prepend=-np.inf) > 2 * _TIE_TOLERANCE)
    ends = np.append(starts[1:], len(scores)) - 1
    tied_weights = np.add.reduceat(weights[order], starts)
    own_weights = np.minimum(np.minimum.reduceat(observation_weights[order], starts), unit)
    # Each run of tied scores is a step at its lower end, but for one observation at its upper end.
    edges = np.column_stack([scores[starts] - _TIE_TOLERANCE, scores[ends] + _TIE_TOLERANCE])
    steps = np.column_stack([tied_weights - own_weights, own_weights])
    is_step = steps > _TIE_TOLERANCE * tied_weights[:, np.newaxis]
    is_step[:, 1] = True
    levels = np.cumsum(np.append(unit, steps[is_step]))
    return edges[is_step], levels / levels[-1]


def compute_p_values(edges: FloatArray, levels: FloatArray, scores: FloatArray) -> FloatArray:
    """Return the p-values of `scores`, given the result of `rank_scores`."""
    return np.asarray(levels[np.searchsorted(edges, scores, side="right")])


def find_threshold(edges: FloatArray, levels: FloatArray, contamination: float) -> float:
    """Return the score below which the p-value is at most `contamination`."""
    level_count = np.searchsorted(levels, contamination * (1 + _TIE_TOLERANCE), side="right")
    if level_count:
        return float(edges[level_count - 1])
    # An exponential tail, fitted to the lower half of the scores.
    lower = edges[: len(edges) // 2 + 1]
    distance = np.mean(lower[-1] - lower[:-1]) * np.log(levels[0] / contamination)
    return float(edges[0] - 2 * _TIE_TOLERANCE - distance)
