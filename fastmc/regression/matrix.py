"""The columns of a formula's fixed terms, from the values of their factors."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser import types
from formulaic.transforms import C

from fastmc._common.checks import check_memory
from fastmc._common.types import FloatArray
from fastmc.linear import terms as linear
from fastmc.linear.design import MAX_COLUMNS
from fastmc.regression.evaluation import as_array
from fastmc.regression.formula import Term
from fastmc.regression.levels import Labelled

_REMEDY = "For many levels use a varying intercept, + (1 | group)."


def build_matrix(
    terms: Sequence[Term], intercept: bool, values: Mapping[str, Any], n_rows: int
) -> tuple[FloatArray, list[linear.Term]]:
    """X, and each term's columns. formulaic sees only finished factors, with fixed levels, and chooses contrasts."""
    _check_size(terms, values, n_rows)
    factors = {factor.name: factor for term in terms for factor in term.factors}
    if len(factors) < len({factor.text for term in terms for factor in term.factors}):
        raise ValueError("A column has the name of one of the formula's calculations. Rename that column.")
    columns = {term.name: values[term.factors[0].text] for term in terms if len(term.factors) == 1}
    if len(columns) == len(terms) and all(type(x) is np.ndarray and x.ndim == 1 for x in columns.values()):
        X = np.array(list(columns.values()), np.float64).reshape(-1, n_rows).T  # formulaic would take milliseconds
        return X, [linear.Term(name, (name,)) for name in columns]
    one = "1."  # formulaic tells factors apart by name, and a column may be called "1"
    while one in factors:
        one += "0"
    listed = [types.Term([types.Factor(one, eval_method="literal")])] * intercept + [
        types.Term([types.Factor(factor.name, eval_method="lookup") for factor in term.factors]) for term in terms
    ]
    context = {name: _for_formulaic(values[factor.text]) for name, factor in factors.items()}
    try:
        with np.errstate(all="ignore"):
            matrix = formulaic.Formula(listed, _ordering="none").get_model_matrix(
                pd.DataFrame(index=pd.RangeIndex(n_rows)), context=context, output="numpy", na_action="ignore"
            )
    except FormulaicError as error:
        raise ValueError(f"Cannot build the formula's columns: {error}") from error
    parts = zip(terms, matrix.model_spec.structure[intercept:], strict=True)
    return np.asarray(matrix, np.float64)[:, intercept:], [linear.Term(t.name, tuple(own.columns)) for t, own in parts]


def _for_formulaic(value: Any) -> Any:
    if not isinstance(value, Labelled):
        return value
    contrasts, spans_intercept = value.coding or (None, True)
    return C(value.to_series(), contrasts, spans_intercept=spans_intercept)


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
    check_memory(16.0 * n_rows * min(sum(most), 2 * MAX_COLUMNS), "The formula's columns", _REMEDY)
