"""Users' tables, whose columns are each cleaned once: to floats, to labels, or to times."""

import copy
import datetime
import decimal
import numbers
import reprlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any, TypeAlias

import narwhals as nw
import numpy as np
import pandas as pd

from fastmc._common.arrays import ROUNDING
from fastmc._common.checks import suggest
from fastmc._common.labels import Labels, align, align_rows, describe_row, labels_on
from fastmc._common.types import FloatArray
from fastmc.regression.levels import Labelled, positions

# "numeric categories" is a categorical column whose categories are numbers.
NUMBER, CODE, TEXT, TIME = "numbers", "numeric categories", "text", "dates or times"

Column: TypeAlias = Any  # a Labelled, or a Series indexed by position: of floats, of times, or of long integers


class Table:
    """A pandas, polars or Arrow table, a dict of columns or a record array. Unused columns are never converted."""

    def __init__(self, name: str, table: Any) -> None:
        self._has_labels = isinstance(table, pd.DataFrame)
        if isinstance(table, Mapping):
            self._has_labels = any(labels_on(values) is not None for values in table.values())
            aligned = align_rows(**{repr(key): values for key, values in table.items()})
            own = dict(zip(table, map(_as_pandas, aligned), strict=True))
            table = pd.DataFrame([own] if all(np.ndim(values) == 0 for values in own.values()) else own)
        elif getattr(getattr(table, "dtype", None), "names", None):
            table = pd.DataFrame(table)
        elif type(table).__name__ == "RecordBatch":
            table = nw.from_arrow(table, backend="pyarrow")
        if isinstance(table, pd.DataFrame):
            self._frame, self.index = table, table.index
        elif nw.dependencies.is_into_dataframe(table):
            self._frame = nw.from_native(table, eager_only=True)
            self.index = pd.RangeIndex(len(self._frame))
        else:
            kind = f"{type(table).__module__.partition('.')[0]} {type(table).__name__}".removeprefix("builtins ")
            raise TypeError(f"{name} must be a DataFrame or a dict of columns held in memory, not a {kind}.")
        self._keys: dict[str, list[Any]] = {}
        for key in self._frame.columns:
            self._keys.setdefault(str(key), []).append(key)
        self._cleaned: dict[str, Column] = {}

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, name: str) -> Column:
        if name not in self.names:
            raise ValueError(no_such_column(name, self.names))
        if len(self._keys[name]) > 1:
            raise ValueError(f"The table has several columns named {name!r}. Rename or drop all but one.")
        if name not in self._cleaned:
            self._cleaned[name] = clean(name, self._frame[self._keys[name][0]])
        return self._cleaned[name]

    def with_columns(self, columns: Mapping[str, Column], index: Any) -> "Table":
        """Of these cleaned columns alone, with no hold on the user's table."""
        table = copy.copy(self)
        table._cleaned, table._keys = dict(columns), {name: [name] for name in columns}
        table._frame, table.index = None, index
        return table

    def with_column(self, name: str, column: Column) -> "Table":
        return self.with_columns(self._cleaned | {name: column}, self.index)

    def take(self, rows: np.ndarray) -> "Table":
        return self.with_columns({name: take(self[name], rows) for name in self.names}, self.index[rows])

    @property
    def names(self) -> Collection[str]:
        return self._keys.keys()

    def per_row(self, name: str, values: Any) -> Column:
        """A column from its name, from a number, or from one value for each row."""
        if isinstance(values, str):
            return self[values]
        values = align(name, values, self.index if self._has_labels else None, "the table")
        if np.shape(values) not in ((), (len(self),), (len(self), 1)):
            raise ValueError(f"{name} has shape {np.shape(values)}, but the table has {len(self):,} rows.")
        return clean(name, values if np.ndim(values) == 1 else np.broadcast_to(np.ravel(values), len(self)))


def no_such_column(name: str, columns: Iterable[str]) -> str:
    columns = list(columns)
    alike = [column for column in columns if column.strip().lower() == name.lower()]
    hint = f" Did you mean {alike[0]!r}?" if alike else suggest(name, columns)
    return f"The table has no column {name!r}.{hint or f' It has {reprlib.repr(columns)}.'}"


def _as_pandas(values: Any) -> Any:
    """A polars or Arrow column with its meaning and all its digits. Anything else as it is."""
    if isinstance(values, pd.Series) or not nw.dependencies.is_into_series(values):
        return values
    series = nw.from_native(values, series_only=True)
    if series.dtype in (nw.Categorical, nw.Enum):
        # Unless it is ordered, the categories come in the order that the rows first showed them.
        is_ordered = nw.is_ordered_categorical(series) and (
            series.dtype == nw.Enum or not series.implementation.is_polars()
        )
        levels = series.cat.get_categories().to_list() if is_ordered else None
        return pd.Categorical(series.to_list(), levels, ordered=is_ordered)
    if series.dtype.is_float() or (series.dtype.is_integer() and not series.null_count()):
        return series.to_numpy()
    return pd.array(series.to_list(), dtype=object)


