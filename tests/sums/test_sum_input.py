"""Any array-like gives the result of a plain array; invalid input gives an error that names it."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from pcakernel_fast import KernelTree, LeftOut, PCAProjector, kernel_sum
from sums_oracle import ALL_KERNELS, Direct, get_kernel_argument

INPUT_ERRORS = (ValueError, TypeError)
METHODS = ["sum", "log_sum", "gradient", "local_moments", "to_sparse", "as_operator"]
POINTS = np.random.default_rng(0).integers(0, 9, size=(200, 2)).astype(float)


def make_read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def make_unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), offset=1).reshape(array.shape)


FORMS = {
    "list": np.ndarray.tolist,
    "Fortran order": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=0)[::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "read-only": make_read_only,
    "unaligned": make_unaligned,
    "masked, none missing": np.ma.masked_invalid,
    "pandas": lambda a: pd.DataFrame(a) if a.ndim == 2 else pd.Series(a),
    "pandas, nullable": lambda a: (pd.DataFrame if a.ndim == 2 else pd.Series)(a, dtype="Int64"),
    "polars": lambda a: pl.DataFrame(a, orient="row") if a.ndim == 2 else pl.Series(a),
    **{
        str(dtype): lambda a, dtype=dtype: a.astype(dtype)
        for dtype in (">f8", ">i4", "float16", "float32", "longdouble", "uint8", "int64", "object")
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_any_array_like(form):
    clean = POINTS, POINTS[:30], POINTS[:30, 0] + 1, POINTS[:, 1].copy()
    points, queries, radii, weights = map(FORMS[form], clean)
    expected = kernel_sum(*clean[:3], weights=clean[3])
    assert_array_equal(kernel_sum(points, queries, radii, weights=weights), expected, strict=True)
    assert_array_equal(KernelTree(points).as_operator(queries, radii) @ clean[3], expected)


def test_booleans_and_memory_maps(tmp_path):
    flags = POINTS > 4
    expected = kernel_sum(1.0 * flags, 1.0 * flags, 1.2, weights=1.0 * flags)
    assert_array_equal(kernel_sum(flags, flags, 1.2, weights=flags), expected)
    np.save(tmp_path / "points.npy", POINTS)
    mapped = np.load(tmp_path / "points.npy", mmap_mode="r")
    assert_array_equal(kernel_sum(mapped, mapped, 2), kernel_sum(POINTS, POINTS, 2), strict=True)


@pytest.mark.parametrize("h", [2, np.int8(2), np.float32(2), np.array(2.0)])
def test_any_number_as_the_bandwidth(h):
    assert_allclose(kernel_sum([0, 1, 3], [0], h), [1.75])


def test_one_dimensional_arrays():
    assert kernel_sum([0, 1, 3], [0, 1], 2).shape == (2,)
    assert kernel_sum([[0], [1], [3]], [0, 1], 2).shape == (2,)
    assert kernel_sum(POINTS, [0, 1], 2).shape == (1,)
    assert kernel_sum(POINTS, [0, 1], 2, weights=POINTS[:, :1]).shape == (1, 1)
    assert KernelTree(POINTS).gradient([0, 1], 2).shape == (1, 2)
    assert (KernelTree(POINTS).as_operator([0, 1], 2).T @ [1]).shape == (200,)


@pytest.mark.parametrize("name", ["epanechnikov", "gaussian"])
def test_no_queries(name):
    tree, none = KernelTree(POINTS, np.ones((200, 3))), np.empty((0, 2))
    shapes = [(0, 3), (0, 3), (0, 3, 2), (0, 3, 5), (0, 200), (0, 200)]
    assert [getattr(tree, method)(none, 1, kernel=name).shape for method in METHODS] == shapes
    assert tree.sum(none, [], kernel=name).shape == (0, 3)
    assert tree.sum_grid(none, [1, 2], kernel=name).shape == (2, 0, 3)
    assert tree.neighbor_radius(none, 2).shape == tree.count(none, 1).shape == (0,)
    assert_array_equal(tree.as_operator(none, 1, kernel=name).T @ np.empty(0), np.zeros(200))


@pytest.mark.parametrize("name", ALL_KERNELS)
def test_one_or_two_points(name):
    kernel = get_kernel_argument(name)
    alone = KernelTree([[1, 2]])
    assert_array_equal(alone.sum(None, 1, kernel=kernel), [0])
    assert_array_equal(alone.sum(None, 1, kernel=kernel, rescale=True), [0])
    assert_array_equal(alone.log_sum(None, 1, kernel=kernel), [-np.inf])
    assert_array_equal(alone.gradient(None, 1, kernel=kernel), [[0, 0]])
    assert alone.to_sparse(None, 1, kernel=kernel).nnz == 0
    pair = np.array([[1.0, 2.0], [1.5, 2.0]])
    Direct(pair, None, 1, name).check_sum(kernel_sum(pair, None, 1, kernel=kernel))


@pytest.mark.parametrize("name", ["epanechnikov", "gaussian"])
def test_zero_sums(name):
    weightless = KernelTree(POINTS, np.zeros(200))
    assert_array_equal(weightless.sum(POINTS, 3, kernel=name), 0)
    assert_array_equal(weightless.log_sum(POINTS, 3, kernel=name), -np.inf)
    one_group = LeftOut(groups=np.zeros(200, int))
    assert_array_equal(KernelTree(POINTS).sum(one_group, 30, kernel=name), 0)


@pytest.mark.parametrize("name", ["naive", "epanechnikov", "cosine", "gaussian", "exponential"])
@pytest.mark.parametrize("h", [5e-324, 1e-200, 1e-30, 1e30, 1e200, 1.7e308])
def test_an_extreme_bandwidth_is_correct_or_rejected(h, name):
    copies = (POINTS[:, None] == POINTS).all(axis=2).sum(axis=1)
    try:
        actual = kernel_sum(POINTS, POINTS, h, kernel=name)
    except ValueError as error:
        assert "bandwidth" in str(error)
    else:
        assert_allclose(actual, 200 if h > 1 else copies, rtol=1e-10)


@pytest.mark.parametrize("argument", ["points", "queries"])
@pytest.mark.parametrize("name", ["epanechnikov", "gaussian"])
def test_overflowing_squares_are_correct_or_rejected(argument, name):
    arrays = {"points": POINTS, "queries": POINTS}
    arrays[argument] = np.vstack([POINTS, [1e200, -1e300]])
    try:
        actual = kernel_sum(**arrays, bandwidth=2, kernel=name)
    except ValueError as error:
        assert argument in str(error)
    else:
        assert_allclose(actual[:200], kernel_sum(POINTS, POINTS, 2, kernel=name), rtol=1e-9)
        assert not actual[200:].any()


def make_points_with(value):
    array = POINTS.copy()
    array[137, 1] = value
    return array


INVALID_ARRAYS = {
    "NaN": make_points_with(np.nan),
    "infinity": make_points_with(np.inf),
    "minus infinity": make_points_with(-np.inf),
    "masked": np.ma.masked_invalid(make_points_with(np.nan)),
    "masked over numbers": np.ma.masked_greater(POINTS, 7),
    "list of masked rows": list(np.ma.masked_greater(POINTS, 7)),
    "pandas.NA": pd.DataFrame(make_points_with(np.nan)).astype("Int64"),
    "polars null": pl.DataFrame(make_points_with(np.nan), orient="row").fill_nan(None),
    "None": [[1, None]] * 200,
    "complex": POINTS + 1j,
    "text": POINTS.astype(str),
    "dates": POINTS.astype(int).astype("datetime64[D]"),
    "ragged": [[1, 2], [3]] * 100,
    "sparse": csr_array(POINTS),
    "3-D": POINTS[:, :, None],
    "no columns": POINTS[:, :0],
}


@pytest.mark.parametrize("fault", INVALID_ARRAYS)
@pytest.mark.parametrize("argument", ["points", "queries", "weights"])
def test_invalid_arrays(argument, fault):
    arrays = {
        "points": POINTS,
        "queries": POINTS,
        "weights": POINTS,
        argument: INVALID_ARRAYS[fault],
    }
    with pytest.raises(INPUT_ERRORS, match=argument):
        kernel_sum(**arrays, bandwidth=1)


TIMES = np.array([[1_700_000_000 * 10**9 + step, 0] for step in (0, 1, 3)])
ROUNDED = {
    "int64": TIMES,
    "negative": -TIMES,
    "uint64": TIMES.astype(np.uint64),
    "big-endian, Fortran order": np.asfortranarray(TIMES, ">i8"),
    "the largest": np.full((3, 2), 2**63 - 1),
    "in the last row": np.vstack([np.zeros((70_000, 2), int), [0, 2**53 + 1]]),
    "list": TIMES.tolist(),
    "pandas, beside floats": pd.DataFrame({"t": TIMES[:, 0], "x": 0.5}),
    "pandas, nullable": pd.DataFrame(TIMES, dtype="Int64"),
    "polars, beside floats": pl.DataFrame({"t": TIMES[:, 0], "x": [0.5] * 3}),
}


@pytest.mark.parametrize("form", ROUNDED)
def test_coordinates_that_float64_would_round(form):
    values = ROUNDED[form]
    calls = {
        "points": lambda: kernel_sum(values, POINTS, 2),
        "queries": lambda: kernel_sum(POINTS, values, 2),
        "X": lambda: PCAProjector(1).fit(values),
    }
    for name, call in calls.items():
        with pytest.raises(ValueError, match=f"{name} holds integers.*subtract an origin"):
            call()


def test_large_integers_that_are_exact():
    assert_allclose(kernel_sum(np.array([0, 1, 3]) * 1024 + 2**62, [2**62], 2048), [1.75])
    assert_allclose(kernel_sum([0], [0], 2**60 + 1, weights=[2**60 + 1]), [2.0**60])


INVALID_ARGUMENTS = {
    "queries": [make_points_with(np.nan), [np.inf, 0], np.zeros((4, 3)), [1, 2, 3], "all"],
    "bandwidth": [0, -1, np.nan, np.inf, None, "auto", 1j, [1, 2], -POINTS[:, 0], POINTS + 1],
    "kernel": ["normal", None, 2, np.cos],
    "rtol": [0, 1e-14, -1, np.nan, np.inf, "small", None],
    "n_threads": [0, 1.5, "2"],
}


@pytest.mark.parametrize("argument", INVALID_ARGUMENTS)
@pytest.mark.parametrize("method", METHODS)
def test_invalid_arguments(method, argument):
    call = getattr(KernelTree(POINTS), method)
    for value in INVALID_ARGUMENTS[argument]:
        arguments = {"queries": POINTS, "bandwidth": 1, "kernel": "gaussian", argument: value}
        with pytest.raises(INPUT_ERRORS, match=argument):
            call(**arguments)


@pytest.mark.parametrize(
    ("call", "pattern"),
    [
        (lambda tree: KernelTree(np.empty((0, 2))), "points"),
        (lambda tree: KernelTree(3.0), "points"),
        (lambda tree: KernelTree(POINTS, n_threads=0), "n_threads"),
        (lambda tree: tree.with_weights(np.ones(199)), "weights"),
        (lambda tree: tree.with_weights(1.0), "weights"),
        (lambda tree: tree.with_weights(-POINTS).log_sum(POINTS, 1), "weights"),
        (lambda tree: tree.sum_grid(POINTS, [1, 0]), "bandwidths"),
        (lambda tree: tree.sum_grid(POINTS, [1, np.nan]), "bandwidths"),
        (lambda tree: tree.sum_grid(POINTS, [[1, 2]]), "bandwidths"),
        (lambda tree: tree.neighbor_radius([np.nan, 0], 1), "queries"),
        (lambda tree: tree.count(POINTS, 0), "bandwidth"),
        (lambda tree: tree.sum(LeftOut(rows=[200]), 1), "rows"),
        (lambda tree: tree.sum(LeftOut(rows=[0.5]), 1), "rows"),
        (lambda tree: tree.sum(LeftOut(groups=[1, 2]), 1), "groups"),
        (lambda tree: tree.as_operator(POINTS, 1) @ make_points_with(np.nan), "x"),
    ],
)
def test_other_invalid_calls(call, pattern):
    with pytest.raises(INPUT_ERRORS, match=pattern):
        call(KernelTree(POINTS))


def test_a_matrix_too_large_for_memory_is_rejected():
    points = np.random.default_rng(0).random(2_000_000)
    with pytest.raises((MemoryError, ValueError), match="as_operator"):
        KernelTree(points).to_sparse(points, 2)


def test_errors_name_the_column_of_a_frame():
    frame = pytest.importorskip("pandas").DataFrame({"width": [0.0, 1.0], "depth": [1.0, np.nan]})
    with pytest.raises(ValueError, match=r"points.*'depth'"):
        KernelTree(frame)
    with pytest.raises(ValueError, match=r"queries.*'depth'"):
        KernelTree(np.eye(2)).sum(frame, 1)
