"""The places where a density has its mass, as far as a few climbs can tell."""

import math
import zlib
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.geometry.climb import Peak, climb
from fastmc._core.importance.evaluation import slopes_at, values_at
from fastmc._core.models.density import Density

MAX_STEPS = 100
NOTABLE = 4.0  # a mode's log mass below the best's
WILD_POINT_ERRORS = (ArithmeticError, AssertionError, ValueError, RuntimeError, np.linalg.LinAlgError)
_VALLEY = 5.0  # the fall in log density that parts two modes
_INWARDS = np.outer(1.2 ** -np.arange(16.0), 1 + 1e-14 * np.arange(5))  # each five differ in their last digits
_ORDINARY = 15  # the exponentials of smaller coordinates keep enough digits
_HOPELESS = 100  # an error in a log density that leaves nothing of it
_SHARES = (0.5, 0.25, 0.75)
_PROBED_VALUES, _MOVED, _MOST_STRAYS = 1024, 3, 3  # over the dimension; coordinates in a probe, on average; climbs
_NEAREST, _FARTHEST = 3, 40  # probes, in scales
_log_mass = attrgetter("log_mass")


def climb_from(
    density: Density, starts: Sequence[FloatArray], scale: FloatArray, known: Peak | None = None
) -> list[Peak]:
    """A peak for each start, unless the user's function fails on the way, as it may at points no chain would reach."""
    peaks = list[Peak]()
    for start in starts:
        try:
            with np.errstate(all="ignore"):
                peaks.append(climb(density, start, scale, MAX_STEPS, known=max(peaks, key=_log_mass, default=known)))
        except WILD_POINT_ERRORS:
            continue
    return _discounted(density, [peak for peak in peaks if peak.log_mass > -math.inf])


def _discounted(density: Density, peaks: Sequence[Peak]) -> list[Peak]:
    """A climb rises on rounding error too, as where huge log gammas cancel, and may end far above any real mode."""
    judged, result = list[tuple[FloatArray, float]](), []
    for point, scale, log_mass in peaks:
        error = next((error for other, error in judged if (np.abs(point - other) < _NEAREST * scale).all()), None)
        if error is None:
            judged.append((point, error := rounding_error(density, point)))
        if error < _HOPELESS:  # a climb picks the luckiest of many points
            result.append(Peak(point, scale, log_mass - _HOPELESS * error))
    return result


def rounding_error(density: Density, point: FloatArray) -> float:
    """The most that cancellation leaves in the log density, if that matters, from the origin out to this point.

    The point alone would not show it: further out, terms may cancel exactly, to a value that is smooth and wrong.
    """
    if np.abs(point).max() < _ORDINARY:
        return 0.0
    with suppress(*WILD_POINT_ERRORS), np.errstate(all="ignore"):
        values = values_at(density, np.outer(_INWARDS, point)).reshape(_INWARDS.shape)
        errors = np.abs(np.diff(values, 3)).max(axis=1) / 4  # which leaves nothing of a narrow peak's own fall
        return float(errors.max(initial=0, where=errors > 1 + 1e-6 * np.abs(values).max(axis=1)))
    return 0.0


def strays(density: Density, peak: Peak) -> list[FloatArray]:
    """The highest of many points around a peak at which the density rises away from it, as in another mode's basin.

    A narrow mode has a small basin. A probe costs one evaluation, where a climb costs dozens.
    """
    rng, shape = np.random.default_rng(zlib.crc32(peak.point.data)), (_PROBED_VALUES // density.dim, density.dim)
    z = rng.standard_normal(shape) * (rng.random(shape) < _MOVED / density.dim)
    z = z[z.any(axis=1)]
    offsets = z * peak.scale * (np.geomspace(_NEAREST, _FARTHEST, len(z)) / np.linalg.norm(z, axis=1))[:, None]
    with suppress(*WILD_POINT_ERRORS), np.errstate(all="ignore"):
        points = peak.point + offsets
        if density.has_gradient:
            values, gradients = slopes_at(density, points)
            rises = np.vecdot(gradients, offsets) > 0
        else:
            rises = values_at(density, points + 1e-3 * offsets) > (values := values_at(density, points))
        return list(points[rises][np.argsort(-values[rises])[:_MOST_STRAYS]])
    return []


def holding_mass(peaks: Sequence[Peak], most: int, noise: float = 0) -> list[Peak]:
    """The best, and then of those that are not negligible beside it, whichever is farthest from the ones chosen."""
    best = max(peaks, key=_log_mass)
    doubt = noise + 8 + 2 * math.sqrt(len(best.point))  # a mass is a noisy bound, which correlations loosen
    kept = [peak for peak in peaks if peak.log_mass > best.log_mass - doubt]
    points, chosen, gaps = np.array([peak.point for peak in kept]), [best], np.full(len(kept), np.inf)
    while len(chosen) < min(most, len(kept)):
        gaps = np.minimum(gaps, np.abs((points - chosen[-1].point) / best.scale).max(axis=1))
        chosen.append(kept[int(np.argmax(gaps))])
    return chosen


def are_parted(density: Density, a: FloatArray, b: FloatArray) -> bool:
    """Whether a deep valley lies on the line between two points."""
    if a is b:  # as it is for most climbs, which end at a known peak
        return False
    with np.errstate(all="ignore"):
        floor = min(density.evaluate(a)[0], density.evaluate(b)[0]) - _VALLEY
        return any(not density.evaluate(a + share * (b - a))[0] > floor for share in _SHARES)
