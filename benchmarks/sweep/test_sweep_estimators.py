"""Look for slow corners of the projector and the estimators, from raw rows to answers.

The peers are scikit-learn's. Methods that it lacks are set beside our own `predict`, and the bound
only marks what deserves a look.
"""

import warnings
from functools import cached_property, partial

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.linalg import subspace_angles
from scipy.spatial import cKDTree
from sklearn.decomposition import PCA, IncrementalPCA
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import (
    KernelDensity,
    KNeighborsClassifier,
    KNeighborsRegressor,
    LocalOutlierFactor,
    RadiusNeighborsClassifier,
    RadiusNeighborsRegressor,
)
from sklearn.pipeline import make_pipeline

from harness import THREADS, make_close_check
from pcakernel_fast import (
    FixedProjector,
    PCAKernelClassifier,
    PCAKernelDensity,
    PCAKernelOutlierDetector,
    PCAKernelRegressor,
    PCAProjector,
    datasets,
    plot,
    theory,
)
from sweep_cells import FORMS, KINDS, SweepCell, format_label
from workloads import find_bandwidth, make_points

BASE_CASE = {"kind": "normal", "form": None, "n": 10_000, "m": 1000, "d": 20, "dim": 3, "k": 50}
SMALL_SWEEP = [
    {},
    {"n": 100, "m": 100, "k": 10},
    {"m": 1},
    {"dim": 10},
    {"kind": "duplicated"},
    {"kind": "heavy-tailed"},
]
FULL_SWEEP = [
    *SMALL_SWEEP,
    {"n": 200_000},
    {"d": 784, "n": 3000},
    {"k": 3000},
    *({"kind": kind} for kind in KINDS if {"kind": kind} not in SMALL_SWEEP),
    *({"kind": "lattice", "form": form} for form in FORMS if form != "list"),
]


class Cell(SweepCell):
    def __init__(self, changes):
        kind, form, n, m, d, self.dim, self.k = (BASE_CASE | changes).values()
        self.label = format_label(changes)
        rows = make_points(kind, n + m, d)
        points, queries = np.split(PCAProjector(self.dim).fit(rows[:n]).transform(rows), [n])
        self.h = find_bandwidth(points, queries, self.k)
        noise = np.random.default_rng(1).normal(0, 0.3, n)
        self.y = np.sin(2 * points[:, 0] / np.median(np.abs(points[:, 0]))) + noise
        self.classes = np.digitize(self.y, [-0.5, 0.5])
        self.X, self.queries = (FORMS.get(form, np.asarray)(part) for part in np.split(rows, [n]))

    def build_pipeline(self, model):
        return make_pipeline(PCA(self.dim), model)

    def build_radius_pipeline(self, estimator, **options):
        weights = np.frompyfunc(lambda distances: 1 - (distances / self.h) ** 2, 1, 1)
        jobs = THREADS if len(self.queries) > 100 else None
        return self.build_pipeline(estimator(self.h, weights=weights, n_jobs=jobs, **options))

    @cached_property
    def regressor(self):
        return PCAKernelRegressor(self.dim, bandwidth=self.h).fit(self.X, self.y)

    @cached_property
    def density(self):
        return PCAKernelDensity(self.dim, bandwidth=self.h).fit(self.X)


def assert_median_close(ours, theirs):
    """The peer's PCA may be randomised or in float32, and it treats empty balls in its own way."""
    assert np.nanmedian(np.abs(ours - theirs)) < 0.02


@pytest.fixture(scope="module", params=FULL_SWEEP, ids=format_label)
def cell(request):
    return Cell(request.param)


@pytest.fixture(scope="module", params=SMALL_SWEEP, ids=format_label)
def small_cell(request):
    return Cell(request.param)


@pytest.fixture(autouse=True)
def ignore_peer_warnings():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One or more samples have no neighbors")
        warnings.filterwarnings("ignore", "Duplicate values are leading")
        yield


@pytest.mark.parametrize("method", ["fit", "transform"])
def test_projector(bench, cell, method):
    ours, peer = PCAProjector(cell.dim).fit(cell.X), PCA(cell.dim).fit(cell.X)
    make_close_check(0.02)(ours.explained_variance_ratio_, peer.explained_variance_ratio_)
    ours, peer = (partial(getattr(side, method), cell.X) for side in (ours, peer))
    cell.compare(bench, f"PCAProjector.{method}", ours, {"PCA": peer})


