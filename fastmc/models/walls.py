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
_NEAR = 8  # scales from a peak, within which a wall must show for the search to begin
_FALL = 12  # in log density, beyond which a wall is in no chain's way
_DOUBLINGS = _BISECTIONS = 64
_TRIALS, _FEWEST_TRIALS = 48, 8  # points at which a wall must stand in the same place
_CHECKED = 1000  # points behind the walls, after a run


class Walled(Chart):
    def __init__(self, base: ContinuousModel, low: FloatArray, high: FloatArray) -> None:
        super().__init__(base)
        self.bounds = Bounds(list(zip(low, high, strict=True)), base.names[: base.dim])

    @cached_property
    def density(self) -> BoundedDensity:
        return BoundedDensity(self.base.density, self.bounds.box())

    def prior_density(self) -> Density:
        return BoundedDensity(self._base_prior_density(), self.bounds.box())

    def to_base(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        return self.bounds.constrain(points), self.bounds.log_jacobian(points)

    def from_base(self, points: FloatArray, rng: np.random.Generator | None = None) -> FloatArray:
        return self.bounds.unconstrain(points)

    def mapping_problems(self, points: FloatArray) -> list[str]:
        problems = super().mapping_problems(points) + self.bounds.mapping_problems(points)
        placed, limits = self.bounds.constrain(points), np.array([self.bounds.low, self.bounds.high])
        walls = np.argwhere(np.isfinite(limits))
        some = placed[:: max(len(placed) * len(walls) // _CHECKED, 1)]
        for is_upper, j in walls:
            outwards = (2 * is_upper - 1) * np.ptp(placed[:, j])
            if not _is_empty_behind(self.base.density, some, j, limits[is_upper, j], outwards):
                return [
                    *problems,
                    f"The log density ends at a limit in {self.bounds.names[j]!r}, which the chains kept within, but "
                    "in places it goes on beyond that. Use fastmc.mcmc.AdaptiveMetropolis or fastmc.importance.smc.",
                ]
        return problems


def wall_in(model: ContinuousModel, peak: Peak, inside: FloatArray) -> Walled | None:
    """The model within the walls around a peak, but for those that would shut out a point of `inside`."""
    density, (centre, scale, _), rng = model.density, peak, np.random.default_rng(0)
    with suppress(*WILD_POINT_ERRORS), np.errstate(all="ignore"):
        signs = np.array([np.ones(model.dim), rng.choice([-1, 1], model.dim), (-1) ** np.arange(model.dim)])
        if model.dim > MAX_DIM or np.isfinite(values_at(density, centre + _NEAR * scale * [*signs, *-signs])).all():
            return None
        # By side and coordinate: the last place within reach, and the first behind a wall.
        inner, outer = np.array(
            [[_reach(density, centre, j, side * scale[j]) for j in range(model.dim)] for side in (-1, 1)]
        ).transpose(2, 0, 1)
        offsets = rng.uniform(inner[0], inner[1], (_TRIALS, model.dim)) - centre
        trials = centre + offsets * np.geomspace(0.1, 1, _TRIALS)[:, None]
        trials = trials[np.isfinite(values_at(density, trials))]
        for side, j in np.argwhere(np.isfinite(outer)):
            outwards = inner[side, j] - inner[1 - side, j]
            if not (
                len(trials) >= _FEWEST_TRIALS
                and ((outer[side, j] - inside[:, j]) * outwards > 0).all()
                and np.isfinite(values_at(density, _with(trials, j, inner[side, j]))).all()
                and _is_empty_behind(density, trials, j, outer[side, j], 0)
                and _is_empty_behind(density, trials, j, outer[side, j], outwards)
            ):
                outer[side, j] = outwards * np.inf
        if (is_wall := np.isfinite(outer)).any():  # around zero, halving never closes the gap
            return Walled(model, *np.where(is_wall & (inner * outer < 0), 0, outer))
    return None


def _reach(density: Density, centre: FloatArray, j: int, step: float) -> tuple[float, float]:
    """Along one coordinate: the two sides of a wall; or where the density has fallen far, and infinity."""

    def value_at(place: float) -> float:
        return values_at(density, _with(centre[None], j, place))[0]

    inner, floor = centre[j], value_at(centre[j]) - _FALL
    for outer in centre[j] + step * 2.0 ** np.arange(_DOUBLINGS):
        if not (value := value_at(outer)) > floor:
            break
        inner = outer
    if value != -np.inf:
        return inner, step * np.inf
    for _ in range(_BISECTIONS):
        middle = (inner + outer) / 2
        inner, outer = (middle, outer) if value_at(middle) > -np.inf else (inner, middle)
    return inner, outer


def _with(points: FloatArray, j: int, places: FloatArray | float) -> FloatArray:
    moved = points.copy()
    moved[:, j] = places
    return moved


def _is_empty_behind(density: Density, points: FloatArray, j: int, limit: float, depth: float) -> bool:
    """Whether these points have no density when they are moved behind a limit, by up to a few times `depth`."""
    with suppress(*WILD_POINT_ERRORS), np.errstate(all="ignore"):
        depths = np.random.default_rng(0).permutation(depth * np.geomspace(1e-3, 3, len(points)))
        return not (values_at(density, _with(points, j, limit + depths)) > -np.inf).any()
    return True
