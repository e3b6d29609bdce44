"""The model that `from_pymc` returns."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.sparse import issparse

from fastmc._common.types import FloatArray
from fastmc._core.models.density import Density
from fastmc.graph.compiled import compile_density
from fastmc.graph.errors import TraceError
from fastmc.interop.lowered import LoweredModel, Parts, lowered_map, on_inputs
from fastmc.interop.pymc import layout
from fastmc.interop.pymc.graphs import Graphs, Job


class PyMCModel(LoweredModel):
    """A PyMC model with its data frozen. The origin of its unconstrained space is PyMC's initial point.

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
        self.variables = tuple(
            layout.describe_variable(model, variable.name, shape)
            for variable, shape in zip(reported, self.graphs.reported_shapes, strict=True)
        )
        self.source = layout.describe_source(model, reported)
        self.dim, self.n_parameters = len(self.graphs.origin), len(model.free_RVs)
        self._declare_angles(self.graphs.angles)
        self._real(np.zeros(self.dim))  # NumPy reports a wrong shape or index, where compiled code would not
        self._lower("numba")
        self.has_prior = not self.lacking and self.graphs.can_draw_prior()

    def _parts(self, point: Any) -> Parts:
        return self.graphs.parts(point)

    def _real(self, point: FloatArray) -> float:
        try:
            return float(self.graphs.run(self.graphs.density, point)[0])
        except np.linalg.LinAlgError:
            return np.nan

    def _prior_points(self, n: int, rng: np.random.Generator) -> FloatArray:
        return self._points(np.array([self.graphs.draw_prior(rng) for _ in range(n)]))

    @cached_property
    def _own_density(self) -> Density:
        return self.graphs.compile(self.graphs.density, with_gradient=True).density

    def _as_map(self, job: Job, n_out: int) -> Callable[[FloatArray], FloatArray]:
        return lowered_map(partial(self.graphs.run, job), job.n_in) or self.graphs.compile(job, n_out).map

    @cached_property
    def _maps(self) -> dict[str, Callable[[FloatArray], FloatArray]]:
        return {}

    def _mapped(self, name: str, variables: Sequence[Any] | int, rows: FloatArray) -> FloatArray:
        if name not in self._maps:
            n_out = variables if isinstance(variables, int) else sum(variable.size for variable in variables)
            self._maps[name] = self._as_map(getattr(self.graphs, name), n_out)
        return self._maps[name](rows)

    def _values(self, points: FloatArray, *, is_whole: bool) -> FloatArray:
        return self._mapped("constrain", self.variables, points)[:, : None if is_whole else self.n_free]

    def _points(self, thetas: FloatArray) -> FloatArray:
        return self._mapped("unconstrain", self.dim, thetas)

    def _log_jacobians(self, points: FloatArray) -> FloatArray:
        return self._mapped("log_jacobian", 1, points)[:, 0]

    @cached_property
    def _users_density(self) -> Density:
        job = self.graphs.users_density
        try:
            return compile_density(on_inputs(partial(self.graphs.run, job), job.n_in)[0].node, job.n_in)
        except TraceError:
            return self.graphs.compile(job, with_gradient=True).density

    def _on_users_scale(self, theta: FloatArray) -> tuple[float, FloatArray | None]:
        return self._users_density.evaluate(theta)

    def check_data(self) -> None:
        for shared, frozen in self.graphs.data.items():
            if not _are_equal(shared.get_value(borrow=True), frozen):
                raise ValueError(
                    f"The PyMC model's data {shared.name or shared!r} have changed since it was compiled. "
                    "Set them back, or call from_pymc() again."
                )


def _are_equal(first: Any, second: Any) -> bool:
    if issparse(first):
        return first.shape == second.shape and (first != second).nnz == 0
    return np.array_equal(first, second, equal_nan=True)
