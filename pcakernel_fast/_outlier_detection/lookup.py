"""Recognize the queries that equal a training row, so that they get its left-out score."""

from typing import NamedTuple

import numpy as np

from pcakernel_fast._random import make_internal_generator
from pcakernel_fast._training.duplicates import FloatArray, select_evenly

# Relative to the magnitude of the terms of a key. It exceeds the rounding error of a projection.
_KEY_TOLERANCE = 1e-10
_SAMPLE_SIZE = 101


class ScoreTable(NamedTuple):
    """The left-out scores of the distinct training rows, by two random projections of each."""

    center: FloatArray  # (D + 1,)
    median_magnitude: float  # of the offsets from the center
    directions: FloatArray  # (2, D + 1)
    keys: FloatArray  # (2, n), in ascending order of the first key
    values: FloatArray  # (n,)


def build_score_table(coordinates: FloatArray, values: FloatArray) -> ScoreTable:
    """Return the table of `values` for the rows of `coordinates`: scores and then the residual."""
    directions = make_internal_generator("outlier keys").normal(size=(2, coordinates.shape[1]))
    sample = coordinates[select_evenly(len(coordinates), _SAMPLE_SIZE)]
    center = np.median(sample, axis=0)
    magnitude = float(np.median(np.abs(sample - center).sum(axis=1)))
    keys = np.einsum("kj,ij->ki", directions, coordinates - center)
    order = np.argsort(keys[0])
    return ScoreTable(center, magnitude, directions, keys.take(order, axis=1), values[order])


def look_up_scores(table: ScoreTable, coordinates: FloatArray) -> FloatArray:
    """Return the value for each row of `coordinates`, or NaN if the table has no such row."""
    offsets = coordinates - table.center
    keys = np.einsum("kj,ij->ki", table.directions, offsets)
    tolerances = _KEY_TOLERANCE * (np.einsum("ij->i", np.abs(offsets)) + table.median_magnitude)
    above = np.minimum(table.keys[0].searchsorted(keys[0]), len(table.values) - 1)
    below = np.maximum(above - 1, 0)
    errors = [np.abs(table.keys[:, index] - keys).max(axis=0) for index in (below, above)]
    values = table.values[np.where(errors[0] < errors[1], below, above)]
    return np.where(np.minimum(*errors) <= tolerances, values, np.nan)
