"""Splitting a GLM's posterior into a cheap surrogate and a correction.

With z whitened at the expansion point, the log posterior is exactly the expansion's Gaussian, minus every row's
remainder. The surrogate keeps the remainders of a few exact rows, and the correction subsamples the others.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from fastmc._common.threads import for_blocks, map_blocks
from fastmc._common.transport import Rebuilt
from fastmc._common.types import FloatArray
from fastmc._core.models.density import Density
from fastmc._core.models.rows import Rows
from fastmc._core.tall.surrogate import ExactRows, FreeShape, Quadratic
from fastmc._core.tall.survey import survey_block
from fastmc.geometry.newton import Expansion
from fastmc.geometry.normal import MultiNormal
from fastmc.linear.design import Design
from fastmc.linear.families import Family
from fastmc.linear.model import Linear
from fastmc.linear.response import Response
from fastmc.tall.bounds import Survey
from fastmc.tall.common import whitened_gram, whitened_prior

REACH_LIMITS = (1.0, 0.5, 0.3)  # at the last, no direction is more skewed than a log rate from 11 events

_Quadratic = tuple[float, FloatArray, FloatArray]  # a log likelihood's value, gradient and curvature at z = 0


class TiltedNormal(Rebuilt):
    """N(centre, I) times exp(tilt), for the z that `whitening` places."""

    whitening: MultiNormal
    centre: FloatArray

    @property
    def tilt(self) -> Density | None:
        raise NotImplementedError

    def energy(self, z: FloatArray) -> float:
        """Minus the log density, up to a constant."""
        with np.errstate(over="ignore", invalid="ignore"):
            return 0.5 * np.square(z - self.centre).sum() - (self.tilt.evaluate(z)[0] if self.tilt else 0)


@dataclass(frozen=True)
class Surrogate(TiltedNormal):
    model: Linear
    whitening: MultiNormal
    centre: FloatArray
    design: Design  # the exact rows, whitened
    response: Response  # with their predictors at z = 0 as offsets
    exact: _Quadratic
    others: _Quadratic | None  # if the family's own parameter multiplies it

    @cached_property
    def tilt(self) -> Density | None:
        log_own, own_sd = self.whitening.mean[-1], self.whitening.factor[-1, -1]
        rows = ExactRows(self.design.rows(self.response), Quadratic(*self.exact), log_own, own_sd)
        if self.others is None:
            return rows if rows.n_rows else None
        (scale,) = self.model.priors.scales
        return FreeShape(rows, Quadratic(*self.others), self.model.dispersion, scale, self.centre[-1])


@dataclass(frozen=True)
class Correction:
    """The rows left out of the surrogate."""

    is_traced: ClassVar[bool] = False
    is_streamed: ClassVar[bool] = False

    design: Design
    response: Response
    cumulative: FloatArray  # of the bounds, with zero for an exact row
    radius: float
    growth: float  # the largest reach
    most_draws: float  # beyond this many, a full pass is cheaper
    shift: FloatArray  # what the surrogate's centre was moved by, which the correction takes back

    @property
    def rows(self) -> Rows:
        return self.design.rows(self.response)

    @property
    def n_rows(self) -> int:
        return len(self.cumulative)

    @property
    def total(self) -> float:
        return self.cumulative[-1]


def choose_exact_rows(
    design: Design, family: Family, expansion: Expansion, survey: Survey, max_rate: float, max_skew: float, threads: int
) -> np.ndarray:
    """Flag the rows that would be drawn over `max_rate` times a step, or that make some direction far from Gaussian.

    Gaussian proposals stick in a heavier tail. One arises where rows of long reach supply much of a direction's
    precision, as in a level with few events, however many rows it has and however small each bound is.
    """
    for limit in REACH_LIMITS:
        exact = flag_exact_rows(survey, design.n_coefficients, max_rate, limit)
        matrix = skew_matrix(design, family, expansion, survey, exact, max_skew, threads)
        if not matrix.any() or np.linalg.eigvalsh(matrix)[-1] <= max_skew:
            break
    return exact


def largest_bound(max_rate: float, dim: int) -> float:
    """That of a row which is drawn `max_rate` times in a typical step."""
    return max_rate / (1.5 * dim**1.5)


def flag_exact_rows(survey: Survey, p: int, max_rate: float, max_reach: float) -> np.ndarray:
    exact = np.less_equal(survey.bounds, largest_bound(max_rate, p))
    np.logical_not(exact, out=exact)  # which flags NaN too
    exact[survey.reaching(max_reach)] = True
    return exact


def skew_matrix(
    design: Design,
    family: Family,
    expansion: Expansion,
    survey: Survey,
    exact: np.ndarray,
    negligible: float,
    threads: int,
) -> FloatArray:
    """How skewed the other rows of long reach make each direction. Zero if its trace is at most `negligible`."""
    p = design.n_coefficients
    assert family.remainder is not None
    suspects = survey.reaching(REACH_LIMITS[-1])
    suspects = suspects[~exact[suspects]]
    reaches = survey.reaches[suspects]
    skews = survey.curvatures[suspects] * reaches
    if skews.sum() <= negligible:
        return np.zeros((p, p))
    weights = np.zeros(len(exact), np.float32)
    weights[suspects] = skews * (family.remainder.rate / reaches) ** 2
    return whitened_gram(design, expansion.factor[:p, :p], weights, threads)


def make_surrogate(
    model: Linear,
    design: Design,
    response: Response,
    chosen: np.ndarray,
    expansion: Expansion,
    total_skew: FloatArray | None,
    threads: int,
) -> tuple[Surrogate, FloatArray]:
    """The surrogate with the chosen rows exact, and its centre's shift. total_skew is None if no rows are left."""
    p = design.n_coefficients
    exact_design, exact_response = _whiten_rows(design, response, expansion, chosen, threads)
    whitened = exact_design.rows(exact_response)
    origin = np.append(np.zeros(p), expansion.point[p:])

    def block_sums(start: int, stop: int) -> tuple[float, FloatArray, FloatArray, FloatArray]:
        return *whitened.sums(start, stop, origin, True), survey_block(whitened, start, stop, origin, np.eye(p))[3]

    value, gradient, hessian, skew = 0.0, np.zeros(model.dim), np.zeros((p, p)), np.zeros(p)
    for sums in map_blocks(block_sums, whitened.n_rows, design.block_rows, threads):
        value, gradient, hessian, skew = value + sums[0], gradient + sums[1], hessian + sums[2], skew + sums[3]
    hessian += np.tril(hessian, -1).T

    shift = np.zeros(model.dim)
    if total_skew is not None:
        shift[:p] = -0.5 * (total_skew - skew)  # to first order, the mean that the other rows' skewness gives

    point, factor, own, others = expansion.point, expansion.factor, (value, gradient[:p], hessian), None
    if model.family.own_multiplies_rows:
        prior_value, prior_gradient = model.prior_density.evaluate(point)
        others = (
            expansion.value - prior_value - model.dispersion.evaluate(point[p:])[0] - value,
            (expansion.gradient - prior_gradient)[:p] @ factor[:p, :p] - gradient[:p],
            np.eye(p) - whitened_prior(model, expansion) - hessian,
        )
    centre = expansion.shift + shift
    return Surrogate(model, expansion.whitening, centre, exact_design, exact_response, own, others), shift


def _whiten_rows(
    design: Design, response: Response, expansion: Expansion, chosen: np.ndarray, threads: int
) -> tuple[Design, Response]:
    """The chosen rows as a model in z."""
    p = design.n_coefficients
    factor, whitened = expansion.factor[:p, :p], np.empty((len(chosen), p))
    eta = np.zeros(len(chosen)) if response.offset is None else response.offset[chosen]

    def fill(start: int, stop: int) -> None:
        block = design.standardised(chosen[start:stop])
        whitened[start:stop] = block @ factor
        eta[start:stop] += block @ expansion.point[:p]

    for_blocks(fill, len(chosen), design.block_rows, threads)
    weights = None if response.weights is None else response.weights[chosen]
    part = replace(response, y=response.y[chosen], weights=weights, offset=eta)
    return Design(whitened, False, np.zeros(p), np.ones(p)), part
