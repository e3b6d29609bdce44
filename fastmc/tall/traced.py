"""Subsampling's set-up for a traced likelihood, whose bounds come from its graph.

The surrogate is the prior, the exact rows and the other rows' quadratic. That quadratic is summed from the same graph
that the correction reads, so neither the mode nor the whitening need be accurate for the draws to be exact.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from fastmc._common.threads import map_blocks
from fastmc._common.transport import Rebuilt
from fastmc._common.types import FloatArray
from fastmc._core.graph.instructions import Size
from fastmc._core.graph.routine import TracedRows
from fastmc._core.models.density import Density
from fastmc._core.models.subsample import Subsample
from fastmc._core.tall.surrogate import PartialPosterior, Quadratic
from fastmc.chains import Request
from fastmc.chains.starts import find_peaks, starting_points
from fastmc.geometry.lbfgs import climb_to_mode
from fastmc.geometry.newton import Expansion, ModeNotFoundError
from fastmc.geometry.normal import MultiNormal
from fastmc.geometry.peaks import NOTABLE, are_parted
from fastmc.graph.ball import Ball
from fastmc.graph.compiled import compile_batch
from fastmc.graph.errors import TraceError
from fastmc.graph.rowwise import shared_length
from fastmc.graph.taylor import RowTaylor
from fastmc.graph.trace import MAX_OPERATIONS
from fastmc.models.base import ContinuousModel
from fastmc.tall.common import SubsamplingError
from fastmc.tall.surrogate import REACH_LIMITS, TiltedNormal

MAX_DIM = 500
MIN_ROWS = 10_000  # with fewer, or under 100 a parameter, the default is NUTS
_BLOCK = 16384  # rows that stay in the cache for every direction
_ROWS_PER_PARAMETER = 500  # of a subsample that shows the curvature
_WIDER = 1.5  # than a GLM's radius, since a move beyond it takes a full pass
_FULL_PASS_SHARE = 25  # a drawn row costs as much as this many rows of a full pass
_MOST_EXACT = 1 / 8  # of the rows, if NUTS is to be beaten
# Rows whose curvature changes by more than this share in an sd may make a heavy tail, where Gaussian proposals stick.
_MOST_SKEW = REACH_LIMITS[-1]
_N_PEAKS = 8
_SEVERAL_MODES = (
    "The posterior has several modes that hold mass, and these draws are from one alone. Use fastmc.importance.smc, "
    "or constrain the model if the modes only swap labels."
)


@dataclass(frozen=True)
class TracedSurrogate(TiltedNormal):
    model: ContinuousModel
    whitening: MultiNormal
    centre: FloatArray
    chosen: np.ndarray  # the exact rows
    gradient: FloatArray  # of the other rows in z, as is their curvature
    curvature: FloatArray

    @cached_property
    def tilt(self) -> Density:
        rest = Quadratic(0, self.gradient - self.centre, self.curvature - np.eye(self.model.dim))
        return PartialPosterior(self.model.rows, self.chosen, self.whitening, rest, self.model.terms.prior_rows)


@dataclass(frozen=True)
class TracedCorrection(Rebuilt):
    """`Correction`, for bounds that hold within the radius alone."""

    source: ClassVar[str] = "graph"
    growth: ClassVar[float] = math.inf

    model: ContinuousModel
    point: FloatArray
    cumulative: FloatArray
    total: float
    n_rows: int
    radius: float
    most_draws: float
    shift: FloatArray

    @cached_property
    def remainders(self) -> tuple[TracedRows, TracedRows]:
        return RowTaylor(self.model.terms.node, self.model.dim).remainders(self.point)


def is_worth_trying(model: ContinuousModel, shared_rows: int = 0) -> bool:
    """Whether a gradient reads enough traced rows. The cheapest questions come first."""
    least = max(MIN_ROWS, 100 * model.dim)
    if model.calls_python or model.dim > MAX_DIM or model.count_rows() < least or not model.offers("terms"):
        return False
    return model.terms.density_rows >= max(least, (model.terms.prior_rows + shared_rows) / _MOST_EXACT)


class TracedSplitter:
    def __init__(self, model: ContinuousModel, request: Request, margin: float, must_beat_nuts: bool) -> None:
        self.model, self.threads, self.must_beat_nuts = model, request.threads, must_beat_nuts
        if model.dim > MAX_DIM:
            raise SubsamplingError(f"Subsampling takes at most {MAX_DIM} parameters, not {model.dim:,}.")
        if model.terms is None:
            raise SubsamplingError("Subsampling takes no periodic parameter, and no effect that the data leave vague.")
        self.taylor = RowTaylor(model.terms.node, model.dim)
        if self.taylor.terms is None:
            raise SubsamplingError(
                "Subsampling needs a vector of terms that each read that row alone, with no sparse matrix, no "
                "recurrence and no product or factor of matrices of parameters."
            )
        if must_beat_nuts and not is_worth_trying(model, shared_length(self.taylor.terms)):
            raise SubsamplingError("A gradient reads few rows, beside those that every step would read.")
        self.n_rows, self.radius = self.taylor.n_rows, math.sqrt(model.dim) + margin + _WIDER
        self.pass_cost = model.terms.density_rows / 4  # rows cost more by batches than in a traced gradient
        try:
            self.expansion, self.problems = mode, _ = find_best_mode(model, request)
            self.bounds = self._survey(Ball(self.taylor.terms, mode.point, mode.factor, self.radius))
        except ModeNotFoundError as error:
            raise SubsamplingError(str(error)) from None
        except TraceError:
            raise SubsamplingError(f"Bounding one row would take over {MAX_OPERATIONS:,} operations.") from None
        if self.taylor.has_guard:
            self.bounds[0] = np.inf

    def _survey(self, ball: Ball) -> FloatArray:
        """A sixth of each row's third derivative. It is infinite if the row has a kink, or must be exact anyway."""
        thirds = compile_batch(ball.g, ball.third_derivatives(_MOST_SKEW), 1, self.n_rows, has_gradient=False)
        bounds = np.empty(self.n_rows)

        def fill(start: int, stop: int) -> None:
            bounds[start:stop] = thirds.evaluate_rows(np.zeros(1), np.arange(start, stop)) / 6

        list(map_blocks(fill, self.n_rows, _BLOCK, self.threads))
        return bounds

    def split(self, max_rate: float, max_skew: float) -> tuple[TracedSurrogate, TracedCorrection]:
        model, expansion = self.model, self.expansion
        exact = self.bounds >= max_rate / (1.5 * model.dim**1.5)
        if self.must_beat_nuts and np.count_nonzero(exact) > _MOST_EXACT * self.n_rows:
            raise SubsamplingError("Too many rows would be exact.")
        chosen = np.flatnonzero(exact)
        surrogate = TracedSurrogate(model, expansion.whitening, expansion.shift, chosen, *self._quadratic(exact))
        radius = math.inf if len(chosen) == self.n_rows else self.radius
        cumulative = np.where(exact, 0, self.bounds)
        total, most_draws = np.cumsum(cumulative, out=cumulative)[-1], self.n_rows / _FULL_PASS_SHARE
        return surrogate, TracedCorrection(
            model, expansion.point, cumulative, total, self.n_rows, radius, most_draws, np.zeros(model.dim)
        )

    def _quadratic(self, exact: np.ndarray) -> tuple[FloatArray, FloatArray]:
        """The gradient and the curvature of the other rows, in z."""
        slopes, point, factor, dim = self.taylor.slopes(), self.expansion.point, self.expansion.factor, self.model.dim
        inputs = np.hstack([np.tile(point, (dim, 1)), factor.T])

        def block_sum(start: int, stop: int) -> FloatArray:
            if not len(rows := np.flatnonzero(~exact[start:stop])):
                return np.zeros(inputs.shape)
            # Unbroken runs go first, where they stay aligned, and are read much faster.
            is_broken = np.bincount(runs := rows // int(Size.BLOCK))[runs] < int(Size.BLOCK)
            part = Subsample(slopes, start + np.concatenate([rows[~is_broken], rows[is_broken]]))
            return np.array([part.evaluate(each)[1] for each in inputs])

        sums = sum(map_blocks(block_sum, self.n_rows, _BLOCK, self.threads), np.zeros(inputs.shape))
        if not np.isfinite(sums).all():
            raise SubsamplingError("The rows' curvature is not finite at the mode.")
        hessian = sums[:, :dim] @ factor
        return sums[0, dim:] @ factor, -0.5 * (hessian + hessian.T)


def find_best_mode(model: ContinuousModel, request: Request) -> tuple[Expansion, list[str]]:
    """Of those that climbs on a subsample lead to, or that the user's starts do; and a problem if others hold mass."""
    if guess := model.guess(request.threads):
        return climb_to_mode(model.density, guess.mean, 1.0, model.names, guess.factor), []
    if request.init is None:
        points = [peak.point for peak in find_peaks(model, request.rng, True, _N_PEAKS)]
    else:
        points = list(starting_points(model, request, None))
    modes: list[Expansion] = []
    for point in points:
        if not any(_leads_to(model.density, point, mode) for mode in modes):
            factor = _rough_factor(model, point, request.rng) if request.init is None else None
            found = climb_to_mode(model.density, point, 1.0, model.names, factor)
            if not any(_leads_to(model.density, found.point, mode) for mode in modes):
                modes.append(found)
    masses = np.array([mode.value - np.linalg.slogdet(mode.root)[1] for mode in modes])
    return modes[int(masses.argmax())], [_SEVERAL_MODES] * bool(np.count_nonzero(masses > masses.max() - NOTABLE) > 1)


def _leads_to(density: Density, point: FloatArray, mode: Expansion) -> bool:
    """Whether one Newton step goes most of the way there, or else no valley lies between."""
    z = mode.root @ (point - mode.point)
    after = z + density.evaluate(point)[1] @ mode.factor
    return bool(4 * after @ after < z @ z) or not are_parted(density, point, mode.point)


def _rough_factor(model: ContinuousModel, point: FloatArray, rng: np.random.Generator) -> FloatArray | None:
    """Of the posterior's covariance, from a subsample."""
    n_rows, count = model.count_rows(), _ROWS_PER_PARAMETER * model.dim
    if model.rows and n_rows > 10 * count:
        with suppress(ModeNotFoundError):
            few = Subsample(model.rows, np.sort(rng.integers(n_rows, size=count)))
            return climb_to_mode(few, point, 1.0, model.names).factor * math.sqrt(count / n_rows)
    return None
