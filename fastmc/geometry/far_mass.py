"""Mass that lies far outside a set of draws."""

import math
import statistics
from contextlib import suppress

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.importance.evaluation import values_at
from fastmc._core.models.density import Density
from fastmc.geometry.peaks import WILD_POINT_ERRORS, rounding_error

MUCH_MASS = 0.02  # a share that a healthy run would not have missed
_SPREADS = np.geomspace(3, 50, 32)  # of the wide normals, in the draws' sds
_REPEATS = 1, 32  # draws from each: to suspect mass, and to confirm it, since one may land on a thin ridge by luck
_DOUBT = 3  # the factor by which so few of them may overstate a mass
_MOST_WEIGHED, _FEWEST_DRAWS, _JUDGED = 50, 2000, 1000


def mass_beyond(density: Density, draws: FloatArray) -> float:
    """Roughly the far mass that these draws lack, by importance sampling from wide normals. 0 if that cannot tell."""
    rows, dim = draws.reshape(-1, density.dim), density.dim
    if dim > _MOST_WEIGHED or len(rows) < _FEWEST_DRAWS:
        return 0.0
    with suppress(*WILD_POINT_ERRORS), np.errstate(all="ignore"):
        rows = rows[:: len(rows) // _JUDGED]
        centre, factor, seen = _fit_to_bulk(rows)
        some = slice(None, None, len(rows) // 8)
        inner = statistics.median(values_at(density, rows[some]) + seen[some] / 2)
        edge = 2 * (math.sqrt(dim) + 1.3) ** 2  # twice a normal's 98% point
        for repeats in _REPEATS:
            spreads = np.tile(_SPREADS, repeats)[:, None]
            z = np.random.default_rng(0).standard_normal((len(spreads), dim)) * spreads
            is_far = (squares := np.vecdot(z, z)) > edge
            values = values_at(density, far := centre + z[is_far] @ factor.T)
            proposal = np.logaddexp.reduce(-squares[is_far, None] / (2 * _SPREADS**2) - dim * np.log(_SPREADS), axis=1)
            masses = np.exp(values - inner - proposal)
            masses[[k for k in np.flatnonzero(masses > 1) if rounding_error(density, far[k])]] = 0
            if (lacking := np.nansum(masses) / repeats - _DOUBT * np.mean(seen > edge)) < MUCH_MASS:
                break
        return float(lacking)
    return 0.0


def _fit_to_bulk(rows: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The mean and factor of a normal that a few far draws do not widen, and each draw's squared distance in it."""
    near = rows
    for _ in range(2):
        offsets = near - (centre := near.sum(axis=0) / len(near))
        factor = np.linalg.cholesky(offsets.T @ offsets)
        whitened = (rows - centre) @ np.linalg.inv(factor).T
        ranked = np.sort(squares := np.einsum("ij,ij->i", whitened, whitened))
        near = rows[squares <= ranked[-len(rows) // 10]]
    unit = ranked[len(rows) // 2] / (len(centre) - 0.6)  # over a normal's median
    return centre, factor * math.sqrt(unit), squares / unit
