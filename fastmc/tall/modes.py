"""The mode around which a traced likelihood is expanded."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from fastmc._common.linalg import triangular_root
from fastmc._common.types import FloatArray
from fastmc._core.models.density import Density
from fastmc._core.models.subsample import Subsample
from fastmc.chains import Request
from fastmc.chains.search import find_peaks, whole_density
from fastmc.chains.starts import starting_points
from fastmc.geometry.lbfgs import climb_to_mode
from fastmc.geometry.newton import Expansion, ModeNotFoundError, newton, plain_steps
from fastmc.geometry.peaks import NOTABLE, are_parted
from fastmc.models.base import ContinuousModel

_ROWS_PER_PARAMETER = 500  # of a subsample that shows the curvature
_N_PEAKS = 8
_MAX_PASSES = 30
_N_PROBES = 3
_SMALL_ERROR = 0.25  # relative, in the curvature. It slows the chains a little, and never biases them.
_SEVERAL_MODES = (
    "The posterior has several modes that hold mass, and these draws are from one alone. Use fastmc.importance.smc, "
    "or constrain the model if the modes only swap labels."
)


def expand_at_modes(model: ContinuousModel, request: Request) -> list[Expansion]:
    """Those that climbs on a subsample lead to, or that the user's starts do."""
    if guess := model.guess(request.threads):
        return [_climb(model.density, guess.mean, guess.factor, model.names)]
    if request.init is None:
        points = list[FloatArray]()
        for point, scale, _ in find_peaks(model, request.rng, True, _N_PEAKS):
            if all((np.abs(point - other) > scale).any() for other in points):  # or else two climbs met
                points.append(point)
    else:
        points = list(starting_points(model, request, None))
    density, modes = whole_density(model), list[Expansion]()
    for point in points:
        if not any(leads_to(density, point, mode) for mode in modes):
            factor = _rough_factor(model, point, request.rng) if request.init is None else None
            found = _climb(density, point, factor, model.names)
            if not any(leads_to(density, found.point, mode) for mode in modes):
                modes.append(found)
    return modes


def heaviest(modes: list[Expansion]) -> tuple[Expansion, list[str]]:
    """The mode with most mass, and a problem if another holds mass too."""
    masses = np.array([mode.value - np.linalg.slogdet(mode.root)[1] for mode in modes])
    return modes[int(masses.argmax())], [_SEVERAL_MODES] * bool(np.count_nonzero(masses > masses.max() - NOTABLE) > 1)


def _climb(density: Density, start: FloatArray, factor: FloatArray | None, names: list[str]) -> Expansion:
    """By plain steps if `factor` is good enough. On many rows, a line search spends its passes on rounding errors.

    Measuring the curvature takes two passes a parameter, so that is done only if a few probes find fault with it.
    """
    if factor is None:
        return climb_to_mode(density, start, 1.0, names)
    with suppress(ModeNotFoundError), np.errstate(all="ignore"):
        for found, _ in plain_steps(density.evaluate, start, _root(factor)):
            if found.shortfall < 0.01:
                if _has_its_curvature(density, found):
                    return found
                return climb_by_passes(partial(evaluate_each, density.evaluate), found.point, factor)
    return climb_to_mode(density, start, 1.0, names, factor)


def evaluate_each(evaluate: Callable[[FloatArray], Any], points: FloatArray) -> FloatArray:
    """Each point's value, and then its gradient."""
    return np.array([np.append(*evaluate(point)) for point in points])


def _has_its_curvature(density: Density, expansion: Expansion) -> bool:
    """A power iteration on the error. A subsample misjudges rare levels, and directions that rest on the prior."""
    error = np.random.default_rng(0).choice([-1.0, 1.0], density.dim)
    for _ in range(_N_PROBES):
        z = error / np.linalg.norm(error)
        error = z + density.evaluate(expansion.whitening.place(z))[1] @ expansion.factor - expansion.shift
        if not np.linalg.norm(error) < _SMALL_ERROR:
            return False
    return True


def _root(factor: FloatArray) -> FloatArray:
    return triangular_root(np.linalg.inv(factor))


def leads_to(density: Density, point: FloatArray, mode: Expansion) -> bool:
    """Whether one Newton step goes most of the way there, or else no valley lies between."""
    z = mode.root @ (point - mode.point)
    value, gradient = density.evaluate(point)
    if 4 * (after := z + gradient @ mode.factor) @ after < z @ z:
        return True
    # A subsample's peak is low on all rows, and beside it a valley would look shallow.
    stepped = mode.point + mode.factor @ after
    return not are_parted(density, stepped if density.evaluate(stepped)[0] > value else point, mode.point)


def _rough_factor(model: ContinuousModel, point: FloatArray, rng: np.random.Generator) -> FloatArray | None:
    """Of the posterior's covariance, from a subsample."""
    n_rows, count = model.count_rows(), _ROWS_PER_PARAMETER * model.dim
    if model.rows and n_rows > 10 * count:
        with suppress(ModeNotFoundError):
            few = Subsample(model.rows, np.sort(rng.integers(n_rows, size=count)))
            return climb_to_mode(few, point, 1.0, model.names).factor * math.sqrt(count / n_rows)
    return None


def climb_by_passes(evaluate: Callable[[FloatArray], FloatArray], point: FloatArray, factor: FloatArray) -> Expansion:
    """Newton's method from near a mode, for data on which a pass costs the same however many points it serves.

    `evaluate` gives each point's value and then its gradient. The curvature is measured over one sd each way.
    """
    dim, passes, is_settled = len(point), iter(range(_MAX_PASSES)), False

    def expand_at(point: FloatArray, at_least: float) -> Expansion | None:
        nonlocal factor, is_settled
        for _ in passes:
            sums = evaluate(point + np.vstack([np.zeros(dim), factor.T, -factor.T]))
            if not sums[0, 0] >= at_least:
                return None
            if np.isfinite(sums).all():
                hessian = (sums[1 + dim :, 1:] - sums[1 : 1 + dim, 1:]) @ factor / 2
                curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
                factor = factor @ axes / np.sqrt(np.maximum(np.abs(curvatures), 1e-6))
                is_settled = 0.5 < curvatures[0] <= curvatures[-1] < 2
                return Expansion(point, sums[0, 0], sums[0, 1:], _root(factor))
            factor = factor / 4
        raise ModeNotFoundError(f"No mode with a settled, positive curvature was found in {_MAX_PASSES} passes.")

    return next(found for found in newton(expand_at, expand_at(point, -np.inf)) if is_settled and found.shortfall < 1)
