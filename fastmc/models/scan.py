"""The first pass over Dask chunks, which finds all that a GLM keeps of them."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastmc._common.types import FloatArray
from fastmc.models.chunks import Chunks, chunk_checksum
from fastmc.models.design import Design, column_moments, join_rows, origin_row, scattered_rows, standardise, take_rows
from fastmc.models.families import NO_DATA, Response

SUBSAMPLE_SHARE = 32  # a first fit reads one row in this many
_SUBSAMPLE_BYTES = 2**25


@dataclass(frozen=True)
class Scan:
    chunks: Chunks
    n_rows: int
    totals: Response  # condensed, to a row a chunk
    log_y_sum: float
    subsample: tuple[Design, Response]  # weighted to stand for the whole, from which to start Newton's method


def scan_chunks(chunks: Chunks) -> Scan:
    """Check every value, standardise the columns, and take a small subsample."""
    origin = _find_origin(chunks)
    quota = math.ceil(_SUBSAMPLE_BYTES / (8 * (len(origin) + 3) * len(chunks.parts)))
    shifted = replace(chunks, design=replace(chunks.design, centre=origin))
    n_rows, log_y_sum, moments, checksums, condensed, samples = shifted.sum(partial(_scan, quota), bulky=True)
    totals = Response.join(condensed)
    design = standardise(shifted.design, np.array(moments), totals.total_weight, chunks.columns)
    rows, response = join_rows(design, samples)
    assert response.weights is not None
    subsample = rows, replace(response, weights=response.weights * (len(rows.X) / n_rows))
    return Scan(replace(chunks, design=design, checksums=dict(checksums)), n_rows, totals, log_y_sum, subsample)


def _find_origin(chunks: Chunks) -> FloatArray:
    """A row to measure the others from. Reading one chunk also shows most faults before a whole pass would."""
    has_rows = False
    # A filter can empty most chunks, so the search takes twice as many each time, to keep the workers busy.
    for power in range(len(chunks.parts).bit_length()):
        if found := chunks.sum(_origin, only=range(2**power - 1, 2 ** (power + 1) - 1)):
            has_rows = True
            if found[0]:
                return found[0][0]
    raise ValueError(NO_DATA if has_rows else "X has no rows.")


def _origin(k: int, design: Design, response: Response) -> tuple[list[FloatArray]]:
    return ([origin_row(design.X, response)] if response.total_weight > 0 else [],)


def _scan(quota: int, k: int, shifted: Design, response: Response) -> tuple[Any, ...]:
    n_rows = len(shifted.X)
    count = min(math.ceil(n_rows / SUBSAMPLE_SHARE), quota)
    rows, sample = take_rows(shifted, response, scattered_rows(n_rows, count))
    weights = (np.ones(count) if sample.weights is None else sample.weights) * (n_rows / count)
    return (
        n_rows,
        response.log_y_sum(),
        [column_moments(shifted, response)],
        [(k, chunk_checksum(shifted, response))],
        [response.condensed()] if response.total_weight > 0 else [],
        [(rows.X, replace(sample, weights=weights))],
    )
