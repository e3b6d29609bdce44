"""A design whose values are mostly zeros, as those of factors are. A gradient then reads the others alone."""

import numpy as np

from fastmc._common.subsamples import scattered_rows
from fastmc._common.threads import map_blocks
from fastmc._common.types import FloatArray
from fastmc.linear.design import SAMPLED_ROWS, Design

_ROW_COST, _NONZERO_COST = 16, 8  # of a row's family and of one nonzero value, in dense values
_MOST_SHARE = 0.7  # chains can share a dense pass, which makes up for a small loss
_FAR = 10  # scales from zero to a column's centre, beyond which it must be centred to keep its digits


def _origins(design: Design) -> FloatArray:
    return np.where(np.abs(design.centre) > _FAR * design.scale, design.centre, 0)


def gradient_share(design: Design) -> float:
    """The cost of a gradient from the nonzero values, over that of a dense one; or 1 if the dense one is better."""
    sample = design.X[scattered_rows(len(design), min(len(design), SAMPLED_ROWS))]
    per_row = np.count_nonzero(sample != _origins(design)) / len(sample)
    share = (2 * _ROW_COST + _NONZERO_COST * per_row) / (_ROW_COST + design.n_coefficients)
    return share if share < _MOST_SHARE else 1.0


def nonzeros(design: Design) -> tuple[FloatArray, np.ndarray, np.ndarray, FloatArray]:
    """What `SparseGLM` takes: the part that all standardised rows share, and the rest by rows."""
    origins = _origins(design)

    def of_block(start: int, stop: int) -> tuple[np.ndarray, np.ndarray, FloatArray]:
        block = design.X[start:stop]
        rows, columns = np.nonzero(block != origins)
        values = (block[rows, columns] - origins[columns]) / design.scale[columns]
        return np.bincount(rows, minlength=len(block)), (columns + design.intercept).astype(np.int32), values

    counts, columns, values = map(
        np.concatenate, zip(*map_blocks(of_block, len(design), design.block_rows, 1), strict=True)
    )
    common = np.append(np.ones(int(design.intercept)), (origins - design.centre) / design.scale)
    return common, np.append(0, np.cumsum(counts)), columns, values
