"""Argument checks that every layer shares. Errors name the argument, and a frame's column."""

import sys
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import narwhals.stable.v2 as nw

_FLOAT64 = np.dtype(np.float64)
_MAX_EXACT_INTEGER = 2**53
_INEXACT_INTEGERS = (
    "{name} holds integers beyond 2**53, which float64 would round: subtract an origin first, or "
    "cast them to float if the rounding does not matter"
)


def compute_if_lazy(values: Any) -> Any:
    """Return the value of a Dask collection, and anything else unchanged."""
    return values.compute() if hasattr(type(values), "__dask_graph__") else values


def is_frame(values: Any) -> bool:
    """Return whether `values` is a data frame in memory: pandas, polars, Arrow or the like."""
    return not isinstance(values, np.ndarray | list | tuple) and (
        nw.dependencies.is_into_dataframe(values)
    )


def get_column_labels(values: Any) -> list[Any] | None:
    """Return the column labels of a data frame, and None for anything else."""
    return list(nw.from_native(values).columns) if is_frame(values) else None


def is_native_real(dtype: Any) -> bool:
    """Return whether `dtype` is one of NumPy's own real types. Third-party ones reuse its kinds."""
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf" and dtype.isbuiltin != 2


def has_masked_entries(values: Any) -> bool:
    """Return whether an array, or a row of a list, masks an entry. `asarray` discards masks."""
    if isinstance(values, np.ndarray):
        return bool(np.ma.is_masked(values))
    return (
        isinstance(values, list | tuple | Sequence)
        and any(hasattr(row_type, "mask") for row_type in set(map(type, values)))
        and any(map(np.ma.is_masked, values))
    )


def check_exact_integers(array: np.ndarray, name: str) -> None:
    """Reject 64-bit integers that float64 would round."""
    if array.dtype.kind not in "iu" or array.itemsize < 8:
        return
    # For one query, NumPy's reductions would take longer than the kernel sum.
    if array.size <= 64 and max(map(abs, [0, *array.ravel().tolist()])) <= _MAX_EXACT_INTEGER:
        return
    # Buffered iteration copies nothing large, and reads main memory once.
    blocks: Any = np.nditer(array, ["external_loop", "buffered", "zerosize_ok"], buffersize=2**16)
    for block in blocks:
        if int(block.min()) >= -_MAX_EXACT_INTEGER and int(block.max()) <= _MAX_EXACT_INTEGER:
            continue
        floats = block.astype(np.float64)
        overflows = floats.max() >= float(np.iinfo(block.dtype).max)
        if overflows or (floats.astype(block.dtype) != block).any():
            raise ValueError(_INEXACT_INTEGERS.format(name=name))


def check_exact_objects(values: Any, array: np.ndarray, name: str) -> None:
    """Reject integers of a list or an object array that were rounded in the float `array`."""
    if (
        array.dtype.kind == "f"
        and (is_large := np.abs(array) >= np.float64(_MAX_EXACT_INTEGER)).any()
    ):
        for value in np.asarray(values, object).reshape(array.shape)[is_large]:
            if isinstance(value, Integral) and int(float(value)) != int(value):
                raise ValueError(_INEXACT_INTEGERS.format(name=name))


def replace_missing_objects(array: np.ndarray) -> np.ndarray:
    """Return an object array with NaN in place of `pandas.NA`, which `float` rejects."""
    pandas = sys.modules.get("pandas")
    return array if pandas is None else np.where(pandas.isna(array), np.nan, array)


def _convert_series(series: Any, name: str, exact: bool) -> np.ndarray:
    """Return a numeric narwhals series as a real array, with NaN for its nulls."""
    dtype = series.dtype
    if dtype.is_temporal():
        raise ValueError(
            f"{name} has the dtype {dtype}: convert it to numbers first, for example with "
            "sklearn.preprocessing.FunctionTransformer in a ColumnTransformer"
        )
    # A column of nulls has no type of its own, and may be reported as text.
    if dtype in (nw.String, nw.Categorical, nw.Enum) and not 0 < series.null_count() == len(series):
        raise ValueError(
            f"{name} has the dtype {dtype}: encode it first, for example with "
            "sklearn.preprocessing.OneHotEncoder in a ColumnTransformer"
        )
    if dtype == nw.Object:
        return as_real_array(replace_missing_objects(series.to_numpy()), name, exact)
    if not (dtype.is_numeric() or dtype in (nw.Boolean, nw.String)):
        return as_real_array(series.to_numpy(), name, exact)
    # Arrow's cast rejects large integers, and NumPy has no integers of 128 bits.
    is_64_bit = dtype in (nw.Int64, nw.UInt64)
    array = np.asarray((series if is_64_bit else series.cast(nw.Float64)).to_numpy(), np.float64)
    if exact and dtype.is_integer() and (np.abs(array) >= _MAX_EXACT_INTEGER).any():
        check_exact_objects(series.to_list(), array, name)
    return array


