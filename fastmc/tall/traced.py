"""Subsampling's set-up for a traced likelihood, whose bounds come from its graph.

The surrogate is the prior, the exact rows and the other rows' quadratic. That quadratic is summed from the same graph
that the correction reads, so neither the mode nor the whitening need be accurate for the draws to be exact.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from fastmc._common.threads import for_blocks, map_blocks
from fastmc._common.transport import Rebuilt
from fastmc._common.types import FloatArray
from fastmc._core.graph.instructions import Size
from fastmc._core.graph.routine import TracedRows
from fastmc._core.models.density import Density
from fastmc._core.models.subsample import Subsample
from fastmc._core.tall.surrogate import PartialPosterior, Quadratic
from fastmc._core.tall.survey import accumulate
from fastmc.chains import Request
from fastmc.geometry.newton import Expansion
from fastmc.graph.ball import Ball
from fastmc.graph.compiled import compile_batch, compile_rows
from fastmc.graph.errors import TraceError
from fastmc.graph.rowwise import shared_length
from fastmc.graph.taylor import RowTaylor
from fastmc.graph.trace import MAX_OPERATIONS
from fastmc.linear.design import Design, gram_matrix
from fastmc.linear.families import FAMILIES
from fastmc.linear.response import Response
from fastmc.models.base import ContinuousModel
from fastmc.tall.common import SubsamplingError
from fastmc.tall.modes import expand_at_modes, heaviest
from fastmc.tall.surrogate import REACH_LIMITS, TiltedNormal, largest_bound

MAX_DIM = 500
MIN_ROWS = 10_000  # with fewer, or under 100 a parameter, the default is NUTS
_BLOCK = 32768  # rows that stay in the cache for every direction
_WIDER = 1.5  # than a GLM's radius, since a move beyond it takes a full pass
_FULL_PASS_SHARE = 25  # a drawn row costs as much as this many rows of a full pass
_SLIGHT_ROUNDING = 1e-9
_MOST_EXACT = 1 / 8  # of the rows, if NUTS is to be beaten
# Rows whose curvature changes by more than this share in an sd may make a heavy tail, where Gaussian proposals stick.
_MOST_SKEW = REACH_LIMITS[-1]


class TracedSurrogate(TiltedNormal):
    def __init__(self, model: ContinuousModel, chosen: np.ndarray, expansion: Expansion, sums: FloatArray) -> None:
        """The `chosen` rows of the model are exact, and `sums` are the `quadratic_sums` of all the others."""
        if not np.isfinite(sums).all():
            raise SubsamplingError("The rows' curvature is not finite at the mode.")
        self.model, self.chosen, self.whitening, self.centre = model, chosen, expansion.whitening, expansion.shift
        whitened = sums @ expansion.factor
        self.gradient, self.curvature = whitened[0], -0.5 * (whitened[1:] + whitened[1:].T)

    @cached_property
    def tilt(self) -> Density:
        rest = Quadratic(0, self.gradient - self.centre, self.curvature - np.eye(self.model.dim))
        model, terms = self.model, self.model.terms
        # A GLM's own rows are several times slower by batches than their trace.
        rows = compile_rows(prior := model.linear.prior_density, prior, terms.node) if model.linear else model.rows
        return PartialPosterior(rows, self.chosen, self.whitening, rest, terms.prior_rows)


@dataclass(frozen=True)
class TracedCorrection(Rebuilt):
    """`Correction`, for bounds that hold within the radius alone."""

    is_traced: ClassVar[bool] = True
    is_streamed: ClassVar[bool] = False

    model: ContinuousModel
    point: FloatArray
    cumulative: FloatArray
    total: float
    n_rows: int
    radius: float
    most_draws: float

    @property
    def whole(self) -> Density | None:
        """For full passes. A GLM's rows are slow to read by batches, and a trace's spare it a copy."""
        return self.model.density if self.model.linear else self.model.rows

    @cached_property
    def rows(self) -> tuple[TracedRows, Callable[[], TracedRows]]:
        return row_taylor(self.model).remainders(self.point)


def is_worth_trying(model: ContinuousModel, shared_rows: int = 0) -> bool:
    """Whether a gradient reads enough traced rows. The cheapest questions come first."""
    least = max(MIN_ROWS, 100 * model.dim)
    if model.calls_python or model.dim > MAX_DIM or model.count_rows() < least or model.terms is None:
        return False
    return model.terms.density_rows >= max(least, (model.terms.prior_rows + shared_rows) / _MOST_EXACT)


def ball_radius(dim: int, margin: float) -> float:
    return math.sqrt(dim) + margin + _WIDER


def row_taylor(model: ContinuousModel) -> RowTaylor:
    """Raises SubsamplingError unless the rows can be bounded."""
    if model.dim > MAX_DIM:
        raise SubsamplingError(f"Subsampling takes at most {MAX_DIM} parameters, not {model.dim:,}.")
    if model.terms is None:
        raise SubsamplingError("Subsampling takes no periodic parameter, and no effect that the data leave vague.")
    if (taylor := model.terms.taylor).terms is None:
        raise SubsamplingError(
            "Subsampling needs a vector of terms that each read that row alone, with no sparse matrix, no "
            "recurrence and no product or factor of matrices of parameters."
        )
    return taylor


def survey_terms(taylor: RowTaylor, n_rows: int, expansion: Expansion, radius: float, threads: int) -> FloatArray:
    """For the first rows, a sixth of each one's third derivative. It is infinite if the row must be exact."""
    assert taylor.terms is not None
    try:
        ball = Ball(taylor.terms, expansion.point, expansion.factor, radius)
        sixths = ball.g.scaled(1 / 6, ball.third_derivatives(_MOST_SKEW))
        thirds = compile_batch(ball.g, sixths, 1, n_rows, has_gradient=False)
    except TraceError:
        raise SubsamplingError(f"Bounding one row would take over {MAX_OPERATIONS:,} operations.") from None
    bounds = np.empty(n_rows)

    def fill(start: int, stop: int) -> None:
        bounds[start:stop] = thirds.evaluate_rows(np.zeros(1), np.arange(start, stop))

    for_blocks(fill, n_rows, _BLOCK, threads)
    if taylor.has_guard:
        bounds[0] = np.inf
    return bounds


