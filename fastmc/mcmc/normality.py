"""Whether a posterior is close to the normal that a metric stands for."""

import zlib

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.importance.evaluation import Evaluator
from fastmc._core.models.density import Density
from fastmc.geometry.peaks import WILD_POINT_ERRORS
from fastmc.mcmc.metric import Metric, centred, sum_squares, to_model, to_whitened

_N_SEARCHES, _SPREAD = 16, 3  # a draw this wide is beyond 4 sds in any one direction about one time in five
_RADIUS, _LEAST_FALL = 5, 8  # a normal falls by 12.5 there. A default run of full trajectories climbs about 8


def misfits(metric: Metric, points: FloatArray, gradients: FloatArray) -> FloatArray:
    """For each coordinate, the share of the variance that the gradients leave unexplained. A normal leaves none."""
    x = centred(points)
    gaps = x + to_model(metric, to_whitened(metric, centred(gradients)))
    with np.errstate(all="ignore"):
        return sum_squares(gaps) / sum_squares(x)


def has_light_tails(density: Density, metric: Metric, points: FloatArray, gradients: FloatArray) -> bool:
    """Short trajectories seldom find a rare heavy tail, so this looks for one, by climbs on a sphere far out."""
    centre = points.mean(axis=0) + to_model(metric, to_whitened(metric, gradients.mean(axis=0)))
    z = _SPREAD * np.random.default_rng(zlib.crc32(centre)).standard_normal((_N_SEARCHES, len(centre)))
    values, slopes = np.empty(len(z)), np.zeros_like(z)
    try:
        with np.errstate(all="ignore"):
            ceiling = density.evaluate(centre)[0] - _LEAST_FALL
            for is_on_sphere in (False, True, True):
                Evaluator(density, centre + to_model(metric, z), values, slopes).finish()
                if is_on_sphere and (values > ceiling).any():
                    return False
                # Outwards, wherever the pull is weaker than a normal's.
                z = 1.001 * z + np.nan_to_num(to_whitened(metric, slopes), posinf=0, neginf=0)
                z = np.nan_to_num(_RADIUS * z / np.linalg.norm(z, axis=1, keepdims=True))
    except WILD_POINT_ERRORS:
        return False
    return True
