"""What every form of a GLM's posterior shares: its parameters, their space and their prior."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmc._common.arrays import as_vector
from fastmc._common.transport import storable
from fastmc._common.types import FloatArray
from fastmc._common.variables import Variable
from fastmc._core.models.glm_base import Dispersion, GLMPrior
from fastmc.geometry.normal import CompiledDistribution, Distribution
from fastmc.linear.likelihood import Likelihood
from fastmc.linear.modes import Mode
from fastmc.linear.priors import Priors
from fastmc.models.base import ContinuousModel
from fastmc.models.space import Space


@storable
@dataclass(frozen=True, eq=False)
class StandardisedSpace(Space):
    """The coefficients of standardised columns, then the logs of the scales, then any effects as they are."""

    intercept: bool
    centre: FloatArray
    scale: FloatArray
    scale_names: Sequence[str]

    @property
    def slopes(self) -> slice:
        return slice(int(self.intercept), self.intercept + len(self.scale))

    @property
    def positive(self) -> slice:
        return slice(self.slopes.stop, self.slopes.stop + len(self.scale_names))

    def constrain(self, points: FloatArray) -> FloatArray:
        thetas = points.copy()
        thetas[..., self.slopes] /= self.scale
        if self.intercept:
            thetas[..., 0] -= np.einsum("...j,j", thetas[..., self.slopes], self.centre)
        thetas[..., self.positive] = np.exp(points[..., self.positive])
        return thetas

    def unconstrain(self, thetas: FloatArray) -> FloatArray:
        for j, name in enumerate(self.scale_names, self.positive.start):
            if (thetas[..., j] <= 0).any():
                raise ValueError(f"{name!r} must be positive, not {thetas[..., j].min():g}.")
        points = thetas.copy()
        if self.intercept:
            points[..., 0] += np.einsum("...j,j", thetas[..., self.slopes], self.centre)
        points[..., self.slopes] *= self.scale
        points[..., self.positive] = np.log(thetas[..., self.positive])
        return points

    def log_jacobian(self, points: FloatArray) -> FloatArray:
        return points[:, self.positive].sum(axis=1) - np.log(self.scale).sum()

    def contains(self, thetas: FloatArray) -> np.ndarray:
        return np.all(thetas[:, self.positive] > 0, axis=1)

    def users_gradient(self, point: FloatArray, gradient: FloatArray) -> FloatArray:
        """That of the density on the user's scale, from that of the density of points, which is overwritten."""
        gradient[self.slopes] = gradient[self.slopes] * self.scale + gradient[0] * self.centre
        gradient[self.positive] = (gradient[self.positive] - 1) * np.exp(-point[self.positive])
        return gradient


class _Prior(CompiledDistribution):
    def __init__(self, model: "Regression") -> None:
        super().__init__(model.prior_density)
        self.model = model

    def points(self, n: int, rng: np.random.Generator) -> FloatArray:
        return self.model.draw_prior(n, rng)


class Regression(ContinuousModel):
    """A likelihood and its priors."""

    is_users_code = False
    problems: Sequence[str] = ()
    modes: Sequence[Mode] = ()  # if several hold mass

    def __init__(self, likelihood: Likelihood, priors: Priors, variables: tuple[Variable, ...]) -> None:
        self.likelihood, self.priors, self.variables = likelihood, priors, variables
        self.design, self.response, self.family = likelihood.design, likelihood.response, likelihood.family
        self.n_rows, self.dim = likelihood.n_rows, sum(variable.size for variable in variables)
        self.n_own = int(self.family.own is not None)

    @cached_property
    def space(self) -> StandardisedSpace:
        design = self.design
        return StandardisedSpace(design.intercept, design.centre, design.scale, [s.name for s in self.priors.scales])

    @property
    def dispersion(self) -> Dispersion:
        return self.likelihood.dispersion

    @cached_property
    def prior_density(self) -> Any:
        return GLMPrior(*self.priors.standardised(self.design), self.priors.scales, [])

    def draw_prior(self, n: int, rng: np.random.Generator) -> FloatArray:
        mean, sd, first_row = self.priors.standardised(self.design)
        coefficients = mean + sd * rng.standard_normal((n, len(mean)))
        coefficients[:, 0] -= coefficients[:, 1:] @ first_row[1:]
        return np.column_stack([coefficients, *(scale.draw_logs(n, rng) for scale in self.priors.scales)])

    @property
    def prior(self) -> Distribution:
        return _Prior(self)

    @property
    def gradient_cost(self) -> float:
        return 2.0 if self.density.n_rows else 1.0

    @property
    def units(self) -> FloatArray:
        units = np.full(self.dim, self.response.unit)
        units[self.space.positive] = 1
        return units

    @property
    def null_point(self) -> FloatArray:
        """No effects, the intercept that fits the mean response, and scales of one unit."""
        point, p = np.zeros(self.dim), self.design.n_coefficients
        point[:p] = self.priors.peak(self.design)[:p] * (not self.design.intercept)
        point[0] += self.design.intercept * self.response.null_intercept
        point[self.space.positive] = np.log(self.response.unit)
        return point

    def initial_point(self, rng: np.random.Generator) -> FloatArray:
        return self.null_point + 0.1 * self.units * rng.standard_normal(self.dim)

    @property
    def has_many_rows(self) -> bool:
        """Whether the curvature at the mode is a good guide."""
        return self.response.n_observed >= 10 * self.dim

    def log_density(self, theta: ArrayLike) -> tuple[float, FloatArray]:
        theta, space = as_vector("theta", self.match_names(theta), self.dim), self.space
        if not space.contains(theta[None])[0]:
            return -np.inf, np.zeros(self.dim)
        value, gradient = self.density.evaluate(point := space.unconstrain(theta))
        return float(value - space.log_jacobian(point[None])[0]), space.users_gradient(point, gradient)


class Recoordinated(ContinuousModel):
    """A regression's posterior in other coordinates, whose maps and `density` a subclass gives."""

    is_users_code = False

    def __init__(self, base: Regression) -> None:
        self.base, self.dim, self.variables = base, base.dim, base.variables

    def log_density(self, theta: ArrayLike) -> tuple[float, FloatArray]:
        return self.base.log_density(theta)
