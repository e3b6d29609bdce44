"""Users' arrays and tables, turned into float64 or refused with the place of the fault."""

import decimal
import numbers
from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np

from fastmc._common.checks import check_memory
from fastmc._common.labels import Labels, column_names, describe_row, is_other_table
from fastmc._common.types import FloatArray

ROUNDING = 2e-15  # relative; numbers this close differ only by the errors of a few operations
_ROWS_PER_CHECK = 1 << 14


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
    elif is_other_table(values):
        values = _frame_as_floats(name, nw.from_native(values, eager_only=True))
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


def _frame_as_floats(name: str, frame: Any) -> FloatArray:
    """polars and Arrow would turn dates and categories into numbers unasked."""
    for column, dtype in frame.schema.items():
        if not (dtype.is_numeric() or dtype == nw.Boolean):
            raise ValueError(f"Column {column!r} of {name} holds {dtype}, not numbers. Code text and dates as numbers.")
    return frame.select(nw.all().cast(nw.Float64)).to_numpy()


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


def check_each(name: str, values: FloatArray, valid: np.ndarray, requirement: str, rows: Labels = None) -> None:
    """Refuse the first entry that is not valid. `rows` are a vector's labels, if it has any."""
    if not valid.all():
        index = [*map(int, np.unravel_index(np.argmin(valid), valid.shape))]
        place = f"at {describe_place(index)}" if rows is None else describe_row(rows, index[0])
        raise ValueError(f"{name} is {values[tuple(index)]:g} {place}, but {requirement}.")
