"""Finding typical values of a grouped GLM's scales, and the model in coordinates standardised there."""

from functools import cached_property
from typing import Any

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.models.conditional import ConditionalDensity
from fastmc._core.models.density import Density
from fastmc.models import GLM, ContinuousModel
from fastmc.optimize.expansion import ModeNotFoundError, null_point
from fastmc.optimize.grouped.conditionals import Conditional, Elimination

_MAX_ROUNDS = 60
_TOLERANCE = 0.02  # on a round's change in each log scale
_LEAST_SIGMA = 1e-7  # relative to the sd of y; below it the information loses all its digits
_DRAWS_PER_BLOCK = 64
_NOISE_POWERS = {"gaussian": [2.0], "gamma": [-1.0], "negative_binomial": [-1.0]}


class StandardisedGroups(ContinuousModel):
    """A grouped GLM in the coordinates of `conditionals`.

    The reference scales are near the mode of the Laplace approximation to their marginal. They are found by
    alternating Newton steps with the fixed-point update of MacKay (1992).

    Attributes
    ----------
    centre, spread : array of shape (dim,)
        Roughly the posterior mean and sd in these coordinates.
    """

    def __init__(self, glm: GLM) -> None:
        self.glm, self.dim, self.variables = glm, glm.dim, glm.variables
        self.powers = np.array(_NOISE_POWERS.get(glm.family, []) + [2.0] * len(glm.priors.group_scales))
        self.scales = slice(glm.design.n_coefficients, glm.design.n_coefficients + len(self.powers))
        self.blocks, point = self._find_reference()
        self.centre, self.spread = np.zeros(self.dim), np.ones(self.dim)
        self.centre[self.scales] = point[self.scales]
        self.spread[self.scales] = self._scale_sds(point)
        self.directions, self.stretches = self._ridges(point)

    @cached_property
    def density(self) -> ConditionalDensity:
        return self._compile(self.directions, self.stretches)

    def _compile(self, directions: FloatArray, stretches: FloatArray) -> ConditionalDensity:
        reference, first = self.centre[self.scales], self.scales.start
        return ConditionalDensity(self.glm.density, self.blocks, first, reference, self.powers, directions, stretches)

    def constrain(self, points: FloatArray) -> FloatArray:
        rows = np.ascontiguousarray(points).reshape(-1, self.dim)
        thetas = np.empty_like(rows)
        for start in range(0, len(rows), _DRAWS_PER_BLOCK):
            block = slice(start, start + _DRAWS_PER_BLOCK)
            self.density.to_model(rows[block], thetas[block])
            thetas[block] = self.glm.constrain(thetas[block])
        return thetas.reshape(points.shape)

    def unconstrain(self, thetas: FloatArray) -> FloatArray:
        points = self.glm.unconstrain(thetas).reshape(-1, self.dim)
        points = np.array([self._unstretched(self.density, point) for point in points])
        points += (points @ self.directions.T * (1 / self.stretches - 1)) @ self.directions
        return points.reshape(thetas.shape)

    def _unstretched(self, density: ConditionalDensity, point: FloatArray) -> FloatArray:
        rotated = np.zeros(self.dim)
        for block in self.blocks:
            rotated[block.span] = block.rotated(point)
        return density.from_model(point, rotated)

    def log_density(self, theta: Any) -> tuple[float, FloatArray]:
        return self.glm.log_density(theta)

    def _find_reference(self) -> tuple[list[Conditional], FloatArray]:
        glm, elimination, p = self.glm, Elimination(self.glm), self.scales.start
        point = null_point(glm)
        point[self.scales.stop - len(glm.priors.group_scales) : self.scales.stop] = np.log(glm.priors.group_scales)
        if glm.family == "gaussian":
            point[p] = np.log(glm.response.sd())
        for _ in range(_MAX_ROUNDS):
            value, gradient = glm.density.evaluate(point)
            if not (np.isfinite(value) and np.isfinite(gradient).all()):
                raise ModeNotFoundError(
                    "The log posterior is not finite at the start. Check the scale of y and offset."
                )
            blocks, step = elimination.at(point, gradient)
            reference = point + step
            point = _climb(glm.density, point, step, value)
            point[self.scales] = self._next_scales(blocks, point)
            if glm.family == "gaussian" and point[p] < np.log(_LEAST_SIGMA * glm.response.sd()):
                raise ValueError(
                    "The predictors and groups fit y to seven digits, so the posterior of sigma collapses to zero. "
                    "Check whether y is constant within groups, or is computed from the columns of X."
                )
            if gradient @ step < 1 and np.abs(point - reference)[self.scales].max() < _TOLERANCE:
                break
        return blocks, reference

    def _next_scales(self, blocks: list[Conditional], point: FloatArray) -> FloatArray:
        # The degrees of freedom that each variance's noise takes from the blocks it blurs.
        blurred = sum(block.shares[1:] @ block.fitted for block in blocks) + np.zeros(len(self.powers))
        scales, prior_scales = point[self.scales].copy(), self.glm.priors.group_scales
        has_extra = len(scales) - len(prior_scales)
        for block in blocks:
            if (h := block.own_scale) >= 0:
                freedom, unit = max(block.fitted.sum() - blurred[h], 0), prior_scales[h - has_extra]
                squares = np.square(point[block.span] / unit).sum() + (np.exp(scales[h]) / unit) ** 2
                variance = 2 * squares / (freedom + np.sqrt(freedom**2 + 4 * squares))
                scales[h] = np.log(unit) + 0.5 * np.log(variance)
        if has_extra:
            trial, p = point.copy(), self.scales.start
            for half_width in 0.5 ** np.arange(-1, 10):
                slope = self.glm.density.evaluate(trial)[1][p] + 0.5 * self.powers[0] * blurred[0]
                trial[p] += np.copysign(half_width, slope)
            scales[0] = trial[p]
        return scales

    def _ridges(self, point: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Orthonormal directions that the blocks leave too wide, and the posterior sd along each.

        Raising one large grouping's effects and lowering another's changes no row's fit, which the blocks of
        independent levels cannot express.
        """
        spans = [block.span for block in self.blocks if block.basis is None]
        none = np.empty((0, self.dim)), np.empty(0)
        if len(spans) < 2:
            return none
        plain = self._compile(*none)
        moves = np.zeros((len(spans) - 1, self.dim))
        for move, span in zip(moves, spans, strict=False):
            move[span], move[spans[-1]] = self.glm.priors.group_scales[0], -self.glm.priors.group_scales[0]
            move[:] = self._unstretched(plain, point + move) - self._unstretched(plain, point)
        basis = np.linalg.qr(moves.T)[0].T
        basis[:, self.scales] = 0
        forces = [plain.evaluate(self.centre - 0.1 * v)[1] - plain.evaluate(self.centre + 0.1 * v)[1] for v in basis]
        curvatures, rotation = np.linalg.eigh(basis @ np.transpose(forces) / 0.2)
        return rotation.T @ basis, np.maximum(curvatures, 1e-14) ** -0.5

    def _scale_sds(self, point: FloatArray) -> FloatArray:
        curvature = np.zeros(len(self.powers))
        if self.glm.family in _NOISE_POWERS:
            p, density = self.scales.start, self.glm.density
            nudged = point + 1e-3 * (np.arange(self.dim) == p)
            curvature[0] = np.fmax((density.evaluate(point)[1][p] - density.evaluate(nudged)[1][p]) / 1e-3, 0)
        for block in self.blocks:
            if block.own_scale >= 0:
                curvature[block.own_scale] = 2 * block.fitted @ block.fitted
        return (curvature + 2) ** -0.5


def _climb(density: Density, point: FloatArray, step: FloatArray, value: float) -> FloatArray:
    """Take as much of the step as goes uphill."""
    for length in 0.5 ** np.arange(40):
        if density.evaluate(point + length * step)[0] >= value:
            return point + length * step
    return point
