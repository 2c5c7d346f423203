"""Matrix products and factorizations that neither use nor limit the BLAS thread pool.

OpenBLAS threads spin after each call, and a short threaded call takes up to 50 times as long
beside busy processes. Their limit is process-wide, so a library cannot lower it safely. Products
and Householder reductions therefore run in the engine. Only tiny factorizations, which BLAS does
not thread, and large ones, which amortize the threads, go to LAPACK whole.
"""

from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from threading import Thread
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.linalg import eigh_tridiagonal

from pcakernel_fast._engine import linear_algebra
from pcakernel_fast._engine.linear_algebra import Samples

# Sizes of factorizations, as rows x columns^2.
_MAX_SERIAL_LAPACK_WORK = 32**3
_MAX_ENGINE_QR_WORK = 2**28
_MIN_BACKGROUND_WORK = 2**30  # about 0.1 s
_MAX_SELECTED_VECTORS = 128  # for more, divide and conquer is faster, despite a few BLAS calls


class Eigenpairs(NamedTuple):
    """Eigenvalues in descending order, and their vectors as columns."""

    values: np.ndarray
    vectors: np.ndarray


def multiply(left: np.ndarray, right: np.ndarray, n_threads: int = 1) -> np.ndarray:
    """Return `left @ right` for two matrices."""
    if left.size == 0 or right.size == 0:
        return left @ right
    return linear_algebra.project_rows(Samples(left), right, n_threads)[0]


def multiply_transposed(left: np.ndarray, right: np.ndarray, n_threads: int = 1) -> np.ndarray:
    """Return `left.T @ right` for two matrices."""
    if left.size == 0 or right.size == 0:
        return left.T @ right
    return linear_algebra.compute_cross_products(Samples(left), Samples(right), n_threads)[0]


def compute_qr(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the reduced QR decomposition of `matrix`."""
    row_count, column_count = matrix.shape
    if column_count > row_count or matrix.size * column_count > _MAX_ENGINE_QR_WORK:
        return run_lapack(np.linalg.qr, matrix)
    reflectors, basis = np.array(matrix.T, np.float64, order="C"), np.eye(column_count, row_count)
    triangle = linear_algebra.triangularize(reflectors)
    linear_algebra.apply_reflectors(reflectors, 0, basis)
    return np.ascontiguousarray(basis.T), triangle


def compute_eigenpairs(
    matrix: np.ndarray, count: int | Callable[[np.ndarray], int] | None = None
) -> Eigenpairs:
    """Return the leading eigenpairs of a symmetric matrix, from its lower triangle.

    `count` is their number, or a function that returns it from all the eigenvalues.
    """
    size = len(matrix)
    if _MAX_SERIAL_LAPACK_WORK < size**3 <= _MIN_BACKGROUND_WORK:
        # LAPACK's tridiagonal solver can reject tight clusters, which its dense one accepts.
        with suppress(np.linalg.LinAlgError):
            return _solve_tridiagonal_form(matrix, count)
    values, vectors = run_lapack(np.linalg.eigh, matrix)
    values = values[::-1]
    count = count(values) if callable(count) else count
    return Eigenpairs(values[:count], np.ascontiguousarray(vectors[:, ::-1][:, :count]))


def _solve_tridiagonal_form(
    matrix: np.ndarray, count: int | Callable[[np.ndarray], int] | None
) -> Eigenpairs:
    size, reflectors = len(matrix), np.array(matrix.T, np.float64, order="C")
    diagonals = linear_algebra.tridiagonalize(reflectors)
    if callable(count):
        count = count(eigh_tridiagonal(*diagonals, eigvals_only=True, lapack_driver="sterf")[::-1])
    count = min(size, count or size)
    if count > _MAX_SELECTED_VECTORS:
        values, vectors = eigh_tridiagonal(*diagonals, lapack_driver="stevd")
    else:
        values, vectors = eigh_tridiagonal(
            *diagonals, select="i", select_range=(size - count, size - 1), lapack_driver="stemr"
        )
    values, vectors = values[-count:], np.ascontiguousarray(vectors.T[::-1][:count])
    linear_algebra.apply_reflectors(reflectors, 1, vectors)
    return Eigenpairs(values[::-1], np.ascontiguousarray(vectors.T))


def run_lapack(routine: Callable[[np.ndarray], Any], matrix: np.ndarray) -> Any:
    """Return `routine(matrix)` for a routine of `numpy.linalg`, which all release the GIL.

    LAPACK is uninterruptible, so a long call runs in its own thread: after Ctrl-C the caller
    returns at once. An executor would reject the task once the main thread has exited.
    """
    if matrix.size * min(matrix.shape) < _MIN_BACKGROUND_WORK:
        return routine(matrix)
    future: Future[Any] = Future()

    def run_routine() -> None:
        try:
            future.set_result(routine(matrix))
        except Exception as error:
            future.set_exception(error)

    Thread(target=run_routine).start()
    while not wait([future], timeout=0.1).done:
        pass
    return future.result()
