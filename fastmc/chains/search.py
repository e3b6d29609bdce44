"""The search for a model's modes, by climbs from many places."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.geometry.climb import Peak
from fastmc._core.models.density import Density, RowDensity
from fastmc.geometry.peaks import are_parted, climb_from, holding_mass, strays
from fastmc.models.base import ContinuousModel

N_RANDOM, _N_FROM_PRIOR = 8, 4  # climbs
_FAR = (10, -10, 40, -40)  # in scales from the best peak: where more climbs look for other modes
_WIDER = np.geomspace(2, 10, 32)
_MANY_ROWS, _SUBSAMPLE = 50_000, 5000
_JUDGED, _MOST_JUDGED = 1000, 500  # rows and parameters, in the search for rare rows
_FEW_ROWS, _SLIGHT = 4, 0.02  # that hold what is known of a parameter; of the largest change in a row's term
_RADII = np.repeat([2.0, 0.1, 10.0, 100.0, 1e4], [100, 25, 25, 25, 25])
_SIZES = np.geomspace(1e-3, 1e6, 425)  # 5% apart


def whole_density(model: ContinuousModel) -> Density:
    """The model's density, by way of its rows for a GLM or tall data, which spares a packed copy."""
    return ((model.linear or is_tall(model)) and model.rows) or model.density


def is_tall(model: ContinuousModel) -> bool:
    return model.count_rows() > _MANY_ROWS and model.rows is not None


def find_peaks(model: ContinuousModel, rng: np.random.Generator, needs_gradient: bool, most: int) -> list[Peak]:
    """On tall data they are those of a subsample."""
    if not (is_tall(model) and model.rows):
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
    starts += _random_points(model, density, rng, needs_gradient, N_RANDOM - 1 - len(starts))
    starts.append(0.05 * starts[-1])  # the origin itself is often a saddle
    if not (peaks := climb_from(density, [*starts, *(peak.point for peak in rough)], ones)):
        return [Peak(start, ones, -np.inf) for start in starts[-2::-1] if _is_usable(density, start, needs_gradient)]
    best, signs = holding_mass(peaks, 1)[0], rng.choice([-1, 1], model.dim)
    lines = [signs, signs * (-1) ** np.arange(model.dim)][: model.dim]
    for scale in (best.scale, *(peak.scale for peak in rough[:1])):
        peaks += climb_from(
            density, [best.point + far * line * scale for far in _FAR for line in lines], best.scale, best
        )
    if not is_tall(model):  # where modes are far more than a few scales apart
        peaks += climb_from(density, strays(density, best), best.scale, best)
    best = holding_mass(peaks, 1)[0]
    if any(are_parted(density, best.point, peak.point) for peak in peaks):  # where there are two modes, expect more
        peaks += climb_from(density, [rng.uniform(-radius, radius, model.dim) for radius in _WIDER], ones)
    peaks = [peak._replace(point=model.principal(peak.point)) for peak in peaks]
    return holding_mass(peaks, most, 4 * _SUBSAMPLE**0.5 * is_tall(model))  # other rows would rank them otherwise


def ranked_peaks(model: ContinuousModel, rng: np.random.Generator, needs_gradient: bool) -> list[Peak]:
    """With no pass over tall data, unless a subsample leaves several modes to choose between."""
    peaks, apart = find_peaks(model, rng, needs_gradient, N_RANDOM), list[Peak]()
    for peak in peaks if is_tall(model) else ():
        if all((np.abs(peak.point - other.point) > _FAR[0] * other.scale).any() for other in apart):
            apart.append(peak)
    exact = climb_from(whole_density(model), [peak.point for peak in apart], peaks[0].scale) if len(apart) > 1 else []
    return holding_mass(exact, N_RANDOM) if exact else peaks


def _candidates(dim: int, rng: np.random.Generator) -> Iterator[list[FloatArray]]:
    """Sets of points, of which the first usable one is a start."""
    for radius in _RADII:
        # An undeclared support is most often the positive orthant, which random signs rarely hit.
        yield [point := rng.uniform(-radius, radius, dim), np.abs(point)]
    for size in rng.permutation(_SIZES):  # or it is a box away from the origin, in all the coordinates or in some
        masks, near = [np.ones(dim, bool), rng.random(dim) < 0.5, np.arange(dim) == rng.integers(dim)], rng.random(dim)
        yield [np.where(is_far, sign * size, near) for is_far in masks for sign in (1, -1)]


def _random_points(
    model: ContinuousModel, density: Density, rng: np.random.Generator, needs_gradient: bool, most: int
) -> list[FloatArray]:
    usable = partial(_is_usable, density, needs_gradient=needs_gradient)
    firsts = (point for points in _candidates(model.dim, rng) for point in islice(filter(usable, points), 1))
    if found := list(islice(firsts, most)):
        return found
    fault = fault_at(model, point := rng.uniform(-2, 2, model.dim), needs_gradient)
    advice = model.objection(point) or "Pass init= a point inside the support, or declare the support with bounds=."
    tries = 2 * len(_RADII) + 6 * len(_SIZES)
    raise ValueError(f"No starting point was found in {tries:,} tries; for example, {fault}. {advice}")


def _is_usable(density: Density, point: FloatArray, needs_gradient: bool) -> bool:
    value, gradient = density.evaluate(point)
    return bool(np.isfinite(value) and (not needs_gradient or np.isfinite(gradient).all()))


def fault_at(model: ContinuousModel, point: FloatArray, needs_gradient: bool) -> str | None:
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
