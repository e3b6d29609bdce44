"""A GLM's likelihood on Dask chunks, and the first pass over them, which finds all that is kept."""

import math
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from fastmc._common.linalg import triangular_root
from fastmc._common.subsamples import scattered_rows
from fastmc._common.types import FloatArray
from fastmc._core.models.density import Density
from fastmc._core.models.glm_base import Dispersion
from fastmc.geometry.newton import Expansion
from fastmc.linear.chunks import DesignChunks
from fastmc.linear.design import (
    SAMPLED_ROWS,
    Design,
    column_moments,
    gram_matrix,
    origin_row,
    standardise,
    take_rows,
)
from fastmc.linear.gaussian import LeastSquares, factor_rows
from fastmc.linear.likelihood import SUBSAMPLE_SHARE, Likelihood, RowSums, Sums, sum_rows
from fastmc.linear.response import NO_DATA, Response

_SUBSAMPLE_BYTES = 2**25


class ChunkedLikelihood(Likelihood):
    """Its `design` has no rows, and its `response` is condensed to a few rows a chunk."""

    def __init__(self, chunks: DesignChunks) -> None:
        """Check every value, standardise the columns, and take a small subsample."""
        origin, n_chunks = _find_origin(chunks), len(chunks.parts)
        counts = math.ceil(SAMPLED_ROWS / n_chunks), math.ceil(_SUBSAMPLE_BYTES / (8 * (len(origin) + 3) * n_chunks))
        shifted = replace(chunks, design=replace(chunks.design, centre=origin))
        n_rows, self._log_y_sum, gram, moments, checksums, condensed, samples = shifted.sum(partial(_scan, *counts))
        totals, (rows, sample) = Response.join(condensed), chunks.join(samples)
        design, self.columns = standardise(
            shifted.design, np.array(moments), totals.total_weight, chunks.columns, rows.X, sample
        )
        super().__init__(design, totals)
        self.n_rows, self.chunks = n_rows, replace(chunks, design=design, checksums=dict(checksums))
        assert sample.weights is not None
        self.sample = replace(design, X=rows.X), replace(sample, weights=sample.weights * (len(rows.X) / n_rows))
        to_standardised = np.diag(np.append(1, 1 / design.scale))
        to_standardised[1:, 0] = (origin - design.centre) / design.scale
        self._gram = to_standardised @ gram @ to_standardised.T

    @cached_property
    def dispersion(self) -> Dispersion:
        if not self.family.is_positive:
            return self.family.dispersion(self.response)
        # The dispersion reads y through its log, so the one row that stands for all has the geometric mean.
        row = self.response.condensed()
        return self.family.dispersion(replace(row, y=np.exp([self._log_y_sum / row.total_weight])))

    @cached_property
    def subsample(self) -> Likelihood | None:
        design, response = self.sample
        return Likelihood(design, response) if len(design.X) >= self._fewest_sampled and response.total_weight else None

    def sums_near_mode(self, rough: Expansion, prior: Density, prior_sds: FloatArray, threads: int) -> Sums:
        """A pass over chunks is little cheaper without the Hessian."""
        return self.sums(rough.mode, threads)

    def gram(self, threads: int) -> FloatArray:
        return self._gram

    def _sum_rows(self, point: FloatArray, with_hessian: bool, threads: int) -> RowSums:
        return self.chunks.sum(partial(_sum_chunk, point, with_hessian))


class ChunkedLeastSquares(ChunkedLikelihood, LeastSquares):
    def _factor(self, level: float) -> FloatArray:
        return triangular_root(*self.chunks.sum(partial(_factor_chunk, level), bulky=True)[0])


def _factor_chunk(level: float, k: int, design: Design, response: Response) -> tuple[list[FloatArray]]:
    return ([factor_rows(level, design, response)],)


def _sum_chunk(point: FloatArray, with_hessian: bool, k: int, design: Design, response: Response) -> RowSums:
    return sum_rows(point, with_hessian, 1, design, response)


def _find_origin(chunks: DesignChunks) -> FloatArray:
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


def _scan(fewest: int, most: int, k: int, shifted: Design, response: Response) -> tuple[Any, ...]:
    n_rows = len(shifted.X)
    count = min(max(math.ceil(n_rows / SUBSAMPLE_SHARE), fewest), most, n_rows)
    rows, sample = take_rows(shifted, response, scattered_rows(n_rows, count))
    weights = (np.ones(count) if sample.weights is None else sample.weights) * (n_rows / count)
    return (
        n_rows,
        response.sum(np.log(response.y)) if response.family.is_positive else 0.0,
        gram_matrix(shifted, response, 1),
        [column_moments(shifted, response)],
        [(k, DesignChunks.checksum((shifted, response)))],
        [response.condensed()] if response.total_weight > 0 else [],
        [(rows, replace(sample, weights=weights))],
    )
