"""Users' arrays and tables, turned into float64 or refused with the place of the fault."""

import decimal
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmc._common.checks import check_memory
from fastmc._common.types import FloatArray

_ROWS_PER_CHECK = 1 << 14


def column_names(table: Any) -> list[str] | None:
    """The column names of a DataFrame, or the name of a Series."""
    if hasattr(table, "columns"):
        return [str(name) for name in table.columns]
    name = getattr(table, "name", None)
    return [name] if isinstance(name, str) else None


def describe_place(index: Sequence[int], columns: Sequence[str] | None = None) -> str:
    if len(index) == 2:
        return f"row {index[0]}, column {repr(columns[index[1]]) if columns else index[1]}"
    return f"row {index[0]}" if len(index) == 1 else f"index {tuple(map(int, index))}"


def as_floats(name: str, values: Any) -> FloatArray:
    """Convert to float64, without a copy if none is needed. Missing values become NaN."""
    if hasattr(values, "toarray"):
        check_memory(8.0 * np.prod(values.shape, dtype=float), f"A dense copy of {name}", "Use fewer columns.")
        values = values.toarray()
    if hasattr(values, "iloc") and _is_numeric_table(values):
        values = values.to_numpy(dtype=np.float64, na_value=np.nan)  # mixed types would go through objects
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must be rectangular, but its rows differ in length.") from error
    if array.dtype.kind in "OUS":
        array = _objects_as_floats(name, np.asarray(values, dtype=object), column_names(values))
    elif array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}. Convert it to numbers first.")
    array = np.require(array, np.float64, "A")
    return np.where(values.mask, np.nan, array) if np.ma.is_masked(values) else array


def _is_numeric_table(table: Any) -> bool:
    return all(dtype.kind in "biuf" for dtype in (table.dtypes if table.ndim == 2 else [table.dtype]))


def _objects_as_floats(name: str, objects: np.ndarray, columns: Sequence[str] | None) -> FloatArray:
    for index, value in np.ndenumerate(objects):
        if not isinstance(value, numbers.Real | decimal.Decimal | np.bool_):
            if not index:
                raise TypeError(f"{name} must be an array of numbers, not {value!r}.")
            raise ValueError(
                f"{name} has {value!r} at {describe_place(index, columns)}, which is not a number. "
                "Code text and dates as numbers, and drop or fill missing values."
            )
    return objects.astype(np.float64)


def check_finite(name: str, array: FloatArray, columns: Sequence[str] | None = None) -> FloatArray:
    rows = np.atleast_1d(array)
    for start in range(0, len(rows), _ROWS_PER_CHECK):
        finite = np.isfinite(rows[start : start + _ROWS_PER_CHECK])
        if not finite.all():
            index = np.argwhere(~finite)[0]
            index[0] += start
            raise ValueError(
                f"{name} is {rows[tuple(index)]} at {describe_place(index.tolist(), columns)}. "
                "Every value must be finite: drop or fill it."
            )
    return array


def as_vector(name: str, values: Any, length: int, *, broadcast: bool = False) -> FloatArray:
    """A finite, contiguous vector of the given length. A single column will do."""
    array = as_floats(name, values)
    if broadcast and array.ndim == 0:
        array = np.full(length, array)
    if array.ndim == 0 and length == 1:
        array = array.reshape(1)
    if array.shape not in ((length,), (length, 1)):
        raise ValueError(f"{name} has shape {array.shape}, but must have {length} values, as shape ({length},).")
    return check_finite(name, np.ascontiguousarray(array.reshape(length)))


def check_each(name: str, values: FloatArray, valid: np.ndarray, requirement: str) -> None:
    """Refuse the first entry that is not valid."""
    if not valid.all():
        index = np.unravel_index(np.argmin(valid), valid.shape)
        raise ValueError(f"{name} is {values[index]:g} at {describe_place([*map(int, index)])}, but {requirement}.")