def clean(name: str, values: Any) -> Column:
    column = pd.Series(_as_pandas(values)).reset_index(drop=True)
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, distinct = column.array.codes, list(column.dtype.categories)
        _refuse_odd_cells(name, distinct)
        return Labelled.of(codes, distinct, in_order=True, is_declared=True, is_ordered=bool(column.dtype.ordered))
    if column.dtype.kind in "iu" and ((column > 2**53) | (column < -(2**53))).any():
        return column  # floats would confuse long identifiers
    if column.dtype.kind in "biuf":
        values = column.to_numpy(np.float64, na_value=np.nan)
        return pd.Series(_as_typed(values) if column.dtype.kind == "f" and column.dtype.itemsize == 4 else values)
    if column.dtype.kind in "mM" and not isinstance(column.dtype, pd.ArrowDtype):
        return column
    try:
        codes, distinct = pd.factorize(column)
    except TypeError as error:
        raise TypeError(f"{name!r} must hold one number or label in each row: {error}.") from error
    _refuse_odd_cells(name, distinct := list(distinct))
    if all(isinstance(value, numbers.Real | decimal.Decimal | np.bool_) for value in distinct):
        if any(abs(value) > 2**53 for value in distinct) and all(value % 1 == 0 for value in distinct):
            return pd.Series(np.array([*map(int, distinct), None], object)[codes])
        return pd.Series(np.array([*distinct, np.nan], np.float64)[codes])
    for kinds, convert in (datetime.date, pd.to_datetime), (datetime.timedelta, pd.to_timedelta):
        if all(isinstance(value, kinds) for value in distinct):
            return pd.Series(convert([*distinct, None])[codes])
    return Labelled.of(codes, distinct, in_order=False, is_declared=False)


def _as_typed(values: FloatArray) -> FloatArray:
    """Float32 values as the short decimals that they stand for, so that a dose of 0.2 is not above 0.2."""
    with np.errstate(all="ignore"):
        power = 10.0 ** (5 - np.floor(np.log10(np.abs(values))))
        short = np.round(values * power) / power
        return np.where((short.astype(np.float32) == values) & (power >= 1), short, values)


def _refuse_odd_cells(name: str, distinct: list[Any]) -> None:
    for value in distinct:
        if isinstance(value, bytes):
            raise TypeError(f"{name!r} holds bytes, such as {value!r}. Decode it, as with .str.decode('utf-8').")
        if isinstance(value, complex):
            raise TypeError(f"{name!r} must hold real numbers, not {value!r}.")


def kind_of(column: Column) -> str:
    if isinstance(column, Labelled):
        return TEXT if column.is_text else CODE
    return TIME if column.dtype.kind in "mM" else NUMBER


def is_missing(column: Column) -> np.ndarray:
    return column.codes < 0 if isinstance(column, Labelled) else column.isna().to_numpy(bool)


def take(column: Column, rows: np.ndarray) -> Column:
    return column.take(rows) if isinstance(column, Labelled) else column.iloc[rows].reset_index(drop=True)


def join(first: Column, second: Column) -> Column:
    """The rows of one and then of the other."""
    if not isinstance(first, Labelled):
        return pd.concat([first, second], ignore_index=True)
    second = as_labels(second)
    labels = [*first.labels, *compress(second.labels, positions(second.labels, first.labels) < 0)]
    return replace(first, codes=np.append(first.codes, positions(second.labels, labels)[second.codes]), labels=labels)


def is_flat(values: FloatArray) -> bool:
    """Whether they differ by no more than rounding."""
    return bool(np.ptp(values) <= ROUNDING * np.abs(values).max())


def as_labels(column: Column) -> Labelled:
    """Numbers and times are their own labels, with nothing to misspell."""
    if isinstance(column, Labelled):
        return column
    codes, distinct = pd.factorize(column, sort=True)
    return Labelled.of(codes, list(distinct), in_order=True, is_declared=True)


def as_numbers(name: str, column: Column, index: Labels) -> FloatArray:
    if isinstance(column, Labelled):
        return column.to_numbers(name, index)
    if kind_of(column) == TIME:
        row = int(np.argmin(is_missing(column)))
        raise ValueError(
            f"{name!r} must be numbers, but holds {TIME}, such as {str(column[row])!r} {describe_row(index, row)}. "
            "Convert it to a number, such as days since the first."
        )
    return np.asarray(column.to_numpy(np.float64, na_value=np.nan))


def as_kind(name: str, column: Column, kind: str, index: Labels) -> Column:
    """A new table's column in the form that it had in the fit."""
    if (found := kind_of(column)) == kind or is_missing(column).all():
        return column
    if kind == NUMBER:
        return pd.Series(as_numbers(name, column, index))
    if kind != TIME:
        return as_labels(column)
    if found == TEXT:
        times = pd.to_datetime([*column.labels, None], format="ISO8601", errors="coerce")
        if times[column.codes[column.codes >= 0]].notna().all():
            return pd.Series(times[column.codes])
    own = as_labels(column).occurring()
    raise ValueError(
        f"{name!r} held {kind} in the fit, but now holds {found}, such as {own.cell(own.labels[0], index)}."
    )
