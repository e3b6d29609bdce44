"""Where every method starts on a model of real parameters."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

import numpy as np

from fastmc._common.arrays import as_floats, check_finite
from fastmc._common.types import FloatArray
from fastmc._core.chains.kernel import Kernel
from fastmc._core.geometry.climb import Peak, climb
from fastmc._core.models.density import Density, RowDensity
from fastmc.chains.sampler import Plan, Request
from fastmc.geometry.curvature import normal_around
from fastmc.geometry.far_mass import mass_beyond
from fastmc.geometry.lbfgs import climb_to_mode
from fastmc.geometry.newton import Expansion
from fastmc.geometry.normal import MultiNormal
from fastmc.geometry.peaks import MAX_STEPS, NOTABLE, are_parted, climb_from, holding_mass, strays
from fastmc.models.base import ContinuousModel, Guess, Model
from fastmc.models.funnels import straighten
from fastmc.models.ridges import unbend
from fastmc.models.walls import wall_in
from fastmc.results import Posterior
from fastmc.results.problems import name_some

_DISPERSION = 1.5  # in posterior sds, so that R-hat has something to detect
_MAX_HALVINGS = 1100  # enough to bring any finite distance to zero
_N_RANDOM, _N_FROM_PRIOR = 8, 4  # climbs
_FAR = (10, -10, 40, -40)  # in scales from the best peak: where more climbs look for other modes
_WIDER = np.geomspace(2, 10, 32)
_MANY_ROWS, _SUBSAMPLE = 50_000, 5000
_MUCH_MASS = 0.02  # a share that a healthy run would not have missed
_SHARE_ON_A_BEND = 0.5  # an ESS in the hundreds says little of a ridge's ends, which a chain enters seldom
_JUDGED, _MOST_JUDGED = 1000, 500  # rows and parameters, in the search for rare rows
_FEW_ROWS, _SLIGHT = 4, 0.02  # that hold what is known of a parameter; of the largest change in a row's term
_RADII = np.repeat([2.0, 0.1, 10.0, 100.0, 1e4], [100, 25, 25, 25, 25])


@dataclass(frozen=True)
class Start:
    """The model in the coordinates that chains use, a point for each chain, and the model's guess if it has one."""

    model: ContinuousModel
    points: FloatArray
    guess: Guess | None
    peaks: Sequence[Peak] = ()  # what a search found if there is no guess, the best first
    normal: MultiNormal | None = None  # one that fits around the best
    is_bent: bool = False  # along a ridge that these coordinates do not follow


class StartedPlan(Plan):
    """A plan whose kernels move on `start.model.density`."""

    def __init__(self, model: Model, start: Start, method: str, warmup: int, problems: Sequence[str] = ()) -> None:
        super().__init__(model, method, warmup, problems)
        self.start = start

    def constrain(self, draws: FloatArray) -> FloatArray:
        return self.start.model.space.constrain(draws)

    def result(self, draws: np.ndarray, stats: dict[str, np.ndarray], kernels: Sequence[Kernel]) -> Posterior:
        posterior = super().result(draws, stats, kernels)
        if posterior.source and (is_nan := np.isnan(posterior.draws)).any():
            rows, names = is_nan.any(axis=2), name_some(posterior.names, is_nan.any(axis=(0, 1)))
            reason = self.start.model.objection(draws[rows][0])
            posterior.problems.append(f"{rows.sum():,} of {rows.size:,} draws have NaN in {names}. {reason}".strip())
        return posterior

    def wants_more(self, ess_share: float) -> bool:
        return self.start.is_bent and ess_share < _SHARE_ON_A_BEND

    def unvisited(self, draws: np.ndarray) -> list[str]:
        has_copies = bool(self.model.angles)  # of every point, a turn away
        if has_copies or not self.start.peaks or mass_beyond(whole_density(self.start.model), draws) < _MUCH_MASS:
            return []
        return [
            "The density has mass far outside the region that the chains visited, as a rare wide component would give. "
            "Run longer, or use fastmc.importance.smc."
        ]

    def check_draws(self, draws: np.ndarray) -> None:
        self.start.model.check_draws(draws[:2, -1])

    def final_problems(self, draws: np.ndarray, stats: dict[str, np.ndarray]) -> list[str]:
        self.check_draws(draws)
        unreached = self.start.model.space.mapping_problems(draws)
        return super().final_problems(draws, stats) + _missed_modes(self.start, draws) + unreached


