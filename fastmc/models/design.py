"""A GLM's predictors: read in place, standardised on the fly, and merged where rows repeat."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmc._common.arrays import as_floats, check_finite, column_names
from fastmc._common.threads import map_blocks
from fastmc._common.types import FloatArray
from fastmc._core.models.rows import Rows, hash_rows
from fastmc.models.families import Response

MAX_COLUMNS = 5000
_MERGE_BELOW = 0.6  # a weighted row costs about half as much again as an unweighted one


@dataclass(frozen=True)
class Design:
    """Column j enters the model as (X[:, j] - centre[j]) / scale[j]. X is the caller's own array."""

    X: FloatArray
    intercept: bool
    centre: FloatArray
    scale: FloatArray  # each column's spread: the gap if it has two values, else its sd, or 1 if that is 0

    @property
    def n_coefficients(self) -> int:
        return self.X.shape[1] + self.intercept

    @property
    def block_rows(self) -> int:
        """Rows in one block of a pass: some milliseconds of work, Hessian included."""
        p = self.n_coefficients
        return 256 * int(np.clip(400_000 // p**2, 2, 256))

    def rows(self, response: Response) -> Rows:
        return Rows(
            response.kind,
            self.intercept,
            self.X,
            response.y,
            response.weights,
            response.offset,
            self.centre,
            self.scale,
        )

    def standardised(self, rows: slice | np.ndarray) -> FloatArray:
        """These rows as the model sees them, in C order, with a column of ones for any intercept."""
        chosen = self.X[rows]
        block = np.ones((len(chosen), self.n_coefficients))
        block[:, self.intercept :] = (chosen - self.centre) / self.scale
        return block

    def row_hashes(self, start: int, stop: int) -> np.ndarray:
        hashes = np.zeros(stop - start, np.uint64)
        hash_rows(self.X[start:stop], hashes)
        return hashes

    def checksum(self) -> int:
        def block_sum(start: int, stop: int) -> int:
            return int(self.row_hashes(start, stop) @ np.arange(2 * start + 1, 2 * stop, 2, dtype=np.uint64))

        return sum(map_blocks(block_sum, len(self.X), self.block_rows, 1))


def read_predictors(table: Any, names: Any) -> tuple[FloatArray, list[str]]:
    """A matrix and its column names. A 1-D array is one column."""
    X = as_floats("X", table)
    X = X[:, None] if X.ndim == 1 else X
    if X.ndim != 2:
        raise ValueError(f"X must have shape (rows, columns), not {X.shape}.")
    if len(X) == 0:
        raise ValueError("X has no rows.")
    if X.shape[1] > MAX_COLUMNS:
        raise ValueError(f"X has {X.shape[1]:,} columns, and a GLM takes at most {MAX_COLUMNS:,}.")
    if names is None:
        return X, column_names(table) or [f"x{j}" for j in range(X.shape[1])]
    if isinstance(names, str) or not hasattr(names, "__len__"):
        raise TypeError(f"names must be a list with one name for each column of X, not {names!r}.")
    if len(names) != X.shape[1]:
        raise ValueError(f"names has {len(names)} entries, but needs one for each of X's {X.shape[1]} columns.")
    return X, [str(name) for name in names]


def make_design(X: FloatArray, columns: list[str], intercept: bool, response: Response) -> Design:
    """Find each column's mean and spread in one pass, which also shows any value that is not finite."""
    # Measuring from a row of the data keeps the digits of a column far from zero.
    origin = X[0 if response.weights is None else np.argmax(response.weights)].copy()
    shifted = Design(X, intercept, origin, np.ones(X.shape[1]))
    blocks = np.array(list(map_blocks(shifted.rows(response).moments, len(X), shifted.block_rows, 1)))
    with np.errstate(all="ignore"):
        mean, mean_square = blocks[:, :, :2].sum(axis=0).T / response.total_weight
        least, greatest = blocks[:, :, 2].min(axis=0), blocks[:, :, 3].max(axis=0)
        spread = np.where(least == greatest, np.abs(least), np.sqrt(mean_square - mean**2))
    spread[least > greatest] = 1.0  # a constant column
    if not (usable := np.isfinite(mean) & (spread > 1e-140) & (spread < 1e140)).all():
        check_finite("X", X, columns)
        raise ValueError(f"Column {columns[np.argmin(usable)]!r} of X is too large or small to square. Rescale it.")
    return Design(X, intercept, origin + mean if intercept else np.zeros_like(mean), spread)


def merge_repeats(design: Design, response: Response) -> tuple[Design, Response]:
    """Replace rows that share their predictors and offset by one row, if that saves enough.

    Every family's log likelihood is linear in y, apart from terms that `Response.dispersion` takes from
    the original rows, so the merged row has the total weight and the mean response.
    """
    X, offset = design.X, response.offset
    hashes = np.concatenate(list(map_blocks(design.row_hashes, len(X), design.block_rows, 1)))
    if offset is not None:
        hash_rows(offset[:, None], hashes)
    if 1 + np.count_nonzero(np.diff(np.sort(hashes))) > _MERGE_BELOW * len(X):
        return design, response
    _, first, group = np.unique(hashes, return_index=True, return_inverse=True)
    distinct = X[first]

    def matches(start: int, stop: int) -> bool:
        return np.array_equal(distinct[group[start:stop]], X[start:stop])

    same_offsets = offset is None or np.array_equal(offset[first][group], offset)
    if not (same_offsets and all(map_blocks(matches, len(X), design.block_rows, 1))):
        return design, response  # two different rows share a hash
    row_weights = np.ones(len(X)) if response.weights is None else response.weights
    weights, totals = np.bincount(group, row_weights), np.bincount(group, row_weights * response.y)
    y = np.divide(totals, weights, out=response.y[first], where=weights > 0)
    merged = replace(response, y=y, weights=weights, offset=None if offset is None else offset[first])
    return replace(design, X=distinct), merged