@pytest.mark.parametrize("method", ["partial_fit", "inverse_transform", "residual"])
def test_projector_extras(bench, small_cell, method):
    X, ours, peer = (
        small_cell.X,
        PCAProjector(small_cell.dim).fit(small_cell.X),
        PCA(small_cell.dim).fit(small_cell.X),
    )
    scores = ours.transform(small_cell.queries)

    def residual():
        return np.linalg.norm(
            small_cell.queries - peer.inverse_transform(peer.transform(small_cell.queries)), axis=1
        )

    pair = {
        "partial_fit": [
            lambda kind=kind: kind(small_cell.dim).partial_fit(X).transform(small_cell.queries)
            for kind in (PCAProjector, IncrementalPCA)
        ],
        "inverse_transform": [partial(side.inverse_transform, scores) for side in (ours, peer)],
        "residual": [partial(ours.residual, small_cell.queries), residual],
    }[method]
    small_cell.compare(
        bench,
        f"PCAProjector.{method}",
        pair[0],
        {"scikit-learn": pair[1]},
        make_close_check(1e-6, 1e-6),
    )


def test_regressor(bench, cell):
    ours, peer = (
        lambda model=model: model.fit(cell.X, cell.y).predict(cell.queries)
        for model in (
            PCAKernelRegressor(cell.dim, bandwidth=cell.h),
            cell.build_radius_pipeline(RadiusNeighborsRegressor),
        )
    )
    cell.compare(
        bench, "regressor, fit and predict", ours, {"PCA + radius": peer}, assert_median_close
    )


def test_no_projection(bench):
    cell = Cell({"d": 784, "n": 3000})
    cell.h = find_bandwidth(cell.X, cell.queries, cell.k)
    ours, peer = (
        lambda model=model: model.fit(cell.X, cell.y).predict(cell.queries)
        for model in (
            PCAKernelRegressor(None, bandwidth=cell.h),
            cell.build_radius_pipeline(RadiusNeighborsRegressor)[-1],
        )
    )
    cell.compare(bench, "regressor, no projection", ours, {"radius": peer}, assert_median_close)


def test_classifier(bench, small_cell):
    ours, peer = (
        lambda model=model: model.fit(small_cell.X, small_cell.classes).predict_proba(
            small_cell.queries
        )
        for model in (
            PCAKernelClassifier(small_cell.dim, bandwidth=small_cell.h),
            small_cell.build_radius_pipeline(
                RadiusNeighborsClassifier, outlier_label="most_frequent"
            ),
        )
    )
    small_cell.compare(
        bench,
        "classifier, fit and predict_proba",
        ours,
        {"PCA + radius": peer},
        assert_median_close,
    )


def test_density(bench, small_cell):
    ours, peer = (
        lambda model=model: np.maximum(
            model.fit(small_cell.X).score_samples(small_cell.queries), -99
        )
        for model in (
            PCAKernelDensity(small_cell.dim, bandwidth=small_cell.h),
            small_cell.build_pipeline(KernelDensity(bandwidth=small_cell.h, kernel="epanechnikov")),
        )
    )
    small_cell.compare(
        bench, "density, fit and score", ours, {"PCA + KernelDensity": peer}, assert_median_close
    )


@pytest.mark.parametrize("name", ["regressor", "classifier", "density"])
def test_default_fit(bench, small_cell, name):
    """A whole search should cost no more than validating a handful of settings elsewhere."""
    ours, peer, y = {
        "regressor": (PCAKernelRegressor(), KNeighborsRegressor(small_cell.k), small_cell.y),
        "classifier": (
            PCAKernelClassifier(),
            KNeighborsClassifier(small_cell.k),
            small_cell.classes,
        ),
        "density": (
            PCAKernelDensity(),
            KernelDensity(bandwidth=small_cell.h, kernel="tophat"),
            None,
        ),
    }[name]
    peers = {
        "cross_val_score of one setting": partial(
            cross_val_score, small_cell.build_pipeline(peer), small_cell.X, y
        )
    }
    small_cell.compare(
        bench, f"{name}, default fit", partial(ours.fit, small_cell.X, y), peers, at_most=5
    )


def test_outlier_detector(bench, small_cell):
    ours, peer = (
        lambda model=model: model.fit(small_cell.X).score_samples(small_cell.queries)
        for model in (PCAKernelOutlierDetector(), LocalOutlierFactor(novelty=True, n_jobs=THREADS))
    )
    small_cell.compare(bench, "outlier detector, fit and score", ours, {"LocalOutlierFactor": peer})


