"""The posterior of a Gaussian GLM without groups, and the coordinates in which chains sample it."""

from functools import cached_property

import numpy as np

from fastmc._common.linalg import triangular_root
from fastmc._common.types import FloatArray
from fastmc._core.models.density import Density
from fastmc._core.models.gaussian import GaussianGLM
from fastmc.geometry.newton import Expansion
from fastmc.linear.base import Recoordinated
from fastmc.linear.gaussian import DecoupledRegression, LeastSquares
from fastmc.linear.model import Linear
from fastmc.linear.modes import Mode, Overlay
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
        if not for_chains:
            return self
        chart = _Decoupled(self)
        modes = [Mode(chart, normal, log_mass) for normal, log_mass in self.decoupled.peaks]
        return Overlay(modes, self.space.positive) if modes[1:] else chart

    def expand(self, threads: int) -> Expansion:
        # At sigma's marginal mode: with more columns than rows there is no joint one.
        main = self.decoupled.peaks[0][0]
        point, root = self.decoupled.to_standardised(main.mean), np.diag(1 / main.sd)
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
        main = self.base.decoupled.peaks[0][0]
        return Guess(main.mean, main.sd, self.base.has_many_rows)
