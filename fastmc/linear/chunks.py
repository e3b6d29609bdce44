"""A GLM's rows as Dask chunks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmc._common.arrays import as_floats, check_finite
from fastmc._common.checksums import checksum
from fastmc.linear.design import Design, take_rows
from fastmc.linear.families import Family
from fastmc.linear.response import Response, read_response
from fastmc.models.chunks import Chunks, Part, check_chunked, is_dask, line_up


@dataclass(frozen=True)
class DesignChunks(Chunks):
    """Each chunk has X, y, weights, offset and trials, and is read to a design and a response."""

    family: Family
    columns: list[str]
    design: Design  # has no rows, and says how to standardise them

    def read(self, *values: Any) -> Part | None:
        X = as_floats("X", values[0])
        X = X[:, None] if X.ndim == 1 else X
        if X.shape[1:] != (len(self.columns),):
            raise ValueError(f"X has shape {X.shape}, but should have {len(self.columns)} columns.")
        response = read_response(self.family, len(X), *values[1:])
        if self.checksums is None:
            check_finite("X", X, self.columns)
        return (replace(self.design, X=X), response) if len(X) else None

    @staticmethod
    def checksum(part: Part) -> int:
        design, response = part
        vectors = [values[:, None] for values in (response.y, response.weights, response.offset) if values is not None]
        return hash(tuple(map(checksum, [design.X, *vectors])))

    @staticmethod
    def take(part: Part, rows: np.ndarray) -> Part:
        design, response = part
        return take_rows(design, response, rows)

    @staticmethod
    def join(parts: Sequence[Part]) -> Part:
        designs, responses = zip(*parts, strict=True)
        return replace(designs[0], X=np.concatenate([design.X for design in designs])), Response.join(responses)


def count_columns(X: Any) -> int:
    check_chunked("X", X)
    if X.ndim not in (1, 2):
        raise ValueError(f"X must have shape (rows, columns), not {X.shape}.")
    if np.isnan(count := 1 if X.ndim == 1 else X.shape[1]):
        raise ValueError("The number of X's columns is unknown. Call X.compute_chunk_sizes() first.")
    return count


def read_chunks(family: Family, intercept: bool, columns: list[str], X: Any, **vectors: Any) -> DesignChunks:
    """Line up y, weights, offset and trials with X's chunks of rows. Nothing is computed."""
    for name, values in vectors.items():
        if not (values is None or is_dask(values)):
            vectors[name] = as_floats(name, values).copy()
    design = Design(np.empty((0, len(columns))), intercept, np.zeros(len(columns)), np.ones(len(columns)))
    return DesignChunks(line_up({"X": X} | vectors), family, columns, design)
