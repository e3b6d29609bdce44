"""The mode of any density, and the curvature there from differences of its gradient."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastmc._common.linalg import interruptibly, triangular_root
from fastmc._common.types import FloatArray
from fastmc._core.geometry.climb import climb
from fastmc._core.models.callbacks import PythonDensity
from fastmc._core.models.density import Density
from fastmc.geometry.newton import Expansion, ModeNotFoundError
from fastmc.geometry.peaks import MAX_STEPS

MAX_DIM = 2000
_MAX_ROUNDS = 12
_UNDAMPED_ROUNDS = 6
_FIRST_SPACING = 1e-4  # the scales are still rough
_LEAST_STEP = 0.003  # of a difference of values, in sds
_OPTIONS = {"maxfun": 200, "maxcor": 30, "ftol": 1e-14, "gtol": 1e-5}
_TOLERANCE = 0.01  # on g' H^-1 g: within a tenth of an sd of the mode
_LONGEST_RIDGE = 1e12  # in its widths. Rounding alone curves a longer one
_AT_EDGE = "The log density is highest at the edge of its support. Declare it with bounds=."


class Visit(NamedTuple):
    point: FloatArray
    value: float
    gradient: FloatArray


def run_lbfgs(
    evaluate: Callable[[FloatArray], tuple[float, FloatArray]], start: Visit, factor: FloatArray, **options: float
) -> tuple[list[Visit], bool]:
    """Maximise over z in start + factor @ z, by SciPy's L-BFGS with these options. A 1-D factor is a diagonal.

    Returns the highest point so far after each evaluation, the start first, and whether it converged.
    """
    from scipy.optimize import minimize  # slow to import

    best, times = list[Visit](), np.matmul if factor.ndim == 2 else np.multiply

    def objective(z: FloatArray) -> tuple[float, FloatArray]:
        point = start.point + times(factor, z)
        value, gradient = start[1:] if not z.any() else evaluate(point) if np.isfinite(point).all() else (np.nan, z)
        if not np.isfinite(value + gradient.sum()):
            value, gradient = start.value - 1, np.zeros(len(z))  # a finite fall makes the line search back off
        best.append(best[-1] if best and best[-1].value >= value else Visit(point, value, gradient))
        return -value, -times(gradient, factor)

    return best, minimize(objective, np.zeros(len(start.point)), jac=True, method="L-BFGS-B", options=options).success


def climb_to_mode(
    density: Density, point: FloatArray, spacing: float, names: Sequence[str], factor: FloatArray | None = None
) -> Expansion:
    """L-BFGS climbs, and the curvature then gives better coordinates to climb in, until it is the identity in those.

    The curvature is measured over `spacing` sds each way. A rough `factor` of the covariance saves the first round.
    """
    if density.dim > MAX_DIM:
        raise ModeNotFoundError(f"A dense Hessian takes at most {MAX_DIM:,} parameters, not {density.dim:,}.")
    given = density
    with np.errstate(all="ignore"):
        if _evaluate(given, point) is None:
            raise ModeNotFoundError("The log density or its gradient is not finite at the start. Pass init=.")
        rounds = range(factor is not None, _MAX_ROUNDS)
        if factor is None:
            peak = climb(given, point, np.ones(given.dim), MAX_STEPS, moves=not given.has_gradient)
            point, factor = peak.point, np.diag(peak.scale)
        for n_round in rounds:
            density = given if given.has_gradient else _with_differences(given, factor)
            if (first := _evaluate(density, point)) is None:
                raise ModeNotFoundError(_AT_EDGE)
            point, value, gradient = run_lbfgs(density.evaluate, Visit(point, *first), factor, **_OPTIONS)[0][-1]
            least_spacing = 0.0 if given.has_gradient else _step(value)
            hessian = _curvature(density, point, factor, max(spacing if n_round else _FIRST_SPACING, least_spacing))
            curvatures, axes = interruptibly(np.linalg.eigh, hessian)
            settled = 0.5 < curvatures[0] <= curvatures[-1] < 2
            sizes = np.maximum(np.abs(curvatures), max(1e-6, 1e-12 * np.abs(curvatures).max()))
            # Where the curvature grows with the distance it is measured over, full corrections would cycle.
            factor = factor @ axes * sizes ** (-0.5 if settled or n_round < _UNDAMPED_ROUNDS else -0.25)
            if n_round and settled and np.square(gradient @ factor).sum() < _TOLERANCE:
                inverse = np.linalg.inv(factor)
                if (np.linalg.norm(factor, axis=1) * np.linalg.norm(inverse, axis=0)).max() > _LONGEST_RIDGE:
                    break
                return Expansion(point, value, gradient, triangular_root(inverse))
            if curvatures[0] < 0 and _evaluate(density, nudged := point + 0.5 * factor[:, 0]) is not None:
                point = nudged  # off a saddle, where the gradient shows no way up
    widest = int(np.argmax(np.abs(factor).max(axis=1)))
    name = repr(names[widest]) if widest < len(names) else "a parameter that is not reported"
    raise ModeNotFoundError(
        f"No mode with a settled, positive curvature was found; the widest direction is mostly {name}. "
        "The posterior may be improper, unbounded, or flat along a ridge, or the gradient may be wrong."
    )


def _step(value: float) -> float:
    """In sds. At this length, rounding spoils a second difference about as much as the fourth derivative does."""
    return max(_LEAST_STEP, (1e-15 * abs(value)) ** 0.25)


def _with_differences(density: Density, factor: FloatArray) -> Density:
    """With a gradient from differences along the factor's columns. Along the axes, a ridge would magnify the error."""

    def evaluate(x: FloatArray) -> tuple[float, FloatArray]:
        value = density.evaluate(x)[0]
        if not np.isfinite(value):
            return value, np.zeros(len(x))
        steps = (x + _step(value) * factor.T + np.diag(4 * np.spacing(np.abs(x)))) - x  # exact in floats
        ahead, behind = (np.array([density.evaluate(x + step)[0] for step in side]) for side in (steps, -steps))
        try:
            return value, np.linalg.solve(2 * steps, ahead - behind)
        except np.linalg.LinAlgError:  # a flat direction has stretched the factor until its columns are parallel
            return value, np.zeros(len(x))

    return PythonDensity(evaluate, True, density.dim)


def _evaluate(density: Density, point: FloatArray) -> tuple[float, FloatArray] | None:
    if not np.isfinite(point).all():
        return None
    value, gradient = density.evaluate(point)
    return (value, gradient) if np.isfinite(value) and (gradient is None or np.isfinite(gradient).all()) else None


def _curvature(density: Density, point: FloatArray, factor: FloatArray, spacing: float) -> FloatArray:
    """Minus the Hessian in the coordinates z of point + factor z, by central differences."""
    rows = []
    for axis in factor.T:
        for step in spacing * 0.25 ** np.arange(12):
            ahead, behind = _evaluate(density, point + step * axis), _evaluate(density, point - step * axis)
            if ahead is not None and behind is not None:
                rows.append((behind[1] - ahead[1]) @ factor / (2 * step))
                break
        else:
            raise ModeNotFoundError(_AT_EDGE)
    hessian = np.array(rows)
    if not np.isfinite(hessian).all():
        raise ModeNotFoundError("The curvature of the log density overflows. It may have no upper bound.")
    return (hessian + hessian.T) / 2
