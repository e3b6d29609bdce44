"""Bounds on how far each row's log likelihood can leave its quadratic.

A row's linear predictor moves by t = a @ z, where a is the whitened row. Its remainder r(t) is what its negative
log likelihood f has beyond second order, so |r(t)| <= |t|**3 / 6 times the largest |f'''| on the way.
"""

from dataclasses import dataclass

import numpy as np

from fastmc._common.threads import map_blocks
from fastmc._common.types import FloatArray
from fastmc._core.tall.survey import survey_block
from fastmc.models.design import Design
from fastmc.models.families import Response
from fastmc.optimize import Expansion

# The families with a bound. Moving the predictor by t raises it by a factor of at most exp(rate * |t|).
RATES = {"logistic": 1.0, "probit": 3.0, "poisson": 1.0, "gamma": 1.0}
_LOGISTIC_PEAK = 0.0962251  # 1 / (6 sqrt(3)), rounded up
_PROBIT_PEAK = 0.296
_PROBIT_TAIL = 370.0  # |(log Phi)'''(u)| <= this * exp(-3 u)
_LARGEST_REACH = 1e6  # keeps single precision from overflowing


def third_derivative_bound(
    family: str, eta: FloatArray, distance: FloatArray, y: FloatArray, weights: FloatArray, curvatures: FloatArray
) -> FloatArray:
    """At least |f'''| within `distance` of eta, for rows with these weights, and weighted f'' at eta."""
    if family == "logistic":
        return weights * np.minimum(_LOGISTIC_PEAK, _exp(distance - np.abs(eta)))
    if family == "probit":
        success, failure = (np.minimum(_PROBIT_PEAK, _PROBIT_TAIL * _exp(3 * (distance - u))) for u in (eta, -eta))
        return weights * (y * success + (1 - y) * failure)
    return curvatures * _exp(distance)


def _exp(x: FloatArray) -> FloatArray:
    return np.exp(np.minimum(x, 700.0))  # finite, so that a weight of zero gives zero


@dataclass(frozen=True)
class Survey:
    """What one pass finds out about every row. Rows of weight zero have zeros."""

    bounds: FloatArray  # c: while |z| <= radius, |r'(t)| <= 3 c t**2 / |a|**3
    reaches: FloatArray  # rate * |a|, rounded up: beyond the radius, c grows by exp(reach) a unit
    curvatures: FloatArray  # f'' |a|**2, the row's share of the precision along a
    skew: FloatArray  # the sum of f''' |a|**2 a


def survey_rows(design: Design, response: Response, expansion: Expansion, radius: float, threads: int) -> Survey:
    """Read the rows once, in place. The result takes 16 bytes a row."""
    p, rows, rate = design.n_coefficients, design.rows(response), RATES[response.family]
    lower = np.ascontiguousarray(expansion.factor[:p, :p].T)
    bounds, (reaches, shares) = np.empty(rows.n_rows), np.empty((2, rows.n_rows), np.float32)

    def fill(start: int, stop: int) -> FloatArray:
        eta, norms, curvatures, skew = survey_block(rows, start, stop, expansion.point, lower)
        weights = np.ones(1) if response.weights is None else response.weights[start:stop]
        norms *= weights > 0
        with np.errstate(over="ignore", under="ignore"):
            y, squares = response.y[start:stop], norms * norms
            third = third_derivative_bound(response.family, eta, radius * norms, y, weights, curvatures)
            bounds[start:stop] = third * squares * (norms / 6)
            reaches[start:stop] = np.minimum(rate * (1 + 1e-6) * norms, _LARGEST_REACH)
            shares[start:stop] = curvatures * squares
        return skew

    skew = sum(map_blocks(fill, rows.n_rows, design.block_rows, threads), np.zeros(p))
    return Survey(bounds, reaches, shares, lower @ skew)
