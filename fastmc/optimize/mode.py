"""The mode of any model with a gradient, and the curvature there from differences of that gradient."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import qr
from scipy.optimize import minimize

from fastmc._common.arrays import as_vector
from fastmc._common.checks import check_positive
from fastmc._common.linalg import interruptibly
from fastmc._common.threads import resolve_threads, single_threaded_blas
from fastmc._common.types import FloatArray
from fastmc._core.models.density import Density
from fastmc.models import GLM, ContinuousModel
from fastmc.optimize.expansion import Expansion, ModeNotFoundError, expand

MAX_DIM = 2000
_MAX_ROUNDS = 12
_UNDAMPED_ROUNDS = 6
_FIRST_SPACING = 1e-4  # nothing is known of the scales yet
_TOLERANCE = 0.01  # on g' H^-1 g: within a tenth of an sd of the mode


@single_threaded_blas()
def find_mode(
    model: ContinuousModel, start: ArrayLike | None = None, threads: int | None = None, *, spacing: float = 0.01
) -> Expansion:
    """Expand the log density at a local mode, or raise ModeNotFoundError with the reason.

    L-BFGS climbs, and the curvature then gives better coordinates to climb in, until it is the identity in those.
    A GLM goes to `expand`, which needs neither `start` nor `spacing`.

    Parameters
    ----------
    model : ContinuousModel
        With a gradient, and at most 2,000 parameters.
    start : array of shape (dim,), optional
        An unconstrained point, by default the origin.
    threads : int, optional
        For a GLM's passes over its rows.
    spacing : float
        The curvature is measured over this many sds each way. The default gives the Hessian, and 1 a whitening
        that also suits kinks and flat tops.

    Returns
    -------
    Expansion
        In the model's unconstrained parameters.

    References
    ----------
    Liu and Nocedal (1989), On the limited memory BFGS method for large scale optimization.
    """
    if not isinstance(model, ContinuousModel):
        raise TypeError(f"find_mode needs a model of real parameters, such as a Target, not a {type(model).__name__}.")
    threads, spacing = resolve_threads(threads), check_positive("spacing", spacing)
    if isinstance(model, GLM):
        return expand(model, threads)
    density = model.density
    if not density.has_gradient:
        raise ValueError("Finding the mode needs a gradient. Pass grad= to the Target.")
    if model.dim > MAX_DIM:
        raise ModeNotFoundError(f"A dense Hessian takes at most {MAX_DIM:,} parameters, not {model.dim:,}.")
    point = np.zeros(model.dim) if start is None else as_vector("start", start, model.dim).copy()
    factor = np.eye(model.dim)
    with np.errstate(all="ignore"):
        if _evaluate(density, point) is None:
            raise ModeNotFoundError("The log density or its gradient is not finite at the start. Pass init=.")
        for n_round in range(_MAX_ROUNDS):
            point, value, gradient = _climb(density, point, factor)
            hessian = _curvature(density, point, factor, spacing if n_round else _FIRST_SPACING)
            curvatures, axes = interruptibly(np.linalg.eigh, hessian)
            settled = 0.5 < curvatures[0] <= curvatures[-1] < 2
            sizes = np.maximum(np.abs(curvatures), max(1e-6, 1e-12 * np.abs(curvatures).max()))
            # Where the curvature grows with the distance it is measured over, full corrections would cycle.
            factor = factor @ axes * sizes ** (-0.5 if settled or n_round < _UNDAMPED_ROUNDS else -0.25)
            if n_round and settled and np.square(gradient @ factor).sum() < _TOLERANCE:
                root = qr(np.linalg.inv(factor), mode="r")[0]
                return Expansion(point, value, gradient, root * np.sign(np.diag(root))[:, None])
            if curvatures[0] < 0 and _evaluate(density, nudged := point + 0.5 * factor[:, 0]) is not None:
                point = nudged  # off a saddle, where the gradient shows no way up
    name = model.names[int(np.argmax(np.abs(factor).max(axis=1)))]
    raise ModeNotFoundError(
        f"No mode with a settled, positive curvature was found; the widest direction is mostly {name!r}. "
        "The posterior may be improper, unbounded, or flat along a ridge, or the gradient may be wrong."
    )


def _evaluate(density: Density, point: FloatArray) -> tuple[float, FloatArray] | None:
    if not np.isfinite(point).all():
        return None
    value, gradient = density.evaluate(point)
    return (value, gradient) if np.isfinite(value) and np.isfinite(gradient).all() else None


def _climb(density: Density, start: FloatArray, factor: FloatArray) -> tuple[FloatArray, float, FloatArray]:
    """The highest point that L-BFGS visits, with its value and gradient."""
    best = (start, *density.evaluate(start))
    wall = -best[1] + 1.0

    def objective(z: FloatArray) -> tuple[float, FloatArray]:
        nonlocal best
        point = start + factor @ z
        if (found := _evaluate(density, point)) is None:
            return wall, np.zeros_like(z)  # a finite rise makes the line search back off; inf makes it stop
        if found[0] > best[1]:
            best = (point, *found)
        return -found[0], -found[1] @ factor

    options = {"maxfun": 200, "maxcor": 30, "ftol": 1e-14, "gtol": 1e-5}
    minimize(objective, np.zeros(len(start)), jac=True, method="L-BFGS-B", options=options)
    return best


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
            raise ModeNotFoundError("The log density is highest at the edge of its support. Declare it with bounds=.")
    hessian = np.array(rows)
    if not np.isfinite(hessian).all():
        raise ModeNotFoundError("The curvature of the log density overflows. It may have no upper bound.")
    return (hessian + hessian.T) / 2
