"""A GLM's arguments: its predictors, their names, its groups and its priors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastmc._common.arrays import as_floats, as_vector, check_each
from fastmc._common.checks import check_positive, suggest
from fastmc._common.labels import Labels, align, column_names, labels_on
from fastmc._common.types import FloatArray
from fastmc.glm.sparse import stays_sparse
from fastmc.linear.defaults import Wishes, rounded
from fastmc.linear.design import MAX_COLUMNS
from fastmc.linear.priors import CENTRED_INTERCEPT, INTERCEPT, Scale
from fastmc.linear.response import Response
from fastmc.linear.terms import Grouping

MAX_GROUPINGS = 20
MAX_TERMS = 100
MAX_GROUPED_COLUMNS = 1000


def read_predictors(table: Any, names: Any) -> tuple[FloatArray, list[str]]:
    """A matrix and its column names. A 1-D array is one column."""
    if hasattr(table, "toarray") and table.ndim == 2:
        name_columns(table.shape[1], None, names)  # before a sparse matrix is made dense
    X = as_floats("X", table)
    X = X[:, None] if X.ndim == 1 else X
    if X.ndim != 2:
        raise ValueError(f"X must have shape (rows, columns), not {X.shape}.")
    if len(X) == 0:
        raise ValueError("X has no rows.")
    return X, name_columns(X.shape[1], table, names)


def name_columns(count: int, table: Any, names: Any) -> list[str]:
    """The names that the user gave, or else the table's own."""
    if count > MAX_COLUMNS and not stays_sparse(table):
        raise ValueError(f"X has {count:,} columns, and a GLM takes at most {MAX_COLUMNS:,}.")
    if names is None:
        is_array = hasattr(table, "numblocks")  # whose name is Dask's key
        return (None if is_array else column_names(table)) or [f"x{j}" for j in range(count)]
    if isinstance(names, str) or not hasattr(names, "__len__"):
        raise TypeError(f"names must be a list with one name for each column of X, not {names!r}.")
    if len(names) != count:
        raise ValueError(f"names has {len(names)} entries, but needs one for each of X's {count} columns.")
    return [str(name) for name in names]


def refuse_categories(X: Any) -> None:
    """Numeric categories would otherwise pass for one slope."""
    is_frame = hasattr(X, "iloc") and X.ndim == 2
    for name, kind in X.dtypes.items() if is_frame else [(getattr(X, "name", None), getattr(X, "dtype", None))]:
        if hasattr(kind, "categories"):
            raise ValueError(
                f"Column {0 if name is None else name!r} of X is categorical. Expand it with pandas.get_dummies, "
                "or use fastmc.regress, which does that for you."
            )


def read_groups(groups: Any, n_rows: int, n_columns: int, rows: Labels) -> tuple[Grouping, ...]:
    """Groupings from a user's labels: one array, a mapping or table of them, or the columns of a matrix."""
    if groups is None:
        return ()
    if isinstance(groups, tuple) and groups and all(isinstance(term, Grouping) for term in groups):
        return _within_limits(groups, n_columns)
    if isinstance(groups, Mapping) or hasattr(groups, "columns"):
        keys = groups.column_names if hasattr(groups, "column_names") else getattr(groups, "columns", groups)
        named = [(str(name), groups[name]) for name in keys]
    elif np.ndim(groups) == 1:
        named = [((column_names(groups) or ["group"])[0], groups)]
    elif np.ndim(groups) == 2 and len(groups) == n_rows:
        named = [(f"group{k}", labels) for k, labels in enumerate(np.asarray(groups).T)]
    else:
        error = ValueError if np.ndim(groups) else TypeError
        raise error(f"groups must be {n_rows:,} labels, one for each row, or a dict or table of such columns.")
    if len(named) > MAX_GROUPINGS:
        raise ValueError(f"groups has {len(named)} columns, and a GLM takes at most {MAX_GROUPINGS}.")
    aligned = [(name, align(f"The grouping {name!r}", labels, rows, "X or y")) for name, labels in named]
    return _within_limits(tuple(_read_grouping(name, labels, n_rows) for name, labels in aligned), n_columns)


