"""Partitions: their division into dense blocks, and the diagnosis of their invalid values."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

type Partition = Any  # a 2-D array of a native real dtype, or a canonical float64 csr_array

BLOCK_ENTRIES = 1 << 21  # 16 MB of float64


class ColumnError(ValueError):
    """An invalid value. The source that reads it replaces the column's index by its label."""

    def __init__(self, problem: str, column: Any, name: str = "X") -> None:
        super().__init__(problem, column, name)

    def __str__(self) -> str:
        problem, column, name = self.args
        return f"{name} {problem.format(repr(column))}"


class MissingValueError(ColumnError):
    """NaN in a pass that needs complete rows. Callers that can impute catch it."""


def is_sparse(partition: Partition) -> bool:
    """Return whether `partition` is a CSR matrix."""
    return not isinstance(partition, np.ndarray)


def densify(partition: Partition) -> np.ndarray:
    """Return `partition` as a float64 array, which may be `partition` itself."""
    if is_sparse(partition):
        return partition.toarray()
    with np.errstate(over="ignore"):
        return np.asarray(partition, np.float64)


def split_rows(row_count: int, width: int) -> Iterator[slice]:
    """Yield at least one slice of rows, each of block size if a row takes `width` numbers."""
    step = max(1, BLOCK_ENTRIES // max(1, width))
    return (slice(start, start + step) for start in range(0, max(1, row_count), step))


def join_results(parts: list[Any]) -> Any:
    """Concatenate arrays, or the corresponding arrays of tuples or dicts."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], tuple):
        return tuple(np.concatenate(column) for column in zip(*parts, strict=True))
    if isinstance(parts[0], dict):
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return np.concatenate(parts)


def map_blocks(function: Callable[..., Any], partition: Partition, *aligned: np.ndarray) -> Any:
    """Apply `function` to each dense block and the same rows of `aligned`; join the results."""
    return join_results(
        [
            function(densify(partition[rows]), *(values[rows] for values in aligned))
            for rows in split_rows(*partition.shape)
        ]
    )


def diagnose_values(partition: Partition, *, allow_nan: bool = False) -> ColumnError:
    """Return the error that explains why a sum over `partition` is not finite or too large."""
    magnitudes = np.zeros(partition.shape[1])
    has_nan = np.zeros(partition.shape[1], bool)
    if is_sparse(partition):
        np.fmax.at(magnitudes, partition.indices, np.abs(partition.data))
        has_nan[partition.indices[np.isnan(partition.data)]] = True
    else:
        for rows in split_rows(*partition.shape):
            block = np.abs(densify(partition[rows]))
            magnitudes = np.fmax(magnitudes, np.fmax.reduce(block, initial=0))
            has_nan |= np.isnan(block).any(axis=0)
    largest = int(magnitudes.argmax())
    if np.isinf(magnitudes[largest]):
        return ColumnError("contains infinity in column {}", largest)
    if has_nan.any() and not allow_nan:
        return MissingValueError("contains NaN in column {}", int(has_nan.argmax()))
    return ColumnError(
        "has values too large for float64 once they are squared, the largest in column {}: "
        "rescale it",
        largest,
    )


def check_finite(partition: Partition) -> None:
    """Raise a `ColumnError` if `partition` contains NaN or infinity."""
    values = partition.data[:, None] if is_sparse(partition) else partition
    if not all(np.isfinite(values[rows]).all() for rows in split_rows(*values.shape)):
        raise diagnose_values(partition)
