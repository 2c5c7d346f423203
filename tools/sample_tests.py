"""A pytest plugin for slow machines: `--one-in N` runs a fixed sample of the tests."""

from zlib import crc32

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--one-in", type=int, default=1, help="run about one test in this many")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    # By hash, since a stride would always select the same parameter.
    items[:] = [i for i in items if crc32(i.nodeid.encode()) % config.getoption("one_in") == 0]
