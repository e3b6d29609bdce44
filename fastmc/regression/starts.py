"""The fits within groups and between them, where a traced regression has a mode at each."""

from contextlib import suppress

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.geometry.climb import Peak
from fastmc._core.models.callbacks import PythonDensity
from fastmc.geometry.lbfgs import climb_to_mode
from fastmc.geometry.newton import ModeNotFoundError
from fastmc.geometry.normal import MultiNormal
from fastmc.geometry.peaks import are_parted, climb_from
from fastmc.linear.modes import Mode, extreme_sds, holding_mass
from fastmc.models.base import Guess
from fastmc.models.centring import Recentred

_HELD = 0.01  # how far a log sd may stray while the rest settle
_MOST_MEASURED = 500  # parameters, for a dense Hessian


class _Guided(Recentred):
    def __init__(self, chart: Recentred, near: MultiNormal) -> None:
        super().__init__(chart.base, chart.observed)
        self.peak, self.near = chart.peak, near

    def guess(self, threads: int) -> Guess:
        return Guess(self.near.mean, self.near.factor, False)


def find_modes(chart: Recentred, places: list[int], units: FloatArray, reaches: FloatArray) -> list[Mode]:
    """Those that hold mass, if valleys part several. Ordinary climbs find the one with large log sds only by luck."""

    def climb_with(log_sds: FloatArray) -> list[Peak]:
        def held(point: FloatArray) -> tuple[float, FloatArray]:
            (value, gradient), strain = chart.density.evaluate(point), (point[places] - log_sds) / _HELD
            gradient[places] -= strain / _HELD
            return value - strain @ strain / 2, gradient

        start, ones = np.zeros(chart.dim), np.ones(chart.dim)
        start[places] = log_sds
        settled = climb_from(PythonDensity(held, True, chart.dim), [start], ones)
        return climb_from(chart.density, [peak.point for peak in settled], ones)

    peaks: list[Peak] = []
    for peak in (peak for times in extreme_sds(reaches) for peak in climb_with(np.log(units * times))):
        if all(are_parted(chart.density, peak.point, other.point) for other in peaks):
            peaks.append(peak)
    if len(peaks) < 2:
        return []
    found = [(MultiNormal(peak.point, peak.scale), peak.log_mass) for peak in peaks]
    if chart.dim <= _MOST_MEASURED:  # a climb's own estimate of mass is low by as much as it ignores of correlations
        with suppress(ModeNotFoundError):
            expansions = [climb_to_mode(chart.density, peak.point, 0.01, chart.names) for peak in peaks]
            found = [(each.whitening, each.value - each.whitening.log_peak) for each in expansions]
    return holding_mass((Mode(_Guided(chart, normal), normal, log_mass) for normal, log_mass in found), slice(None))
