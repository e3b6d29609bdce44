"""Where every method starts on a model of real parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmc._common.arrays import as_floats, check_finite
from fastmc._common.types import FloatArray
from fastmc._core.models.density import Density
from fastmc.chains.sampler import Plan, Request
from fastmc.geometry.lbfgs import climb_to_mode
from fastmc.geometry.newton import Expansion
from fastmc.geometry.normal import MultiNormal
from fastmc.models.base import ContinuousModel, Guess, Model

_DISPERSION = 1.5  # in posterior sds, so that R-hat has something to detect
_MAX_HALVINGS = 1100  # enough to bring any finite distance to zero
_MAX_CLIMBS, _WORTHWHILE, _CLIMB_LENGTHS = 50, 5.0, (0.5, 0.1, 0.02)
_RADII = np.repeat([2.0, 0.1, 10.0, 100.0, 1e4], [100, 25, 25, 25, 25])


@dataclass(frozen=True)
class Start:
    """The model in the coordinates that chains use, a point for each chain, and the model's guess if it has one."""

    model: ContinuousModel
    points: FloatArray
    guess: Guess | None


class StartedPlan(Plan):
    """A plan whose kernels move on `start.model.density`."""

    def __init__(self, model: Model, start: Start, method: str, warmup: int, problems: Sequence[str] = ()) -> None:
        super().__init__(model, method, warmup, problems)
        self.start = start

    def constrain(self, draws: FloatArray) -> FloatArray:
        return self.start.model.space.constrain(draws)

    def final_problems(self, draws: np.ndarray, stats: dict[str, np.ndarray]) -> list[str]:
        self.start.model.check_draws(draws[:4, -1])
        return super().final_problems(draws, stats)


def find_start(model: ContinuousModel, request: Request, *, needs_gradient: bool) -> Start:
    model = model.prepare(request.threads, for_chains=True)
    guess = model.guess(request.threads)
    return Start(model, starting_points(model, request, guess, needs_gradient=needs_gradient), guess)


def starting_points(
    model: ContinuousModel, request: Request, near: MultiNormal | None, *, needs_gradient: bool = True
) -> FloatArray:
    """The user's init; or dispersed draws from `near`; or the model's own choice; or points around the origin."""
    if request.init is not None:
        return _given_points(model, request.init, request.chains, needs_gradient)
    density, rng = whole_density(model), request.rng
    if near is None or not np.isfinite(peak := density.evaluate(near.mean)[0]):
        return np.array(
            [_off_the_cliff(density, _random_point(model, rng, needs_gradient)) for _ in range(request.chains)]
        )
    # A draw may lie behind a wall that the curvature does not show.
    draws = _DISPERSION * rng.standard_normal((request.chains, model.dim))
    return np.array([pull_in(density_of(density), near.mean, near.place(z), peak - z @ z - 2) for z in draws])


def central_point(model: ContinuousModel, init: Any, threads: int, rng: np.random.Generator) -> FloatArray:
    """For a search: the user's init; or the model's guess; or the origin; or a random point if that will not do."""
    has_gradient = model.offers("gradient")
    if init is None and (guess := model.guess(threads)) is not None:
        return guess.mean
    if init is None and _is_usable(whole_density(model), np.zeros(model.dim), has_gradient):
        return np.zeros(model.dim)
    return starting_points(model, Request(1, None, init, threads, rng), None, needs_gradient=has_gradient)[0]


def expand_near_mode(model: ContinuousModel, point: FloatArray, threads: int, spacing: float) -> Expansion:
    """By the model's own passes if it has them, and otherwise by a search from this point. See `climb_to_mode`."""
    if model.linear is not None:
        return model.linear.expand(threads)
    return climb_to_mode(model.density, point, spacing, model.names)


def whole_density(model: ContinuousModel) -> Density:
    """The model's density, by way of its rows if it has them, which spares a GLM a packed copy."""
    return model.rows or model.density


def density_of(density: Density) -> Callable[[FloatArray], float]:
    return lambda point: density.evaluate(point)[0]