def find_start(model: ContinuousModel, request: Request, *, needs_gradient: bool, may_straighten: bool = True) -> Start:
    model = model.prepare(request.threads, for_chains=True)
    if (guess := model.guess(request.threads)) is not None:
        return Start(model, starting_points(model, request, guess, needs_gradient=needs_gradient), guess)
    density, ones = whole_density(model), np.ones(model.dim)
    may_straighten &= density.has_gradient
    if request.init is not None:
        given = _given_points(model, request.init, request.chains, needs_gradient)
        if may_straighten and (peaks := climb_from(density, [given[0]], ones)):
            model = _straightened(model, peaks, given).model
            density, given = whole_density(model), read_init(model, request.init, request.chains)
        with np.errstate(all="ignore"):  # the scales must suit where the chains are, which may be far from any peak
            here = climb(density, given[0], ones, MAX_STEPS, moves=False)
        return Start(model, given, None, [here], normal_around(density, here) if may_straighten else None)
    peaks = find_peaks(model, request.rng, needs_gradient, max(request.chains, _N_RANDOM))
    if _is_tall(model) and (exact := climb_from(density, [p.point for p in peaks[: request.chains]], peaks[0].scale)):
        peaks = holding_mass(exact, request.chains)
    start = _straightened(model, peaks) if may_straighten else Start(model, ones, None, peaks)
    return replace(start, points=_around(whole_density(start.model), start.peaks, request))


def _straightened(model: ContinuousModel, peaks: list[Peak], given: Iterable[FloatArray] = ()) -> Start:
    """Without the walls, funnels and bend that show at the first peak. Its points are the peaks'."""
    points = np.array([peak.point for peak in peaks])
    if walled := wall_in(model, peaks[0], np.array([*points, *given])):
        model, peaks = _moved(model, peaks, walled, walled.from_base(points))
    model, peaks = _moved(model, peaks, *straighten(model, peaks))
    chart, is_bent = unbend(model, peaks[0], normal := normal_around(model.density, peaks[0]))
    if chart:
        model, peaks = _moved(model, peaks, chart, chart.from_base(np.array([peak.point for peak in peaks])))
        normal = normal_around(model.density, peaks[0])
    return Start(model, np.array([peak.point for peak in peaks]), None, peaks, normal, is_bent)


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
        return _around(density, _ranked_peaks(model, rng, needs_gradient), request)
    # A draw may lie behind a wall that the curvature does not show.
    draws = _DISPERSION * rng.standard_normal((request.chains, model.dim))
    return np.array([pull_in(density_of(density), near.mean, near.place(z), peak - z @ z - 2) for z in draws])


def central_point(model: ContinuousModel, init: Any, threads: int, rng: np.random.Generator) -> FloatArray:
    """For a search: the user's init; or the model's guess; or the best of some climbs."""
    has_gradient = model.offers("gradient")
    if init is None and (guess := model.guess(threads)) is not None:
        return guess.mean
    if init is None and model.initial_point(rng) is None:
        return _ranked_peaks(model, rng, has_gradient)[0].point
    return starting_points(model, Request(1, None, init, threads, rng), None, needs_gradient=has_gradient)[0]


def expand_near_mode(model: ContinuousModel, point: FloatArray, threads: int, spacing: float) -> Expansion:
    """By the model's own passes if it has them, and otherwise by a search from this point. See `climb_to_mode`."""
    if model.linear is not None:
        return model.linear.expand(threads)
    return climb_to_mode(model.density, point, spacing, model.names)


def whole_density(model: ContinuousModel) -> Density:
    """The model's density, by way of its rows for a GLM or tall data, which spares a packed copy."""
    return ((model.linear or _is_tall(model)) and model.rows) or model.density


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


def _is_tall(model: ContinuousModel) -> bool:
    return model.count_rows() > _MANY_ROWS and model.rows is not None


def find_peaks(model: ContinuousModel, rng: np.random.Generator, needs_gradient: bool, most: int) -> list[Peak]:
    """On tall data they are those of a subsample."""
    if not (_is_tall(model) and model.rows):
        return _climb_about(model, whole_density(model), rng, needs_gradient, most)
    chosen = rng.integers(model.count_rows(), size=_SUBSAMPLE)
    peaks = _climb_about(model, model.subsample(np.sort(chosen)), rng, needs_gradient, most)
    if model.calls_python or not len(rare := _rare_rows(model.rows, peaks[0], chosen[:_JUDGED], rng)):
        return peaks
    return _climb_about(model, model.subsample(np.union1d(chosen, rare)), rng, needs_gradient, most, peaks)


