"""The model that `from_pymc` returns."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse

from fastmc._common.arrays import as_floats, check_finite
from fastmc._common.checks import check_memory
from fastmc._common.types import FloatArray
from fastmc._core.models.density import Density
from fastmc.interop import layout
from fastmc.interop.compiled import VectorFunction
from fastmc.interop.graphs import Graphs
from fastmc.models.base import ContinuousModel

_ROUND_TRIP_TOLERANCE = 1e-5  # lets a simplex be given to a few digits, or in float32


class PyMCModel(ContinuousModel):
    """A compiled PyMC model. The origin of its unconstrained space is PyMC's initial point.

    Attributes
    ----------
    n_free : int
        The leading columns of a draw that hold free variables. It exceeds `dim` if one of those is a simplex,
        sums to zero, or is otherwise tied. A point on the user's scale is a whole draw, or these columns alone.
    """

    def __init__(self, model: Any, deterministics: Any) -> None:
        layout.check_continuous(model)
        chosen = layout.choose_deterministics(model, deterministics)
        reported = [*model.free_RVs, *chosen]
        self.graphs = Graphs(model, chosen)
        self.graphs.check_indices()
        shapes = self.graphs.reported_shapes()
        self.variables = tuple(
            layout.describe_variable(model, variable.name, shape)
            for variable, shape in zip(reported, shapes, strict=True)
        )
        self.source = layout.describe_source(model, reported)
        self._free_shapes, sizes = shapes[: len(model.free_RVs)], [variable.size for variable in self.variables]
        self.dim, self._n_free, self._width = len(self.graphs.origin), sum(sizes[: len(model.free_RVs)]), sum(sizes)
        self._logp = self.graphs.density()
        self.calls_python = self._logp.calls_python
        self.density.evaluate(np.zeros(self.dim))  # so that a wrong shape is reported now

    @property
    def n_free(self) -> int:
        return self._n_free

    @property
    def density(self) -> Density:
        return self._logp.density

    @cached_property
    def _constrain(self) -> VectorFunction:
        return self.graphs.constrain(self._width)

    @cached_property
    def _unconstrain(self) -> VectorFunction:
        return self.graphs.unconstrain(self._free_shapes)

    @cached_property
    def _users_density(self) -> VectorFunction:
        return self.graphs.users_density(self._free_shapes)

    def constrain(self, points: FloatArray) -> FloatArray:
        check_memory(
            8.0 * self._width * points.size / self.dim,
            f"{points.size // self.dim:,} draws of {self._width:,} values",
            "Keep fewer with from_pymc(model, deterministics=).",
        )
        return self._constrain.map(points)

    def unconstrain(self, thetas: FloatArray) -> FloatArray:
        thetas = self._free_part(thetas)
        points, outside = self._invert(thetas)
        if outside.any():
            index = tuple(np.argwhere(outside)[0])
            raise ValueError(f"{self.names[index[-1]]!r} is {thetas[index]:g}, which PyMC's constraints do not allow.")
        return points

    def log_density(self, theta: ArrayLike) -> tuple[float, FloatArray | None]:
        """PyMC's log density without any Jacobian, and its gradient in the `n_free` free values."""
        theta = self._free_part(check_finite("theta", np.atleast_1d(as_floats("theta", self.match_names(theta)))))
        if theta.ndim != 1:
            raise ValueError(f"theta must be one point, but has {theta.ndim} axes.")
        function = self._users_density
        result = np.r_[-np.inf, np.zeros(function.n_out - 1)] if self._invert(theta)[1].any() else function(theta)
        return float(result[0]), result[1:] if len(result) > 1 else None

    def _free_part(self, thetas: FloatArray) -> FloatArray:
        if thetas.shape[-1] not in (self.n_free, self._width):
            raise ValueError(
                f"a point has {thetas.shape[-1]} values, but this model's free variables have {self.n_free} and "
                f"a whole draw has {self._width}."
            )
        return thetas[..., : self.n_free]

    def _invert(self, thetas: FloatArray) -> tuple[FloatArray, np.ndarray]:
        """Unconstrained points, and the values that do not come back from them and so break a constraint."""
        points = self._unconstrain.map(thetas)
        finite = np.isfinite(points)
        back = self._constrain.map(np.where(finite, points, 0))[..., : self.n_free]
        largest = np.abs(thetas).max(axis=-1, keepdims=True) + np.abs(self.graphs.origin).max()
        outside = ~np.isclose(back, thetas, rtol=_ROUND_TRIP_TOLERANCE, atol=1e-12 * largest)
        outside[..., 0] |= ~finite.all(axis=-1) & ~outside.any(axis=-1)
        return points, outside

    def check_data(self) -> None:
        for shared, frozen in self.graphs.data.items():
            if not _are_equal(shared.get_value(borrow=True), frozen):
                raise ValueError(
                    f"The PyMC model's data {shared.name or shared!r} have changed since it was compiled. "
                    "Set them back, or call from_pymc() again."
                )

    def __repr__(self) -> str:
        n_deterministics = len(self.variables) - len(self._free_shapes)
        return f"<PyMCModel: {self.dim} parameters, {n_deterministics} deterministics>"


def _are_equal(first: Any, second: Any) -> bool:
    if issparse(first):
        return first.shape == second.shape and (first != second).nnz == 0
    return np.array_equal(first, second, equal_nan=True)
