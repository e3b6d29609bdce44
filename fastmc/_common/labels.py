"""Labelled inputs, which are aligned by their labels or refused, and never paired by position against them."""

from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np

Labels = Any  # a pandas Index, a list, or None for no labels


def is_other_table(values: Any) -> bool:
    """Whether it is a table that is not pandas', such as polars' or Arrow's."""
    return hasattr(values, "columns") and not hasattr(values, "iloc") and nw.dependencies.is_into_dataframe(values)


def column_names(table: Any) -> list[str] | None:
    """The column names of a DataFrame, or the name of a Series."""
    if is_other_table(table):
        table = nw.from_native(table)
    if hasattr(table, "columns"):
        return [str(name) for name in table.columns]
    name = getattr(table, "name", None)
    return [name] if isinstance(name, str) and name else None


def labels_on(values: Any, axis: int = 0) -> Labels:
    """A pandas object's labels along an axis, or any table's column names."""
    if hasattr(values, "iloc") and not hasattr(values, "npartitions"):  # Dask's are checked chunk by chunk
        return values.axes[axis]
    return column_names(values) if axis != 0 and is_other_table(values) else None


def describe_row(index: Labels, position: int) -> str:
    return f"at row {position}" if index is None else f"in the row labelled {index[[position]].tolist()[0]!r}"


def align(name: str, values: Any, wanted: Labels, owner: str, *, axis: int = 0, trusts_counts: bool = False) -> Any:
    """`values` in the order of the `wanted` labels, which are those of `owner`. It is unchanged if either has none.

    Labels that count 0, 1, 2, ... may be left over from an array or a reset index, and mean nothing. Beside other
    labels they are refused, unless `trusts_counts`.
    """
    places = label_places(name, labels_on(values, axis), wanted, owner, trusts_counts=trusts_counts)
    if places is None:
        return values
    if hasattr(values, "iloc"):
        return values.take(places, axis=axis % values.ndim)
    return nw.from_native(values)[:, places.tolist()].to_native()


def align_rows(**inputs: Any) -> list[Any]:
    """These inputs, each in the order of the first that has an index."""
    owner = next((name for name, values in inputs.items() if labels_on(values) is not None), "")
    return [align(name, values, labels_on(inputs.get(owner)), owner) for name, values in inputs.items()]


def align_to_names(name: str, values: Any, names: Sequence[str] | None, owner: str) -> Any:
    """`values` with its last axis in the order of these names. Labels that include none of them say nothing."""
    own = labels_on(values, -1)
    if own is None or names is None or set(map(str, own)).isdisjoint(map(str, names)):
        return values
    return align(name, values, names, owner, axis=-1, trusts_counts=True)


def label_places(name: str, own: Labels, wanted: Labels, owner: str, *, trusts_counts: bool) -> np.ndarray | None:
    """Where each wanted label is among those of `name`. None if they agree already, or either has none."""
    if own is None or wanted is None or (hasattr(own, "equals") and own.equals(wanted)):
        return None
    own, wanted = ([str(label) for label in labels] for labels in (own, wanted))
    if own == wanted:
        return None
    places = {label: place for place, label in enumerate(own)}
    remedy = f"Take both from one table or, to pair them by position, pass {name} as a NumPy array."
    if missing := [label for label in wanted if label not in places]:
        raise ValueError(f"{name} lacks the label {missing[0]!r}, which {owner} has. {remedy}")
    if len(places) < len(own):
        raise ValueError(f"{name} has repeated labels, which are not in the order that {owner} has them. {remedy}")
    counts = list(map(str, range(len(wanted))))  # a longer column that counts is that of the unfiltered table
    if not trusts_counts and counts in (own, wanted):
        raise ValueError(
            f"{name} and {owner} have different indexes. One only counts its rows, as after reset_index(), so it "
            f"does not show which belong together. {remedy}"
        )
    return np.array([places[label] for label in wanted], np.int64)
