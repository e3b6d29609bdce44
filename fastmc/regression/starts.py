"""A start at the fit within groups, where that differs from the fit between them and holds the mass."""

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.geometry.climb import Peak
from fastmc._core.models.callbacks import PythonDensity
from fastmc.geometry.peaks import NOTABLE, are_parted, climb_from
from fastmc.models.base import Guess
from fastmc.models.centring import Recentred

_HELD = 0.01  # how far a log sd may stray while the rest settle


class _Guided(Recentred):
    def __init__(self, chart: Recentred, best: Peak) -> None:
        super().__init__(chart.base, chart.observed)
        self.peak, self.best = chart.peak, best

    def guess(self, threads: int) -> Guess:
        return Guess(self.best.point, self.best.scale, False)


def with_heavier_start(chart: Recentred, places: list[int], small: FloatArray, large: FloatArray) -> Recentred:
    """The log sds are at these places. Climbs from ordinary starts find the mode with large ones only by luck."""

    def climb_with(log_sds: FloatArray) -> list[Peak]:
        def held(point: FloatArray) -> tuple[float, FloatArray]:
            (value, gradient), strain = chart.density.evaluate(point), (point[places] - log_sds) / _HELD
            gradient[places] -= strain / _HELD
            return value - strain @ strain / 2, gradient

        start, ones = np.zeros(chart.dim), np.ones(chart.dim)
        start[places] = log_sds
        settled = climb_from(PythonDensity(held, True, chart.dim), [start], ones)
        return climb_from(chart.density, [peak.point for peak in settled], ones)

    for near, far in zip(climb_with(small), climb_with(large), strict=False):
        if far.log_mass > near.log_mass + NOTABLE and are_parted(chart.density, near.point, far.point):
            return _Guided(chart, far)
    return chart