def pull_in(
    log_density: Callable[[FloatArray], float], centre: FloatArray, point: FloatArray, least: float
) -> FloatArray:
    """Halve a point's distance from the centre until its log density is at least `least`."""
    for _ in range(_MAX_HALVINGS):
        if log_density(point) >= least:
            break
        point = centre + np.nan_to_num(point - centre) / 2
    return point


def read_init(model: ContinuousModel, init: Any, chains: int) -> FloatArray:
    """A user's init as one unconstrained point for each chain."""
    thetas = check_finite("init", np.atleast_1d(as_floats("init", model.match_names(init))))
    width = model.dim if thetas.shape[-1] == model.dim else len(model.names)  # a PyMC model's draws may be wider
    if thetas.shape not in ((width,), (chains, width)):
        raise ValueError(f"init has shape {thetas.shape}, not ({width},) or ({chains}, {width}).")
    try:
        return model.space.unconstrain(np.array(np.broadcast_to(thetas, (chains, width)), order="C"))
    except ValueError as error:
        raise ValueError(f"In init, {error}") from None


def _given_points(model: ContinuousModel, init: Any, chains: int, needs_gradient: bool) -> FloatArray:
    points = read_init(model, init, chains)
    for chain, point in enumerate(points):
        if fault := _fault_at(model, point, needs_gradient):
            raise ValueError(f"Chain {chain} cannot start: {fault}. Pass another init=.")
    return points


def _random_point(model: ContinuousModel, rng: np.random.Generator, needs_gradient: bool) -> FloatArray:
    if (own := model.initial_point(rng)) is not None:
        return own
    for radius in _RADII:
        point = rng.uniform(-radius, radius, model.dim)
        # An undeclared support is most often the positive orthant, which random signs rarely hit.
        for candidate in (point, np.abs(point)):
            if _is_usable(whole_density(model), candidate, needs_gradient):
                return candidate
    fault = _fault_at(model, rng.uniform(-2, 2, model.dim), needs_gradient)
    raise ValueError(
        f"No starting point was found in {2 * len(_RADII)} tries; for example, {fault}. "
        "Pass init= a point inside the support, or declare the support with bounds=."
    )


def _off_the_cliff(density: Density, point: FloatArray) -> FloatArray:
    """Climb while a step gains far more than the posterior's own spread of log densities, and no further.

    On a cliff, warm-up would shrink the step to nothing. At the top, a chain could be down a funnel's neck.
    """
    value, gradient = density.evaluate(point)
    for _ in range(_MAX_CLIMBS if density.has_gradient else 0):
        if not np.abs(gradient).sum() > (worthwhile := _WORTHWHILE * len(point)):
            break
        uphill = gradient / np.abs(gradient).max()
        trials = [point + length * uphill for length in _CLIMB_LENGTHS] + [point + 0.1 * np.sign(uphill)]
        heights = [density.evaluate(trial) for trial in trials]
        gains = [height - value if np.isfinite(slope).all() else -np.inf for height, slope in heights]
        if not gains[best := int(np.argmax(np.nan_to_num(gains, nan=-np.inf)))] > worthwhile:
            break
        point, (value, gradient) = trials[best], heights[best]
    return point


def _is_usable(density: Density, point: FloatArray, needs_gradient: bool) -> bool:
    value, gradient = density.evaluate(point)
    return bool(np.isfinite(value) and (not needs_gradient or np.isfinite(gradient).all()))


def _fault_at(model: ContinuousModel, point: FloatArray, needs_gradient: bool) -> str | None:
    if _is_usable(whole_density(model), point, needs_gradient):
        return None
    value, gradient = whole_density(model).evaluate(point)
    names, theta = model.names, model.space.constrain(point)
    if np.isfinite(value):
        j = k = np.argmin(np.isfinite(gradient))
        if model.n_free != model.dim:  # a simplex has more columns than coordinates
            k = np.argmax(model.space.constrain(point + (np.arange(model.dim) == j)) != theta)
        return f"the gradient in {names[k]!r} is {gradient[j]} at {names[k]} = {theta[k]:g}"
    place = ", ".join(f"{name} = {coordinate:g}" for name, coordinate in zip(names[:10], theta, strict=False))
    return f"the log density is {value} at {place}{', ...' if model.dim > 10 else ''}"
