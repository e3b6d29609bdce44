"""The places where a density has its mass, as far as a few climbs can tell."""

import math
from collections.abc import Sequence

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.geometry.climb import Peak, climb
from fastmc._core.models.density import Density

MAX_STEPS = 100
NOTABLE = 4.0  # a mode's log mass below the best's
WILD_POINT_ERRORS = (ArithmeticError, AssertionError, ValueError, RuntimeError, np.linalg.LinAlgError)
_VALLEY = 5.0  # the fall in log density that parts two modes
_SHARES = (0.5, 0.25, 0.75)


def climb_from(density: Density, starts: Sequence[FloatArray], scale: FloatArray) -> list[Peak]:
    """A peak for each start, unless the user's function fails on the way, as it may at points no chain would reach."""
    peaks = []
    for start in starts:
        try:
            with np.errstate(all="ignore"):
                peaks.append(climb(density, start, scale, MAX_STEPS))
        except WILD_POINT_ERRORS:
            continue
    return [peak for peak in peaks if peak.log_mass > -math.inf]


def holding_mass(peaks: Sequence[Peak], most: int, noise: float = 0) -> list[Peak]:
    """The best, and then of those that are not negligible beside it, whichever is farthest from the ones chosen."""
    best = max(peaks, key=lambda peak: peak.log_mass)
    doubt = noise + 8 + 2 * math.sqrt(len(best.point))  # a mass is a noisy bound, which correlations loosen
    kept = [peak for peak in peaks if peak.log_mass > best.log_mass - doubt]
    points, chosen, gaps = np.array([peak.point for peak in kept]), [best], np.full(len(kept), np.inf)
    while len(chosen) < min(most, len(kept)):
        gaps = np.minimum(gaps, np.abs((points - chosen[-1].point) / best.scale).max(axis=1))
        chosen.append(kept[int(np.argmax(gaps))])
    return chosen


def are_parted(density: Density, a: FloatArray, b: FloatArray) -> bool:
    """Whether a deep valley lies on the line between two points."""
    with np.errstate(all="ignore"):
        floor = min(density.evaluate(a)[0], density.evaluate(b)[0]) - _VALLEY
        return any(not density.evaluate(a + share * (b - a))[0] > floor for share in _SHARES)
