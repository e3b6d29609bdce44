"""Whether a posterior is close to the normal that a metric stands for."""

import zlib

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.importance.evaluation import slopes_at
from fastmc._core.models.density import Density
from fastmc.geometry.peaks import WILD_POINT_ERRORS
from fastmc.mcmc.metric import Metric, centred, sum_squares, to_model, to_whitened

_SPREADS = np.geomspace(3, 30, 16)  # of the draws that climbs start from
_FAR, _LEAST_MASS = 4, -6  # sds beyond a typical draw; the log of a share of the mass that matters
_LEAST_FALL = 8  # about as far down as a default run of full trajectories gets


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
                values, slopes = slopes_at(density, centre + to_model(metric, z))
                if (values - top > limit).any():
                    return False
                # Outwards, wherever the pull is weaker than a normal's.
                z = 1.001 * z + np.where(np.abs(pull := to_whitened(metric, slopes)) < 1e150, pull, 0)
                z *= radius / np.sqrt(sum_squares(z.T))[:, None]
    except WILD_POINT_ERRORS:
        return False
    return True
