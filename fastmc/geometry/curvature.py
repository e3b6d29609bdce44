"""The normal that fits a density around a peak, if one does."""

from contextlib import suppress

import numpy as np

from fastmc._core.geometry.climb import Peak
from fastmc._core.importance.evaluation import slopes_at
from fastmc._core.models.density import Density
from fastmc.geometry.normal import MultiNormal
from fastmc.geometry.peaks import WILD_POINT_ERRORS

_MAX_DIM, _MAX_AXES, _MAX_NEWTON_STEPS = 256, 200, 3


def normal_around(density: Density, peak: Peak) -> MultiNormal | None:
    """From the curvature near this peak, if the density is nearly normal there."""
    if density.dim > _MAX_DIM:
        return None
    mean, factor = peak.point, np.diag(peak.scale)
    with suppress(*WILD_POINT_ERRORS), np.errstate(all="ignore"):
        for _ in range(_MAX_NEWTON_STEPS):
            ahead, behind = (slopes_at(density, mean + side * factor.T)[1] @ factor for side in (1, -1))
            whitener = np.linalg.inv(np.linalg.cholesky((behind - ahead + (behind - ahead).T) / 4)).T
            step, factor = (ahead + behind).mean(axis=0) / 2 @ whitener, factor @ whitener
            mean = mean + factor @ step
            if step @ step < density.dim:
                return normal if is_nearly_normal(density, normal := MultiNormal(mean, factor)) else None
    return None


def is_nearly_normal(density: Density, normal: MultiNormal) -> bool:
    """Whether the log density falls by about 4.5, as this normal's does, at 3 sds along each whitened axis."""
    top, dim = density.evaluate(normal.mean)[0], density.dim
    for j in np.linspace(0, dim - 1, min(dim, _MAX_AXES)).round().astype(int):
        axis = 3 * (normal.factor[:, j] if normal.factor.ndim == 2 else normal.factor * (np.arange(dim) == j))
        if not all(2.25 < top - density.evaluate(normal.mean + side)[0] < 9 for side in (axis, -axis)):
            return False
    return True
