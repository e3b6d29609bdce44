"""Funnels in a density whose structure is hidden, found from its gradient alone.

Where one coordinate is the log of a normal prior's scale, the curvature in that prior's effects is a steady part plus
one that grows exponentially along it. Both are measured. Each effect is then written as its distance from its
conditional mean, in conditional sds, as `centring` does for a model with a graph. The posterior stays the same however
poor the measurement, and coordinates that do not fit are not used.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.geometry.climb import Peak
from fastmc._core.models.density import Density
from fastmc._core.models.funnel import Straightened
from fastmc.geometry.peaks import WILD_POINT_ERRORS
from fastmc.models.base import ContinuousModel
from fastmc.models.charts import Chart

MAX_ROUNDS, MAX_NECKS = 3, 12  # the necks that a round examines
MAX_EFFECTS = 512  # beyond this, the dense map would cost more than most gradients
_DEPTH = 2.0  # between probes along the neck
_RATES = (1, 2)  # of the growth, for the log of a variance and of an sd
_TRIAL_DRAWS = 4
_CHEAP_EFFECTS = 100  # the map of more than these must gain more
_FINEST = 1e-11  # an effect's sd, over its centre
_DEEPEST = 1e-8  # over its sd where the funnel was measured; a sum of squares keeps only half of the digits


class Funnel(NamedTuple):
    """With growth = exp(rate * (x[neck] - level)), the effects are centre + axes @ y, for independent normal y.

    Each y has the precision 1 - share + share * growth, and the mean (steady_pull + growing_pull * growth) over that.
    """

    neck: int
    level: float
    rate: float
    places: np.ndarray
    centre: FloatArray
    axes: FloatArray
    shares: FloatArray
    steady_pull: FloatArray
    growing_pull: FloatArray


class Straight(Chart):
    def __init__(self, base: ContinuousModel, funnel: Funnel) -> None:
        super().__init__(base)
        self.funnel = funnel

    @cached_property
    def density(self) -> Straightened:
        return Straightened(self.base.density, self.funnel)

    def prior_density(self) -> Density:
        return Straightened(self._base_prior_density(), self.funnel)

    def to_base(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        return self.density.to_inner(np.ascontiguousarray(points))

    def from_base(self, points: FloatArray, rng: np.random.Generator | None = None) -> FloatArray:
        f, points = self.funnel, points.copy()
        growth = np.exp(f.rate * (points[:, [f.neck]] - f.level))
        sds = (1 - f.shares + f.shares * growth) ** -0.5
        positions = np.linalg.solve(f.axes, (points[:, f.places] - f.centre).T).T
        points[:, f.places] = positions / sds - (f.steady_pull + f.growing_pull * growth) * sds
        return points

    def mapping_problems(self, points: FloatArray) -> list[str]:
        f, problems = self.funnel, super().mapping_problems(points)
        deepest = np.quantile(f.rate * (points[:, f.neck] - f.level), 0.999)
        width = np.abs(f.axes[:, -1]) * np.exp(-deepest / 2)  # along the axis that narrows first
        if width.max() < (_FINEST * np.abs(f.centre) + _DEEPEST * np.abs(f.axes).max(axis=1))[width.argmax()]:
            problems.append(
                "A prior's scale came so near zero that its effects are within rounding of their centre, so mass that "
                "lies nearer still is missed. The posterior may be improper. Give the scale a prior such as a "
                "half-normal, or write the effects as the scale times standard normals."
            )
        return problems


def straighten(model: ContinuousModel, peaks: Sequence[Peak]) -> tuple[ContinuousModel, FloatArray]:
    """The model without the funnels that show at the first peak, and the peaks' points in its coordinates."""
    rng, points, scale = np.random.default_rng(0), np.array([peak.point for peak in peaks]), peaks[0].scale.copy()
    done = set[int]()
    for _ in range(MAX_ROUNDS):  # a probe may miss a neck, and one funnel may hide another
        n_before = len(done)
        step = scale * rng.uniform(0.5, 1.5, model.dim) * rng.choice([-1, 1], model.dim)
        for neck in (neck for neck in suspects(model.density, points[0], step) if neck not in done):
            with suppress(*WILD_POINT_ERRORS), np.errstate(all="ignore"):
                if growth := _find_growth(model.density, points[0] + step, scale, neck):
                    chart = Straight(model, _measure(model.density, points[0], scale, neck, *growth))
                    if _helps(chart, points[0], rng):
                        model, points, places = chart, chart.from_base(points), chart.funnel.places
                        step[places], scale[places] = step[places] / scale[places], 1
                        done.add(neck)
        if len(done) == n_before:
            break
    return model, points


