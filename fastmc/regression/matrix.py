"""The columns of X, from the values of terms' factors."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fastmc._common.checks import check_memory
from fastmc._common.types import FloatArray
from fastmc.linear import terms as linear
from fastmc.linear.design import MAX_COLUMNS
from fastmc.regression.evaluation import as_array, is_basis
from fastmc.regression.formula import Term
from fastmc.regression.levels import Labelled
from fastmc.regression.transforms import formulaic, namespace

_BLOCK_ROWS = 16_384
_REMEDY = "For many levels use a varying intercept, + (1 | group)."


def build_matrix(
    terms: Sequence[Term], intercept: bool, values: Mapping[str, Any], n_rows: int
) -> tuple[FloatArray, list[linear.Term]]:
    """X, and each term's columns. The factors' values are finished, with fixed levels."""
    _check_size(terms, values, n_rows)
    factors = {factor.name: values[factor.text] for term in terms for factor in term.factors}
    if len(factors) < len({factor.text for term in terms for factor in term.factors}):
        raise ValueError("A column has the name of one of the formula's calculations. Rename that column.")

    def is_plain(value: Any) -> bool:
        if isinstance(value, Labelled):
            return intercept and value.coding in (None, (None, True))
        return type(value) is np.ndarray and value.ndim == 1

    if all(len(term.factors) == 1 for term in terms) and all(map(is_plain, factors.values())):
        return _main_effects(factors, n_rows)
    return _by_formulaic(terms, intercept, factors, n_rows)


def _main_effects(factors: Mapping[str, Any], n_rows: int) -> tuple[FloatArray, list[linear.Term]]:
    """Numbers, and each level against the first. It is the usual case, and ten times quicker than by formulaic."""

    def names_of(name: str, x: Any) -> tuple[str, ...]:
        return tuple(f"{name}[T.{level}]" for level in pd.Index(x.labels)[1:]) if isinstance(x, Labelled) else (name,)

    terms = [linear.Term(name, names_of(name, x)) for name, x in factors.items()]
    edges = np.cumsum([0, *(len(term.columns) for term in terms)])
    X = np.zeros((n_rows, edges[-1]))
    for first, x in zip(edges, factors.values(), strict=False):
        if isinstance(x, Labelled):
            rows = np.flatnonzero(x.codes > 0)
            X[rows, first - 1 + x.codes[rows]] = 1
        else:
            X[:, first] = x
    return X, terms


def _by_formulaic(
    terms: Sequence[Term], intercept: bool, factors: Mapping[str, Any], n_rows: int
) -> tuple[FloatArray, list[linear.Term]]:
    """It chooses the contrasts, and gets a block of rows at a time, since it holds several copies of what it builds."""
    types, one = formulaic().parser.types, "1."
    while one in factors:  # it tells factors apart by name, and a column may be called "1"
        one += "0"
    listed = [types.Term([types.Factor(one, eval_method="literal")])] * intercept + [
        types.Term([types.Factor(factor.name, eval_method="lookup") for factor in term.factors]) for term in terms
    ]
    formula = formulaic().Formula(listed, _ordering="none")
    for start in range(0, n_rows, _BLOCK_ROWS):
        rows = np.arange(start, min(start + _BLOCK_ROWS, n_rows))
        context = {name: _take(value, rows) for name, value in factors.items()}
        try:
            with np.errstate(all="ignore"):
                block = formula.get_model_matrix(
                    pd.DataFrame(index=pd.RangeIndex(len(rows))), context=context, output="numpy", na_action="ignore"
                )
        except (formulaic().errors.FormulaicError, LookupError) as error:  # as from odd contrasts
            raise ValueError(f"Cannot build the formula's columns: {error}") from error
        if start == 0:
            X = np.empty((n_rows, block.shape[1] - intercept))
        X[start : start + len(rows)] = np.asarray(block)[:, intercept:]
    parts = zip(terms, block.model_spec.structure[intercept:], strict=True)
    return X, [linear.Term(term.name, tuple(own.columns)) for term, own in parts]


def _take(value: Any, rows: np.ndarray) -> Any:
    """These rows of a factor, as formulaic takes them."""
    if isinstance(value, Labelled):
        contrasts, spans_intercept = value.coding or (None, True)
        return namespace()["C"](value.take(rows).to_series(), contrasts, spans_intercept=spans_intercept)
    if is_basis(value):
        return formulaic().FactorValues(_take(value.__wrapped__, rows), metadata=value.__formulaic_metadata__)
    if isinstance(value, dict):
        return {key: np.asarray(column)[rows] for key, column in value.items()}
    return value.iloc[rows].reset_index(drop=True) if isinstance(value, pd.DataFrame) else np.asarray(value)[rows]


def _check_size(terms: Sequence[Term], values: Mapping[str, Any], n_rows: int) -> None:
    """Before any work, from the most and the fewest columns that each term can have."""
    widths = {}
    for text in {factor.text for term in terms for factor in term.factors}:
        if isinstance(value := values[text], Labelled):
            widths[text] = max(len(value.labels), 2), len(value.labels) - 1
        else:
            widths[text] = (width := as_array(value).size // n_rows), max(width - 1, 1)
    most, fewest = ([math.prod(widths[f.text][side] for f in term.factors) for term in terms] for side in (0, 1))
    if max(most, default=0) > MAX_COLUMNS + 1:
        widest = terms[most.index(max(most))].name
        raise ValueError(f"{widest!r} needs {max(most):,} columns, and a GLM takes {MAX_COLUMNS:,}. {_REMEDY}")
    if sum(fewest) > MAX_COLUMNS:
        raise ValueError(f"The formula needs {sum(fewest):,} columns, and a GLM takes {MAX_COLUMNS:,}. {_REMEDY}")
    check_memory(
        8.0 * (n_rows + 2 * min(n_rows, _BLOCK_ROWS)) * min(sum(most), 2 * MAX_COLUMNS),
        "The formula's columns",
        _REMEDY,
    )
