"""Users' columns, each brought to one of a few plain forms."""

import datetime
import decimal
import numbers
import reprlib
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fastmc._common.checks import suggest

# "code" is a categorical column whose categories are numbers.
NUMBER, CODE, TEXT, TIME = "numbers", "numeric categories", "text", "dates or times"
_MAX_NUMERIC_LEVELS = 12
_NUMBER_LIKE = r"[-+\u2212(]?[$€£]?\s?[-+]?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?\s?[%$€£)]?"


def as_table(name: str, table: Any) -> Any:
    """A DataFrame with text for column names, sharing the caller's data."""
    if hasattr(table, "to_pandas"):
        table = table.to_pandas()
    elif isinstance(table, Mapping):
        table = pd.DataFrame([table] if all(np.ndim(value) == 0 for value in table.values()) else dict(table))
    elif getattr(getattr(table, "dtype", None), "names", None):
        table = pd.DataFrame(table)
    if not isinstance(table, pd.DataFrame):
        kind = f"{type(table).__module__.partition('.')[0]} {type(table).__name__}".removeprefix("builtins ")
        raise TypeError(f"{name} must be a DataFrame or a dict of columns held in memory, not a {kind}.")
    table = table.copy(deep=False)
    table.columns = [str(column) for column in table.columns]
    return table


def no_such_column(name: str, columns: Iterable[str]) -> ValueError:
    columns = list(columns)
    alike = [column for column in columns if column.strip().lower() == name.lower()]
    hint = f" Did you mean {alike[0]!r}?" if alike else suggest(name, columns)
    return ValueError(f"The table has no column {name!r}.{hint or f' It has {reprlib.repr(columns)}.'}")


def read_columns(table: Any, names: Iterable[str]) -> Any:
    """These columns as floats, categoricals or times, indexed by position."""
    columns = {}
    for name in names:
        if name not in table.columns:
            raise no_such_column(name, table.columns)
        if table[name].ndim > 1:
            raise ValueError(f"The table has several columns named {name!r}. Rename or drop all but one.")
        columns[name] = clean(name, table[name])
    return pd.DataFrame(columns, index=pd.RangeIndex(len(table)), copy=False)


def clean(name: str, values: Any) -> Any:
    column = pd.Series(values).reset_index(drop=True)
    kind = column.dtype.kind
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _categorical(column.array.codes, column.dtype.categories, keep_order=True)
    if kind in "iu" and ((column > 2**53) | (column < -(2**53))).any():
        return column  # floats would confuse long identifiers
    if kind in "biuf":
        return pd.Series(column.to_numpy(np.float64, na_value=np.nan))
    if kind in "mM":
        return column
    try:
        codes, distinct = pd.factorize(column)
    except TypeError as error:
        raise TypeError(f"{name!r} must hold one number or label in each row: {error}.") from error
    if kind == "c":
        raise TypeError(f"{name!r} must hold real numbers, not {column.dtype}.")
    distinct = list(distinct)
    if all(isinstance(value, numbers.Integral) for value in distinct) and any(abs(v) > 2**53 for v in distinct):
        return column.astype("Int64")
    if all(isinstance(value, numbers.Real | decimal.Decimal | np.bool_) for value in distinct):
        return pd.Series(np.array([*distinct, np.nan], np.float64)[codes])
    if all(isinstance(value, datetime.date) for value in distinct):
        return pd.to_datetime(column)
    return _categorical(codes, [str(plain_label(value)) for value in distinct], keep_order=False)


