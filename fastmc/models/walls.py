"""Limits that a density has without declaring them, by being -inf beyond a fixed value of one coordinate.

Trajectories die at such a wall. Taken as a bound, it is infinitely far away.
"""

from contextlib import suppress
from functools import cached_property

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.geometry.climb import Peak
from fastmc._core.importance.evaluation import values_at
from fastmc._core.models.bounds import BoundedDensity
from fastmc._core.models.density import Density
from fastmc.geometry.peaks import WILD_POINT_ERRORS
from fastmc.models.base import ContinuousModel
from fastmc.models.bounds import Bounds
from fastmc.models.charts import Chart

MAX_DIM = 1000
_NEAR = 30  # scales from a peak, within which a wall must show for the search to begin
_FALL, _FURTHER = 12, 2  # in log density; and doublings beyond, since a scale can fall only as its effects do
_DOUBLINGS = _BISECTIONS = 64
_TRIALS, _FEWEST_TRIALS = 48, 8  # points at which a wall must stand in the same place
_MOST_PAIRS, _MOST_DEPTHS, _MOST_PROBES = 1000, 2000, 16_000  # of walls; after a run, behind each wall and behind all
_SHALLOW, _MARGIN = (1e-3, 3), 1e-6  # in spans: behind a wall, as far as a chain might step; and before it
_LOG_DEPTHS = (0, 0.25, 0.85, 1), (-3, 0, 3, 9)  # after a run: shares of the probes, and how deep in spans they reach
_NO_LIMITS = np.array([[-np.inf], [np.inf]])


