"""Whether a posterior is close to the normal that a metric stands for."""

import zlib
from contextlib import suppress

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.geometry.climb import Peak
from fastmc._core.models.density import Density
from fastmc.geometry.normal import MultiNormal
from fastmc.geometry.peaks import WILD_POINT_ERRORS, evaluate_all
from fastmc.mcmc.metric import DENSE_LIMIT, Metric, centred, compact, sum_squares, to_model, to_whitened

_SPREADS = np.geomspace(3, 30, 16)  # of the draws that climbs start from
_FAR, _LEAST_MASS = 4, -6  # sds beyond a typical draw; the log of a share of the mass that matters
_LEAST_FALL = 8  # about as far down as a default run of full trajectories gets
_MAX_AXES, _MAX_NEWTON_STEPS = 200, 3


def metric_at(density: Density, peak: Peak) -> Metric | None:
    """From the curvature near this peak, if the density is nearly normal there. It saves most of the warm-up."""
    mean, factor = peak.point, np.diag(peak.scale)
    with suppress(*WILD_POINT_ERRORS), np.errstate(all="ignore"):
        for _ in range(_MAX_NEWTON_STEPS * (density.dim <= DENSE_LIMIT)):
            ahead, behind = (evaluate_all(density, mean + side * factor.T)[1] @ factor for side in (1, -1))
            whitener = np.linalg.inv(np.linalg.cholesky((behind - ahead + (behind - ahead).T) / 4)).T
            step, factor = (ahead + behind).mean(axis=0) / 2 @ whitener, factor @ whitener
            mean = mean + factor @ step
            if step @ step < density.dim:
                return compact(factor) if is_nearly_normal(density, MultiNormal(mean, factor)) else None
    return None


def is_nearly_normal(density: Density, normal: MultiNormal) -> bool:
    """Whether the log density falls by about 4.5, as this normal's does, at 3 sds along each whitened axis."""
    top, dim = density.evaluate(normal.mean)[0], density.dim
    for j in np.linspace(0, dim - 1, min(dim, _MAX_AXES)).round().astype(int):
        axis = 3 * (normal.factor[:, j] if normal.factor.ndim == 2 else normal.factor * (np.arange(dim) == j))
        if not all(2.25 < top - density.evaluate(normal.mean + side)[0] < 9 for side in (axis, -axis)):
            return False
    return True


def misfits(metric: Metric, points: FloatArray, gradients: FloatArray) -> FloatArray:
    """For each coordinate, the share of the variance that the gradients leave unexplained. A normal leaves none."""
    x = centred(points)
    gaps = x + to_model(metric, to_whitened(metric, centred(gradients)))
    with np.errstate(all="ignore"):
        return sum_squares(gaps) / sum_squares(x)


def falls_within(density: Density, metric: Metric, points: FloatArray, gradients: FloatArray, radius: float) -> bool:
    """Whether climbs on a whitened sphere find no heavy tail, which short trajectories would seldom enter.

    A wide component may hold mass at a density that is far lower, so the climbs' starts are also weighed for that.
    """
    centre = points.mean(axis=0) + to_model(metric, to_whitened(metric, gradients.mean(axis=0)))
    z = np.random.default_rng(zlib.crc32(centre)).standard_normal((len(_SPREADS), dim := len(centre)))
    is_far = _SPREADS * np.sqrt(squares := sum_squares(z.T)) > np.sqrt(dim) + _FAR
    limits, z = np.where(is_far, _LEAST_MASS - squares / 2 - dim * np.log(_SPREADS), np.inf), z * _SPREADS[:, None]
    try:
        with np.errstate(all="ignore"):
            top = density.evaluate(centre)[0]
            for limit in (limits, -_LEAST_FALL, -_LEAST_FALL):
                values, slopes = evaluate_all(density, centre + to_model(metric, z))
                if (values - top > limit).any():
                    return False
                # Outwards, wherever the pull is weaker than a normal's.
                z = 1.001 * z + np.where(np.abs(pull := to_whitened(metric, slopes)) < 1e150, pull, 0)
                z *= radius / np.sqrt(sum_squares(z.T))[:, None]
    except WILD_POINT_ERRORS:
        return False
    return True
