"""Checks and small operations on arrays of weighted points."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmc._common.arrays import as_floats, check_finite
from fastmc._common.labels import column_names, label_places
from fastmc._common.types import FloatArray

MAX_DIM = 10_000


def as_points(name: str, values: Any, dim: int | None = None, names: Any = None) -> FloatArray:
    """A finite array of shape (m, dim). A 1-D array is m points of one dimension."""
    array = as_floats(name, values)
    if array.ndim not in (1, 2) or array.size == 0:
        raise ValueError(f"{name} must have shape (points,) or (points, dim) and not be empty, but has {array.shape}.")
    points = check_finite(name, array, names or column_names(values)).reshape(len(array), -1)
    if dim is not None and points.shape[1] != dim:
        raise ValueError(f"{name} has shape {array.shape}, but must have {dim} columns, one for each axis.")
    if points.shape[1] > MAX_DIM:
        raise ValueError(f"{name} has {points.shape[1]:,} columns, and the limit is {MAX_DIM:,}.")
    return np.ascontiguousarray(points)


def align_columns(points: FloatArray, names: Sequence[str] | None, wanted: Sequence[str] | None) -> FloatArray:
    """The columns, called `names`, in the wanted order. Lists with no name in common say nothing."""
    if not names or not wanted or set(names).isdisjoint(wanted):
        return points
    places = label_places("One set of points", names, wanted, "the other", trusts_counts=True)
    return points if places is None else points[:, places]


def normalise(name: str, weights: FloatArray) -> FloatArray:
    """Weights that sum to one, whatever their scale."""
    scaled = weights / (np.abs(weights).max() or 1)
    if not scaled.sum() > 1e-12:
        raise ValueError(f"{name} must have a positive sum, not {sum(weights.tolist()):g}.")
    return scaled / scaled.sum()


def distinct_rows(points: FloatArray) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each distinct point, and for every row the place of its point among those."""
    rows = np.ascontiguousarray(points + 0.0)  # adding zero turns -0.0 into 0.0
    keys = rows.view(np.dtype((np.void, rows.itemsize * rows.shape[1]))).ravel()
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first, inverse


def spread(points: FloatArray, weights: FloatArray, constant: float = 1.0) -> FloatArray:
    """The weighted sd of each column, without overflow; `constant` where that is zero."""
    shares, sds = np.abs(weights) / np.abs(weights).sum(), np.full(points.shape[1], float(constant))
    for axis, column in enumerate(points.T):
        offsets = column / 2 - column[np.argmax(shares)] / 2
        if unit := np.abs(offsets).max():
            offsets /= unit
            sds[axis] = 2 * (unit * np.sqrt(shares @ (offsets - shares @ offsets) ** 2)) or constant
    return sds


def stratified_rows(weights: FloatArray, offsets: FloatArray) -> np.ndarray:
    """One row from each of offsets.shape[-1] equal slices of the total weight; offsets in [0, 1) say where.

    Unlike systematic resampling, independent offsets cannot fall into step with a pattern in the rows.
    """
    cumulative, count = np.cumsum(weights), offsets.shape[-1]
    places = np.minimum((np.arange(count) + offsets) * (cumulative[-1] / count), np.nextafter(cumulative[-1], 0))
    return np.searchsorted(cumulative, places, side="right")
