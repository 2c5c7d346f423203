"""A 4 GB Dask array on two workers that may use 1 GB each."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

import pcakernel_fast as pk
from harness import THREADS, time_call
from workloads import find_bandwidth

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

ROWS, WIDTH, BLOCK, DIM = 5_000_000, 100, 50_000, 3
JOB = "Dask, 5,000,000 x 100 on 2 workers of 1 GB"

# The model holds a score row for each sample, and is sent in the graph.
pytestmark = pytest.mark.filterwarnings("ignore:Sending large graph")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    cluster = distributed.LocalCluster(
        n_workers=THREADS,
        threads_per_worker=1,
        memory_limit="1GB",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        local_directory=tmp_path_factory.mktemp("workers"),
    )
    with cluster, distributed.Client(cluster) as connected:
        yield connected


def test_fit_and_predict(bench, client):
    def make_block(block_id=None):
        rows = np.random.default_rng(block_id[0]).random((BLOCK, WIDTH))
        rows *= 0.7 ** np.arange(WIDTH)
        return rows

    X = da.map_blocks(
        make_block, chunks=((BLOCK,) * (ROWS // BLOCK), (WIDTH,)), meta=np.empty((0, 0))
    )
    pk.PCAProjector(DIM).fit(X[: 4 * BLOCK])  # The workers import the library.
    workers = client.run(os.getpid)

    y, seconds = time_call(X[:, :DIM].sum(axis=1).compute)
    bench.record(JOB, "one pass that only makes the blocks", seconds, "s")
    projector, seconds = time_call(lambda: pk.PCAProjector(DIM).fit(X))
    np.testing.assert_allclose(projector.eigenvalues_, 0.49 ** np.arange(DIM) / 12, rtol=5e-3)
    bench.record(JOB, "PCAProjector.fit", seconds, "s")

    first = make_block((0,))
    scores = projector.transform(first)
    h = find_bandwidth(scores, scores, 300 * BLOCK // ROWS)
    model, seconds = time_call(lambda: pk.PCAKernelRegressor(DIM, bandwidth=h).fit(X, y))
    bench.record(JOB, "PCAKernelRegressor.fit, D = 3", seconds, "s")
    predicted, seconds = time_call(lambda: model.predict(X).compute())
    np.testing.assert_allclose(predicted[:BLOCK], model.predict(first), rtol=1e-10)
    bench.record(JOB, "predict on every row, 300 neighbours", seconds, "s")

    assert client.run(os.getpid) == workers, "a worker was restarted"
    statuses = (Path(f"/proc/{pid}/status").read_text() for pid in workers.values())
    peak = 1024 * max(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) for status in statuses)
    bench.record(JOB, "peak memory of a worker", peak / 1e6, "MB", at_most=1000)
