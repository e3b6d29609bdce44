"""Where chains on continuous models start, and in which coordinates they run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmc._common.arrays import as_floats, check_finite
from fastmc._common.types import FloatArray
from fastmc._core.models.density import Density
from fastmc.chains.decoupled import DecoupledGLM, TwoPeakedGLM
from fastmc.chains.sampler import Plan, Request
from fastmc.models import GLM, ContinuousModel, Model
from fastmc.optimize import expand

_DISPERSION = 1.5  # in posterior sds, so that R-hat has something to detect
_MAX_AXES = 200
_RADII = np.repeat([2.0, 0.1, 10.0, 100.0, 1e4], [100, 25, 25, 25, 25])


@dataclass(frozen=True)
class Start:
    """One point for each chain, and a factor W with W W' near the posterior covariance if one is known.

    A 1-D factor is a diagonal.
    """

    model: ContinuousModel
    points: FloatArray
    factor: FloatArray | None
    centre: FloatArray | None = None  # the mode, where the factor was found

    def is_nearly_normal(self) -> bool:
        """Whether the log density falls about as a normal's would, 3 sds along each whitened axis."""
        if self.centre is None or self.factor is None:
            return False
        density, dim = self.model.density, len(self.centre)
        peak = density.evaluate(self.centre)[0]
        for j in np.unique(np.linspace(0, dim - 1, _MAX_AXES).astype(int)):
            axis = self.factor[:, j] if self.factor.ndim == 2 else self.factor * (np.arange(dim) == j)
            falls = [peak - density.evaluate(self.centre + sds * axis)[0] for sds in (-3, 3)]
            if not all(2.25 < fall < 9 for fall in falls):  # a normal's is 4.5
                return False
        return True


class StartedPlan(Plan):
    """A plan whose kernels move on `start.model.density`."""

    def __init__(self, model: Model, start: Start, method: str, warmup: int, problems: Sequence[str] = ()) -> None:
        super().__init__(model, method, warmup, problems)
        self.start = start

    def constrain(self, draws: FloatArray) -> FloatArray:
        return self.start.model.constrain(draws)


def require_continuous(model: Model, method: str) -> ContinuousModel:
    if not isinstance(model, ContinuousModel):
        raise TypeError(f"{method} samples real parameters, so it cannot take a {type(model).__name__}.")
    return model


def find_start(model: ContinuousModel, request: Request, *, needs_gradient: bool) -> Start:
    """The user's init, or dispersed points: around the mode for a GLM, and otherwise around the origin."""
    centre = factor = None
    if isinstance(model, GLM) and model.groups:
        from fastmc.optimize.grouped import StandardisedGroups  # on use, since scipy.sparse is slow to import

        model = StandardisedGroups(model)
        centre, factor = model.centre, model.spread
    elif isinstance(model, GLM) and model.family == "gaussian":
        model = DecoupledGLM(model) if len(model.decoupled.peaks) == 1 else TwoPeakedGLM(model)
        centre, factor = model.mode()
    elif isinstance(model, GLM):
        expansion = expand(model, request.threads, merged=True)
        centre, factor = expansion.point, expansion.factor

    if request.init is not None:
        points = given_points(model, request.init, request.chains, needs_gradient)
    elif centre is not None and factor is not None:
        points = np.array([near_mode(model.density, centre, factor, request.rng) for _ in range(request.chains)])
    else:
        points = np.array([_random_point(model, request.rng, needs_gradient) for _ in range(request.chains)])
    return Start(model, points, factor, centre)


def read_init(model: ContinuousModel, init: Any, chains: int) -> FloatArray:
    """A user's init as one unconstrained point for each chain."""
    thetas = check_finite("init", np.atleast_1d(as_floats("init", model.match_names(init))))
    width = model.dim if thetas.shape[-1] == model.dim else len(model.names)  # a PyMC model's draws may be wider
    if thetas.shape not in ((width,), (chains, width)):
        raise ValueError(f"init has shape {thetas.shape}, not ({width},) or ({chains}, {width}).")
    try:
        return model.unconstrain(np.array(np.broadcast_to(thetas, (chains, width)), order="C"))
    except ValueError as error:
        raise ValueError(f"In init, {error}") from None


def given_points(model: ContinuousModel, init: Any, chains: int, needs_gradient: bool) -> FloatArray:
    points = read_init(model, init, chains)
    for chain, point in enumerate(points):
        if fault := _fault_at(model, point, needs_gradient):
            raise ValueError(f"Chain {chain} cannot start: {fault}. Pass another init=.")
    return points


def near_mode(density: Density, centre: FloatArray, factor: FloatArray, rng: np.random.Generator) -> FloatArray:
    """An overdispersed draw, pulled in while it lies behind a wall that the curvature does not show."""
    z = _DISPERSION * rng.standard_normal(len(centre))
    move = factor * z if factor.ndim == 1 else factor @ z
    lowest = density.evaluate(centre)[0] - z @ z - 2
    for _ in range(50):
        if density.evaluate(centre + move)[0] > lowest:
            break
        move /= 2
    return centre + move


def _random_point(model: ContinuousModel, rng: np.random.Generator, needs_gradient: bool) -> FloatArray:
    for radius in _RADII:
        point = rng.uniform(-radius, radius, model.dim)
        # An undeclared support is most often the positive orthant, which random signs rarely hit.
        for candidate in (point, np.abs(point)):
            if _is_usable(model.density, candidate, needs_gradient):
                return candidate
    fault = _fault_at(model, rng.uniform(-2, 2, model.dim), needs_gradient)
    raise ValueError(
        f"No starting point was found in {2 * len(_RADII)} tries; for example, {fault}. "
        "Pass init= a point inside the support, or declare the support with bounds=."
    )


def _is_usable(density: Density, point: FloatArray, needs_gradient: bool) -> bool:
    value, gradient = density.evaluate(point)
    return bool(np.isfinite(value) and (not needs_gradient or np.isfinite(gradient).all()))


def _fault_at(model: ContinuousModel, point: FloatArray, needs_gradient: bool) -> str | None:
    if _is_usable(model.density, point, needs_gradient):
        return None
    value, gradient = model.density.evaluate(point)
    names, theta = model.names, model.constrain(point)
    if np.isfinite(value):
        j = k = np.argmin(np.isfinite(gradient))
        if getattr(model, "n_free", model.dim) != model.dim:  # a simplex has more columns than coordinates
            k = np.argmax(model.constrain(point + (np.arange(model.dim) == j)) != theta)
        return f"the gradient in {names[k]!r} is {gradient[j]} at {names[k]} = {theta[k]:g}"
    place = ", ".join(f"{name} = {coordinate:g}" for name, coordinate in zip(names[:10], theta, strict=False))
    return f"the log density is {value} at {place}{', ...' if model.dim > 10 else ''}"