class Walled(Chart):
    def __init__(self, base: ContinuousModel, limits: FloatArray, spans: FloatArray) -> None:
        """`limits` has a row for each side. `spans` are roughly the lengths over which the coordinates range."""
        super().__init__(base)
        self.bounds, self.spans = Bounds(limits.T.tolist(), base.names[: base.dim]), spans

    @cached_property
    def density(self) -> BoundedDensity:
        return BoundedDensity(self.base.density, self.bounds.box())

    def prior_density(self) -> Density:
        return BoundedDensity(self._base_prior_density(), self.bounds.box())

    def to_base(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        return self.bounds.constrain(points), self.bounds.log_jacobian(points)

    def from_base(self, points: FloatArray, rng: np.random.Generator | None = None) -> FloatArray:
        margins = _MARGIN * self.spans  # a start may lie on a wall
        return self.bounds.unconstrain(np.clip(points, self.bounds.low + margins, self.bounds.high - margins))

    def mapping_problems(self, points: FloatArray) -> list[str]:
        placed, limits = self.bounds.constrain(points), np.array([self.bounds.low, self.bounds.high])
        # No chain could reach a distant part of the support, with or without the wall, so it can only be reported.
        shares = np.linspace(0, 1, min(_MOST_DEPTHS, _MOST_PROBES // np.isfinite(limits).sum()))
        spans = np.ptp(np.quantile(placed, [0.05, 0.95], axis=0), axis=0) + _MARGIN * self.spans
        leaky = np.argwhere(_leaks(self.base.density, placed, limits, spans, 10 ** np.interp(shares, *_LOG_DEPTHS)))
        leaks = [
            f"The log density ends at a limit in {self.bounds.names[j]!r}, which the chains kept within, but in places "
            "it goes on beyond that. Use fastmc.importance.smc, with a start= that covers every part of the support."
            for j in leaky[:1, 1]
        ]
        return super().mapping_problems(points) + self.bounds.mapping_problems(points) + leaks


def wall_in(model: ContinuousModel, peak: Peak, inside: FloatArray) -> Walled | None:
    """The model within the walls around a peak, but for those that would shut out a point of `inside`."""
    density, (centre, scale, _), rng = model.density, peak, np.random.default_rng(0)
    with suppress(*WILD_POINT_ERRORS), np.errstate(all="ignore"):
        signs = np.array([np.ones(model.dim), rng.choice([-1, 1], model.dim), (-1) ** np.arange(model.dim)])
        if model.dim > MAX_DIM or np.isfinite(values_at(density, centre + _NEAR * scale * [*signs, *-signs])).all():
            return None
        reaches = [[_reach(density, centre, j, side * scale[j]) for j in range(model.dim)] for side in (-1, 1)]
        inner, outer = np.transpose(reaches, (2, 0, 1))  # each by side and coordinate
        offsets = rng.uniform(inner[0], inner[1], (_TRIALS, model.dim)) - centre
        trials = centre + offsets * np.geomspace(0.1, 1, _TRIALS)[:, None]
        if len(trials := trials[np.isfinite(values_at(density, trials))]) < _FEWEST_TRIALS:
            return None
        stands = np.isfinite(outer) & [outer[0] < inside.min(axis=0), inside.max(axis=0) < outer[1]]
        for side, j in np.argwhere(stands):
            before, behind = (values_at(density, _with(trials, j, places[side, j])) for places in (inner, outer))
            stands[side, j] = np.isfinite(before).all() and not (behind > -np.inf).any()
        limits = np.where(stands, np.where(inner * outer <= 0, 0, outer), _NO_LIMITS)  # halving never closes on zero
        spans, depths = inner[1] - inner[0], np.geomspace(*_SHALLOW, len(trials))
        limits = np.where(_leaks(density, trials, limits, spans, depths), _NO_LIMITS, limits)
        return Walled(model, limits, spans) if np.isfinite(limits).any() else None
    return None


def _reach(density: Density, centre: FloatArray, j: int, step: float) -> tuple[float, float]:
    """Along one coordinate: the two sides of a wall; or where the density has fallen far, and infinity."""

    def value_at(place: float) -> float:
        return values_at(density, _with(centre[None], j, place))[0]

    high, floor = centre[j], value_at(centre[j]) - _FALL
    inner, n_fallen = high, 0
    for outer in centre[j] + step * 2.0 ** np.arange(_DOUBLINGS):
        high, n_fallen = (outer, n_fallen) if (value := value_at(outer)) > floor else (high, n_fallen + 1)
        if not value > -np.inf or n_fallen > _FURTHER:
            break
        inner = outer
    if value != -np.inf:
        return high, step * np.inf
    for _ in range(_BISECTIONS):
        middle = (inner + outer) / 2
        inner, outer = (middle, outer) if value_at(middle) > -np.inf else (inner, middle)
    return inner, outer


def _with(points: FloatArray, j: int, places: FloatArray | float) -> FloatArray:
    moved = points.copy()
    moved[:, j] = places
    return moved


def _leaks(
    density: Density, points: FloatArray, limits: FloatArray, spans: FloatArray, depths: FloatArray
) -> np.ndarray:
    """Which walls have density behind them, as these points show when they are moved there, to each depth in spans.

    Two must be crossed together to see that a product need only be positive.
    """
    sides, places = np.nonzero(np.isfinite(limits))
    rng, n, leaks = np.random.default_rng(0), len(places), np.zeros(limits.shape, bool)
    groups = rng.permutation(np.transpose(np.triu_indices(n, 1)))[:_MOST_PAIRS].tolist()
    groups += [np.flatnonzero(rng.random(n) < share) for share in np.linspace(0.3, 1.3, _TRIALS)] * (n > 2)
    scans = [([k], depths) for k in range(n)]
    scans += [(group, rng.choice(depths, len(depths) // len(groups) + 1)) for group in groups]
    for group, some in scans:
        side, place = sides[group], places[group]
        probes = rng.choice(points, len(some), replace=len(some) > len(points))
        probes[:, place] = limits[side, place] + np.outer(some, (2 * side - 1) * spans[place])
        leaks[side, place] |= _has_density(density, probes)
    return leaks


@np.errstate(all="ignore")
def _has_density(density: Density, points: FloatArray) -> bool:
    for point in points:  # one by one, since the function may raise at some
        with suppress(Exception):  # it was never meant for such points, and a finished run must not be lost
            if density.evaluate(point)[0] > -np.inf:
                return True
    return False
