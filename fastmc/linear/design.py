"""A GLM's predictors: read in place, standardised on the fly, and merged where rows repeat."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastmc._common.arrays import ROUNDING, check_finite
from fastmc._common.pages import empty_on_huge_pages
from fastmc._common.subsamples import scattered_rows
from fastmc._common.threads import map_blocks
from fastmc._common.types import FloatArray
from fastmc._core.models.glm_base import KERNELS
from fastmc._core.models.repeats import Repeats
from fastmc._core.models.rows import Rows, hash_rows
from fastmc.linear.response import Response

MAX_COLUMNS = 5000
SAMPLED_ROWS = 1000  # from which a column's typical values are judged
_MERGE_BELOW = 0.6  # a weighted row costs about half as much again as an unweighted one


@dataclass(frozen=True)
class Design:
    """Column j enters the model as (X[:, j] - centre[j]) / scale[j]. X is the caller's own array."""

    X: FloatArray
    intercept: bool
    centre: FloatArray
    scale: FloatArray  # the gap if the column has two values, else its sd, or 1 if that is 0

    def __len__(self) -> int:
        return len(self.X)

    @property
    def n_coefficients(self) -> int:
        return self.X.shape[1] + self.intercept

    @cached_property
    def units(self) -> FloatArray:
        """A standardised coefficient over the user's one."""
        return np.append(np.ones(int(self.intercept)), self.scale)

    @property
    def block_rows(self) -> int:
        """Rows in one block of a pass: some milliseconds of work, Hessian included."""
        p = self.n_coefficients
        return 256 * min(max(400_000 // p**2, 2 if p < 3000 else 1), 256)

    def rows(self, response: Response) -> Rows:
        per_row = self.X, response.y, response.weights, response.offset
        return Rows(response.kind, self.intercept, *per_row, self.centre, self.scale)

    def values_at(self, rows: np.ndarray) -> FloatArray:
        if not self.X.flags.c_contiguous:  # take is twice as fast, but would first copy the whole of such a matrix
            return self.X[rows]
        return self.X.take(rows, 0, empty_on_huge_pages((len(rows), self.X.shape[1])), mode="clip")  # so, unbuffered

    def standardised(self, rows: slice | np.ndarray) -> FloatArray:
        """These rows as the model sees them, in C order, with a column of ones for any intercept."""
        chosen = self.X[rows]
        block = np.ones((len(chosen), self.n_coefficients))
        np.divide(chosen - self.centre, self.scale, out=block[:, self.intercept :])
        return block


class Columns(NamedTuple):
    """What the default priors need to know of each column."""

    spread: FloatArray  # its scale, or less if outliers or a long tail inflate that
    is_indicator: np.ndarray  # it has at most two values
    gap: FloatArray  # from its usual value to its others, which is large for a level times a year
    lean: FloatArray  # from its usual value to its mean, which outliers pull away


def make_design(X: FloatArray, names: list[str], intercept: bool, response: Response) -> tuple[Design, Columns]:
    """Find each column's mean and spread in one pass, which also shows any value that is not finite."""
    shifted = Design(X, intercept, origin_row(X, response), np.ones(X.shape[1]))
    return standardise(shifted, column_moments(shifted, response)[None], response.total_weight, names, X, response)


def origin_row(X: FloatArray, response: Response) -> FloatArray:
    """Measuring from a row of the data keeps the digits of a column far from zero."""
    return X[0 if response.weights is None else np.argmax(response.weights)].copy()


def column_moments(shifted: Design, response: Response) -> FloatArray:
    """`Rows.moments` of all the rows."""
    return _pooled(np.array(list(map_blocks(shifted.rows(response).moments, len(shifted.X), shifted.block_rows, 1))))


def _pooled(blocks: FloatArray) -> FloatArray:
    with np.errstate(all="ignore"):
        return np.column_stack([blocks[:, :, :2].sum(axis=0), blocks[:, :, 2].min(axis=0), blocks[:, :, 3].max(axis=0)])


def standardise(
    shifted: Design, blocks: FloatArray, total_weight: float, names: list[str], X: FloatArray, response: Response
) -> tuple[Design, Columns]:
    """From the moments of blocks of rows, all measured from shifted.centre. X and response may be a sample."""
    origin, (total, squares, least, greatest) = shifted.centre, _pooled(blocks).T
    with np.errstate(all="ignore"):
        mean = total / total_weight
        scale = np.where(least == greatest, np.abs(least), np.sqrt(squares / total_weight - mean**2))
        scale = np.maximum(scale, ROUNDING * (greatest - least))  # if only rows of negligible weight differ
    is_constant = (least > greatest) | (np.fmax(greatest, -least) < ROUNDING * np.abs(origin))
    scale[is_constant] = 1.0
    if not (usable := np.isfinite(mean) & (scale > 1e-140) & (np.maximum(scale, np.abs(origin)) < 1e140)).all():
        check_finite("X", shifted.X, names)
        raise ValueError(f"Column {names[np.argmin(usable)]!r} of X is too large or small to square. Rescale it.")
    centre = origin + mean
    columns = Columns(scale.copy(), is_constant | (least == greatest), *np.zeros((2, len(scale))))
    rows, graded = scattered_rows(len(X), min(len(X), SAMPLED_ROWS)), np.flatnonzero(~columns.is_indicator)
    usual, median, reach = _typical_values(X[rows][:, graded], response.take(rows).weights)
    columns.gap[graded] = np.abs(usual - median)
    reach = np.where(reach > ROUNDING * np.abs(median), 2 * reach, np.inf)  # well beyond an ordinary column's sd
    columns.spread[graded] = np.minimum(scale[graded], reach)
    columns.lean[graded] = np.abs(centre[graded] - usual)
    return replace(shifted, centre=centre * shifted.intercept, scale=scale), columns


def _typical_values(sample: FloatArray, weights: FloatArray | None) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Each column's median; that of its distinct values; and the upper quartile of their distances from that.

    A code such as 9999 is one distinct value, however many rows have it.
    """
    sample = sample if weights is None else sample[weights > 0]
    if not len(sample):
        return (np.zeros(sample.shape[1]),) * 3
    values, columns = np.sort(sample.T), np.arange(sample.shape[1])
    usual, is_new = values[:, len(sample) // 2].copy(), np.diff(values, prepend=-np.inf) > 0
    counts, values = is_new.sum(axis=1), np.sort(np.where(is_new, values, np.inf))
    median = values[columns, (counts - 1) // 2]
    distances = np.sort(np.abs(values - median[:, None]))
    return usual, median, distances[columns, np.maximum(3 * counts // 4 - 1, counts > 1)]


def gram_matrix(design: Design, response: Response, threads: int) -> FloatArray:
    """The weighted sums of the products of a constant column and the standardised ones."""
    # A Gaussian row has the same curvature everywhere.
    x, scale = design.X, design.scale
    rows = Rows(KERNELS["gaussian"], True, x, response.y, response.weights, None, design.centre, scale)
    point = np.zeros(len(scale) + 1)
    lower = sum(map_blocks(lambda a, b: rows.sums(a, b, point, True)[2], len(x), design.block_rows, threads))
    return lower + np.tril(lower, -1).T


def take_rows(design: Design, response: Response, rows: np.ndarray) -> tuple[Design, Response]:
    """A copy of some rows, standardised as before. The response's constant is dropped."""
    return replace(design, X=design.values_at(rows)), response.take(rows)


def may_merge(design: Design, response: Response) -> bool:
    """Whether `merge_repeats` is worth trying, as far as a sample shows."""
    n_rows, count = len(design), int(20 * len(design) ** 0.5)
    if not response.family.merges_rows or count >= n_rows // 4:
        return response.family.merges_rows
    rows = scattered_rows(n_rows, count)

    def has_repeats(values: FloatArray) -> bool:
        hash_rows(values, hashes := np.zeros(count, np.uint64))
        if response.offset is not None:
            hash_rows(response.offset[rows, None], hashes)
        # Rows worth merging would show 160 repeats or more in this sample, on average.
        return bool(np.count_nonzero(np.diff(np.sort(hashes)) == 0) >= 40)

    return has_repeats(design.X[rows, :1]) and has_repeats(design.values_at(rows))  # one column often settles it


def merge_repeats(design: Design, response: Response, max_rows: int | None = None) -> tuple[Design, Response]:
    """Replace rows that share their predictors and offset by one row, if that saves enough and leaves `max_rows`.

    The merged row has the total weight and the mean response, and the family's dispersion comes from the originals.
    """
    limit = min(int(_MERGE_BELOW * len(design)), len(design) if max_rows is None else max_rows)
    if limit == 0 or not may_merge(design, response) or not (repeats := _find_repeats(design, response, limit)):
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
