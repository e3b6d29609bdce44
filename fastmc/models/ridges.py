"""A curved ridge in a density, which a chain would enter seldom and then leave slowly.

Climbs with one coordinate held at a series of values trace the ridge. The other coordinates are then written as offsets
from it, in units of its width. The posterior stays the same however poor the tracing.
"""

from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from fastmc._common.types import FloatArray
from fastmc._core.geometry.climb import Peak, climb
from fastmc._core.importance.evaluation import slopes_at
from fastmc._core.models.density import Density
from fastmc._core.models.ridge import Sheared
from fastmc.geometry.normal import MultiNormal
from fastmc.geometry.peaks import MAX_STEPS, WILD_POINT_ERRORS
from fastmc.models.base import ContinuousModel
from fastmc.models.charts import Chart
from fastmc.models.funnels import suspects

MAX_DIM = 50  # with more, a climb's own error would be as large as a bend
_N_TRIED = 2  # coordinates to follow
_STRIDES = 1.25 ** np.arange(32)  # between knots, in scales
_HOLDS_MASS = 7.0  # the fall in log mass at which the ridge ends
_BENT = 4.0  # what a straight line must lose in log density, besides one for each coordinate
_CLOUD = 100  # points on each ridge, at which coordinates are compared
_GAIN = 1.5  # in stiffness, for new coordinates to be worth their risk
_SOFT = 10.0  # stiffness for each coordinate, up to which a chain is not hindered


class Ridge(NamedTuple):
    """A `Peak` for each knot, in ascending order of the coordinate that was held."""

    point: FloatArray
    scale: FloatArray
    log_mass: FloatArray


