"""Comparing a user's gradient with finite differences."""

from collections.abc import Sequence

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.models.density import Density

_MAX_COORDINATES = 100
_RELATIVE_STEPS = (1e-4, 1e-6, 1e-2, 1e-9)


def gradient_problems(density: Density, points: FloatArray, names: Sequence[str]) -> list[str]:
    """Check up to 100 evenly spaced coordinates at each point, and report the first that is wrong."""
    coordinates = np.unique(np.linspace(0, density.dim - 1, _MAX_COORDINATES).round().astype(int))
    for point in points:
        value, gradient = density.evaluate(point)
        for j in coordinates:
            if (estimate := _contradiction(density, point, value, gradient[j], j)) is not None:
                return [
                    f"The gradient disagrees with finite differences in {names[j]!r}: {gradient[j]:.6g} against "
                    f"{estimate:.6g}, on the unconstrained scale. Sampling will be slow or stuck until it is fixed."
                ]
    return []


def _contradiction(density: Density, point: FloatArray, value: float, slope: float, j: int) -> float | None:
    """The sharpest numerical slope, if no step agrees with the given one.

    The two one-sided differences bracket the truth, so a kink or a coarse step widens the tolerance.
    """
    sharpest, least_error = None, np.inf
    for relative_step in _RELATIVE_STEPS:
        step = np.zeros_like(point)
        step[j] = relative_step * max(abs(point[j]), 1)
        ahead, behind = density.evaluate(point + step)[0] - value, value - density.evaluate(point - step)[0]
        if not np.isfinite([ahead, behind]).all():
            continue
        estimate = (ahead + behind) / (2 * step[j])
        error = (abs(ahead - behind) + 1e-14 * abs(value)) / step[j]
        if abs(estimate - slope) <= 1e-3 * abs(slope) + 1e-9:
            return None
        if error < least_error and (ahead != 0 or behind != 0 or sharpest is None):
            sharpest, least_error = estimate, error
    return sharpest if sharpest is not None and abs(sharpest - slope) > 10 * least_error else None
