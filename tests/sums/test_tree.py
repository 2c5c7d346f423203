"""The tree as an object: repeatable, safe to fraction, storable, and doing no needless work."""

import copy
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.linalg import aslinearoperator, cg, lsqr
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern
from sklearn.linear_model import Lasso

from pcakernel_fast import KernelTree, LeftOut, _engine, kernel_sum
from sums_oracle import TABULATED, Direct, make_irregular_points, make_problem

CALLS = {
    "sum": lambda tree, q, h, **kw: tree.sum(q, h, **kw),
    "sum, tabulated": lambda tree, q, h, **kw: tree.sum(q, h, kernel=TABULATED["peak"], **kw),
    "sum, left out": lambda tree, q, h, **kw: tree.sum(None, h / 3, **kw),
    "sum, gaussian": lambda tree, q, h, **kw: tree.sum(q, h / 5, kernel="gaussian", **kw),
    "log_sum": lambda tree, q, h, **kw: tree.log_sum(q, h / 5, kernel="gaussian", **kw),
    "sum_grid": lambda tree, q, h, **kw: tree.sum_grid(q, [h / 2, h], **kw),
    "gradient": lambda tree, q, h, **kw: tree.gradient(q, h, **kw),
    "local_moments": lambda tree, q, h, **kw: tree.local_moments(q, h, **kw),
    "to_sparse": lambda tree, q, h, **kw: tree.to_sparse(q, h, **kw).data,
    "nearest": lambda tree, q, h, **kw: tree.nearest(q, 9, **kw)[1],
    "neighbor_radius": lambda tree, q, h, **kw: tree.neighbor_radius(q, 9, **kw),
}


