"""How a design's columns depend on each other, which the default priors must allow for."""

from typing import NamedTuple

import numpy as np

from fastmc._common.linalg import interruptibly
from fastmc._common.types import FloatArray
from fastmc.linear.design import Columns
from fastmc.linear.likelihood import Likelihood

_RIDGE = 1e-13  # a little above the rounding error of a Gram matrix of unit columns
_SPANS = 1e-6  # the mean square that a combination of columns may leave of a constant


class Structure(NamedTuple):
    """Each array has an entry for every coefficient."""

    inflation: FloatArray  # of its variance, by the other columns
    is_collinear: np.ndarray  # other columns can stand in for it
    constant: FloatArray  # the standardised coefficients that give a constant 1, or zeros if none do
    gram: FloatArray | None  # of the coefficients' columns; None if they outnumber the rows


class _Inverse:
    """Of a Gram matrix that may be singular."""

    def __init__(self, gram: FloatArray) -> None:
        lengths = np.sqrt(np.where(gram.diagonal() > 1e-24, gram.diagonal(), 1))
        inverse = interruptibly(np.linalg.inv, gram / lengths / lengths[:, None] + _RIDGE * np.eye(len(gram)))
        self.is_collinear = ~(_RIDGE * np.square(inverse).sum(axis=1) < 0.5 * inverse.diagonal())
        self.matrix = inverse / lengths / lengths[:, None]


def collinear_among(gram: FloatArray, chosen: np.ndarray) -> np.ndarray:
    """Which of the chosen columns the other chosen ones can stand in for."""
    found = np.zeros(len(gram), bool)
    found[chosen] = _Inverse(gram[np.ix_(chosen, chosen)]).is_collinear
    return found


def examine(likelihood: Likelihood, columns: Columns, threads: int) -> Structure:
    design, p = likelihood.design, likelihood.design.n_coefficients
    is_wide, own = likelihood.n_rows < p, slice(1 - design.intercept, None)
    if is_wide and design.intercept:
        return Structure(np.ones(p), np.ones(p, bool), np.eye(1, p)[0], None)
    # A subsample will do, unless it misses a rare level.
    for source in filter(None, [likelihood.subsample, likelihood]):
        whole = source.gram(threads)
        whole = whole / whole[0, 0]
        if not (inverse := _Inverse(gram := whole[own, own])).is_collinear.any():
            break
    means, is_indicator = whole[0, own], np.append(True, columns.is_indicator)[own]
    # An indicator's coefficient is a contrast, of ordinary size however rare its level or the baseline. So it is
    # measured against what the other indicators alone would give it.
    alone = 1 / np.maximum(gram.diagonal() - means**2, 1e-300)
    alone[is_indicator] = _Inverse(gram[np.ix_(is_indicator, is_indicator)]).matrix.diagonal()
    n = max(likelihood.n_rows, likelihood.response.n_observed)
    beyond_chance = max(n - p, 0) / max(n - 1, 1)  # as in an adjusted R-squared
    inflation = np.where(inverse.is_collinear, 1, np.maximum(beyond_chance * inverse.matrix.diagonal() / alone, 1))
    inflation[: design.intercept] = 1
    choices = [is_indicator] + [np.ones(p, bool)] * (not is_wide)
    constant = np.eye(1, p)[0] if design.intercept else _constant(gram, means, choices)
    return Structure(inflation, inverse.is_collinear | is_wide, constant, None if is_wide else gram)


def _constant(gram: FloatArray, means: FloatArray, choices: list[np.ndarray]) -> FloatArray:
    """From the first choice of columns that can make a constant."""
    coefficients = np.zeros(len(gram))
    for chosen in choices:
        part = gram[np.ix_(chosen, chosen)]
        fitted = np.linalg.lstsq(part, means[chosen], rcond=_RIDGE)[0]
        if abs(1 - fitted @ means[chosen]) < _SPANS:
            coefficients[chosen] = fitted
            break
    return coefficients
