"""The groupings of a GLM's rows, each of which gives its levels a varying intercept."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmc._common.labels import column_names
from fastmc._common.variables import Variable
from fastmc.models.design import Design, merge_repeats
from fastmc.models.families import Response

MAX_GROUPINGS = 20
MAX_GROUPED_COLUMNS = 1000
MANY_LEVELS = 50  # with fewer, a grouping's sd is too uncertain for the shortcuts that suit a normal posterior


@dataclass(frozen=True)
class Grouping:
    """Row i belongs to levels[codes[i]]."""

    name: str
    codes: np.ndarray
    levels: Sequence[Any]

    @property
    def effects(self) -> Variable:
        dim = f"{self.name}_level"
        return Variable(effects_name(self.name), (len(self.levels),), (dim,), {dim: self.levels})


def effects_name(grouping: str) -> str:
    return f"1|{grouping}"


def sd_name(grouping: str) -> str:
    return f"sd({grouping})"


def read_groups(groups: Any, n_rows: int, n_columns: int) -> tuple[Grouping, ...] | None:
    """Groupings from a user's labels: one array, a mapping or table of them, or the columns of a matrix."""
    if groups is None:
        return None
    if isinstance(groups, Mapping) or hasattr(groups, "columns"):
        named = [(str(name), groups[name]) for name in getattr(groups, "columns", groups)]
    elif np.ndim(groups) == 1:
        named = [((column_names(groups) or ["group"])[0], groups)]
    elif np.ndim(groups) == 2 and len(groups) == n_rows:
        named = [(f"group{k}", labels) for k, labels in enumerate(np.asarray(groups).T)]
    else:
        error = ValueError if np.ndim(groups) else TypeError
        raise error(f"groups must be {n_rows:,} labels, one for each row, or a dict or table of such columns.")
    if len(named) > MAX_GROUPINGS:
        raise ValueError(f"groups has {len(named)} columns, and a GLM takes at most {MAX_GROUPINGS}.")
    if named and n_columns > MAX_GROUPED_COLUMNS:
        raise ValueError(f"X has {n_columns:,} columns, and a GLM with groups takes at most {MAX_GROUPED_COLUMNS:,}.")
    return tuple(_read_grouping(name, labels, n_rows) for name, labels in named) or None


def _read_grouping(name: str, labels: Any, n_rows: int) -> Grouping:
    if isinstance(labels, Grouping):
        return labels
    # As objects, a NaN in a list of text stays a NaN.
    array = np.asarray(labels, dtype=object if isinstance(labels, list | tuple) else None)
    if array.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"The grouping {name!r} has shape {array.shape}, but needs one label for each of {n_rows:,} rows."
        )
    array = array.reshape(n_rows)
    absent = np.ravel(labels.isna() if hasattr(labels, "isna") else (array != array) | (array == None))  # noqa: E711
    if (absent := absent | np.ravel(np.ma.getmask(labels) if np.ma.is_masked(labels) else False)).any():
        raise ValueError(f"The grouping {name!r} has no label at row {absent.argmax()}. Drop the row or fill it.")
    try:
        levels, codes = np.unique(array, return_inverse=True)
    except TypeError as error:
        raise TypeError(f"The labels of {name!r} mix types that cannot be sorted. Convert them to text.") from error
    plain = (levels.astype(str) if levels.dtype.kind in "mM" else levels).tolist()
    return Grouping(name, codes.astype(np.int64), [int(x) if isinstance(x, float) and x % 1 == 0 else x for x in plain])


def merge_grouped(
    design: Design, response: Response, groups: Sequence[Grouping]
) -> tuple[Design, Response, np.ndarray]:
    """The rows and their codes, shaped (grouping, row), with repeats merged if that pays."""
    codes = np.array([grouping.codes for grouping in groups], np.int64)
    if response.family == "gaussian":  # its likelihood is not linear in y
        return design, response, codes
    keyed, merged = merge_repeats(replace(design, X=np.column_stack([codes.T, design.X])), response)
    if merged is response:
        return design, response, codes
    return replace(design, X=keyed.X[:, len(groups) :]), merged, keyed.X[:, : len(groups)].T.astype(np.int64)
