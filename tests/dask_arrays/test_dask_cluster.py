"""Two worker processes on this machine: what is sent to them, and recovery from losing one."""

import os
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pcakernel_fast as pk

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

RNG = np.random.default_rng(0)
X = RNG.standard_normal((4000, 8)) * 0.7 ** np.arange(8) + 1000


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    # Starting a worker sets OMP_NUM_THREADS in this process, and later tests would inherit it.
    with mock.patch.dict(os.environ):
        yield from connect_to_cluster(tmp_path_factory)


def connect_to_cluster(tmp_path_factory):
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        local_directory=tmp_path_factory.mktemp("workers"),
    )
    with cluster, distributed.Client(cluster) as connected:
        yield connected


def inject_worker_exit(array, marker):
    """Return `array`, but the worker process that first reads a middle block exits."""
    client_process = os.getpid()

    def read_chunk(block, block_id=None):
        if block_id[0] == 5 and os.getpid() != client_process and not marker.exists():
            marker.touch()
            os._exit(1)
        return block

    return array.map_blocks(read_chunk, meta=array._meta)


def test_each_worker_loads_the_model_once(client, tmp_path):
    log = tmp_path / "loads"

    class Logged(pk.PCAKernelDensity):
        def __setstate__(self, state):
            with Path(log).open("a") as file:
                print(os.getpid(), file=file)
            super().__setstate__(state)

    model = Logged(2, bandwidth=0.5).fit(X)
    assert_allclose(model.pdf(da.from_array(X, (100, 8))).compute(), model.pdf(X))
    loads = log.read_text().split()
    assert 1 <= len(loads) == len(set(loads)) <= 2


def test_fit_and_predict_recover_from_worker_loss(client, tmp_path):
    lazy, marker = da.from_array(X, (400, 8)), tmp_path / "stopped"
    expected = pk.PCAKernelDensity(3, bandwidth=0.5).fit(X).score_samples(X)
    model = pk.PCAKernelDensity(3, bandwidth=0.5).fit(inject_worker_exit(lazy, marker))
    marker.unlink()
    assert_allclose(model.score_samples(inject_worker_exit(lazy, marker)).compute(), expected)
    assert marker.exists()


def test_kernel_sum_recovers_from_worker_loss(client, tmp_path):
    marker = tmp_path / "stopped"
    points = inject_worker_exit(da.from_array(X, (500, 8)), marker)
    options = {"weights": X[:, :2], "kernel": pk.Kernel.from_function(lambda v: 1 - v**4)}
    sums = pk.kernel_sum(points, None, 1.0, **options).compute()
    assert marker.exists()
    assert_allclose(sums, pk.kernel_sum(X, None, 1.0, **options))
