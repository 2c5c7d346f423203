"""Conversion of a matrix in memory to a partition. Masked entries and nulls become NaN."""

from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array, issparse
lazy from sklearn.utils import check_array

from pcakernel_fast._sample_sources.partitions import Partition
from pcakernel_fast._validation import (
    as_real_array,
    check_exact_integers,
    check_exact_objects,
    convert_frame,
    has_masked_entries,
    is_frame,
    is_native_real,
    replace_missing_objects,
)


def as_partition(X: Any, name: str = "X") -> Partition:
    """Return `X` as a real 2-D array in its own dtype and memory order, or as a CSR matrix."""
    if type(X) is not np.ndarray or X.ndim != 2 or not is_native_real(X.dtype) or not X.shape[1]:
        if issparse(X):
            return _convert_sparse(X, name)
        if has_masked_entries(X):
            masked = np.ma.asarray(X)
            return np.where(masked.mask, np.nan, as_partition(masked.filled(0), name))
        X = _convert_dense(convert_frame(X, name) if is_frame(X) else X, name)
    check_exact_integers(X, name)
    return X


def _convert_dense(values: Any, name: str) -> np.ndarray:
    X = values
    try:
        if isinstance(X, np.ndarray | list | tuple):
            X = np.asarray(X)  # scikit-learn rejects np.matrix
            if X.dtype.kind == "O":
                X = replace_missing_objects(X)
            elif X.dtype.isbuiltin == 2:
                X = as_real_array(X, name)
        array = check_array(X, ensure_all_finite=False, ensure_min_samples=0, input_name=name)
        if array.dtype.kind == "O":
            array = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        error_type = TypeError if isinstance(error, TypeError) else ValueError
        raise error_type(f"{name} must be a 2-D array of real numbers. {error}") from None
    if not is_native_real(array.dtype):
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    if isinstance(values, list | tuple) or getattr(values, "dtype", None) == np.dtype(object):
        check_exact_objects(values, array, name)
    return np.asarray(array)


def _convert_sparse(X: Any, name: str) -> Any:
    if X.ndim != 2 or X.shape[1] == 0:
        raise ValueError(f"{name} must be a 2-D array with at least 1 column, not {X.shape}")
    matrix = csr_array(X)  # Shares the arrays of a CSR matrix.
    try:
        matrix.check_format()  # The engine does not check indices.
    except ValueError as error:
        raise ValueError(f"{name} is not a valid sparse matrix: {error}") from None
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    matrix.data = as_real_array(matrix.data, name, exact=True)
    matrix.indices = np.ascontiguousarray(matrix.indices)
    return matrix
