"""A GLM's predictors: read in place, standardised on the fly, and merged where rows repeat."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmc._common.arrays import as_floats, check_finite
from fastmc._common.labels import column_names
from fastmc._common.threads import map_blocks
from fastmc._common.types import FloatArray
from fastmc._core.models.repeats import Repeats
from fastmc._core.models.rows import Rows, block_checksum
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
        return 256 * int(np.clip(400_000 // p**2, 2 if p < 3000 else 1, 256))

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

    def checksum(self) -> int:
        return checksum(self.X, self.block_rows)


def checksum(X: FloatArray, block_rows: int) -> int:
    factors = np.asarray(np.random.PCG64(0).random_raw(X.shape[1]))
    return sum(map_blocks(lambda start, stop: block_checksum(X[start:stop], start, factors), len(X), block_rows, 1))


def read_predictors(table: Any, names: Any) -> tuple[FloatArray, list[str]]:
    """A matrix and its column names. A 1-D array is one column."""
    X = as_floats("X", table)
    X = X[:, None] if X.ndim == 1 else X
    if X.ndim != 2:
        raise ValueError(f"X must have shape (rows, columns), not {X.shape}.")
    if len(X) == 0:
        raise ValueError("X has no rows.")
    return X, name_columns(X.shape[1], column_names(table), names)


def name_columns(count: int, own: list[str] | None, names: Any) -> list[str]:
    """The names that the user gave, or else the table's own."""
    if count > MAX_COLUMNS:
        raise ValueError(f"X has {count:,} columns, and a GLM takes at most {MAX_COLUMNS:,}.")
    if names is None:
        return own or [f"x{j}" for j in range(count)]
    if isinstance(names, str) or not hasattr(names, "__len__"):
        raise TypeError(f"names must be a list with one name for each column of X, not {names!r}.")
    if len(names) != count:
        raise ValueError(f"names has {len(names)} entries, but needs one for each of X's {count} columns.")
    return [str(name) for name in names]


def make_design(X: FloatArray, columns: list[str], intercept: bool, response: Response) -> Design:
    """Find each column's mean and spread in one pass, which also shows any value that is not finite."""
    shifted = Design(X, intercept, origin_row(X, response), np.ones(X.shape[1]))
    return standardise(shifted, column_moments(shifted, response)[None], response.total_weight, columns)


def origin_row(X: FloatArray, response: Response) -> FloatArray:
    """Measuring from a row of the data keeps the digits of a column far from zero."""
    return X[0 if response.weights is None else np.argmax(response.weights)].copy()


def column_moments(shifted: Design, response: Response) -> FloatArray:
    """`Rows.moments` of all the rows."""
    return _pooled(np.array(list(map_blocks(shifted.rows(response).moments, len(shifted.X), shifted.block_rows, 1))))


def _pooled(blocks: FloatArray) -> FloatArray:
    with np.errstate(all="ignore"):
        return np.column_stack([blocks[:, :, :2].sum(axis=0), blocks[:, :, 2].min(axis=0), blocks[:, :, 3].max(axis=0)])


def standardise(shifted: Design, blocks: FloatArray, total_weight: float, columns: list[str]) -> Design:
    """From the moments of blocks of rows, all measured from shifted.centre."""
    origin, (total, squares, least, greatest) = shifted.centre, _pooled(blocks).T
    with np.errstate(all="ignore"):
        mean = total / total_weight
        spread = np.where(least == greatest, np.abs(least), np.sqrt(squares / total_weight - mean**2))
    spread[least > greatest] = 1.0  # a constant column
    spread[spread < 4 * np.spacing(np.abs(origin))] = 1.0  # or one that varies only by rounding
    if not (usable := np.isfinite(mean) & (spread > 1e-140) & (np.maximum(spread, np.abs(origin)) < 1e140)).all():
        check_finite("X", shifted.X, columns)
        raise ValueError(f"Column {columns[np.argmin(usable)]!r} of X is too large or small to square. Rescale it.")
    return replace(shifted, centre=origin + mean if shifted.intercept else np.zeros_like(mean), scale=spread)


def scattered_rows(n_rows: int, count: int) -> np.ndarray:
    """Ascending row numbers that follow no pattern in the data, and are the same on every call."""
    return np.sort(np.random.default_rng(0).choice(n_rows, count, replace=False, shuffle=False))


def take_rows(design: Design, response: Response, rows: np.ndarray) -> tuple[Design, Response]:
    """A copy of some rows, standardised as before. The response's constant is dropped."""
    weights, offset = (None if values is None else values[rows] for values in (response.weights, response.offset))
    return replace(design, X=design.X[rows]), Response(response.family, response.y[rows], weights, offset, 0.0)


def join_rows(design: Design, parts: Sequence[tuple[FloatArray, Response]]) -> tuple[Design, Response]:
    """Several copies of rows as one, standardised as `design` is."""
    matrices, responses = zip(*parts, strict=True)
    return replace(design, X=np.concatenate(matrices)), Response.join(responses)


def merge_repeats(design: Design, response: Response, max_rows: int | None = None) -> tuple[Design, Response]:
    """Replace rows that share their predictors and offset by one row, if that saves enough and leaves `max_rows`.

    Every family's log likelihood is linear in y, apart from terms that `Response.dispersion` takes from
    the original rows, so the merged row has the total weight and the mean response.
    """
    n_rows = len(design.X)
    limit = min(int(_MERGE_BELOW * n_rows), n_rows if max_rows is None else max_rows)
    if limit == 0:
        return design, response
    if (count := int(20 * n_rows**0.5)) < n_rows // 4:
        # Rows worth merging would show 160 repeats or more in this sample, on average.
        sample = _find_repeats(*take_rows(design, response, scattered_rows(n_rows, count)), count)
        if sample and count - sample.count < 40:
            return design, response
    if not (repeats := _find_repeats(design, response, limit)):
        return design, response
    keys, (weights, totals, first_y) = repeats.keys[: repeats.count], repeats.totals[: repeats.count].T.copy()
    y = np.divide(totals, weights, out=first_y, where=weights > 0)
    merged = replace(response, y=y, weights=weights, offset=None if response.offset is None else keys[:, -1].copy())
    return replace(design, X=keys[:, :-1].copy()), merged


def _find_repeats(design: Design, response: Response, limit: int) -> Repeats | None:
    """None if there are more than `limit` distinct rows."""
    repeats = Repeats(design.X.shape[1], limit)

    def add(start: int, stop: int) -> bool:
        weights, offset = (None if part is None else part[start:stop] for part in (response.weights, response.offset))
        return repeats.add(design.X[start:stop], response.y[start:stop], weights, offset)

    return repeats if all(map_blocks(add, len(design.X), design.block_rows, 1)) else None