OTHER_METHODS = {
    "predict, return_std": lambda cell: cell.regressor.predict(cell.queries, return_std=True),
    "predict_interval": lambda cell: cell.regressor.predict_interval(cell.queries),
    "predict_quantiles": lambda cell: cell.regressor.predict_quantiles(
        cell.queries, [0.1, 0.5, 0.9]
    ),
    "neighborhood": lambda cell: cell.regressor.neighborhood(cell.queries),
    "density.sample": lambda cell: cell.density.sample(len(cell.queries), random_state=0),
    "loo_predict": lambda cell: cell.regressor.loo_predict(),
    "loo_score_samples": lambda cell: cell.density.loo_score_samples(),
}


@pytest.mark.parametrize("method", OTHER_METHODS)
def test_other_methods(bench, small_cell, method):
    predict = partial(
        small_cell.regressor.predict,
        small_cell.X if method.startswith("loo") else small_cell.queries,
    )
    small_cell.compare(
        bench,
        method,
        partial(OTHER_METHODS[method], small_cell),
        {"our predict": predict},
        at_most=30,
    )


def test_fixed_projector(bench, small_cell):
    peer = PCA(small_cell.dim).fit(small_cell.X)
    ours = FixedProjector(peer.components_, peer.mean_).fit(small_cell.X)
    ours, peer = (partial(side.transform, small_cell.X) for side in (ours, peer))
    small_cell.compare(
        bench, "FixedProjector.transform", ours, {"PCA": peer}, make_close_check(1e-6, 1e-6)
    )


@pytest.mark.parametrize("name", ["small_ball_probability", "projector_distance", "stability"])
def test_theory(bench, small_cell, name):
    X, rng = small_cell.X, np.random.default_rng(0)
    full, half = (PCAProjector(small_cell.dim).fit(rows) for rows in (X, X[::2]))
    scores, at, radii = (
        full.transform(X),
        full.transform(small_cell.queries),
        small_cell.h * np.r_[0.5, 1, 2],
    )

    def compute_fractions():
        count = partial(cKDTree(scores).query_ball_point, at, return_length=True, workers=THREADS)
        return np.array([count(radius) for radius in radii]) / len(X)

    def run_bootstrap():
        axes = PCA(small_cell.dim).fit(X).components_.T
        fits = (PCA(small_cell.dim).fit(rng.choice(X, len(X))) for _ in range(10))
        return [subspace_angles(axes, fit.components_.T) for fit in fits]

    ours, peer, check = {
        "small_ball_probability": (
            partial(theory.small_ball_probability, scores, at, radii),
            {"cKDTree": compute_fractions},
            make_close_check(),
        ),
        "projector_distance": (
            partial(theory.projector_distance, full, half),
            {"SciPy": lambda: np.sin(subspace_angles(full.components_.T, half.components_.T)[0])},
            make_close_check(1e-6, 1e-7),
        ),
        "stability": (
            partial(theory.projector_stability, full, X, n_resamples=10),
            {"PCA and SciPy": run_bootstrap},
            None,
        ),
    }[name]
    small_cell.compare(bench, f"theory, {name}", ours, peer, check)


@pytest.mark.parametrize("name", datasets.__all__)
@pytest.mark.parametrize("n", [1000, 100_000])
def test_datasets(bench, name, n):
    cell = Cell({"n": n})
    ours = partial(getattr(datasets, name), n, grid=50)
    noise = {
        "NumPy's normal noise of that shape": partial(
            np.random.default_rng(0).normal, 0, 1, (n, 50)
        )
    }
    cell.compare(bench, name, ours, noise, at_most=3)


@pytest.mark.parametrize("name", plot.__all__)
def test_plots(bench, name):
    cell = Cell({})
    model = {"plot_density": cell.density, "plot_search": PCAKernelRegressor().fit(cell.X, cell.y)}
    cell.label, model = name, model.get(name, cell.regressor)

    def render_figure(function):
        figure = Figure()
        function(figure.subplots())
        figure.draw_without_rendering()

    ours = partial(render_figure, lambda ax: getattr(plot, name)(model, ax=ax))
    scatter = partial(render_figure, lambda ax: ax.scatter(*cell.X[:500, :2].T))
    cell.compare(bench, "plots", ours, {"a scatter plot": scatter}, at_most=10)
