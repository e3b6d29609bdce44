"""Bounds on how far each row's log likelihood can leave its quadratic.

A row's linear predictor moves by t = a @ z, where a is the whitened row. Its remainder r(t) is what its negative
log likelihood f has beyond second order, so |r(t)| <= |t|**3 / 6 times the largest |f'''| on the way.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastmc._common.pages import empty_on_huge_pages
from fastmc._common.threads import map_blocks
from fastmc._common.types import FloatArray
from fastmc._core.tall.survey import survey_block
from fastmc.geometry.newton import Expansion
from fastmc.linear.design import Design
from fastmc.linear.response import Response

_LARGEST_REACH = 1e6  # keeps single precision from overflowing
_BLOCK = 16384  # rows whose temporary arrays stay in the cache


@dataclass(frozen=True)
class Survey:
    """What one pass finds out about every row. Rows of weight zero have zeros."""

    bounds: FloatArray  # c: while |z| <= radius, |r'(t)| <= 3 c t**2 / |a|**3
    reaches: FloatArray  # rate * |a|, rounded up: beyond the radius, c grows by exp(reach) a unit
    curvatures: FloatArray  # f'' |a|**2, the row's share of the precision along a
    skew: FloatArray  # the sum of f''' |a|**2 a

    @cached_property
    def longest(self) -> float:
        return float(np.fmax.reduce(self.reaches, initial=0))

    def reaching(self, limit: float) -> np.ndarray:
        """The rows whose reach is longer. On tall data there are mostly none."""
        return np.flatnonzero(self.reaches > limit) if self.longest > limit else np.empty(0, np.intp)

    def growth(self, exact: np.ndarray) -> float:
        """The longest reach among the other rows."""
        return float(self.reaches.max(where=~exact, initial=0)) if exact.any() else self.longest


def survey_rows(design: Design, response: Response, expansion: Expansion, radius: float, threads: int) -> Survey:
    """Read the rows once, in place. The result takes 16 bytes a row."""
    p, rows, remainder = design.n_coefficients, design.rows(response), response.family.remainder
    assert remainder is not None
    lower = np.ascontiguousarray(expansion.factor[:p, :p].T)
    bounds, (reaches, shares) = empty_on_huge_pages((rows.n_rows,)), empty_on_huge_pages((2, rows.n_rows), np.float32)

    def fill(start: int, stop: int) -> FloatArray:
        eta, norms, curvatures, skew = survey_block(rows, start, stop, expansion.point, lower)
        weights = 1.0 if response.weights is None else response.weights[start:stop]
        if response.weights is not None:
            norms *= weights > 0
        with np.errstate(over="ignore", under="ignore"):
            y, squares = response.y[start:stop], norms * norms
            third = remainder.third(eta, radius * norms, y, weights, curvatures)
            np.multiply(third * squares, norms * (1 / 6), out=bounds[start:stop])
            (remainder.rate * (1 + 1e-6) * norms).clip(0, _LARGEST_REACH, out=reaches[start:stop])
            np.multiply(curvatures, squares, out=shares[start:stop])
        return skew

    skew = sum(map_blocks(fill, rows.n_rows, min(design.block_rows, _BLOCK), threads), np.zeros(p))
    return Survey(bounds, reaches, shares, lower @ skew)