def _within_limits(terms: tuple[Grouping, ...], n_columns: int) -> tuple[Grouping, ...]:
    if len(terms) > MAX_TERMS:
        raise ValueError(f"The model has {len(terms):,} varying effects and smooths, and a GLM takes {MAX_TERMS}.")
    if terms and n_columns > MAX_GROUPED_COLUMNS:
        raise ValueError(f"X has {n_columns:,} columns, and a GLM with groups takes at most {MAX_GROUPED_COLUMNS:,}.")
    return terms


def read_fixed_sds(prior_scale: Any, terms: Sequence[Grouping], response: Response) -> tuple[Any, tuple[Grouping, ...]]:
    """The rest of `prior_scale`, and the terms with the sds of any large factors: the user's, or else the default."""
    if not isinstance(prior_scale, Mapping):
        return prior_scale, tuple(terms)
    rest = dict(prior_scale)

    def with_sd(term: Grouping) -> Grouping:
        default = term.default_fixed_sd(response.unit, response.family.is_discrete)
        sd = rest.pop(term.label, rounded(default, default))
        return replace(term, fixed_sd=check_positive(f"The prior sd of {term.label!r}", sd))

    return rest, tuple(with_sd(term) if term.fixed_sd else term for term in terms)


def _read_grouping(name: str, labels: Any, n_rows: int) -> Grouping:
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


def read_wishes(
    prior_mean: Any, prior_scale: Any, coefficients: list[str], intercept: bool, scales: Sequence[Scale]
) -> Wishes:
    means, sds = by_name("prior_mean", prior_mean, coefficients), by_name("prior_scale", prior_scale, coefficients)
    chosen = {
        scale.name: check_positive(f"The prior scale of {name!r}", sds.pop(name))
        for scale in scales
        for name in dict.fromkeys([scale.name, scale.printed_name])
        if name in sds
    }
    centred = intercept and INTERCEPT not in sds
    if intercept and CENTRED_INTERCEPT in means | sds:
        if INTERCEPT in means | sds:
            raise ValueError(f"Give a prior for {INTERCEPT!r} or for {CENTRED_INTERCEPT!r}, not for both.")
        coefficients = [CENTRED_INTERCEPT, *coefficients[1:]]
    known = [*coefficients, *[CENTRED_INTERCEPT] * intercept, *(scale.name for scale in scales)]
    sd = _in_order("prior_scale", sds, coefficients, known)
    check_each("prior_scale", sd, ~(sd <= 0), "it must be positive and not extreme")
    return Wishes(_in_order("prior_mean", means, coefficients, coefficients), sd, centred, chosen)


def by_name(name: str, values: Any, coefficients: list[str]) -> dict[str, Any]:
    """A number, a list, a dict or a Series as a dict of the entries that are not None."""
    if hasattr(values, "iloc") and values.ndim == 1 and list(labels_on(values)) != list(range(len(values))):
        if not values.index.is_unique:
            raise ValueError(f"{name} has repeated labels. Give each coefficient one entry.")
        values = values.to_dict()
    if not isinstance(values, Mapping):
        entries = list(values) if np.ndim(values) else [values] * len(coefficients)
        if len(entries) != len(coefficients):
            raise ValueError(
                f"{name} has {len(entries)} entries, but needs one number, or one for each of the "
                f"{len(coefficients)} coefficients, counting any intercept."
            )
        values = dict(zip(coefficients, entries, strict=True))
    return {str(key): value for key, value in values.items() if value is not None}


def _in_order(name: str, values: dict[str, Any], coefficients: list[str], known: list[str]) -> FloatArray:
    """With NaN for those left out."""
    for key in sorted(values.keys() - set(coefficients)):
        raise ValueError(f"{name} names {key!r}, which is not a coefficient.{suggest(key, known)}")
    given = as_vector(name, [values.get(coefficient, 1.0) for coefficient in coefficients], len(coefficients))
    return np.where([coefficient in values for coefficient in coefficients], given, np.nan)
