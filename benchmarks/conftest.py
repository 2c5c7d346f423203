"""The `bench` fixture, and the table and results file that are written after a run."""

import pytest
from threadpoolctl import threadpool_limits

import results
from harness import THREADS, Bench

ROWS = pytest.StashKey[list]()


@pytest.fixture(scope="module", autouse=True)
def limit_threads():
    """Give BLAS and OpenMP, and so every peer, the same number of threads."""
    with threadpool_limits(THREADS):
        yield


@pytest.fixture
def bench(request):
    return Bench(request, request.config.stash.setdefault(ROWS, []))


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    if rows := config.stash.get(ROWS, []):
        terminalreporter.section("ratios and targets")
        terminalreporter.write_line(results.format_tables(rows))
        terminalreporter.write_line(f"\nAdded to {results.save_rows(rows)}")