def convert_frame(values: Any, name: str, exact: bool = True) -> np.ndarray:
    """Return a data frame as a real matrix with NaN for its nulls: a view, where that exists."""
    # narwhals reads a pandas schema column by column, which costs more than a projection.
    if nw.dependencies.is_pandas_dataframe(values):
        dtypes = set(values.dtypes)
        if all(map(is_native_real, dtypes)):
            array = values.to_numpy(None if len(dtypes) == 1 else _FLOAT64)
            has_integers = any(dtype.kind in "iu" and dtype.itemsize == 8 for dtype in dtypes)
            magnitude = max(array.max(), -float(array.min())) if has_integers and array.size else 0
            if not exact or magnitude < _MAX_EXACT_INTEGER:
                return array
    frame = nw.from_native(values, eager_only=True)
    has_only_floats = all(dtype.is_float() for dtype in frame.schema.dtypes())
    if has_only_floats and frame.shape[1] and is_native_real((array := frame.to_numpy()).dtype):
        return array
    array = np.empty(frame.shape, order="F")
    for index, series in enumerate(frame.iter_columns()):
        array[:, index] = _convert_series(series, f"column {series.name!r} of {name}", exact)
    return array


def _convert_to_array(values: Any, name: str, exact: bool) -> np.ndarray:
    if not isinstance(values, np.ndarray | list | tuple | Real):
        if hasattr(type(values), "tocsr"):
            raise TypeError(f"{name} is sparse, but dense data is required: call {name}.toarray()")
        values = compute_if_lazy(values)
        if is_frame(values):
            return convert_frame(values, name, exact)
        # NumPy converts a pandas series, but fails on the 128-bit integers of other libraries.
        if nw.dependencies.is_into_series(values) and not nw.dependencies.is_pandas_series(values):
            return _convert_series(nw.from_native(values, series_only=True), name, exact)
    if has_masked_entries(values):
        raise ValueError(f"{name} has masked entries: drop or fill them")
    try:
        return np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from error


def as_real_array(values: Any, name: str, exact: bool = False) -> NDArray[np.float64]:
    """Return any real array-like as C-ordered float64, without a copy if it already is.

    Coordinates must be `exact`, since their differences matter. Weights may be rounded.
    """
    if type(values) is np.ndarray and values.dtype is _FLOAT64 and values.flags.carray:
        return values
    array = _convert_to_array(values, name, exact)
    if array.dtype.kind == "O":
        for item_type in set(map(type, array.flat)):
            if not hasattr(item_type, "__float__") or issubclass(
                item_type, str | np.complexfloating
            ):
                raise ValueError(
                    f"{name} has missing entries or ones that are not real numbers: "
                    f"found {item_type.__name__}"
                )
    elif array.dtype.kind not in "biuf" and not np.can_cast(array.dtype, _FLOAT64):
        raise TypeError(f"{name} must hold real numbers, but its dtype is {array.dtype}")
    if exact:
        check_exact_integers(array, name)
    if array.dtype.kind in "iu":
        return array.astype(_FLOAT64, order="C")
    has_objects = array.dtype.kind == "O"
    objects = array if has_objects else values
    if not (array.dtype is _FLOAT64 and array.flags.carray):
        try:
            with np.errstate(over="ignore"):
                array = np.require(array, _FLOAT64, ["C", "A"])
        except (OverflowError, TypeError, ValueError) as error:
            raise ValueError(f"{name} cannot be read as float64: {error}") from error
    if exact and (has_objects or isinstance(values, list | tuple)):
        check_exact_objects(objects, array, name)
    return array


def as_finite_array(values: Any, name: str, exact: bool = False) -> NDArray[np.float64]:
    """Return `as_real_array`'s result, and reject NaN and infinity."""
    array = as_real_array(values, name, exact)
    if not np.isfinite(array).all():
        labels, location = get_column_labels(values), ""
        if labels is not None:
            location = f" in column {labels[np.isfinite(array).all(axis=0).argmin()]!r}"
        raise ValueError(f"{name} contains NaN or infinity{location}")
    return array


def check_sample_weight(
    sample_weight: Any, row_count: int, *, allow_all_zero: bool = False
) -> NDArray[np.float64] | None:
    """Return None, or a new array of `row_count` non-negative weights that are not all 0."""
    if sample_weight is None:
        return None
    weights = as_finite_array(sample_weight, "sample_weight").copy()
    if isinstance(sample_weight, Real):
        weights = np.full(row_count, weights.item())
    if weights.shape != (row_count,):
        raise ValueError(f"sample_weight must have shape ({row_count},), not {weights.shape}")
    if (weights < 0).any():
        raise ValueError("sample_weight must not be negative")
    if not (allow_all_zero or weights.any()):
        raise ValueError("sample_weight is all zero: at least one weight must be above zero")
    return weights


def check_positive_int(value: Any, name: str) -> int:
    """Return `value` as an int of at least 1."""
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, Integral)):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if value < 1:
        raise ValueError(f"{name} must be at least 1, got {value}")
    return int(value)


def check_real_number(value: Any, name: str) -> float:
    """Return `value` as a float."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    return float(value)


def is_auto(value: Any) -> bool:
    """Return whether `value` is "auto". Unlike `==`, this is safe for arrays."""
    return isinstance(value, str) and value == "auto"
