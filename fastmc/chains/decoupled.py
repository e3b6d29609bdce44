"""The coordinates in which chains sample a Gaussian GLM."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri

from fastmc._common.types import FloatArray
from fastmc._core.models.callbacks import PythonDensity
from fastmc._core.models.density import Density
from fastmc.models import GLM, ContinuousModel


class DecoupledGLM(ContinuousModel):
    """A Gaussian GLM in the coordinates of `DecoupledRegression`."""

    def __init__(self, glm: GLM) -> None:
        self.glm, self.dim, self.variables = glm, glm.dim, glm.variables

    @cached_property
    def density(self) -> Density:
        return self.glm.decoupled.density()

    def constrain(self, points: FloatArray) -> FloatArray:
        return self.glm.constrain(self.glm.decoupled.to_standardised(points))

    def unconstrain(self, thetas: FloatArray) -> FloatArray:
        return self.glm.decoupled.from_standardised(self.glm.unconstrain(thetas))

    def log_density(self, theta: Any) -> tuple[float, FloatArray]:
        return self.glm.log_density(theta)

    def mode(self) -> tuple[FloatArray, FloatArray]:
        return self.glm.decoupled.mode()


class TwoPeakedGLM(DecoupledGLM):
    """For a sigma with several modes, which no chain would cross between.

    The last coordinate is a normal score, mapped to log sigma by a piecewise linear function through
    sigma's quantiles. The valleys shrink to nothing, and the density stays exact through the Jacobian.
    """

    def __init__(self, glm: GLM) -> None:
        super().__init__(glm)
        grids = [place + sd * np.linspace(-30, 30, 601) for place, sd in glm.decoupled.peaks]
        log_sigmas = np.unique(grids)
        log_density = glm.decoupled.marginal(log_sigmas)[0]
        height = np.exp(log_density - log_density.max())
        mass = np.cumsum(np.append(0, np.diff(log_sigmas) * (height[1:] + height[:-1])))
        scores, distinct = np.unique(ndtri(mass / mass[-1]), return_index=True)
        self.scores, self.log_sigmas = scores[1:-1], log_sigmas[distinct[1:-1]]

    @cached_property
    def density(self) -> Density:
        inner, log_slopes = self.glm.decoupled.density(), np.log(np.diff(self.log_sigmas) / np.diff(self.scores))

        def logp(point: FloatArray) -> tuple[float, FloatArray]:
            # The force need only be near the gradient: the acceptance test uses the true value.
            piece = np.searchsorted(self.scores, point[-1]) - 1
            if not 0 <= piece < len(log_slopes):
                return -np.inf, -point
            return inner.evaluate(self._unwarp(point))[0] + log_slopes[piece], -point

        return PythonDensity(logp, True, self.dim)

    def _unwarp(self, points: FloatArray) -> FloatArray:
        return np.concatenate([points[..., :-1], np.interp(points[..., -1:], self.scores, self.log_sigmas)], axis=-1)

    def constrain(self, points: FloatArray) -> FloatArray:
        return super().constrain(self._unwarp(points))

    def unconstrain(self, thetas: FloatArray) -> FloatArray:
        points = super().unconstrain(thetas)
        points[:, -1] = np.clip(np.interp(points[:, -1], self.log_sigmas, self.scores), -6, 6)
        return points

    def mode(self) -> tuple[FloatArray, FloatArray]:
        return np.zeros(self.dim), np.ones(self.dim)
