"""A model that declares its parameters by name, each with a constraint, and may report other values after them."""

from abc import abstractmethod
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from fastmc._common.arrays import as_floats, check_finite
from fastmc._common.checks import check_memory
from fastmc._common.types import FloatArray
from fastmc.models.base import ContinuousModel
from fastmc.models.space import Space

_ROUND_TRIP = 1e-5  # lets a simplex be given to a few digits, or in float32


class DeclaredModel(ContinuousModel):
    """A point on the user's scale is a whole draw, or its first `n_free` columns, which hold the parameters."""

    n_parameters: int  # the leading variables

    @abstractmethod
    def _values(self, points: FloatArray, *, is_whole: bool) -> FloatArray:
        """For rows of unconstrained points: whole draws, or their parameters alone."""

    @abstractmethod
    def _points(self, thetas: FloatArray) -> FloatArray:
        """The inverse, for rows of parameters. It may give anything for a row that breaks a constraint."""

    @abstractmethod
    def _log_jacobians(self, points: FloatArray) -> FloatArray: ...

    @abstractmethod
    def _on_users_scale(self, theta: FloatArray) -> tuple[float, FloatArray | None]:
        """`log_density`, for parameters that meet their constraints."""

    @property
    def n_free(self) -> int:
        return sum(variable.size for variable in self.variables[: self.n_parameters])

    @cached_property
    def space(self) -> Space:
        return _DeclaredSpace(self)

    def log_density(self, theta: ArrayLike) -> tuple[float, FloatArray | None]:
        """The log of prior times likelihood, with no Jacobian, and its gradient in the `n_free` values.

        Parameters
        ----------
        theta : array
            A draw, or its first `n_free` columns.
        """
        theta = check_finite("theta", np.atleast_1d(as_floats("theta", self.match_names(theta))))
        if theta.ndim != 1:
            raise ValueError(f"theta must be one point, but has {theta.ndim} axes.")
        if not self.space.contains(theta[None])[0]:
            return -np.inf, np.zeros(self.n_free) if self.density.has_gradient else None
        value, gradient = self._on_users_scale(theta[: self.n_free])
        return -np.inf if np.isnan(value) else value, gradient  # every method rejects both alike


class _DeclaredSpace(Space):
    def __init__(self, model: DeclaredModel) -> None:
        self.model, self.width = model, sum(variable.size for variable in model.variables)

    def constrain(self, points: FloatArray) -> FloatArray:
        rows = points.reshape(-1, self.model.dim)
        check_memory(8.0 * self.width * len(rows), f"{len(rows):,} draws of {self.width:,} values", "Keep fewer.")
        return self.model._values(rows, is_whole=True).reshape(*points.shape[:-1], self.width)

    def log_jacobian(self, points: FloatArray) -> FloatArray:
        return self.model._log_jacobians(points)

    def _invert(self, thetas: FloatArray) -> tuple[FloatArray, np.ndarray]:
        """Rows of points, and which values do not come back from them, and so break a constraint."""
        model, n = self.model, self.model.n_free
        if (given := thetas.shape[-1]) not in (n, self.width):
            raise ValueError(f"a point has {given} values, but the free variables have {n} and a draw {self.width}.")
        rows = thetas.reshape(-1, given)[:, :n]
        finite = np.isfinite(points := model._points(rows))
        back = model._values(np.where(finite, points, 0), is_whole=False)
        outside = ~np.isclose(back, rows, _ROUND_TRIP, 1e-9 + 1e-12 * np.abs(rows).max(axis=1, keepdims=True))
        outside[:, 0] |= ~finite.all(axis=1) & ~outside.any(axis=1)
        return points, outside

    def unconstrain(self, thetas: FloatArray) -> FloatArray:
        points, outside = self._invert(thetas)
        if outside.any():
            row, column = np.argwhere(outside)[0]
            value = thetas.reshape(len(points), -1)[row, column]
            raise ValueError(f"{self.model.names[column]!r} is {value:g}, which the model's constraints do not allow.")
        return points.reshape(*thetas.shape[:-1], self.model.dim)

    def contains(self, thetas: FloatArray) -> np.ndarray:
        return ~np.any(self._invert(thetas)[1], axis=1)
