"""The kernel matrix as a SciPy `LinearOperator`, applied by sums and never stored."""

import copy
import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator

from pcakernel_fast._engine import resolve_threads
from pcakernel_fast._validation import as_finite_array
from pcakernel_fast.sums.gaussian import create_request
from pcakernel_fast.sums.points import Points
from pcakernel_fast.sums.queries import Bandwidth, Queries
from pcakernel_fast.sums.request import Request
from pcakernel_fast.sums.weighted_points import WeightedPoints


class _Matrix(NamedTuple):
    """A kernel matrix with a row for each query and a column for each point."""

    points: Points
    queries: Queries
    bandwidth: Bandwidth


class KernelOperator(LinearOperator):
    """The (m, n) matrix of K(|q_i - x_j| / (h_i b_j)). The tree's weights are not used."""

    def __init__(self, request: Request) -> None:
        super().__init__(np.float64, (request.queries.size, request.points.count))
        self._matrix = _Matrix(request.points, *copy.deepcopy((request.queries, request.bandwidth)))
        self._kernel, self._rtol, self._n_threads = request.kernel, request.rtol, request.n_threads

    def _matvec(self, x: NDArray[Any]) -> NDArray[Any]:
        return self._matmat(np.asarray(x)[..., np.newaxis])[..., 0]

    def _rmatvec(self, x: NDArray[Any]) -> NDArray[Any]:
        return self._rmatmat(np.asarray(x)[..., np.newaxis])[..., 0]

    def _matmat(self, x: NDArray[Any]) -> NDArray[Any]:
        return self._multiply(self._matrix, x)

    def _rmatmat(self, x: NDArray[Any]) -> NDArray[Any]:
        if self.shape[0] == 0:
            return np.zeros((*x.shape[:-2], self.shape[1], x.shape[-1]))
        return self._multiply(self._transposed_matrix, x)

    def _multiply(self, matrix: _Matrix, x: NDArray[Any]) -> NDArray[Any]:
        """Map the shape (..., n, k) to (..., m, k). Each vector is one column of weights."""
        if np.iscomplexobj(x):
            return self._multiply(matrix, x.real) + 1j * self._multiply(matrix, x.imag)
        columns = np.moveaxis(as_finite_array(x, "x"), -2, 0)
        shape = matrix.queries.size, *columns.shape[1:]
        if math.prod(shape) == 0:
            return np.moveaxis(np.zeros(shape), 0, -2)
        weights = np.ascontiguousarray(columns).reshape(len(columns), -1)
        weighted = WeightedPoints(matrix.points, weights, resolve_threads(self._n_threads))
        request = create_request(
            weighted, matrix.queries, matrix.bandwidth, self._kernel, self._rtol, self._n_threads
        )
        return np.moveaxis(request.compute_sums().reshape(shape), 0, -2)

    @cached_property
    def _transposed_matrix(self) -> _Matrix:
        """Queries and points swap roles, and so do their bandwidths and their labels."""
        points, queries, bandwidth = self._matrix
        query_bandwidths = None if isinstance(bandwidth, float) else bandwidth
        is_uniform = query_bandwidths is None and points.point_bandwidths is None
        if is_uniform and queries.coordinates is None and queries.rows is None:
            return self._matrix
        queries = queries.to_coordinates(points)
        if query_bandwidths is not None:
            query_bandwidths = query_bandwidths * points.bandwidth_unit
            bandwidth = 1 / points.bandwidth_unit
        if points.point_bandwidths is not None:
            bandwidth = bandwidth * points.point_bandwidths
        return _Matrix(
            Points(
                queries.coordinates,
                resolve_threads(self._n_threads),
                period=points.period,
                point_bandwidths=query_bandwidths,
                scale=points.scale,
            ),
            Queries(points.count, points.gather_rows(), None, queries.labels, queries.point_labels),
            bandwidth,
        )
