"""Local polynomial fits by direct weighted least squares, one query at a time."""

import numpy as np

from pcakernel_fast import Kernel


def compute_offsets(X, query, period=None):
    """Return x - query for each row, to its nearest periodic image."""
    offsets = X - query
    if period is not None:
        is_periodic = np.isfinite(period)
        lengths = np.asarray(period)[is_periodic]
        offsets[:, is_periodic] -= lengths * np.round(offsets[:, is_periodic] / lengths)
    return offsets


def compute_smoother_matrices(
    X, queries, weights, *, kernel, degree, ridge, bandwidth=None, n_neighbors=None,
    groups=None, period=None,
):  # fmt: skip
    """Return the matrices that map y to the estimates (m, n), and to the slopes (m, D, n).

    With `groups`, query i is row i and leaves out its group.
    """
    row_count, dim = X.shape
    estimates, slopes = (
        np.zeros((len(queries), row_count)),
        np.zeros((len(queries), dim, row_count)),
    )
    for index, query in enumerate(queries):
        offsets = compute_offsets(X, query, period)
        distances = np.linalg.norm(offsets, axis=1)
        if groups is not None:
            distances[groups == groups[index]] = 1e100
        radius = bandwidth
        if n_neighbors is not None:
            last = np.sort(distances)[n_neighbors - 1]
            radius = max((last + distances[distances > last].min()) / 2, bandwidth or 0)
        w = weights * Kernel(kernel)(distances / radius)
        if not w.any():
            w = weights * (distances == distances.min())
            estimates[index] = w / w.sum()
            continue
        estimates[index] = w = w / w.sum()
        features = u = offsets / radius
        penalty = ridge * w @ np.square(u).mean(axis=1)
        if degree == 0 or not w @ np.square(u).sum(axis=1) > 0:
            continue
        if degree == 2:
            i, j = np.triu_indices(dim)
            features = np.hstack([u, u[:, i] * u[:, j] * np.where(i == j, 1, np.sqrt(2))])
        design = np.column_stack([np.ones(row_count), features])
        gram = design.T * w @ design + penalty * np.diag([0] + [1] * features.shape[1])
        solution = np.linalg.solve(gram, design.T * w)
        estimates[index], slopes[index] = solution[0], solution[1 : 1 + dim] / radius
    return estimates, slopes


def compute_probabilities(matrix, labels):
    """Return the fits of the class indicators, clipped at 0 and normalised."""
    votes = np.maximum(matrix @ (labels[:, None] == np.unique(labels)), 0)
    return votes / votes.sum(axis=1, keepdims=True)
