"""Distributions to draw from, seen in a model's unconstrained coordinates."""

import math
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular

from fastmc._common.arrays import as_floats, check_finite
from fastmc._common.checks import check_count, check_memory, check_rng
from fastmc._common.types import FloatArray, Seed
from fastmc._core.importance.evaluation import NormalDensity
from fastmc._core.models.density import Density
from fastmc.importance.evaluation import evaluate
from fastmc.models import GLM, ContinuousModel
from fastmc.models.gaussian import triangular_root
from fastmc.models.target import UserModel
from fastmc.optimize import Expansion


class Proposal(ABC):
    """A normalised distribution of unconstrained points."""

    may_vanish = False  # somewhere within the model's bounds

    @abstractmethod
    def draw(self, n: int, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
        """Points and their log densities. A draw outside the model's bounds has +inf, and so no weight."""

    @abstractmethod
    def log_density(self, points: FloatArray) -> FloatArray: ...

    def compile(self) -> Density | None:
        """The same density with a gradient, for kernels, if there is one."""
        return None


@dataclass(frozen=True, eq=False)
class Gaussian(Proposal):
    """mean + factor @ z for a standard normal z. The factor is lower triangular, or 1-D for a diagonal."""

    mean: FloatArray
    factor: FloatArray

    @classmethod
    def at_mode(cls, expansion: Expansion) -> "Gaussian":
        return cls(expansion.mode, lower_factor(expansion.factor))

    @cached_property
    def sd(self) -> FloatArray:
        return self.factor if self.factor.ndim == 1 else np.linalg.norm(self.factor, axis=1)

    @property
    def log_peak(self) -> float:
        diagonal = self.factor if self.factor.ndim == 1 else np.diag(self.factor)
        return float(-np.log(diagonal).sum() - len(diagonal) / 2 * math.log(2 * math.pi))

    def place(self, z: FloatArray) -> FloatArray:
        return self.mean + (z * self.factor if self.factor.ndim == 1 else z @ self.factor.T)

    def whiten(self, offsets: FloatArray) -> FloatArray:
        if self.factor.ndim == 1:
            return offsets / self.factor
        return solve_triangular(self.factor, offsets.T, lower=True, check_finite=False).T

    def draw(self, n: int, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
        z = rng.standard_normal((n, len(self.mean)))
        return self.place(z), self.log_peak - 0.5 * np.einsum("ij,ij->i", z, z)

    def log_density(self, points: FloatArray) -> FloatArray:
        return self.log_peak - 0.5 * np.square(self.whiten(points - self.mean)).sum(axis=-1)

    def distance(self, other: "Gaussian") -> float:
        """In sds: the root of the symmetrised KL divergence a parameter, or a third of the largest marginal change."""
        shift, divergence = self.mean - other.mean, 0.0
        for one, two in ((self, other), (other, self)):
            divergence += 0.5 * (np.square(one.whiten(np.vstack([two.factor.T, shift]))).sum() - len(shift))
        largest = np.abs([shift / self.sd, math.sqrt(2) * np.log(self.sd / other.sd)]).max()
        return max(math.sqrt(max(divergence, 0) / len(shift)), largest / 3)

    def compile(self) -> Density:
        return NormalDensity(self.mean, self.whiten(np.eye(len(self.mean))).T, self.log_peak)


def lower_factor(factor: FloatArray) -> FloatArray:
    """The Cholesky factor of factor @ factor.T, without forming that product."""
    return np.ascontiguousarray(triangular_root(factor.T).T)


class ConstrainedGaussian:
    """A normal distribution of a model's unconstrained parameters, seen on the user's scale."""

    def __init__(self, model: ContinuousModel, gaussian: Gaussian) -> None:
        self.model, self.gaussian = model, gaussian

    def rvs(self, size: int = 1, random_state: Seed = None) -> FloatArray:
        """Draws with one column for each of the model's names, as a ``scipy.stats`` distribution gives them.

        Parameters
        ----------
        size : int
        random_state : int or numpy.random.Generator, optional
        """
        check_room(check_count("size", size), self.model.dim)
        return self.model.constrain(self.gaussian.draw(int(size), check_rng(random_state))[0])

    def logpdf(self, x: ArrayLike) -> FloatArray:
        """The log density, which is -inf outside the bounds.

        Parameters
        ----------
        x : array of shape (..., dim)
            On the user's scale.
        """
        thetas = check_finite("x", as_floats("x", self.model.match_names(x)))
        width = len(self.model.names)  # derived quantities may follow the parameters
        if thetas.shape[-1:] not in ((width,), (_n_free(self.model),)):
            raise ValueError(f"x has shape {thetas.shape}, but its last axis must have length {width}.")
        points, inside = _unconstrain_inside(self.model, thetas.reshape(-1, thetas.shape[-1]))
        values = self.gaussian.log_density(points) - log_jacobian(self.model, points)
        return np.where(inside, values, -np.inf).reshape(thetas.shape[:-1])[()]


class _Prior(Proposal):
    """The prior of a GLM without groups."""

    def __init__(self, model: GLM) -> None:
        self.model = model

    def draw(self, n: int, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
        model, priors = self.model, self.model.priors
        root, mean = priors.root(model.design)
        points = np.empty((n, model.dim))
        points[:, : len(mean)] = mean + solve_triangular(root, rng.standard_normal((len(mean), n))).T
        if model.family == "negative_binomial":
            points[:, -1] = -2 * np.log(priors.extra_scale * np.abs(rng.standard_normal(n)))
        elif model.dim > len(mean):
            points[:, -1] = np.log(rng.exponential(priors.extra_scale, n))
        return points, self.log_density(points)

    def log_density(self, points: FloatArray) -> FloatArray:
        return evaluate(self.model.prior_density, points)

    def compile(self) -> Density:
        return self.model.prior_density


class _UsersProposal(Proposal):
    """Anything with SciPy's rvs and logpdf on the user's scale. A univariate one serves every coordinate."""

    may_vanish = True

    def __init__(self, model: ContinuousModel, distribution: Any, name: str) -> None:
        self.model, self.distribution, self.name = model, distribution, name
        self.is_univariate = hasattr(distribution, "ppf")

    def draw(self, n: int, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
        dim, what = self.model.dim, f"{self.name}.rvs()"
        thetas = as_floats(what, self.distribution.rvs(size=(n, dim) if self.is_univariate else n, random_state=rng))
        if thetas.shape != (n, dim) and not (thetas.ndim < 2 and thetas.size == n * dim and 1 in (n, dim)):
            raise ValueError(f"{what} gave shape {thetas.shape} for {n} draws, but the model needs ({n}, {dim}).")
        thetas = check_finite(what, np.array(thetas.reshape(n, dim), order="C"))
        points, inside = _unconstrain_inside(self.model, thetas)
        values = self._logpdf(thetas)
        if not np.isfinite(values[inside]).all():
            raise ValueError(f"{self.name}.logpdf() is not finite at one of its own draws.")
        return points, np.where(inside, values + log_jacobian(self.model, points), np.inf)

    def log_density(self, points: FloatArray) -> FloatArray:
        return self._logpdf(self.model.constrain(points)[:, : self.model.dim]) + log_jacobian(self.model, points)

    def _logpdf(self, thetas: FloatArray) -> FloatArray:
        values = as_floats(f"{self.name}.logpdf()", self.distribution.logpdf(thetas.copy()))
        if self.is_univariate and values.shape == thetas.shape:
            return values.sum(axis=1)
        if values.size != len(thetas):
            raise ValueError(
                f"{self.name}.logpdf() gave shape {values.shape} for points of shape {thetas.shape}, "
                "but must give one value for each row."
            )
        return values.reshape(-1)


def read_proposal(model: ContinuousModel, distribution: Any, name: str) -> Proposal:
    """A user's argument called `name`. None is the model's prior, where fastmc can draw from it."""
    if distribution is None:
        if is_plain_glm(model):
            return _Prior(model)
        raise ValueError(
            f"fastmc cannot draw from the prior of this {type(model).__name__}{' with groups' * has_groups(model)}. "
            f"Pass {name}= a distribution that "
            "covers the posterior, such as scipy.stats.multivariate_normal(mean, cov)."
        )
    if isinstance(distribution, ConstrainedGaussian) and distribution.model is model:
        return distribution.gaussian
    if not (hasattr(distribution, "rvs") and hasattr(distribution, "logpdf")):
        raise TypeError(
            f"{name} must have rvs and logpdf methods, as scipy.stats distributions have, and a "
            f"{type(distribution).__name__} does not."
        )
    if _n_free(model) != model.dim:
        raise ValueError(
            "This model's parameters are tied together, as in a simplex, so they have no density on the user's "
            f"scale. Pass {name}= a variational fit of this same model."
        )
    return _UsersProposal(model, distribution, name)


def uncovered(name: str) -> str:
    """The problem of a distribution, passed as `name`, that is zero where the target is not."""
    return (
        f"The target has mass where the {name} has none, and the evidence leaves that mass out. "
        f"Use a {name} that covers the target, or declare its support with bounds=."
    )


def _n_free(model: ContinuousModel) -> int:
    """The values on the user's scale that fix a point. A PyMC model can have more of them than dimensions."""
    return getattr(model, "n_free", model.dim)


def is_plain_glm(model: ContinuousModel) -> TypeGuard[GLM]:
    return isinstance(model, GLM) and model.groups is None


def has_groups(model: ContinuousModel) -> bool:
    return isinstance(model, GLM) and model.groups is not None


def check_room(n: int, dim: int) -> None:
    check_memory(8.0 * n * (4 * dim + 10), f"{n:,} points of {dim:,} parameters", "Ask for fewer.")


def log_jacobian(model: ContinuousModel, points: FloatArray) -> FloatArray:
    """log |d constrain / d point| at each row."""
    if is_plain_glm(model):
        return points[:, model.design.n_coefficients :].sum(axis=1) - np.log(model.design.scale).sum()
    if isinstance(model, UserModel):
        widths, one_sided = (
            model.bounds.high - model.bounds.low,
            np.isinf(model.bounds.low) ^ np.isinf(model.bounds.high),
        )
        sizes = np.abs(points[:, np.isfinite(widths)])
        two_sided = np.log(widths[np.isfinite(widths)]) - sizes - 2 * np.log1p(np.exp(-sizes))
        return points[:, one_sided].sum(axis=1) + two_sided.sum(axis=1)
    # Any other model gives it as the difference of its two densities. Where they are zero, nothing depends on it.
    users = [model.log_density(theta)[0] if np.isfinite(theta).all() else np.nan for theta in model.constrain(points)]
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(evaluate(model.density, points) - users, nan=0, posinf=0, neginf=0)


def _unconstrain_inside(model: ContinuousModel, thetas: FloatArray) -> tuple[FloatArray, np.ndarray]:
    """Unconstrained points, with the origin in place of those outside the bounds, and which are inside."""
    with suppress(ValueError):
        return np.ascontiguousarray(model.unconstrain(thetas)), np.ones(len(thetas), bool)
    points, inside = np.zeros((len(thetas), model.dim)), np.zeros(len(thetas), bool)
    if isinstance(model, UserModel):
        inside[:] = model.bounds.contains(thetas).all(axis=1)
        points[inside] = model.unconstrain(thetas[inside])
        return points, inside
    for row in range(len(thetas)):
        with suppress(ValueError):
            points[row], inside[row] = model.unconstrain(thetas[row : row + 1])[0], True
    return points, inside
