"""Distributions to draw from, seen in a model's unconstrained coordinates."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmc._common.arrays import as_floats, check_finite
from fastmc._common.checks import check_count, check_memory, check_rng
from fastmc._common.labels import align_to_names
from fastmc._common.types import FloatArray, Seed
from fastmc.geometry.normal import Distribution, MultiNormal
from fastmc.models.base import ContinuousModel
from fastmc.models.charts import without_charts
from fastmc.models.needs import require
from fastmc.models.space import Space


class ConstrainedNormal:
    """A normal distribution of a model's unconstrained parameters, seen on the user's scale."""

    names: list[str]
    space: Space
    normal: MultiNormal
    n_free: int

    def rvs(self, size: int = 1, random_state: Seed = None) -> FloatArray:
        """Draws with one column for each of the model's names, as a ``scipy.stats`` distribution gives them.

        Parameters
        ----------
        size : int
        random_state : int or numpy.random.Generator, optional
        """
        check_points_fit(check_count("size", size), len(self.names))
        return self.space.constrain(self.normal.draw(int(size), check_rng(random_state))[0])

    def logpdf(self, x: ArrayLike) -> FloatArray:
        """The log density, which is -inf outside the bounds.

        Parameters
        ----------
        x : array of shape (..., dim)
            On the user's scale.
        """
        width = len(self.names)  # derived quantities may follow the parameters
        names = self.names if np.shape(x)[-1:] == (width,) else self.names[: self.n_free]
        thetas = check_finite("x", as_floats("x", align_to_names("x", x, names, "the fit")))
        if thetas.shape[-1:] not in ((width,), (self.n_free,)):
            raise ValueError(f"x has shape {thetas.shape}, but its last axis must have length {width}.")
        points, inside = unconstrain_inside(self.space, thetas.reshape(-1, thetas.shape[-1]), len(self.normal.mean))
        values = self.normal.log_density(points) - self.space.log_jacobian(points)
        return np.where(inside, values, -np.inf).reshape(thetas.shape[:-1])[()]


class _UsersProposal(Distribution):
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
        points, inside = unconstrain_inside(self.model.space, thetas, dim)
        values = self._logpdf(thetas)
        if not np.isfinite(values[inside]).all():
            raise ValueError(f"{self.name}.logpdf() is not finite at one of its own draws.")
        return points, np.where(inside, values + self.model.space.log_jacobian(points), np.inf)

    def log_density(self, points: FloatArray) -> FloatArray:
        space = self.model.space
        return self._logpdf(space.constrain(points)[:, : self.model.dim]) + space.log_jacobian(points)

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


class _Independent:
    """A list of one distribution for each parameter, from ``scipy.stats`` or `fastmc.dist`, as one distribution."""

    def __init__(self, parts: Sequence[Any], dim: int, name: str) -> None:
        if len(parts) != dim:
            raise ValueError(f"{name} lists {len(parts)} distributions, but the model has {dim} parameters.")
        for j, part in enumerate(parts):
            if not (hasattr(part, "logpdf") and (hasattr(part, "rvs") or hasattr(part, "sample"))):
                raise TypeError(f"{name}[{j}] must be a continuous distribution, such as scipy.stats.norm(0, 1).")
        self.parts, self.name = parts, name

    def rvs(self, size: int, random_state: np.random.Generator) -> FloatArray:
        columns = [
            part.rvs(size=size, random_state=random_state)
            if hasattr(part, "rvs")
            else part.sample((size,), rng=random_state)
            for part in self.parts
        ]
        if wide := [j for j, column in enumerate(columns) if np.shape(column) != (size,)]:
            raise ValueError(f"{self.name}[{wide[0]}] must be the distribution of a single number.")
        return np.column_stack(columns)

    def logpdf(self, thetas: FloatArray) -> FloatArray:
        return np.sum([part.logpdf(column) for part, column in zip(self.parts, thetas.T, strict=True)], axis=0)


def read_proposal(model: ContinuousModel, distribution: Any, name: str) -> Distribution:
    """A user's argument called `name`. None is the model's prior, where fastmc can draw from it."""
    if distribution is None:
        remedy = f"Pass {name}= a distribution that covers the posterior, such as scipy.stats.multivariate_normal."
        method = f"With no {name}=, this method"
        return model.prior or require(without_charts(model), method, "prior", instead=remedy).prior
    if isinstance(distribution, ConstrainedNormal) and distribution.space is model.space:
        return distribution.normal
    if isinstance(distribution, list | tuple):
        distribution = _Independent(distribution, model.n_free, name)
    if not (hasattr(distribution, "rvs") and hasattr(distribution, "logpdf")):
        raise TypeError(
            f"{name} must have rvs and logpdf methods, as scipy.stats distributions have, and a "
            f"{type(distribution).__name__} does not."
        )
    if model.n_free != model.dim:
        raise ValueError(
            "This model's parameters are tied together, as in a simplex, so they have no density on the user's "
            f"scale. Pass {name}= a variational fit of this same model."
        )
    return _UsersProposal(model, distribution, name)


def uncovered(name: str) -> str:
    """The problem of a distribution, passed as `name`, that is zero where the target is not."""
    return (
        f"The target has mass where the {name} has none, and the evidence may leave that mass out. "
        f"Use a {name} that covers the target, or declare its support with bounds=."
    )


def check_points_fit(n: int, dim: int) -> None:
    check_memory(8.0 * n * (4 * dim + 10), f"{n:,} points of {dim:,} parameters", "Ask for fewer.")


def unconstrain_inside(space: Space, thetas: FloatArray, dim: int) -> tuple[FloatArray, np.ndarray]:
    """Unconstrained points, with the origin in place of those outside the bounds, and which are inside."""
    points, inside = np.zeros((len(thetas), dim)), space.contains(thetas)
    if inside.any():
        points[inside] = space.unconstrain(thetas[inside])
    return points, inside
