"""One long-running call for each kind of compiled loop. Each entry returns a prepared call."""

from functools import partial

import numpy as np

from pcakernel_fast import (
    FixedProjector,
    KernelTree,
    PCAKernelClassifier,
    PCAKernelDensity,
    PCAKernelOutlierDetector,
    PCAKernelRegressor,
    PCAProjector,
)


def make_normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def make_overlapping_rows(n, column_count):
    """Return rows that overlap in memory, so that a huge array takes almost none."""
    return np.lib.stride_tricks.sliding_window_view(make_normal(n + column_count - 1), column_count)


def prepare_tree_call(method, *arguments, **options):
    # In 24 dimensions nothing is pruned: 4e10 pairs.
    points = make_normal(200_000, 24)
    return partial(
        getattr(KernelTree(points, points[:, 0] ** 2), method), None, *arguments, **options
    )


def prepare_matvec():
    points = make_normal(200_000, 24)
    return partial(KernelTree(points).as_operator(None, 6.0).matvec, points[:, 0])


def prepare_query(model, method, *arguments):
    X = make_normal(40_000, 24)
    return partial(
        getattr(model.fit(X, X[:, 0] > 0), method), make_overlapping_rows(1_000_000, 24), *arguments
    )


def prepare_leave_one_out(model, method):
    X = make_normal(200_000, 24)
    return getattr(model.fit(X, X[:, 0] > 0), method)


def prepare_projection(method):
    projector = FixedProjector(np.eye(16, 100_000)).fit(make_overlapping_rows(2, 100_000))
    return partial(getattr(projector, method), make_overlapping_rows(200_000, 100_000))


def prepare_wide_local_fit(n_classes):
    # Few classes are summed by the tree, and many from lists of neighbours.
    X = make_normal(40_000, 500)
    model = PCAKernelClassifier(None, bandwidth=100.0, degree=1, ridge=0.1)
    return partial(model.fit(X, np.arange(len(X)) % n_classes).predict, X[:1])


def prepare_outlier_scores():
    X = make_normal(4_000, 24)
    return partial(
        PCAKernelOutlierDetector(None).fit(X).score_samples, make_overlapping_rows(3_000_000, 24)
    )


_EXPLICIT_PARAMETERS = {"n_components": None, "bandwidth": 6.0}
LONG_CALLS = {
    "tree build": lambda: partial(KernelTree, make_normal(1_000_000, 12)),
    "sum": partial(prepare_tree_call, "sum", 6.0),
    "Gaussian log_sum": partial(prepare_tree_call, "log_sum", 2.0, kernel="gaussian"),
    "sum_grid": partial(prepare_tree_call, "sum_grid", [5.0, 6.0]),
    "gradient": partial(prepare_tree_call, "gradient", 6.0),
    "local_moments": partial(prepare_tree_call, "local_moments", 5.0),
    "neighbor_radius": partial(prepare_tree_call, "neighbor_radius", 50),
    "nearest": partial(prepare_tree_call, "nearest", 5),
    "to_sparse": partial(prepare_tree_call, "to_sparse", 3.0),
    "operator": prepare_matvec,
    "PCA, tall": lambda: partial(PCAProjector(3).fit, make_overlapping_rows(3_000_000, 500)),
    "PCA, wide": lambda: partial(PCAProjector(3).fit, make_overlapping_rows(1_000, 500_000)),
    "partial_fit": lambda: partial(
        PCAProjector(3).partial_fit, make_overlapping_rows(3_000_000, 500)
    ),
    "transform": partial(prepare_projection, "transform"),
    "residual": partial(prepare_projection, "residual"),
    "predict": partial(prepare_query, PCAKernelRegressor(**_EXPLICIT_PARAMETERS), "predict"),
    "local linear": partial(
        prepare_query, PCAKernelRegressor(**_EXPLICIT_PARAMETERS, degree=1), "predict"
    ),
    "one row, local linear in 500 dimensions": partial(prepare_wide_local_fit, 2),
    "the same with 20 classes": partial(prepare_wide_local_fit, 20),
    "predict_proba": partial(
        prepare_query, PCAKernelClassifier(**_EXPLICIT_PARAMETERS), "predict_proba"
    ),
    "density": partial(prepare_query, PCAKernelDensity(**_EXPLICIT_PARAMETERS), "score_samples"),
    "loo_predict": partial(
        prepare_leave_one_out, PCAKernelRegressor(**_EXPLICIT_PARAMETERS), "loo_predict"
    ),
    "outlier fit": lambda: partial(PCAKernelOutlierDetector(None).fit, make_normal(200_000, 24)),
    "outlier scores": prepare_outlier_scores,
}
