"""The functions that a formula may call by name. Each treats a row alone, or keeps what it learnt in the fit."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fastmc._common.arrays import ROUNDING
from fastmc._common.checks import check_count, check_memory
from fastmc._common.extras import import_extra
from fastmc._common.types import FloatArray
from fastmc._common.warn import warn_caller
from fastmc.regression.levels import Labelled, plain_label, positions
from fastmc.regression.tables import as_labels, is_flat

MAX_DEGREE, MAX_DF = 50, 1000
_NUMPY = "abs sqrt square exp exp2 expm1 log log2 log10 log1p sin cos tan tanh sign floor ceil".split()  # noqa: SIM905

# Their arguments are numbers, one for all rows or one for each.
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _NUMPY},
    **{f"np.{name}": getattr(np, name) for name in [*_NUMPY, "minimum", "maximum", "clip", "power"]},
    "exp10": lambda x: 10.0**x,
}
CONTRASTS = {"Treatment", "Sum", "Helmert", "Diff", "Poly"} | {
    f"contr.{name}" for name in ["treatment", "SAS", "sum", "helmert", "diff", "poly"]
}


def formulaic() -> Any:
    """On use, since plain formulas do without it, and it takes longer to import than most fits do to run."""
    return import_extra("formulaic", "formula")


@functools.cache
def namespace() -> dict[str, Any]:
    """All that a formula may name, beside columns and the caller's variables."""
    return {**formulaic().transforms.TRANSFORMS, **{name: f for name, f in ELEMENTWISE.items() if "." not in name}}


def categorical(data: Any, contrasts: Any = None, *, levels: Any = None, spans_intercept: bool = True) -> Labelled:
    if np.isscalar(contrasts) or isinstance(contrasts, pd.Series):
        raise ValueError("C takes one column, and then contrasts, such as Sum or Treatment('baseline')")
    own = as_labels(data)
    if levels is not None:
        own, levels = own.occurring(), [plain_label(level) for level in levels]
        if ((places := positions(own.labels, levels)) < 0).any():
            raise ValueError(f"{own.labels[places.argmin()]!r} is not among its levels")
        own = replace(own, codes=np.append(places, -1)[own.codes], labels=levels)
    return replace(own, is_declared=True, coding=(contrasts, spans_intercept))


def _scaling(name: str) -> Callable[..., FloatArray]:
    def transform(x: FloatArray, *args: Any, _state: dict[str, Any], **options: Any) -> FloatArray:
        if not _state and is_flat(x):  # there is no spread to divide by
            _state |= {"ddof": 1, "center": x[0], "scale": None}
        centre = _state.get("center")
        values = namespace()[name](x, *args, _state=_state, **options)
        return values if centre is None else np.where(np.abs(x - centre) <= ROUNDING * np.abs(centre), 0, values)

    return transform


def _check_basis(x: FloatArray, state: dict[str, Any], n_columns: int, n_values: int) -> None:
    check_memory(32.0 * len(x) * n_columns, f"A basis of {n_columns:,} columns", "Use fewer.")
    if not state:
        distinct = np.unique(x)
        if (count := 1 + np.count_nonzero(np.diff(distinct) > ROUNDING * np.abs(distinct[1:]))) < n_values:
            raise ValueError(f"it needs {n_values} distinct values, and there are only {count}")


def _poly(x: FloatArray, degree: int = 1, raw: bool = False, *, _state: dict[str, Any]) -> Any:
    degree = check_count("degree", degree, maximum=MAX_DEGREE)
    _check_basis(x, _state, degree, 0 if raw else degree + 1)
    return namespace()["poly"](x, degree, raw, _state=_state)


def _bs(x: FloatArray, df: Any = None, knots: Any = None, degree: int = 3, *args: Any, **options: Any) -> Any:
    state, df = options["_state"], df and check_count("df", df, maximum=MAX_DF)
    _check_basis(x, state, df or np.size(knots) + degree, 2)
    if state and "extrapolation" not in options and len(args) < 4:
        low, high, options["extrapolation"] = state["lower_bound"], state["upper_bound"], "extend"
        if n_beyond := np.count_nonzero((x < low) | (x > high)):
            warn_caller(
                f"{n_beyond:,} rows lie beyond the range that a spline was fitted on, {low:g} to {high:g}. Their "
                "predictions continue its last piece, which is reliable only near that range."
            )
    return namespace()["bs"](x, df, knots, check_count("degree", degree, 0, MAX_DEGREE), *args, **options)


def _cubic_spline(name: str) -> Callable[..., Any]:
    def transform(x: FloatArray, df: Any = None, knots: Any = None, *args: Any, **options: Any) -> Any:
        state, df = options["_state"], df and check_count("df", df, maximum=MAX_DF)
        _check_basis(x, state, check_count("The number of knots", df or np.size(knots), 0, MAX_DF), 2)
        is_learning = not state
        basis = namespace()[name](x, df, knots, *args, **options)
        if is_learning:  # unconstrained, its columns sum to one, so one of them gives way to an intercept
            state["spans_intercept"] = state["constraints"] is None
        return formulaic().FactorValues(basis, spans_intercept=state.get("spans_intercept", False), drop_field=1)

    return transform


# Their first argument is numbers, and `_state` holds what they learn.
LEARNING: dict[str, Callable[..., Any]] = {
    **{name: _scaling(name) for name in ("center", "scale", "standardize")},
    **{name: _cubic_spline(name) for name in ("cr", "cs", "cc")},
    "poly": _poly,
    "bs": _bs,
}
KNOWN = {*ELEMENTWISE, *LEARNING, *CONTRASTS, "C", "I", "np.where", "np.pi", "np.e", "np.inf"}

# A call of one of these that gives one value for the whole table keeps the value that it had in the fit.
SUMMARIES = {"mean", "median", "min", "max", "std", "var", "sum", "quantile", "percentile", "len"}
