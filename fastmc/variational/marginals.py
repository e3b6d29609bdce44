"""The summary of parameters that each depend on one coordinate of a normal, as a bounded one does.

A skewed value has its variance far out, where draws seldom go. A grid along that coordinate reaches there.
"""

from contextlib import suppress

import numpy as np
from scipy.special import ndtri, softmax

from fastmc._common.types import FloatArray
from fastmc.diagnostics.chains import QUANTILES
from fastmc.geometry.normal import MultiNormal
from fastmc.geometry.peaks import WILD_POINT_ERRORS
from fastmc.models.space import Space

_GRID = np.linspace(-12, 12, 97)  # in sds
_PROBES = 48  # each has an even chance to show that a value depends on a second coordinate


def single_marginals(space: Space, normal: MultiNormal, n_free: int) -> tuple[np.ndarray, FloatArray]:
    """Which parameters rise or fall with a single coordinate; and for those a row each of means, sds and quantiles.

    Derived quantities are left out, since one may jump, or heed a second coordinate only far out.
    """
    with suppress(*WILD_POINT_ERRORS), np.errstate(all="ignore"):
        places = np.append(_GRID, ndtri(list(QUANTILES.values())))
        on_grid, quantiles = np.split(space.constrain(normal.mean + np.outer(places, normal.sd)), [len(_GRID)])
        mean = (weights := softmax(-(_GRID**2) / 2)) @ on_grid
        sd, slopes = np.sqrt(weights @ (on_grid - mean) ** 2), np.diff(on_grid, axis=0)
        slopes *= np.sign(slopes[len(slopes) // 2])
        is_steady = (slopes >= 0).all(axis=0) & (slopes[np.abs(_GRID[1:]) < 2] > 0).all(axis=0) & np.isfinite(sd)
        is_single = is_steady & _has_one_coordinate(space, normal) & (np.arange(len(sd)) < n_free)
        return np.flatnonzero(is_single), np.vstack([mean, sd, np.sort(quantiles, axis=0)])[:, is_single]
    return np.empty(0, int), np.empty((2 + len(QUANTILES), 0))


def _has_one_coordinate(space: Space, normal: MultiNormal) -> np.ndarray:
    """Such a value takes only two forms when every coordinate is at one of two places."""
    signs = np.sign(np.random.default_rng(0).random((_PROBES, len(normal.mean))) - 0.5)
    values = space.constrain(normal.mean + signs * normal.sd * np.linspace(0.7, 1.3, len(normal.mean)))
    return ((values == values.min(axis=0)) | (values == values.max(axis=0))).all(axis=0)