def run_python(code, **environment):
    process = subprocess.run(
        [sys.executable, "-P", "-c", code],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()


@pytest.fixture(scope="module", params=[2, 6])
def large(request):
    """Enough work to be shared between threads: trees built on 1, 2 and 5, queries, and an h."""
    rng = np.random.default_rng(0)
    points, queries = np.split(rng.normal(size=(43_000, request.param)).round(2), [40_000])
    weights = rng.random((40_000, 2))
    trees = {count: KernelTree(points, weights, n_threads=count) for count in (1, 2, 5)}
    return trees, queries, {2: 0.1, 6: 1.0}[request.param]


@pytest.mark.parametrize("call", CALLS)
def test_same_bits_for_any_thread_count(large, call):
    trees, queries, h = large
    first, *others = (CALLS[call](tree, queries, h, n_threads=t) for t, tree in trees.items())
    for other in others:
        assert_array_equal(other, first)


def test_large_tree_matches_direct_sums(large):
    trees, queries, h = large
    tree = trees[2]
    Direct(tree.points, queries[::50], h).check_sum(tree.sum(queries, h)[::50], tree.weights)


def test_result_is_independent_of_other_queries():
    points, weights, queries, h = make_problem(3)
    tree, direct = KernelTree(points, weights), Direct(points, queries, h)
    direct.check_sum(np.concatenate([tree.sum(query, h) for query in queries]), weights)
    distant_queries = np.random.default_rng(1).normal(size=queries.shape) * 1e12
    mixed = np.stack([queries, distant_queries], axis=1).reshape(-1, 3)
    direct.check_sum(tree.sum(mixed, np.tile([h, 1e13], len(queries)))[::2], weights)


def test_queries_from_many_threads():
    points, weights, queries, h = make_problem(3, n=5000, m=400, fraction=0.02)
    expected = [call(KernelTree(points, weights**2), queries, h) for call in CALLS.values()]
    tree = KernelTree(points, weights**2)
    stored = pickle.dumps(tree)
    with ThreadPoolExecutor(6) as pool:
        actual = list(pool.map(lambda call: call(tree, queries, h), [*CALLS.values()] * 3))
    for result, reference in zip(actual, expected * 3, strict=True):
        assert_array_equal(result, reference)
    assert pickle.dumps(tree) == stored


def test_with_weights_does_not_modify_the_tree():
    points, weights, queries, h = make_problem(3)
    tree, direct = KernelTree(points, weights), Direct(points, queries, h)
    columns = np.column_stack([weights, weights**2])
    direct.check_sum(tree.with_weights(columns).sum(queries, h), columns)
    direct.check_sum(tree.with_weights(None).sum(queries, h))
    direct.check_sum(tree.sum(queries, h), weights)


def test_trees_and_operators_keep_their_own_copies():
    points, weights, queries, h = make_problem(2)
    radii, rows = np.full(len(queries), h), np.arange(len(queries))
    tree = KernelTree(points, weights)
    assert_array_equal(tree.points, points)
    assert_array_equal(tree.weights, weights)
    assert (tree.n_points, tree.dim) == points.shape
    arguments = (queries, h), (queries, radii), (LeftOut(rows), h)
    x, y, at = weights.copy(), weights[: len(queries)].copy(), queries.copy()

    def compute_products(operators):
        return [tree.sum(at, h), *(A @ x for A in operators), *(A.T @ y for A in operators)]

    before = compute_products([tree.as_operator(*pair) for pair in arguments])
    operators = [tree.as_operator(*pair) for pair in arguments]
    for array in (points, weights, queries, radii, rows, tree.points, tree.weights):
        array[:] = 1
    for actual, expected in zip(compute_products(operators), before, strict=True):
        assert_array_equal(actual, expected)


@pytest.mark.parametrize("batch_shape", [(3,), (12,), (7,), (2, 3), (0,)])
def test_operators_accept_batches(batch_shape):
    rng = np.random.default_rng(0)
    points, queries = rng.normal(size=(12, 2)), rng.normal(size=(7, 2))
    operator, matrix = (
        KernelTree(points).as_operator(queries, 2.0),
        Direct(points, queries, 2).matrix,
    )
    for actual, expected in ((operator, matrix), (operator.T, matrix.T)):
        vectors = rng.normal(size=(*batch_shape, expected.shape[1]))
        assert_allclose(actual.matvec(vectors), vectors @ expected.T, atol=1e-12, strict=True)
        matrices = rng.normal(size=(*batch_shape, expected.shape[1], 4))
        assert_allclose(actual.matmat(matrices), expected @ matrices, atol=1e-12, strict=True)


def test_gaussian_process_by_conjugate_gradients():
    points, y, queries, _ = make_problem(2, n=300, m=30)
    tree, noise = KernelTree(points), 0.1
    for name, smoothness in (("matern32", 1.5), ("matern52", 2.5)):
        covariance = tree.as_operator(points, 0.4, kernel=name)
        coefficients, status = cg(covariance + noise * aslinearoperator(np.eye(300)), y, rtol=1e-9)
        assert status == 0
        peer = GaussianProcessRegressor(Matern(0.4, nu=smoothness), alpha=noise, optimizer=None)
        means = tree.with_weights(coefficients).sum(queries, 0.4, kernel=name)
        assert_allclose(means, peer.fit(points, y).predict(queries), atol=1e-6)


def test_operators_pickle():
    points, x, queries, h = make_problem(2)
    for at, radii in ((queries, h), (queries, np.full(len(queries), h)), (None, h)):
        operator = KernelTree(points).as_operator(at, radii, kernel="gaussian")
        restored, y = pickle.loads(pickle.dumps(operator)), x[: operator.shape[0]]
        assert_array_equal(restored @ x, operator @ x)
        assert_array_equal(restored.T @ y, operator.T @ y)


def test_scikit_learn_accepts_the_sparse_matrix():
    points, y, _, _ = make_problem(2, n=150)
    matrix = KernelTree(points).to_sparse(None, 1.0, kernel="gaussian")
    assert matrix.indices.dtype == matrix.indptr.dtype == np.int32
    fits = [Lasso(0.01).fit(X, y).coef_ for X in (matrix, matrix.toarray())]
    assert_allclose(*fits, atol=1e-6)


def test_a_matrix_too_large_for_int32_has_the_same_entries(monkeypatch):
    points, _, queries, h = make_problem(2)
    narrow = KernelTree(points).to_sparse(queries, h)
    monkeypatch.setattr("pcakernel_fast.sums.sparse._fits_int32", lambda *_: False)
    wide = KernelTree(points).to_sparse(queries, h)
    assert wide.indices.dtype == np.int64
    assert_array_equal(wide.toarray(), narrow.toarray())


def test_solvers_accept_the_operator():
    points, y, queries, h = make_problem(2, n=150, m=10)
    tree = KernelTree(points)
    square = tree.as_operator(points, 0.1, kernel=TABULATED["wendland"])
    solution, status = cg(square, y, rtol=1e-10)
    assert status == 0
    assert_allclose(Direct(points, points, 0.1, "wendland").matrix @ solution, y, atol=1e-6)
    wide, matrix = tree.as_operator(queries, h), Direct(points, queries, h).matrix
    fit = lsqr(wide, y[:10], atol=1e-12, btol=1e-12)[0]
    assert_allclose(fit, np.linalg.pinv(matrix) @ y[:10], atol=1e-6)
    assert_allclose(wide @ (y + 2j), matrix @ (y + 2j), atol=1e-9)


@pytest.mark.parametrize("columns", [None, (), (1,), (3,)])
def test_pickles(columns, tmp_path):
    points, _, queries, h = make_problem(3)
    weights = None if columns is None else np.random.default_rng(0).random((len(points), *columns))
    tree = KernelTree(points, weights)
    joblib.dump(tree, tmp_path / "tree")
    mapped = joblib.load(tmp_path / "tree", mmap_mode="r")
    for restored in (pickle.loads(pickle.dumps(tree)), copy.deepcopy(tree), mapped):
        assert_array_equal(restored.sum(queries, h), tree.sum(queries, h), strict=True)
    payload = points.nbytes + (0 if weights is None else weights.nbytes)
    assert len(pickle.dumps(tree)) < payload + 1000


def test_a_pickle_from_a_later_release_is_rejected():
    tree = KernelTree([0.0, 1.0])
    with pytest.raises(ValueError, match="format"):
        tree.__setstate__({**tree.__getstate__(), "_format": 10**6})


@pytest.mark.parametrize("kind", ["sorted", "collinear", "heavy-tailed", "clustered", "offset"])
@pytest.mark.parametrize("name", ["epanechnikov", "tricube"])
def test_distant_points_are_pruned(kind, name):
    points = make_irregular_points(kind, 50_000, 3)
    tree, queries = KernelTree(points), points[::5]
    work = tree.work(queries, tree.neighbor_radius(queries, 30), kernel=name)
    assert work.pairs < 0.05 * len(queries) * len(points)


def test_the_gaussian_is_pruned_by_rtol():
    points = np.random.default_rng(0).random((50_000, 2))
    tree, queries = KernelTree(points), points[:10_000]
    assert tree.work(queries, 0.005, kernel="gaussian").pairs < 0.03 * len(queries) * len(points)


@pytest.mark.parametrize("name", ["naive", "epanechnikov"])
def test_nodes_inside_the_ball_need_no_pairs(name):
    points = np.random.default_rng(0).random((50_000, 2))
    tree, queries = KernelTree(points), points[:5000]
    assert tree.work(queries, 2, kernel=name).pairs == 0
    work = tree.work(queries, 0.5, kernel=name)
    assert work.summarised > 0
    assert work.pairs < tree.count(queries, 0.5).sum() / 2


def test_far_queries_cost_no_pairs():
    points, _, queries, h = make_problem(3)
    assert KernelTree(points).work(queries + 100, h).pairs == 0


def test_sums_do_not_import_scikit_learn():
    code = """
import sys
from pcakernel_fast import Kernel, KernelTree, LeftOut, kernel_sum
kernel_sum([0, 1], [0], 1, kernel=Kernel.from_function(lambda v: 1 - v))
KernelTree([0, 1]).as_operator(None, 1) @ KernelTree([0, 1]).to_sparse(None, 1).diagonal()
print("sklearn" in sys.modules)
"""
    assert run_python(code) == "False"


@pytest.mark.parametrize("path", _engine.get_vector_paths())
def test_each_vector_path_can_be_forced(path):
    code = """
from pcakernel_fast import _engine, kernel_sum
print(_engine.SIMD, round(kernel_sum([0, 1, 3], [0], 2)[0], 12))
"""
    assert run_python(code, PCAKERNEL_SIMD=path) == f"{path} 1.75"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_use_threads():
    code = """
import multiprocessing, numpy as np
from pcakernel_fast import kernel_sum
points = np.random.default_rng(0).random((50_000, 2))
def total():
    return kernel_sum(points, points, 0.02, n_threads=2).sum()
expected = total()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(total).get(60) == expected == total())
"""
    # scikit-learn sets this on import, and LLVM's OpenMP then does not restart in a child.
    assert run_python(code, KMP_INIT_AT_FORK="FALSE") == "True"


@pytest.mark.skipif(os.name != "posix", reason="needs interval timers")
def test_ctrl_c_stops_a_sum_that_would_take_hours():
    code = """
import signal, numpy as np
from pcakernel_fast import KernelTree, LeftOut
points = np.random.default_rng(0).normal(size=(1_000_000, 4))
tree = KernelTree(points)
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.2)
try:
    tree.sum_grid(points, [1, 2, 3, 4], kernel="exponential")
except KeyboardInterrupt:
    print(tree.count(points[0], 100))
"""
    assert run_python(code) == "[1000000]"


def test_kernel_sum_is_a_tree_sum():
    points, weights, queries, h = make_problem(4)
    for at in (queries, None):
        actual = kernel_sum(
            points, at, h, weights=weights, kernel="gaussian", rtol=1e-6, n_threads=1
        )
        Direct(points, at, h, "gaussian", rtol=1e-6).check_sum(actual, weights)