class Unbent(Chart):
    def __init__(self, base: ContinuousModel, along: int, ridge: Ridge, *, widens: bool) -> None:
        super().__init__(base)
        self.along, self.ridge, self.knots = along, ridge, ridge.point[:, along].copy()
        log_widths = widens * np.log(ridge.scale / ridge.scale[ridge.log_mass.argmax()])
        values = np.hstack([ridge.point, log_widths]) * np.tile(np.arange(base.dim) != along, 2)
        # Hermite's cubics. Importing SciPy's splines would take longer than most runs.
        gaps, slopes = np.diff(self.knots)[:, None], np.gradient(values, self.knots, axis=0)
        chords = np.diff(values, axis=0) / gaps
        third = (slopes[:-1] + slopes[1:] - 2 * chords) / gaps**2
        self.cubics = np.stack([third, (chords - slopes[:-1]) / gaps - third * gaps, slopes[:-1], values[:-1]], axis=2)

    @cached_property
    def density(self) -> Sheared:
        return Sheared(self.base.density, self.along, self.knots, self.cubics)

    def prior_density(self) -> Density:
        return Sheared(self._base_prior_density(), self.along, self.knots, self.cubics)

    def to_base(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        return self.density.to_inner(np.ascontiguousarray(points))

    def from_base(self, points: FloatArray, rng: np.random.Generator | None = None) -> FloatArray:
        is_held = np.arange(self.dim) == self.along
        centres, unit = (self.to_base(np.where(is_held, points, offset))[0] for offset in (0.0, 1.0))
        return np.where(is_held, points, (points - centres) / (unit - centres + is_held))

    def cloud(self) -> tuple[FloatArray, FloatArray]:
        """Points in the base's coordinates, evenly along the ridge where it holds mass, and their shares of that."""
        ridge, top = self.ridge, self.ridge.log_mass.argmax()
        points = ridge.scale[top] * np.random.default_rng(0).standard_normal((_CLOUD, self.dim))
        points[:, self.along] = np.linspace(self.knots[0], self.knots[-1], _CLOUD)
        falls = np.interp(points[:, self.along], self.knots, ridge.log_mass[top] - ridge.log_mass)
        return self.to_base(points)[0][falls < _HOLDS_MASS], softmax(-falls[falls < _HOLDS_MASS])


def unbend(model: ContinuousModel, peak: Peak, normal: MultiNormal | None = None) -> tuple[Unbent | None, bool]:
    """The model along a ridge through this peak, if that helps; and whether a bend is left that makes it stiff.

    If a `normal` fits around the peak, only a ridge that leads far out of it is sought.
    """
    density = model.density
    if not 1 < model.dim <= MAX_DIM:
        return None, False
    with suppress(*WILD_POINT_ERRORS), np.errstate(all="ignore"):
        suspected = suspects(density, peak.point, 3 * peak.scale)[: 2 * _N_TRIED]
        falls = sorted((_fall_far_out(density, peak, normal, along), along) for along in suspected)
        ridges = {along: _trace(density, peak, along) for fall, along in falls[:_N_TRIED] if fall < _HOLDS_MASS}
        if bent := [ridge for along, ridge in ridges.items() if _is_bent(density, ridge, along)]:
            # The coordinates that show a bend may not be the ones to follow it by.
            farthest = np.argsort(-np.ptp(bent[0].point, axis=0) / peak.scale)[: _N_TRIED + 1].tolist()
            ridges |= {along: _trace(density, peak, along) for along in farthest if along not in ridges}
            charts = [Unbent(model, *each, widens=widens) for each in ridges.items() for widens in (False, True)]
            clouds = (chart.cloud() for chart in charts[1::2])
            cloud, weights = (np.concatenate(parts) for parts in zip(*clouds, strict=True))
            if (before := _stiffness(density, cloud, weights)) <= _SOFT * model.dim:
                return None, False
            after = min(costs := [_stiffness(chart.density, chart.from_base(cloud), weights) for chart in charts])
            # The stiffer it stays, the rougher the climbs were, and the more it must gain.
            if before > after * max(_GAIN, after / (_SOFT * model.dim)):
                return charts[costs.index(after)], after > _SOFT * model.dim
            return None, True
    return None, False


def _fall_far_out(density: Density, peak: Peak, normal: MultiNormal | None, along: int) -> float:
    """In log mass, five scales away on the better side. Across a normal it is 12.5."""
    axis = peak.scale * (np.arange(density.dim) == along)
    if normal is not None:  # correlated coordinates follow, so that a straight ridge is not taken for a long one
        axis = normal.factor @ normal.factor[along] / normal.sd[along]
    starts = (peak.point + far * axis for far in (-5, 5))
    return peak.log_mass - max(climb(density, start, peak.scale, MAX_STEPS, held=along).log_mass for start in starts)


def _trace(density: Density, peak: Peak, along: int) -> Ridge:
    path = [first := climb(density, peak.point, peak.scale, MAX_STEPS, held=along)]
    for side in (-1, 1):
        path.reverse()
        heading = side * (np.arange(density.dim) == along) * peak.scale
        for stride in _STRIDES:
            last = path[-1]
            path.append(found := climb(density, last.point + stride * heading, last.scale, MAX_STEPS, held=along))
            heading = (found.point - last.point) / stride
            if not found.log_mass > max(each.log_mass for each in path) - _HOLDS_MASS:
                break
    return Ridge(*map(np.array, zip(*(each for each in path if each is first or each.log_mass > -np.inf), strict=True)))


def _is_bent(density: Density, ridge: Ridge, along: int) -> bool:
    """Whether the log density at either end is much lower on the ridge's tangent at its top than on the ridge."""
    top, chords = ridge.log_mass.argmax(), np.gradient(ridge.point, axis=0)
    line = ridge.point[top] + np.outer(
        ridge.point[:, along] - ridge.point[top, along], chords[top] / chords[top, along]
    )
    ends = np.flatnonzero(ridge.log_mass > ridge.log_mass[top] - _HOLDS_MASS)[[0, -1]]
    losses = (density.evaluate(ridge.point[end])[0] - density.evaluate(line[end])[0] for end in ends)
    return max(losses) > _BENT + density.dim


def _stiffness(density: Density, cloud: FloatArray, weights: FloatArray) -> float:
    """The squared gradient in the steeper places, in units of the posterior's spread. Steps must shrink as its root."""
    gradients = slopes_at(density, cloud)[1]
    squares = np.vecdot(gradients @ np.cov(cloud.T, aweights=weights), gradients)
    return float(np.quantile(np.nan_to_num(squares, nan=np.inf), 0.9, method="lower"))
