"""Mass that lies far outside a set of draws."""

import math
import statistics
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.importance.evaluation import values_at
from fastmc._core.models.density import Density
from fastmc.geometry.peaks import WILD_POINT_ERRORS, rounding_error

MUCH_MASS = 0.02  # a share that a healthy run would not have missed
_SPREADS = np.geomspace(3, 50, 32)  # of the wide normals, in the draws' sds
_FAR, _RUNGS = 30, np.geomspace(10, 1000, 5)  # in sds: where a shelf is sought, and the widths tried for it
_AROUND = np.geomspace(0.5, 2, 16)  # times a shelf's width
_REPEATS = 1, 32  # draws from each: to suspect mass, and to confirm it, since one may land on a thin ridge by luck
_DOUBT = 3  # the factor by which so few of them may overstate a mass
_MOST_WEIGHED, _FEWEST_DRAWS, _JUDGED = 50, 2000, 1000


class _Bulk(NamedTuple):
    """A normal fitted to most of the draws."""

    centre: FloatArray
    factor: FloatArray
    top: float  # the log density that the draws imply at its centre
    edge: float  # the squared distance beyond which a point is far


def mass_beyond(density: Density, draws: FloatArray) -> float:
    """Roughly the far mass that these draws lack, by importance sampling from wide normals. 0 if that cannot tell."""
    rows, dim, lacking = draws.reshape(-1, density.dim), density.dim, list[float]()
    if dim > _MOST_WEIGHED or len(rows) < _FEWEST_DRAWS:
        return 0.0
    with suppress(*WILD_POINT_ERRORS), np.errstate(all="ignore"):
        rows = rows[:: len(rows) // _JUDGED]
        centre, factor, seen = _fit_to_bulk(rows)
        some = slice(None, None, len(rows) // 8)
        top = statistics.median(values_at(density, rows[some]) + seen[some] / 2)
        bulk = _Bulk(centre, factor, top, 2 * (math.sqrt(dim) + 1.3) ** 2)  # twice a normal's 98% point
        accounted_for = _DOUBT * np.mean(seen > bulk.edge)
        for own_factor, spreads in _wide_normals(density, bulk):
            for repeats in _REPEATS:
                excess = _far_mass(density, bulk, own_factor, spreads, repeats) - accounted_for
                if excess < MUCH_MASS:
                    break
            lacking.append(float(excess))
    return max(lacking, default=0.0)


def _wide_normals(density: Density, bulk: _Bulk) -> Iterator[tuple[FloatArray, FloatArray]]:
    """Mixtures, each as a factor and a row for each component that stretches the factor's columns.

    The first is wide in every direction. The second is wide only on the axes where the density has a shelf.
    """
    yield bulk.factor, np.outer(_SPREADS, np.ones(density.dim))
    axes = np.diag(np.linalg.norm(bulk.factor, axis=1))
    ends = values_at(density, bulk.centre + _FAR * np.vstack([axes, -axes])).reshape(2, -1)
    if (is_shelf := bulk.top - ends.min(axis=0) < _FAR**2 / 8).any():
        along = values_at(density, bulk.centre + np.vstack([rung * axes[is_shelf] for rung in _RUNGS]))
        masses = np.nan_to_num(along, nan=-np.inf).reshape(len(_RUNGS), -1) + np.log(_RUNGS)[:, None]
        spreads = np.ones((len(_AROUND), density.dim))
        spreads[:, is_shelf] = np.outer(_AROUND, _RUNGS[masses.argmax(axis=0)])
        yield np.linalg.cholesky(np.where(is_shelf | is_shelf[:, None], axes**2, bulk.factor @ bulk.factor.T)), spreads


def _far_mass(density: Density, bulk: _Bulk, factor: FloatArray, spreads: FloatArray, repeats: int) -> float:
    """Over the bulk's, from `repeats` draws of each component."""
    z = (np.random.default_rng(0).standard_normal((repeats, *spreads.shape)) * spreads).reshape(-1, density.dim)
    relative = np.linalg.solve(bulk.factor, factor)
    z = z[np.square(z @ relative.T).sum(axis=1) > bulk.edge]
    log_volumes = np.log(spreads * relative.diagonal()).sum(axis=1)
    proposal = np.logaddexp.reduce(-(z**2) @ spreads.T**-2 / 2 - log_volumes, axis=1)
    masses = np.exp(values_at(density, far := bulk.centre + z @ factor.T) - bulk.top - proposal)
    masses[[k for k in np.flatnonzero(masses > 1) if rounding_error(density, far[k])]] = 0
    return np.nansum(masses) / repeats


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
