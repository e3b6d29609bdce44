"""Where chains start, with or without a mode."""

import numpy as np
from scipy.linalg import solve_triangular

from fastmc._common.types import FloatArray
from fastmc._core.models.callbacks import PythonDensity
from fastmc.chains import Request
from fastmc.chains.starts import find_start, near_mode, read_init
from fastmc.models import GLM, ContinuousModel, DataTarget, RowModel
from fastmc.models.gradient_check import gradient_problems
from fastmc.optimize import Expansion
from fastmc.optimize.expansion import null_point
from fastmc.sgmcmc.estimator import whole_density

_ROWS_CHECKED = 64


def plain_starts(model: ContinuousModel, request: Request) -> FloatArray:
    """An unconstrained point for each chain, found without a search for the mode."""
    if isinstance(model, GLM):
        if request.init is not None:
            return read_init(model, request.init, request.chains)
        return null_point(model) + 0.1 * request.rng.standard_normal((request.chains, model.dim))
    if request.init is None and isinstance(model, RowModel):
        points = [model.initial_point(request.rng) for _ in range(request.chains)]
        if points[0] is not None:
            return np.array(points)
    return find_start(model, request, needs_gradient=True).points


def whitened_starts(
    model: ContinuousModel, expansion: Expansion, given: FloatArray | None, chains: int, rng: np.random.Generator
) -> FloatArray:
    """Dispersed or given points in the expansion's coordinates.

    Those coordinates and the control variates mislead far in the tails, so a given point there is pulled in.
    """
    density, centre, factor = whole_density(model), expansion.point, expansion.factor
    if given is None:
        moves = np.array([near_mode(density, centre, factor, rng) for _ in range(chains)]) - centre
    else:
        moves, which = np.unique(given - centre, axis=0, return_inverse=True)
        for move in moves:
            while move.any() and not density.evaluate(centre + move)[0] > expansion.value - 2 * model.dim - 10:
                move *= 0.5 if np.abs(expansion.root @ move).max() > 1e-3 else 0
        moves = moves[which.ravel()]
    return np.ascontiguousarray(solve_triangular(factor, moves.T).T)


def check_gradient(model: ContinuousModel, point: FloatArray, rng: np.random.Generator) -> list[str]:
    """Compare a user's gradient with differences, on a few rows if there are many."""
    if not isinstance(model, DataTarget):
        return model.check_gradient(point[None])
    density, rows = model.row_density, rng.integers(model.n_rows, size=_ROWS_CHECKED)

    def on_some_rows(x: FloatArray) -> tuple[float, FloatArray]:
        value, gradient = density.evaluate_prior(x)
        if not np.isfinite(value):
            return value, gradient
        values, rows_gradient, _ = density.evaluate_batch(x, rows)
        return value + values.sum(), gradient + rows_gradient

    return gradient_problems(PythonDensity(on_some_rows, True, model.dim), point[None], model.names)
