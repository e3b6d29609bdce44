"""Comparing a user's gradient with finite differences."""

import itertools
from collections.abc import Sequence

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.models.density import Density

_MAX_COORDINATES = 100
_RELATIVE_STEPS = (1e-5, 1e-3, 1e-7, 1e-2, 1e-9)


def gradient_problems(density: Density, points: FloatArray, names: Sequence[str]) -> list[str]:
    """Check up to 100 evenly spaced coordinates at and beside a point, and report the first that is wrong."""
    coordinates = np.unique(np.linspace(0, density.dim - 1, _MAX_COORDINATES).round().astype(int))
    # At a mode, a common start, even a gradient of the wrong sign is right.
    for point in (points[0], points[-1] + 1e-3 * np.maximum(np.abs(points[-1]), 1) * np.cos(np.arange(density.dim))):
        value, gradient = density.evaluate(point)
        if not np.isfinite(value):
            continue
        for j in coordinates:
            if (estimate := _contradiction(density, point, value, gradient[j], j)) is not None:
                return [
                    f"The gradient disagrees with finite differences in {names[j]!r}: {gradient[j]:.6g} against "
                    f"{estimate:.6g}, on the unconstrained scale. Sampling will be slow or stuck until it is fixed."
                ]
    return []


@np.errstate(over="ignore", invalid="ignore")
def _contradiction(density: Density, point: FloatArray, value: float, slope: float, j: int) -> float | None:
    """A numerical slope that two steps agree on, if no step agrees with the given one.

    Rounding, as in a float32 model, and kinks spoil single steps, but not two in the same way.
    """
    estimates, is_flat = [], True
    is_float32 = abs(value) < 1e38 and float(np.float32(value)) == value
    rounding = abs(value) * (1e-7 if is_float32 else 2e-16)
    for relative_step in _RELATIVE_STEPS:
        step = np.zeros_like(point)
        step[j] = relative_step * max(abs(point[j]), 1)
        ahead, behind = density.evaluate(point + step)[0] - value, value - density.evaluate(point - step)[0]
        if ahead == behind == 0:
            continue
        is_flat, estimate = False, (ahead + behind) / (2 * step[j])
        if abs(estimate - slope) <= 1e-3 * abs(slope) + 1e-9:
            return None
        # The one-sided slopes bracket the truth, so their gap must be small beside the disagreement.
        if 10 * (abs(ahead - behind) + rounding) / step[j] < abs(estimate - slope) < np.inf:
            estimates.append(estimate)
    if is_flat:
        return 0.0 if abs(slope) * max(_RELATIVE_STEPS) > 1e-6 * abs(value) + 1e-9 else None
    for first, second in itertools.combinations(estimates, 2):
        if 20 * abs(first - second) < abs(first - slope):
            return first
    return None