def plain_label(value: Any) -> Any:
    """A level as a number or as text without its padding, so that 2.0 is 2 and "a " is "a"."""
    if isinstance(value, bool | np.bool_ | numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return int(float(value)) if float(value).is_integer() else float(value)
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return unicodedata.normalize("NFC", text.strip())


def _categorical(codes: np.ndarray, distinct: Iterable[Any], *, keep_order: bool) -> Any:
    """Blank text is missing."""
    labels = [plain_label(value) for value in distinct]
    if any(isinstance(label, str) for label in labels):
        labels = [str(label) for label in labels]
    levels = [level for level in dict.fromkeys(labels) if level != ""]
    levels = levels if keep_order else sorted(levels)
    return pd.Series(pd.Categorical.from_codes(np.append(positions(labels, levels), -1)[codes], levels))


def kind_of(column: Any) -> str:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return CODE if column.dtype.categories.dtype.kind in "iuf" else TEXT
    return TIME if column.dtype.kind in "mM" else NUMBER


def as_kind(name: str, column: Any, kind: str) -> Any:
    """A new table's column in the form that it had in the fit."""
    if (found := kind_of(column)) == kind or column.isna().all():
        return column
    if kind == NUMBER and found == CODE:
        return column.astype(np.float64)
    if kind == TIME and found == TEXT:
        try:
            return pd.to_datetime(column.astype(object), format="ISO8601")
        except ValueError:
            pass
    codes, labels = factorize(column)
    if kind == TEXT or (kind, found) == (CODE, NUMBER):
        return _categorical(codes, map(str, labels) if kind == TEXT else labels, keep_order=True)
    odd = [label for label in labels if not str(label).replace(".", "").isdigit()] or labels
    raise ValueError(f"Column {name!r} held {kind} in the fit, but now holds {found}, such as {odd[0]!r}.")


def factorize(values: Any) -> tuple[np.ndarray, list[Any]]:
    """Codes, with -1 for missing, and the levels that occur: in a categorical's own order, or else sorted."""
    codes, distinct = pd.factorize(values, sort=True)
    return codes.astype(np.int64), [plain_label(value) for value in distinct]


def positions(labels: Sequence[Any], levels: Sequence[Any]) -> np.ndarray:
    """Where each label is among the levels, or -1. A number matches its own text."""
    places = {str(level): place for place, level in enumerate(levels)}
    return np.array([places.get(str(label), -1) for label in labels], np.int64)


def refuse_respelt(name: str, unseen: Sequence[Any], known: Sequence[Any]) -> None:
    """A reader that turned "007" into 7, or kept 7 as "7.0", would otherwise make an old group pass for a new one."""
    if not unseen:
        return
    if days := {f"{label} 00:00:00" for label in known} & {*unseen}:
        raise ValueError(f"{name!r} held text in the fit, but now holds dates, such as {min(days)!r}.")
    values = [pd.to_numeric(pd.Series(labels, dtype=object), errors="coerce") for labels in (known, unseen)]
    by_value = dict(zip(values[0], known, strict=True))
    for label, value in zip(unseen, values[1], strict=True):
        if abs(value) < 2**53 and value in by_value and isinstance(label, str) != isinstance(by_value[value], str):
            raise ValueError(
                f"{name!r} is {label!r}, where the fit had {by_value[value]!r}. Give that column the same type in "
                "both tables, as with dtype= in pandas.read_csv."
            )


def refuse_numbers_in_text(name: str, levels: Sequence[Any]) -> None:
    """A numeric column read as text would otherwise get a coefficient for every value."""
    text = pd.Series(levels, dtype=object).astype(str)
    if text.str.fullmatch(_NUMBER_LIKE).sum() > max(_MAX_NUMERIC_LEVELS, len(levels) / 2):
        odd = [*text[pd.to_numeric(text, errors="coerce").isna()], *text]
        raise ValueError(
            f"Column {name!r} looks like numbers, but holds text, such as {odd[0]!r}. Convert it with "
            "pandas.to_numeric, or wrap it in C(...) to give each value its own coefficient."
        )


def refuse_lookalikes(name: str, levels: Sequence[str]) -> None:
    """A stray "FARM" among "farm" would otherwise split the level, and might become the unprinted baseline."""
    seen: dict[str, str] = {}
    for level in levels:
        if (other := seen.setdefault(unicodedata.normalize("NFKC", level).casefold().rstrip("."), level)) != level:
            raise ValueError(
                f"Column {name!r} holds both {other!r} and {level!r}. Spell them alike, or wrap it in C(...) if "
                "they are different levels."
            )


def describe_row(index: Any, position: int) -> str:
    return f"the row labelled {index[position : position + 1].tolist()[0]!r}"


def per_row(name: str, values: Any, table: Any) -> Any:
    """A clean column from a column's name, a number, or one value for each row."""
    if isinstance(values, str):
        return read_columns(table, [values])[values]
    if isinstance(values, pd.Series) and not values.index.equals(table.index):
        if not (values.index.is_unique and table.index.isin(values.index).all()):
            raise ValueError(f"{name} is a Series whose index does not match the table's. Pass {name}.to_numpy().")
        values = values.reindex(table.index)
    if np.shape(values) not in ((), (len(table),), (len(table), 1)):
        raise ValueError(f"{name} has shape {np.shape(values)}, but the table has {len(table):,} rows.")
    if np.ndim(values) != 1:
        values = np.broadcast_to(np.ravel(values), len(table))
    return clean(name, values).rename(name)
