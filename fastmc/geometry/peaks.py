"""The places where a density has its mass, as far as a few climbs can tell."""

import math
import statistics
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.geometry.climb import Peak, climb
from fastmc._core.models.density import Density

MAX_STEPS = 100
NOTABLE = 4.0  # a mode's log mass below the best's
WILD_POINT_ERRORS = (ArithmeticError, AssertionError, ValueError, RuntimeError, np.linalg.LinAlgError)
_VALLEY = 5.0  # the fall in log density that parts two modes
_SHARES = (0.5, 0.25, 0.75)
_SPREADS = np.geomspace(3, 50, 32)  # of the wide normals, in the draws' sds
_DOUBT = 3  # the factor by which so few of them may overstate a mass
_MOST_WEIGHED, _FEWEST_DRAWS, _JUDGED = 50, 2000, 1000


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


def mass_beyond(density: Density, draws: FloatArray) -> float:
    """Roughly the far mass that these draws lack, by importance sampling from wide normals. 0 if that cannot tell."""
    rows, dim = draws.reshape(-1, density.dim), density.dim
    if dim > _MOST_WEIGHED or len(rows) < _FEWEST_DRAWS:
        return 0.0
    with suppress(*WILD_POINT_ERRORS), np.errstate(all="ignore"):
        rows = rows[:: len(rows) // _JUDGED]
        offsets = rows - (centre := rows.sum(axis=0) / len(rows))
        factor = np.linalg.cholesky(offsets.T @ offsets / len(rows))
        whitened = offsets @ np.linalg.inv(factor).T
        seen = np.einsum("ij,ij->i", whitened, whitened)
        z = np.random.default_rng(0).standard_normal((len(_SPREADS), dim)) * _SPREADS[:, None]
        some, squares = slice(None, None, len(rows) // 8), np.vecdot(z, z)
        inner = statistics.median([density.evaluate(row)[0] for row in rows[some]] + seen[some] / 2)
        is_far = squares > (edge := 2 * np.sort(seen)[-len(seen) // 50])
        values = np.array([density.evaluate(point)[0] for point in centre + z[is_far] @ factor.T])
        proposal = np.logaddexp.reduce(-squares[is_far, None] / (2 * _SPREADS**2) - dim * np.log(_SPREADS), axis=1)
        return float(np.nansum(np.exp(values - inner - proposal)) - _DOUBT * np.mean(seen > edge))
    return 0.0


def are_parted(density: Density, a: FloatArray, b: FloatArray) -> bool:
    """Whether a deep valley lies on the line between two points."""
    with np.errstate(all="ignore"):
        floor = min(density.evaluate(a)[0], density.evaluate(b)[0]) - _VALLEY
        return any(not density.evaluate(a + share * (b - a))[0] > floor for share in _SHARES)