def quadratic_sums(taylor: RowTaylor, exact: np.ndarray, expansion: Expansion, threads: int) -> FloatArray:
    """Over the rows that are not exact: the gradient, and then the Hessian times each axis of z.

    Each axis takes a pass. But the coefficients of a linear predictor share one, where that keeps enough digits.
    """
    slopes, point, dim = taylor.slopes(), expansion.point, taylor.dim
    predictor = taylor.predictor() if expansion.rounding < _SLIGHT_ROUNDING else None
    own = predictor.parameters if predictor else slice(0)
    # The first of a predictor's coefficients keeps its own pass if no other would give the gradient.
    others = np.delete(np.arange(dim), own).tolist() or [0]
    axes = np.eye(dim)[others] if predictor else expansion.factor.T

    def block_sum(start: int, stop: int) -> FloatArray:
        sums = np.zeros((1 + dim, dim))
        if not len(rows := np.flatnonzero(~exact[start:stop])):
            return sums
        if len(rows) < stop - start:  # unbroken runs go first, where they stay aligned, and are read much faster
            is_broken = np.bincount(runs := rows // int(Size.BLOCK))[runs] < int(Size.BLOCK)
            rows = np.concatenate([rows[~is_broken], rows[is_broken]])
        part, hessian = Subsample(slopes, start + rows), sums[1:]
        products = np.array([part.evaluate(np.append(point, axis))[1] for axis in axes])
        sums[0], hessian[others] = products[0, dim:], products[:, :dim]
        if predictor:
            weights = np.zeros(stop - start)
            weights[rows] = predictor.curvatures.evaluate_rows(point, start + rows)
            hessian[:, others] = products[:, :dim].T
            hessian[own, own] = _weighted_gram(predictor.matrix.rows(slice(start, stop)), weights)
        return sums

    sums = sum(map_blocks(block_sum, len(exact), _BLOCK, threads), np.zeros((1 + dim, dim)))
    return np.vstack([sums[0], expansion.factor.T @ sums[1:]]) if predictor else sums


def _weighted_gram(x: FloatArray, weights: FloatArray) -> FloatArray:
    """x' diag(weights) x, which BLAS is slow at for few columns."""
    design = Design(x, True, np.zeros(x.shape[1]), np.ones(x.shape[1]))
    return gram_matrix(design, Response(FAMILIES["gaussian"], weights, weights, None), 1)[1:, 1:]


class TracedSplitter:
    def __init__(self, model: ContinuousModel, request: Request, margin: float, must_beat_nuts: bool) -> None:
        self.model, self.threads, self.must_beat_nuts = model, request.threads, must_beat_nuts
        self.taylor = taylor = row_taylor(model)
        assert taylor.terms is not None
        if must_beat_nuts and not is_worth_trying(model, shared_length(taylor.terms)):
            raise SubsamplingError("A gradient reads few rows, beside those that every step would read.")
        self.n_rows, self.radius = taylor.n_rows, ball_radius(model.dim, margin)
        self.pass_cost = model.terms.density_rows
        self.expansion, self.problems = heaviest(expand_at_modes(model, request))

    @cached_property
    def bounds(self) -> FloatArray:
        return survey_terms(self.taylor, self.n_rows, self.expansion, self.radius, self.threads)

    def split(self, max_rate: float, max_skew: float) -> tuple[TracedSurrogate, TracedCorrection]:
        model, expansion = self.model, self.expansion
        exact = self.bounds >= largest_bound(max_rate, model.dim)
        if self.must_beat_nuts and np.count_nonzero(exact) > _MOST_EXACT * self.n_rows:
            raise SubsamplingError("Too many rows would be exact.")
        sums = quadratic_sums(self.taylor, exact, expansion, self.threads)
        cumulative, radius = accumulate(self.bounds, exact), math.inf if exact.all() else self.radius
        del self.bounds  # a second split is rare, and fresh memory is slow
        most_draws = self.n_rows / _FULL_PASS_SHARE
        rest = TracedCorrection(model, expansion.point, cumulative, cumulative[-1], self.n_rows, radius, most_draws)
        return TracedSurrogate(model, np.flatnonzero(exact), expansion, sums), rest
