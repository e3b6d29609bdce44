"""Where every method starts on a model of real parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np

from fastmc._common.arrays import as_floats, check_finite
from fastmc._common.types import FloatArray
from fastmc._core.geometry.climb import Peak, climb
from fastmc._core.models.density import Density
from fastmc.chains.sampler import Request
from fastmc.chains.search import N_RANDOM, fault_at, find_peaks, is_tall, ranked_peaks, whole_density
from fastmc.geometry.curvature import normal_around
from fastmc.geometry.lbfgs import climb_to_mode
from fastmc.geometry.newton import Expansion
from fastmc.geometry.normal import MultiNormal
from fastmc.geometry.peaks import MAX_STEPS, climb_from, holding_mass
from fastmc.models.base import ContinuousModel, Guess
from fastmc.models.charts import without_charts
from fastmc.models.funnels import straighten
from fastmc.models.ridges import unbend
from fastmc.models.walls import wall_in

_DISPERSION = 1.5  # in posterior sds, so that R-hat has something to detect
_MAX_HALVINGS = 1100  # enough to bring any finite distance to zero
_PAST_THE_END = 1e-7  # in turns


@dataclass(frozen=True)
class Start:
    """The model in the coordinates that chains use, a point for each chain, and the model's guess if it has one."""

    model: ContinuousModel
    points: FloatArray
    guess: Guess | None
    peaks: Sequence[Peak] = ()  # what a search found if there is no guess, the best first
    normal: MultiNormal | None = None  # one that fits around the best
    is_bent: bool = False  # along a ridge that these coordinates do not follow


def find_start(model: ContinuousModel, request: Request, *, needs_gradient: bool, may_straighten: bool = True) -> Start:
    may_wall = needs_gradient and not model.angles  # a random walk does not mind walls, and an angle's recur
    model = model.prepare(request.threads, for_chains=True)
    if (guess := model.guess(request.threads)) is not None:
        return Start(model, starting_points(model, request, guess, needs_gradient=needs_gradient), guess)
    if request.init is None:
        peaks, given = _exact_peaks(model, request, needs_gradient), np.empty((0, model.dim))
    else:
        given = _given_points(model, request.init, request.chains, needs_gradient)
        peaks = [_scales_at(model, given[0])]
    normal, is_bent = None, False
    if may_straighten := may_straighten and whole_density(model).has_gradient:
        if len(given):
            peaks = climb_from(whole_density(model), [given[0]], peaks[0].scale) or peaks
        if may_wall and (walled := wall_in(model, peaks[0], np.vstack([_points(peaks), given]))):
            model, peaks = _moved(model, peaks, walled, walled.from_base(_points(peaks)))
        model, peaks = _moved(model, peaks, *straighten(model, peaks))
        chart, is_bent = unbend(model, peaks[0], normal := normal_around(model.density, peaks[0]))
        if chart:
            model, peaks = _moved(model, peaks, chart, chart.from_base(_points(peaks)))
        if len(given):  # the scales must suit where the chains are, which may be far from any peak
            given = read_init(model, request.init, request.chains)
            peaks = [_scales_at(model, given[0])]
        if chart or len(given):
            normal = normal_around(model.density, peaks[0])
    points = given if len(given) else _around(whole_density(model), peaks, request)
    return Start(model, points, None, peaks, normal, is_bent)


def _exact_peaks(model: ContinuousModel, request: Request, needs_gradient: bool) -> list[Peak]:
    """Those of all the rows, on tall data too."""
    peaks = find_peaks(model, request.rng, needs_gradient, max(request.chains, N_RANDOM))
    rough = list(_points(peaks[: request.chains])) if is_tall(model) else []
    exact = climb_from(whole_density(model), rough, peaks[0].scale)
    return holding_mass(exact, request.chains) if exact else peaks


@np.errstate(all="ignore")
def _scales_at(model: ContinuousModel, point: FloatArray) -> Peak:
    return climb(whole_density(model), point, np.ones(model.dim), MAX_STEPS, moves=False)


def _points(peaks: Sequence[Peak]) -> FloatArray:
    return np.array([peak.point for peak in peaks])


def _moved(
    model: ContinuousModel, peaks: list[Peak], chart: ContinuousModel, points: FloatArray
) -> tuple[ContinuousModel, list[Peak]]:
    """Into other coordinates, in which the peaks are at these points, if climbs there succeed."""
    moved = [] if chart is model else climb_from(chart.density, list(points), np.ones(model.dim))
    return (chart, holding_mass(moved, len(moved))) if moved else (model, peaks)


def starting_points(
    model: ContinuousModel, request: Request, near: MultiNormal | None, *, needs_gradient: bool = True
) -> FloatArray:
    """The user's init; or dispersed draws from `near`; or the model's own choice; or where climbs find mass."""
    if request.init is not None:
        return _given_points(model, request.init, request.chains, needs_gradient)
    density, rng = whole_density(model), request.rng
    if near is None or not np.isfinite(peak := density.evaluate(near.mean)[0]):
        if (own := model.initial_point(rng)) is not None:
            return np.array([own, *(model.initial_point(rng) for _ in range(request.chains - 1))])
        return _around(density, ranked_peaks(model, rng, needs_gradient), request)
    # A draw may lie behind a wall that the curvature does not show.
    draws = _DISPERSION * rng.standard_normal((request.chains, model.dim))
    return np.array([pull_in(density_of(density), near.mean, near.place(z), peak - z @ z - 2) for z in draws])


def central_point(model: ContinuousModel, init: Any, threads: int, rng: np.random.Generator) -> FloatArray:
    """For a search: the user's init; or the model's guess; or the best of some climbs."""
    has_gradient = model.offers("gradient")
    if init is None and (guess := model.guess(threads)) is not None:
        return guess.mean
    if init is None and model.initial_point(rng) is None:
        return ranked_peaks(model, rng, has_gradient)[0].point
    return starting_points(model, Request(1, None, init, threads, rng), None, needs_gradient=has_gradient)[0]


def expand_near_mode(model: ContinuousModel, point: FloatArray, threads: int, spacing: float) -> Expansion:
    """By the model's own passes if it has them, and otherwise by a search from this point. See `climb_to_mode`."""
    if model.linear is not None:
        return model.linear.expand(threads)
    return climb_to_mode(model.density, point, spacing, model.names)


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
    thetas = np.array(np.broadcast_to(thetas, (chains, width)), order="C")
    # The point where an angle's ends meet has no coordinate, but its neighbours do.
    for j, (low, high) in without_charts(model).angles.items():
        thetas[np.isin(thetas[:, j], (low, high)), j] = low + _PAST_THE_END * (high - low)
    try:
        return model.space.unconstrain(thetas)
    except ValueError as error:
        raise ValueError(f"In init, {error}") from None


def _given_points(model: ContinuousModel, init: Any, chains: int, needs_gradient: bool) -> FloatArray:
    points = read_init(model, init, chains)
    for chain, point in enumerate(points):
        if fault := fault_at(model, point, needs_gradient):
            raise ValueError(f"Chain {chain} cannot start: {fault}. Pass another init=.")
    return points


def _around(density: Density, peaks: Sequence[Peak], request: Request) -> FloatArray:
    """A dispersed point for each chain. Every peak gets a chain if there are enough."""
    points = []
    for z, (centre, scale, _) in zip(request.rng.standard_normal((request.chains, density.dim)), cycle(peaks)):
        least = density.evaluate(centre)[0] - 2 * z @ z - 2
        points.append(pull_in(density_of(density), centre, centre + _DISPERSION * scale * z, least))
    return np.array(points)
