"""Every reduction with every kernel and every kind of query, against direct sums."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array, vstack
from scipy.special import logsumexp

from pcakernel_fast import KernelTree, LeftOut, kernel_sum
from sums_oracle import (
    ALL_KERNELS,
    FORMULAS,
    TABULATED,
    UNBOUNDED,
    Direct,
    assert_within,
    get_kernel_argument,
    make_problem,
)

for_all_kernels = pytest.mark.parametrize("name", ALL_KERNELS)


class Case:
    """A problem with one kind of query and bandwidth. The kinds differ in D too."""

    def __init__(self, kind, dim):
        n = 300 if kind in ("at the points", "groups, at every point") else 900
        self.points, self.weights, self.queries, self.h = make_problem(dim, n, m=45, fraction=0.2)
        rng = np.random.default_rng(1)
        self.columns = rng.normal(size=(n, 3))
        if kind == "one radius a query":
            self.h *= rng.uniform(0.3, 3, 45)
        elif kind == "at the points":
            self.queries = None
        elif kind == "at some points":
            self.queries = LeftOut(rows=rng.integers(n, size=45))
            self.h *= rng.uniform(0.5, 2, 45)
        elif kind == "groups left out":
            self.queries = LeftOut(rng.permutation(n)[:45], rng.integers(-3, 4, size=n))
        elif kind == "groups, at every point":
            self.queries = LeftOut(groups=np.arange(n) // 7)
        elif kind == "one query":
            self.queries = self.queries[1:2]
        self.geometry = {}
        if "periodic" in kind:
            self.geometry["period"] = np.array([2.3, np.inf, 0.4, 50, 0.9, np.inf])[:dim]
        if "point bandwidths" in kind:
            self.geometry["point_bandwidths"] = rng.permutation(np.geomspace(0.3, 3, n))
        if kind == "periodic, point bandwidths, groups":
            self.queries = LeftOut(rng.permutation(n)[:45], rng.integers(-3, 4, size=n))
            self.h *= rng.uniform(0.5, 2, 45)

    def direct(self, name, **options):
        return Direct(self.points, self.queries, self.h, name, **self.geometry, **options)

    def call(self, method, name, weights=None, **options):
        tree = KernelTree(self.points, weights, **self.geometry)
        return getattr(tree, method)(
            self.queries, self.h, kernel=get_kernel_argument(name), **options
        )


KINDS = {
    "one radius": 2,
    "one radius a query": 3,
    "at the points": 1,
    "at some points": 9,
    "groups left out": 4,
    "groups, at every point": 2,
    "one query": 5,
    "periodic": 3,
    "point bandwidths": 2,
    "periodic, point bandwidths, groups": 6,
}


@pytest.fixture(scope="module", params=KINDS)
def case(request):
    return Case(request.param, KINDS[request.param])


@for_all_kernels
def test_sum(case, name):
    direct = case.direct(name)
    for weights in (None, case.weights, case.columns):
        direct.check_sum(case.call("sum", name, weights), weights)


@pytest.mark.parametrize("name", ["naive", "epanechnikov", "tricube", "gaussian"])
@pytest.mark.parametrize("dim", [*range(1, 10), 12, 16, 17, 33, 64, 100, 784])
def test_sum_in_any_dimension(dim, name):
    for fraction in (0.02, 0.9):
        points, weights, queries, h = make_problem(
            dim, n=1200 if dim < 100 else 300, fraction=fraction
        )
        direct = Direct(points, queries, h, name)
        for w in (None, weights):
            direct.check_sum(kernel_sum(points, queries, h, weights=w, kernel=name), w)


@pytest.mark.parametrize("name", ["epanechnikov", "cosine", "exponential"])
@pytest.mark.parametrize("columns", [1, 2, 4, 5, 8, 10, 17, 70])
def test_any_number_of_weight_columns(columns, name):
    points, _, queries, h = make_problem(3, fraction=0.4)
    weights = np.random.default_rng(2).normal(size=(len(points), columns))
    weights *= np.geomspace(1e-9, 1e9, columns)
    actual = kernel_sum(points, queries, h, weights=weights, kernel=name)
    Direct(points, queries, h, name).check_sum(actual, weights)


@pytest.mark.parametrize("name", ["biweight", *UNBOUNDED])
def test_rescaled_sum(case, name):
    actual = case.call("sum", name, case.columns, rescale=True)
    case.direct(name, rescale=True).check_sum(actual, case.columns)


@for_all_kernels
def test_log_sum(case, name):
    direct = case.direct(name)
    for weights in (np.ones(len(case.points)), np.maximum(case.columns, 0)):
        actual = case.call("log_sum", name, weights)
        direct.check_sum(np.exp(actual), weights)
    if name in UNBOUNDED:
        assert_allclose(actual[:, 0], logsumexp(direct.logs, b=weights[:, 0], axis=1), atol=2e-10)


@for_all_kernels
@pytest.mark.parametrize(
    "kind",
    ["one radius", "at the points", "groups left out", "one query", "periodic", "point bandwidths"],
)
def test_sum_grid(kind, name):
    case = Case(kind, KINDS[kind])
    bandwidths = case.h * np.array([1, 0.2, 2.5, 1, 0.7])  # Unsorted, and with a repeat.
    directs = [Direct(case.points, case.queries, h, name, **case.geometry) for h in bandwidths]
    for weights in (None, case.columns):
        tree = KernelTree(case.points, weights, **case.geometry)
        grid = tree.sum_grid(case.queries, bandwidths, kernel=get_kernel_argument(name))
        for direct, sums in zip(directs, grid, strict=True):
            direct.check_sum(sums, weights)


@pytest.mark.parametrize("name", ["naive", "epanechnikov", "triweight", "gaussian"])
@pytest.mark.parametrize(("size", "span"), [(1, 1), (32, 10), (150, 1e6)])
def test_sum_grid_of_any_size(size, span, name):
    points, weights, queries, h = make_problem(2, n=600, m=20, fraction=0.5)
    bandwidths = np.geomspace(h / span**0.5, h * span**0.5, size)
    grid = KernelTree(points, weights).sum_grid(queries, bandwidths, kernel=name)
    for h, sums in zip(bandwidths, grid, strict=True):
        Direct(points, queries, h, name).check_sum(sums, weights)


@for_all_kernels
def test_gradient(case, name):
    direct = case.direct(name)
    in_support = direct.v < (np.inf if name in UNBOUNDED else 1)
    v = np.where(in_support, direct.v, 1)
    slopes = FORMULAS[name](v + 1e-30j).imag / 1e-30 * in_support  # The complex-step derivative.
    terms = -(slopes / v / direct.h / direct.point_bandwidths**2)[:, :, None] * direct.offsets
    tolerances = (
        direct.tolerances
        * (1e5 if name in TABULATED else 10 * (1 + v))
        / direct.h
        / direct.point_bandwidths
    )
    for weights in (case.weights, case.columns):
        expected = np.einsum("mnd,n...->m...d", terms, weights)
        actual = case.call("gradient", name, weights)
        assert_within(actual, expected, (tolerances @ np.abs(weights))[..., None])


@for_all_kernels
def test_gradient_ignores_a_point_at_the_query(name):
    actual = KernelTree([[1.0, 2.0]]).gradient([[1.0, 2.0]], 1, kernel=get_kernel_argument(name))
    assert_array_equal(actual, [[0, 0]])


@for_all_kernels
@pytest.mark.parametrize("rescale", [False, True])
def test_to_sparse(case, name, rescale):
    direct = case.direct(name, rescale=rescale)
    matrix = case.call("to_sparse", name, case.weights, rescale=rescale)
    assert isinstance(matrix, csr_array)
    matrix.check_format(full_check=True)
    assert (matrix.data > 0).all()
    errors = np.abs(matrix.toarray() - direct.matrix)
    assert (errors.sum(axis=1) <= direct.tolerances.sum(axis=1)).all()
    assert not matrix.toarray()[np.isinf(direct.v)].any()


@pytest.mark.parametrize("name", ["epanechnikov", "gaussian"])
def test_sparse_blocks_concatenate_to_the_matrix(case, name):
    rows, blocks = zip(*case.call("sparse_blocks", name), strict=True)
    matrix = case.call("to_sparse", name)
    assert_array_equal(np.r_[rows], np.arange(matrix.shape[0]))
    assert_allclose(vstack(blocks).toarray(), matrix.toarray(), atol=1e-10)


@for_all_kernels
def test_operator(case, name):
    direct = case.direct(name)
    operator = case.call("as_operator", name, case.weights)
    assert operator.shape == direct.matrix.shape
    for x in (case.weights, case.columns, case.columns[:, :1]):
        direct.check_sum(operator @ x, x)
        y = x[: operator.shape[0]]
        allowed = direct.tolerances.T @ np.abs(y)
        assert_within(operator.T @ y, direct.matrix.T @ y, allowed)


@for_all_kernels
@pytest.mark.parametrize(("power", "rescale", "responses"), [(1, False, 2), (2, True, 0)])
def test_local_moments(case, name, power, rescale, responses):
    direct = case.direct(name, rescale=rescale)
    w, y = np.abs(case.weights), case.columns[:, :responses]
    m = len(direct.at)
    left = np.dstack([np.ones(direct.v.shape), direct.offsets])
    right = np.dstack([left, np.broadcast_to(y, (m, *y.shape))])
    expected = (left * ((w * direct.matrix) ** power)[:, :, None]).transpose(0, 2, 1) @ right
    # The terms that rtol allows to be dropped are far away, where the offsets are large.
    allowed = (direct.tolerances @ w**power) * (1e4 if name in UNBOUNDED else 20)
    actual = case.call("local_moments", name, np.column_stack([w, y]), power=power, rescale=rescale)
    assert_within(actual, expected, allowed[:, None, None] + 1e-12 * np.abs(expected))


def test_count(case):
    counts = KernelTree(case.points, case.weights, **case.geometry).count(case.queries, case.h)
    assert counts.dtype == np.int64
    assert_array_equal(counts, (case.direct("naive").v <= 1).sum(axis=1))
