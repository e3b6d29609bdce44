"""Finding typical values of a grouped GLM's scales."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastmc._common.types import FloatArray
from fastmc.geometry.newton import newton
from fastmc.linear.design import Design
from fastmc.linear.grouped.conditionals import Conditional, Elimination, cross_products
from fastmc.linear.response import Response
from fastmc.linear.terms import Grouping, blocks_of, effects_matrix

if TYPE_CHECKING:
    from fastmc.linear.grouped.model import Grouped

_MAX_ROUNDS = 60
_MOSTLY_BETWEEN, _ROUNDING = 1 / 3, 1e-10  # shares of a column's variance that lie within groups
_HIDDEN = 3.0  # a varying slope's spread over its spread within groups, from which there may be a second mode
_LEAST_SIGMA = 1e-7  # relative to the sd of y; below it the information loses all its digits


def reaches(design: Design, response: Response, groups: Sequence[Grouping]) -> FloatArray:
    """For each sd, how many times its ordinary size it may be if the slopes are those within its groups.

    It is 1 unless a varying slope's column, or some combination of the fixed ones, varies within the groups but mostly
    between them. Steep slopes then need far-flung intercepts.
    """
    free, n = [term for term in groups if not term.fixed_sd], len(response.y)
    found, weights = np.ones(len(free)), np.ones(n) if response.weights is None else response.weights
    for block in blocks_of(free):
        for term in (free[k] for k in block[1:]):
            means = np.bincount(term.codes, term.values) / np.maximum(np.bincount(term.codes), 1)
            if 1e-6 < (inner := np.std(term.values - means[term.codes]) / term.spread) < 1 / _HIDDEN:
                found[block] = np.maximum(found[block], 1 / inner)
    for k, term in enumerate(free):
        if not (term.is_intercept and design.X.shape[1]):
            continue
        counts, sums, gram = cross_products(design, effects_matrix([term]), weights)
        sizes, axes = np.linalg.eigh(gram)
        is_used = sizes > _ROUNDING * sizes.max()
        between = sums @ axes[:, is_used] / np.sqrt(np.outer(np.maximum(counts.diagonal(), 1e-300), sizes[is_used]))
        within = 1 - np.linalg.eigvalsh(between.T @ between)
        if (least := within[within > _ROUNDING].min(initial=1)) < _MOSTLY_BETWEEN:
            found[k] = max(found[k], 2 / np.sqrt(least))
    return found


class _Round(NamedTuple):
    point: FloatArray
    value: float
    mode: FloatArray  # with the scales held
    blocks: list[Conditional]
    shortfall: float


class Reference:
    """Scales near the mode of the Laplace approximation to their marginal.

    Each Newton step in the other parameters is followed by the fixed-point update of MacKay (1992) in the scales.
    Correlated effects are taken as independent.
    """

    def __init__(self, model: "Grouped") -> None:
        self.model, self.elimination, self.scales = model, Elimination(model), model.space.scales
        self.has_own, self.density = model.n_own, model.uncorrelated_density
        variances = [model.family.noise_power] * self.has_own + [2.0] * self.elimination.n_free
        self.powers = np.array(variances + [0.0] * self.elimination.n_angles)

    def find(self, start: FloatArray, tolerance: float) -> tuple[list[Conditional], FloatArray]:
        """Until a round changes each log scale by less than the tolerance."""

        def step_to(point: FloatArray, at_least: float) -> _Round | None:
            if not self.density.evaluate(point)[0] >= at_least:
                return None
            point[self.scales] = self._next_scales(last.blocks, point)
            return self._round_at(point)

        rounds = newton(step_to, self._round_at(start))
        last = next(rounds)
        for _, found in zip(range(_MAX_ROUNDS), rounds, strict=False):
            change, last = np.abs(found.point - last.point)[self.scales].max(initial=0), found
            if found.shortfall < 1 + tolerance**2 * len(start) and change < tolerance:
                break
        return last.blocks, last.mode

    def _round_at(self, point: FloatArray) -> _Round | None:
        response = self.model.response
        if response.family.is_least_squares and point[self.scales.start] < np.log(_LEAST_SIGMA * response.unit):
            raise ValueError(
                "The predictors and groups fit y to seven digits, so the posterior of sigma collapses to zero. "
                "Check whether y is constant within groups, or is computed from the columns of X."
            )
        value, gradient = self.density.evaluate(point)
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            return None
        blocks, step = self.elimination.at(point, gradient)
        return _Round(point, value, point + step, blocks, gradient @ step)

    def _next_scales(self, blocks: list[Conditional], point: FloatArray) -> FloatArray:
        # The degrees of freedom that each variance's noise takes from the blocks it blurs.
        blurred = sum(block.shares[1:] @ block.fitted for block in blocks) + np.zeros(len(self.powers))
        scales = point[self.scales].copy()
        for block in blocks:
            if (h := block.own_scale) >= 0:
                freedom, unit = max(block.fitted.sum() - blurred[h], 0), self.model.priors.scales[h].scale
                squares = np.square(point[block.span] / unit).sum() + (np.exp(scales[h]) / unit) ** 2
                variance = 2 * squares / (freedom + np.sqrt(freedom**2 + 4 * squares))
                scales[h] = np.log(unit) + 0.5 * np.log(variance)
        if self.has_own:
            trial, p = point.copy(), self.scales.start
            for half_width in 0.5 ** np.arange(-1, 10):
                slope = self.density.evaluate(trial)[1][p] + 0.5 * self.powers[0] * blurred[0]
                trial[p] += np.copysign(half_width, slope)
            scales[0] = trial[p]
        return scales

    def scale_sds(self, blocks: list[Conditional], point: FloatArray) -> FloatArray:
        curvature = np.zeros(len(self.powers))
        if self.has_own:
            p, density = self.scales.start, self.density
            nudged = point + 1e-3 * (np.arange(len(point)) == p)
            curvature[0] = np.fmax((density.evaluate(point)[1][p] - density.evaluate(nudged)[1][p]) / 1e-3, 0)
        for block in blocks:
            if block.own_scale >= 0:
                curvature[block.own_scale] = 2 * block.fitted @ block.fitted
        curvature[self.powers == 0] = 4
        return (curvature + 2) ** -0.5
