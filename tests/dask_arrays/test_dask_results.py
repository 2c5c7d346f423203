"""Dask arrays give the results of arrays in memory, for any chunking."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.base import clone

import pcakernel_fast as pk

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")

N = 120
RNG = np.random.default_rng(0)
X = RNG.standard_normal((N, 6)) * [4, 3, 2, 1, 0.1, 1e-5]
Y = np.sin(X[:, :2]) + 0.1 * RNG.standard_normal((N, 2))
WEIGHTS = np.r_[np.zeros(20), RNG.integers(0, 4, N - 20)]


def draw_chunks(length):
    """Return a strategy for any chunk sizes, including 0."""
    boundaries = st.lists(st.integers(0, length), max_size=4)
    return boundaries.map(lambda at: tuple(np.diff([0, *sorted(at), length]).tolist()))


def fail_on_compute(*args, **kwargs):
    raise AssertionError("computed too early")


def hide_chunk_sizes(array):
    """Return the same values with chunk sizes that Dask does not know."""
    return da.from_array(array, (50, *array.shape[1:]))[da.ones(len(array), dtype=bool, chunks=50)]


@pytest.fixture(autouse=True, scope="module")
def use_synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


@given(
    rows=draw_chunks(N),
    columns=draw_chunks(6),
    weights=st.sampled_from([None, WEIGHTS]),
    options=st.sampled_from([{}, {"center": False}, {"derivative": 1}, {"grid": range(6)}]),
)
def test_projector(rows, columns, weights, options):
    samples = X + (1e6 if not options else 0)
    lazy = da.from_array(samples, (rows, columns))
    expected = pk.PCAProjector(6, **options).fit(samples, sample_weight=weights)
    fitted = pk.PCAProjector(6, **options).fit(lazy, sample_weight=weights)
    assert_allclose(fitted.eigenvalues_, expected.eigenvalues_, rtol=1e-8)
    assert_allclose(fitted.components_, expected.components_, atol=1e-8)
    assert_array_equal(fitted.transform(lazy).compute(), fitted.transform(samples))


def test_other_projector_methods():
    lazy = hide_chunk_sizes(X)
    fitted = pk.PCAProjector(2).partial_fit(X[:7]).partial_fit(hide_chunk_sizes(X[7:]))
    assert_allclose(fitted.components_, pk.PCAProjector(2).fit(X).components_, atol=1e-12)
    fixed = pk.FixedProjector(fitted.components_, fitted.mean_).fit(lazy)
    with dask.config.set(scheduler=fail_on_compute):
        results = fixed.residual(lazy), fixed.inverse_transform(fixed.transform(lazy))
    assert_array_equal(results[0].compute(), fitted.residual(X))
    assert_allclose(results[1].compute(), fitted.inverse_transform(fitted.transform(X)))


@pytest.mark.parametrize("n_components", [3, 0.95])
def test_rows_too_wide_for_a_covariance(n_components):
    wide = RNG.standard_normal((24, 9000)) * 0.95 ** np.arange(9000)
    fitted = pk.PCAProjector(n_components).fit(da.from_array(wide, (10, 5000)))
    assert_allclose(
        fitted.components_, pk.PCAProjector(n_components).fit(wide).components_, atol=1e-7
    )


INCOMPLETE = np.where(RNG.random(X.shape) < 0.1, np.nan, X)
FRAME = pd.DataFrame(X, columns=list("abcdef"))
LAZY_CONTAINERS = {
    "nan": lambda: da.from_array(INCOMPLETE, (50, 4)),
    "masked": lambda: da.from_array(np.ma.array(X, mask=np.isnan(INCOMPLETE)), (50, 6)),
    "sparse": lambda: da.from_array(INCOMPLETE, (50, 6)).map_blocks(csr_array, dtype=float),
    "frame": lambda: dd.from_pandas(pd.DataFrame(INCOMPLETE).astype("Float64"), npartitions=3),
}


@pytest.mark.parametrize("container", LAZY_CONTAINERS)
@pytest.mark.parametrize("options", [{}, {"normalize": "snv"}, {"metric": np.tri(6, 4)}])
def test_unobserved_entries_in_any_chunk_type(options, container):
    lazy = LAZY_CONTAINERS[container]()
    expected = pk.PCAProjector(3, **options).fit(INCOMPLETE, sample_weight=WEIGHTS)
    fitted = pk.PCAProjector(3, **options).fit(lazy, sample_weight=WEIGHTS)
    with dask.config.set(scheduler=fail_on_compute):
        scores = fitted.transform(lazy)
    assert_allclose(scores.compute(), expected.transform(INCOMPLETE), atol=1e-7)


def test_frame_columns_are_checked():
    fitted = pk.PCAProjector(2).fit(dd.from_pandas(FRAME, npartitions=3))
    assert list(fitted.feature_names_in_) == list(FRAME)
    for frame, message in [(FRAME.iloc[:, ::-1], "same order"), (FRAME.assign(c="x"), "'c'")]:
        with dask.config.set(scheduler=fail_on_compute), pytest.raises(ValueError, match=message):
            fitted.transform(dd.from_pandas(frame, npartitions=3))
    with pytest.raises(ValueError, match="infinity in column 'c'"):
        fitted.transform(dd.from_pandas(FRAME.assign(c=np.inf), npartitions=3)).compute()


@pytest.mark.parametrize("output", ["pandas", "polars"])
def test_set_output_gives_a_frame_in_memory(output):
    fitted = pk.PCAProjector(2).set_output(transform=output).fit(X)
    assert fitted.transform(hide_chunk_sizes(X)).equals(fitted.transform(X))


def test_masked_targets_and_points_are_rejected():
    masked = da.ma.masked_greater(da.from_array(X, 40), 8)
    with pytest.raises(ValueError, match="masked"):
        pk.PCAKernelRegressor(2, bandwidth=3.0).fit(X, masked[:, 0])
    with pytest.raises(ValueError, match="masked"):
        pk.KernelTree(masked)


def test_unknown_column_count():
    selected = da.from_array(X, 50)[:, da.from_array(np.arange(6) != 1)]
    expected = pk.PCAProjector(2).fit_transform(np.delete(X, 1, axis=1))
    assert_allclose(pk.PCAProjector(2).fit_transform(selected).compute(), expected, atol=1e-10)


REGRESSOR = {
    "predict": lambda model, rows: model.predict(rows, return_std=True),
    "predict_interval": lambda model, rows: model.predict_interval(rows, 0.8),
    "predict_quantiles": lambda model, rows: model.predict_quantiles(rows, [0.1, 0.5, 0.9]),
    "neighborhood": lambda model, rows: dict(model.neighborhood(rows)),
}
ESTIMATORS = [
    ("PCAKernelRegressor", {}, Y, ["predict", *REGRESSOR.values()]),
    ("PCAKernelRegressor", {"n_components": None, "bandwidth": 4.0}, Y[:, 0], ["predict"]),
    (
        "PCAKernelClassifier",
        {"n_components": 2, "n_neighbors": 5, "class_weight": "balanced"},
        np.where(Y[:, 0] > 0, "up", "down"),
        ["predict", "predict_proba"],
    ),
    ("PCAKernelDensity", {}, Y, ["score_samples", "pdf"]),
    ("PCAKernelOutlierDetector", {}, Y, ["decision_function", "predict", "p_values"]),
]


def list_arrays(result):
    if isinstance(result, dict):
        return list(result.values())
    return list(result) if isinstance(result, tuple) else [result]


@pytest.mark.parametrize("wrap", [hide_chunk_sizes, lambda a: da.from_array(a, (33, 4)[: a.ndim])])
@pytest.mark.parametrize(("name", "options", "y", "methods"), ESTIMATORS)
def test_estimators(name, options, y, methods, wrap):
    expected = getattr(pk, name)(**options).fit(X, y, sample_weight=WEIGHTS)
    fitted = clone(expected).fit(wrap(X), wrap(y), sample_weight=wrap(WEIGHTS))
    for method in methods:
        call = getattr(type(fitted), method) if isinstance(method, str) else method
        with dask.config.set(scheduler=fail_on_compute):
            results = list_arrays(call(fitted, wrap(X + 0.3)))
        for lazy, reference in zip(results, list_arrays(call(expected, X + 0.3)), strict=True):
            assert (lazy.dtype, lazy.shape[1:]) == (reference.dtype, reference.shape[1:])
            if reference.dtype.kind == "f":
                assert_allclose(lazy.compute(), reference, rtol=1e-7, atol=1e-10)
            else:
                assert_array_equal(lazy.compute(), reference)


def test_refit_does_not_change_a_lazy_result():
    model = pk.PCAKernelDensity(2, bandwidth=3.0).fit(X)
    expected, lazy = model.pdf(X), model.pdf(da.from_array(X, 40))
    model.fit(X[:10])
    assert_allclose(lazy.compute(), expected)


@pytest.mark.parametrize(
    ("invalid", "message"),
    [
        (da.from_array(np.where(X > 8, np.inf, X), 40), "X contains infinity in column 0"),
        (da.from_array(X + 0j), "X must hold real"),
        (da.ones(5), "X must be a 2-D"),
        (da.ones((0, 6)), "0 samples"),
    ],
)
def test_invalid_samples_are_rejected(invalid, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pk.PCAProjector(2).fit(invalid)


def test_wrong_width_raises_before_any_compute():
    with pytest.raises(ValueError, match="5 features"):
        pk.PCAKernelDensity(2).fit(X).pdf(da.ones((9, 5)))


@given(
    point_chunks=st.none() | draw_chunks(N),
    query_chunks=st.sampled_from(["array", "left out"]) | draw_chunks(50),
    weights=st.sampled_from([None, WEIGHTS, Y]),
    per_query=st.booleans(),
    kernel=st.sampled_from(["epanechnikov", "gaussian", "naive"]),
    dim=st.sampled_from([0, slice(3)]),
)
def test_kernel_sum(point_chunks, query_chunks, weights, per_query, kernel, dim):
    points, queries = X[:, dim], None if query_chunks == "left out" else X[:50, dim] + 0.5
    bandwidth = np.linspace(1, 4, N if queries is None else 50) if per_query else 3.0
    options = {"weights": weights, "kernel": kernel}
    expected = pk.kernel_sum(points, queries, bandwidth, **options)
    if point_chunks:
        points = da.from_array(points, (point_chunks, 2)[: points.ndim])
        options["weights"] = None if weights is None else da.from_array(weights, 31)
    if isinstance(query_chunks, tuple):
        queries = da.from_array(queries, (query_chunks, 3)[: queries.ndim])
    with dask.config.set(scheduler=fail_on_compute):
        result = pk.kernel_sum(points, queries, bandwidth, **options)
    assert isinstance(result, da.Array) == bool(point_chunks or isinstance(query_chunks, tuple))
    assert result.shape == expected.shape
    assert_allclose(np.asarray(result), expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("points", [X, hide_chunk_sizes(X)])
@pytest.mark.parametrize("queries", [X, X[0], X[:0]], ids=["unknown", "one", "none"])
def test_kernel_sum_of_unknown_and_degenerate_shapes(points, queries):
    lazy = hide_chunk_sizes(X) if queries is X else da.from_array(queries)
    assert_allclose(pk.kernel_sum(points, lazy, 4).compute(), pk.kernel_sum(X, queries, 4))


@pytest.mark.parametrize("points", [X, da.from_array(X, 50)])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("queries", da.ones((4, 5))),
        ("bandwidth", -1),
        ("bandwidth", np.ones(7)),
        ("weights", np.ones(7)),
        ("kernel", "box"),
        ("rtol", 0),
        ("n_threads", 0),
    ],
)
def test_kernel_sum_checks_arguments_before_computing(points, name, value):
    arguments = {"queries": da.ones((4, 6)), "bandwidth": 1, name: value}
    with dask.config.set(scheduler=fail_on_compute), pytest.raises(ValueError, match=name):
        pk.kernel_sum(points, **arguments)


def test_arrays_in_memory_do_not_import_dask():
    code = (
        "import sys, pcakernel_fast as pk; pk.kernel_sum([0], [0], 1); print('dask' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split() == [
        "False"
    ]


@pytest.mark.parametrize("size", [1, 2, 4])
@pytest.mark.parametrize(
    ("points", "h"), [([0, 0, 1e-170, 3e-170], 2e-170), ([1e-300, 2e-300, 1, 3], 2.0)]
)
def test_chunks_may_differ_in_scale(points, h, size):
    lazy = da.from_array(np.array(points), size)
    for queries, weights in ((points, None), (None, np.arange(8).reshape(4, 2))):
        expected = pk.kernel_sum(points, queries, h, weights=weights)
        assert_allclose(pk.kernel_sum(lazy, queries, h, weights=weights).compute(), expected)


def test_integers_that_float64_would_round():
    times = np.array([[0], [1], [3]]) + 2**60
    with pytest.raises(ValueError, match="queries holds integers"):
        pk.kernel_sum(da.zeros(3), times, 2)
    with pytest.raises(ValueError, match="points holds integers"):
        pk.kernel_sum(da.from_array(times, 2), [0], 2).compute()
    with pytest.raises(ValueError, match="X holds integers"):
        pk.PCAProjector(1).fit(da.from_array(times, 2))
