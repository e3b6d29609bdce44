"""A model in other coordinates than its own, as `prepare` may give it."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from fastmc._common.types import FloatArray
from fastmc._core.geometry.climb import Peak
from fastmc._core.models.circles import Unrolled
from fastmc._core.models.density import Density
from fastmc.geometry.normal import CompiledDistribution, Distribution
from fastmc.geometry.peaks import climb_from
from fastmc.models.base import ContinuousModel
from fastmc.models.space import Space

_TURN = 2 * math.pi


def typical_place(density: Density, origins: Sequence[FloatArray | float] = (0,)) -> Peak:
    """Where the density has mass, to fit coordinates at. It takes no seed, so that every method gets the same ones."""
    offsets = np.random.default_rng(0).uniform(-1, 1, (3, density.dim)) * [[0.1], [1], [2]]
    starts, ones = [origin + offset for origin in origins for offset in offsets], np.ones(density.dim)
    peaks = climb_from(density, starts, ones)
    return max(peaks, key=lambda peak: peak.log_mass, default=Peak(starts[0], ones, -math.inf))


class Chart(ContinuousModel):
    """The same posterior as `base`. A subclass gives the maps between their points, and the densities."""

    def __init__(self, base: ContinuousModel) -> None:
        self.base, self.dim, self.variables, self.source = base, base.dim, base.variables, base.source
        self.calls_python, self.is_users_code, self.is_smooth = base.calls_python, base.is_users_code, base.is_smooth

    @abstractmethod
    def to_base(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """For rows of points: the base's, and the log Jacobians."""

    @abstractmethod
    def from_base(self, points: FloatArray, rng: np.random.Generator | None = None) -> FloatArray:
        """Where several points map to one, `rng` chooses among them as the density weighs them."""

    @abstractmethod
    def prior_density(self) -> Density: ...

    def mapping_problems(self, points: FloatArray) -> list[str]:
        """As a `Space`'s, for rows of points."""
        return self.base.space.mapping_problems(self.to_base(points)[0])

    def _base_prior_density(self) -> Density:
        density = self.base.prior and self.base.prior.compile()
        assert density
        return density

    @cached_property
    def space(self) -> Space:
        return _ChartSpace(self)

    @cached_property
    def prior(self) -> Distribution | None:
        return self.base.prior and _ChartPrior(self)

    @property
    def n_free(self) -> int:
        return self.base.n_free

    @property
    def gradient_cost(self) -> float:
        return self.base.gradient_cost

    def log_density(self, theta: ArrayLike) -> tuple[float, FloatArray | None]:
        return self.base.log_density(theta)

    def objection(self, point: FloatArray) -> str:
        return self.base.objection(self.to_base(point[None])[0][0])

    def check_draws(self, points: FloatArray) -> None:
        self.base.check_draws(self.to_base(points)[0])

    def check_gradient(self, points: FloatArray) -> list[str]:
        return self.base.check_gradient(self.to_base(points)[0])


def without_charts(model: ContinuousModel) -> ContinuousModel:
    """The model as the user gave it."""
    return without_charts(model.base) if isinstance(model, Chart) else model


class _ChartSpace(Space):
    def __init__(self, chart: Chart) -> None:
        self.chart = chart

    def constrain(self, points: FloatArray) -> FloatArray:
        placed = self.chart.to_base(points.reshape(-1, self.chart.dim))[0]
        return self.chart.base.space.constrain(placed.reshape(points.shape))

    def unconstrain(self, thetas: FloatArray) -> FloatArray:
        points = self.chart.base.space.unconstrain(thetas)
        return self.chart.from_base(points.reshape(-1, self.chart.dim)).reshape(points.shape)

    def log_jacobian(self, points: FloatArray) -> FloatArray:
        placed, log_jacobians = self.chart.to_base(points)
        return log_jacobians + self.chart.base.space.log_jacobian(placed)

    def contains(self, thetas: FloatArray) -> np.ndarray:
        return self.chart.base.space.contains(thetas)

    def mapping_problems(self, points: FloatArray) -> list[str]:
        return self.chart.mapping_problems(points.reshape(-1, self.chart.dim))


class _ChartPrior(CompiledDistribution):
    def __init__(self, chart: Chart) -> None:
        assert chart.base.prior
        self.chart, self.base = chart, chart.base.prior

    @cached_property
    def density(self) -> Density:  # type: ignore[override]
        return self.chart.prior_density()

    def points(self, n: int, rng: np.random.Generator) -> FloatArray:
        return self.chart.from_base(self.base.points(n, rng), rng)


class Circles(Chart):
    """Bounded parameters whose two ends meet, as angles that are free to pass those ends.

    A chain gets three turns to move in. Any other method gets one, since it may count the mass of a single mode.
    """

    def __init__(self, base: ContinuousModel, places: Sequence[int], *, for_chains: bool) -> None:
        super().__init__(base)
        self.places, self.n_turns = list(places), 3 if for_chains else 1
        # Of the window's edges. A chain needs gentle ones, and a normal fit must not see the next turn's copy.
        self.softness = _TURN / (16 if for_chains else 40)
        # Sought as angles, since the base's coordinates push a peak away from the ends.
        wide = Unrolled(base.density, self.places, np.zeros(len(self.places)), 3, self.softness)
        middle = math.pi * np.isin(range(self.dim), self.places)
        self.centres = typical_place(wide, [middle, 0]).point[self.places] % _TURN

    def _unrolled(self, density: Density) -> Unrolled:
        return Unrolled(density, self.places, self.centres, self.n_turns, self.softness)

    @cached_property
    def density(self) -> Unrolled:
        return self._unrolled(self.base.density)

    def principal(self, point: FloatArray) -> FloatArray:
        # The window tilts the copies at its edges, and a chain that could not leave one would be biased.
        return self.from_base(self.to_base(point[None])[0])[0]

    def prior_density(self) -> Density:
        return self._unrolled(self._base_prior_density())

    def to_base(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        return self.density.to_inner(np.ascontiguousarray(points))

    def from_base(self, points: FloatArray, rng: np.random.Generator | None = None) -> FloatArray:
        points, lowest = points.copy(), self.centres - math.pi
        if rng is not None:
            shape = len(points), len(self.places)
            lowest = (
                lowest
                + rng.logistic(0, self.softness, shape)
                + _TURN * (rng.integers(self.n_turns, size=shape) - self.n_turns // 2)
            )
        points[:, self.places] = lowest + (_TURN * expit(points[:, self.places]) - lowest) % _TURN
        return points
