"""The posterior of a Gaussian GLM without groups, and the coordinates in which chains sample it."""

from functools import cached_property

import numpy as np
from scipy.special import ndtri

from fastmc._common.linalg import triangular_root
from fastmc._common.types import FloatArray
from fastmc._core.models.callbacks import PythonDensity
from fastmc._core.models.density import Density
from fastmc._core.models.gaussian import GaussianGLM
from fastmc.geometry.newton import Expansion
from fastmc.linear.base import Recoordinated
from fastmc.linear.gaussian import DecoupledRegression, LeastSquares
from fastmc.linear.model import Linear
from fastmc.models.base import ContinuousModel, Guess


class GaussianLinear(Linear):
    likelihood: LeastSquares

    @cached_property
    def decoupled(self) -> DecoupledRegression:
        return DecoupledRegression(self.likelihood.statistics, self.design, self.priors, self.response.n_observed)

    @cached_property
    def density(self) -> Density:
        return GaussianGLM(*self.likelihood.statistics, self.prior_density, self.dispersion)

    def prepare(self, threads: int, *, for_chains: bool = False) -> ContinuousModel:
        return (_Decoupled if len(self.decoupled.peaks) == 1 else _TwoPeaked)(self) if for_chains else self

    def expand(self, threads: int) -> Expansion:
        # At sigma's marginal mode: with more columns than rows there is no joint one.
        mode, sd = self.decoupled.mode()
        point, root = self.decoupled.to_standardised(mode), np.diag(1 / sd)
        data_root = self.likelihood.statistics.root * np.exp(-point[-1])
        root[:-1, :-1] = triangular_root(data_root, self.priors.root(self.design)[0])
        value, gradient = self.density.evaluate(point)
        gradient[-1] = 0
        return Expansion(point, value, gradient, root)

    expand_at_mode = expand


class _Decoupled(Recoordinated):
    """In the coordinates of `DecoupledRegression`. It is for chains, so its density lacks a constant."""

    base: GaussianLinear

    @cached_property
    def density(self) -> Density:
        return self.base.decoupled.density()

    def constrain(self, points: FloatArray) -> FloatArray:
        return self.base.constrain(self.base.decoupled.to_standardised(points))

    def unconstrain(self, thetas: FloatArray) -> FloatArray:
        return self.base.decoupled.from_standardised(self.base.unconstrain(thetas))

    def guess(self, threads: int) -> Guess:
        return Guess(*self.base.decoupled.mode(), self.base.has_many_rows)


class _TwoPeaked(_Decoupled):
    """For a sigma with several modes, which no chain would cross between.

    The last coordinate is a normal score, mapped to log sigma by a piecewise linear function through
    sigma's quantiles. The valleys shrink to nothing, and the density stays exact through the Jacobian.
    """

    def __init__(self, base: GaussianLinear) -> None:
        super().__init__(base)
        grids = [place + sd * np.linspace(-30, 30, 601) for place, sd in base.decoupled.peaks]
        log_sigmas = np.unique(grids)
        log_density = base.decoupled.marginal(log_sigmas)[0]
        height = np.exp(log_density - log_density.max())
        mass = np.cumsum(np.append(0, np.diff(log_sigmas) * (height[1:] + height[:-1])))
        scores, distinct = np.unique(ndtri(mass / mass[-1]), return_index=True)
        self.scores, self.log_sigmas = scores[1:-1], log_sigmas[distinct[1:-1]]

    @cached_property
    def density(self) -> Density:
        inner, log_slopes = self.base.decoupled.density(), np.log(np.diff(self.log_sigmas) / np.diff(self.scores))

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

    def guess(self, threads: int) -> Guess:
        return Guess(np.zeros(self.dim), np.ones(self.dim), self.base.has_many_rows)