def _rare_rows(rows: RowDensity, peak: Peak, chosen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Those that bear on a parameter of which the chosen rows say little, as a small group's rows do."""
    if rows.dim > _MOST_JUDGED or not rows.has_gradient:
        return chosen[:0]
    with np.errstate(all="ignore"):
        squares = np.square(rows.evaluate_each(peak.point, chosen)[1] * peak.scale)
        # These add up to about 1 over the subsample, for a parameter that it determines.
        shares = squares.sum(axis=0) * _SUBSAMPLE / len(chosen)
        if not (is_rare := (shares < 0.1) | (squares.sum(axis=0) < _FEW_ROWS * squares.max(axis=0))).any():
            return chosen[:0]
        every, moved = np.arange(rows.n_rows), peak.point + is_rare * peak.scale * rng.uniform(0.5, 1, rows.dim)
        changes = np.abs(rows.evaluate_rows(moved, every) - rows.evaluate_rows(peak.point, every))
    return rng.permutation(np.flatnonzero(changes > _SLIGHT * np.nanmax(changes, initial=0)))[:_SUBSAMPLE]


def _climb_about(
    model: ContinuousModel,
    density: Density,
    rng: np.random.Generator,
    needs_gradient: bool,
    most: int,
    rough: Sequence[Peak] = (),
) -> list[Peak]:
    """From around the origin, from the prior and from any `rough` peaks, then from far on either side of the best."""
    ones = np.ones(model.dim)
    starts = [*model.prior.points(_N_FROM_PRIOR, rng)] if model.prior else []
    starts += [_random_point(model, density, rng, needs_gradient) for _ in range(_N_RANDOM - 1 - len(starts))]
    starts.append(0.05 * starts[-1])  # the origin itself is often a saddle
    if not (peaks := climb_from(density, [*starts, *(peak.point for peak in rough)], ones)):
        return [Peak(start, ones, -np.inf) for start in starts[-2::-1] if _is_usable(density, start, needs_gradient)]
    best, signs = holding_mass(peaks, 1)[0], rng.choice([-1, 1], model.dim)
    lines = [signs, signs * (-1) ** np.arange(model.dim)][: model.dim]
    for scale in (best.scale, *(peak.scale for peak in rough[:1])):
        peaks += climb_from(
            density, [best.point + far * line * scale for far in _FAR for line in lines], best.scale, best
        )
    if not _is_tall(model):  # where modes are far more than a few scales apart
        peaks += climb_from(density, strays(density, best), best.scale, best)
    best = holding_mass(peaks, 1)[0]
    if any(are_parted(density, best.point, peak.point) for peak in peaks):  # where there are two modes, expect more
        peaks += climb_from(density, [rng.uniform(-radius, radius, model.dim) for radius in _WIDER], ones)
    peaks = [peak._replace(point=model.principal(peak.point)) for peak in peaks]
    return holding_mass(peaks, most, 4 * _SUBSAMPLE**0.5 * _is_tall(model))  # other rows would rank them otherwise


def _ranked_peaks(model: ContinuousModel, rng: np.random.Generator, needs_gradient: bool) -> list[Peak]:
    """With no pass over tall data, unless a subsample leaves several modes to choose between."""
    peaks, apart = find_peaks(model, rng, needs_gradient, _N_RANDOM), list[Peak]()
    for peak in peaks if _is_tall(model) else ():
        if all((np.abs(peak.point - other.point) > _FAR[0] * other.scale).any() for other in apart):
            apart.append(peak)
    exact = climb_from(whole_density(model), [peak.point for peak in apart], peaks[0].scale) if len(apart) > 1 else []
    return holding_mass(exact, _N_RANDOM) if exact else peaks


def _around(density: Density, peaks: Sequence[Peak], request: Request) -> FloatArray:
    """A dispersed point for each chain. Every peak gets a chain if there are enough."""
    points = []
    for z, (centre, scale, _) in zip(request.rng.standard_normal((request.chains, density.dim)), cycle(peaks)):
        least = density.evaluate(centre)[0] - 2 * z @ z - 2
        points.append(pull_in(density_of(density), centre, centre + _DISPERSION * scale * z, least))
    return np.array(points)


def _missed_modes(start: Start, draws: FloatArray) -> list[str]:
    """Whether a peak that holds mass lies across a valley from all the draws of some chain."""
    if draws.shape[1] < 100 or not start.peaks:
        return []
    notable = [peak.point for peak in start.peaks if peak.log_mass > start.peaks[0].log_mass - NOTABLE]
    density, space, n = whole_density(start.model), start.model.space, start.model.n_free
    if not (apart := [point for point in notable[1:] if are_parted(density, notable[0], point)]):
        return []
    # On the user's scale, where the copies of an angle are one.
    seen, modes = (
        space.constrain(draws[:, :: draws.shape[1] // 200 + 1]),
        space.constrain(np.array([notable[0], *apart])),
    )
    lowest, highest, modes = seen.min(axis=1)[:, :n], seen.max(axis=1)[:, :n], modes[:, None, :n]
    if not (np.maximum(lowest - modes, modes - highest) > 0.5 * (highest - lowest)).any():
        return []
    return [
        "The posterior has several modes that hold mass, and the chains do not cross between them, so their "
        "weights are wrong. Use fastmc.importance.smc, or constrain the model if the modes only swap labels."
    ]


def _random_point(
    model: ContinuousModel, density: Density, rng: np.random.Generator, needs_gradient: bool
) -> FloatArray:
    for radius in _RADII:
        point = rng.uniform(-radius, radius, model.dim)
        # An undeclared support is most often the positive orthant, which random signs rarely hit.
        for candidate in (point, np.abs(point)):
            if _is_usable(density, candidate, needs_gradient):
                return candidate
    fault = _fault_at(model, point := rng.uniform(-2, 2, model.dim), needs_gradient)
    advice = model.objection(point) or "Pass init= a point inside the support, or declare the support with bounds=."
    raise ValueError(f"No starting point was found in {2 * len(_RADII)} tries; for example, {fault}. {advice}")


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
