"""The interface for compiled callers: from a separately built Cython package, and from ctypes."""

import ctypes
import importlib
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from pcakernel_fast import KernelTree, capi
from sums_oracle import ALL_KERNELS, Direct, get_kernel_argument, make_problem


@pytest.fixture(scope="module")
def consumer(tmp_path_factory):
    for tool in ("pip", "mesonpy", "Cython"):
        pytest.importorskip(tool)
    directory = tmp_path_factory.mktemp("capi")
    source = shutil.copytree(Path(__file__).with_name("consumer"), directory / "source")
    install = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps"]
    install += ["--no-build-isolation", "--target", directory / "site", source]
    process = subprocess.run(install, cwd=directory, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout + process.stderr
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(directory / "site")
        return importlib.import_module("consumer")


@pytest.mark.parametrize("name", ALL_KERNELS)
@pytest.mark.parametrize(("dim", "batch"), [(1, 1), (3, 7), (3, 300), (20, 1), (20, 100)])
def test_sums_from_a_parallel_loop(consumer, dim, batch, name):
    points, weights, queries, h = make_problem(dim, m=300)
    direct = Direct(points, queries, h, name)
    for w in (None, np.column_stack([weights, weights**2])):
        tree = KernelTree(points, w)
        sums, status = consumer.sums(tree, queries, h, get_kernel_argument(name), 1e-10, batch)
        assert set(status) == {"OK"}
        direct.check_sum(sums.reshape(-1, *tree.weights.shape[1:]), w)


def test_tiny_coordinates(consumer):
    points, _, queries, h = make_problem(2)
    unit = 2.0**-565
    tree = KernelTree(points * unit)
    sums, _ = consumer.sums(tree, queries * unit, h * unit, "tricube", 1e-10, 8)
    Direct(points, queries, h, "tricube").check_sum(sums[:, 0])


@pytest.mark.parametrize(
    ("query", "h", "rtol", "expected"),
    [
        (np.nan, 1, 1e-10, "BAD_QUERY"),
        (-np.inf, 1, 1e-10, "BAD_QUERY"),
        (1e200, 1, 1e-10, "BAD_QUERY"),
        (0, 0, 1e-10, "BAD_BANDWIDTH"),
        (0, np.nan, 1e-10, "BAD_BANDWIDTH"),
        (0, np.inf, 1e-10, "BAD_BANDWIDTH"),
        (0, 1, 0, "BAD_RTOL"),
        (0, 1, np.nan, "BAD_RTOL"),
    ],
)
def test_invalid_input_gives_a_status_and_no_output(consumer, query, h, rtol, expected):
    queries = np.array([[0.5], [query]])
    sums, status = consumer.sums(KernelTree([0, 1]), queries, h, "gaussian", rtol, 2)
    assert status == [expected]
    assert np.isnan(sums).all()


def test_handles_check_their_objects(consumer):
    queries = np.zeros((1, 1))
    with pytest.raises(TypeError, match="KernelTree"):
        consumer.sums([0, 1], queries, 1, "naive", 1e-10, 1)
    with pytest.raises(ValueError, match="kernel"):
        consumer.sums(KernelTree([0, 1]), queries, 1, "box", 1e-10, 1)


@pytest.mark.parametrize("name", ["epanechnikov", "peak", "matern32"])
def test_function_pointer_through_ctypes(name):
    pointer, size, real = ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_double
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, pointer, pointer, size, real, pointer, real, pointer)
    tree_sum = prototype(capi.get_sum_address())
    points, weights, queries, h = make_problem(3)
    geometry = {"period": 1.5, "point_bandwidths": np.linspace(0.5, 2, len(points))}
    tree, out = KernelTree(points, weights, **geometry), np.zeros(len(queries))
    arguments = capi.get_tree_address(tree), queries.ctypes.data, len(queries)
    kernel = capi.get_kernel_address(get_kernel_argument(name))
    assert tree_sum(*arguments, -1.0, kernel, 1e-10, out.ctypes.data) == 2
    assert not out.any()
    assert tree_sum(*arguments, h, kernel, 1e-10, out.ctypes.data) == 0
    Direct(points, queries, h, name, **geometry).check_sum(out, weights)