def suspects(density: Density, point: FloatArray, step: FloatArray) -> list[int]:
    """When all coordinates move by about an sd, each effect pulls the same way on its neck, whichever way it moved."""
    try:
        with np.errstate(all="ignore"):
            behind, here, ahead = (density.evaluate(point + side * step)[1] for side in (-1, 0, 1))
            pulls = np.nan_to_num(np.abs((behind + ahead - 2 * here) * step))
    except WILD_POINT_ERRORS:
        return []
    return [neck for neck in np.argsort(-pulls)[:MAX_NECKS].tolist() if pulls[neck] > 0.2]


def _find_growth(density: Density, point: FloatArray, scale: FloatArray, neck: int) -> tuple[int, np.ndarray] | None:
    """The rate at which other coordinates' slopes grow exponentially along this one, and which those are."""
    # Given n effects, the log of their scale has an sd of 1 / sqrt(2 n). One that is far narrower is held by data.
    fewest = max(0.05 / scale[neck] ** 2, 1)
    step, weights = _DEPTH * (np.arange(len(point)) == neck), np.where(np.arange(len(point)) == neck, 0, scale)
    here = density.evaluate(point)[1]
    for sign in (-1, 1):
        near, far = (density.evaluate(point + sign * k * step)[1] for k in (1, 2))
        first, second = np.abs(near - here) * weights, np.abs(far - near) * weights
        found, places = np.log(second.sum() / first.sum()) / _DEPTH, np.flatnonzero(second > 1e-7 * second.max())
        if np.rint(found) in _RATES and abs(found - np.rint(found)) < 0.15 and second.max() > 1:
            return (sign * round(found), places) if fewest <= len(places) <= MAX_EFFECTS else None
    return None


def _measure(
    density: Density, point: FloatArray, scale: FloatArray, neck: int, rate: int, places: np.ndarray
) -> Funnel:
    def expand(at: FloatArray) -> FloatArray:
        """The gradient, and beneath it the curvature, in units of the scales."""
        steps = np.zeros((len(places) + 1, len(at)))
        steps[1 + np.arange(len(places)), places] = 0.01 * scale[places]
        slopes = np.array([density.evaluate(at + step)[1][places] for step in steps]) * scale[places]
        curvature = (slopes[0] - slopes[1:]) / 0.01
        return np.vstack([slopes[0], (curvature + curvature.T) / 2])

    here, deeper = expand(point), expand(point + np.sign(rate) * _DEPTH * (np.arange(len(point)) == neck))
    growing = (deeper - here) / math.expm1(abs(rate) * _DEPTH)
    whitener = np.linalg.inv(np.linalg.cholesky(here[1:]))
    shares, rotation = np.linalg.eigh(whitener @ growing[1:] @ whitener.T)
    axes, grows = whitener.T @ rotation, shares > 1e-7
    growing_pull = np.where(grows, growing[0] @ axes, 0)
    return Funnel(
        neck, point[neck], rate, places, point[places], np.ascontiguousarray(axes * scale[places, None]),
        np.where(grows, np.minimum(shares, 1), 0), here[0] @ axes - growing_pull, growing_pull,
    )  # fmt: skip


def _helps(chart: Straight, point: FloatArray, rng: np.random.Generator) -> bool:
    """Whether the neck gains much freedom, and the effects are roughly standard normal along it."""
    f = chart.funnel

    def evaluate(along: float, scores: FloatArray | float) -> tuple[float, FloatArray]:
        at = point.copy()
        at[f.neck], at[f.places] = f.level + along, scores
        return chart.density.evaluate(at)

    # The curvature that the effects gave the neck is gone. It must have been a good part of the whole.
    width = np.sqrt(2 / (f.shares @ f.shares)) / f.rate
    curvature_left = 2 * evaluate(0, 0)[0] - evaluate(-width, 0)[0] - evaluate(width, 0)[0]
    draws = rng.standard_normal((_TRIAL_DRAWS, len(f.places)))
    misfits = (np.mean([(evaluate(k / f.rate, z)[1][f.places] + z) ** 2 for z in draws]) for k in (6, 3, 0, -1))
    return curvature_left < 2 * min(_CHEAP_EFFECTS / len(f.places), 1) and all(misfit < 1 for misfit in misfits)
