"""A GLM's rows as Dask chunks, which are read where they lie. Scheduling and retries are Dask's."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from fastmc._common.arrays import as_floats, as_vector, check_finite
from fastmc._common.extras import import_extra
from fastmc._common.labels import labels_on
from fastmc._common.threads import single_threaded_blas
from fastmc._common.types import FloatArray
from fastmc.linear.design import Design, checksum
from fastmc.linear.families import Family
from fastmc.linear.response import Response, read_response

_FAN_IN = 16

# Takes a chunk's number and rows. Its tuple's entries add up over chunks with +, so a list collects.
Summand = Callable[[int, Design, Response], tuple[Any, ...]]


def is_dask(values: Any) -> bool:
    return hasattr(values, "__dask_graph__") and values.__dask_graph__() is not None


@dataclass(frozen=True)
class Chunks:
    """`parts` has, for each chunk, its delayed X, y, weights, offset and trials."""

    parts: list[tuple[Any, ...]]
    family: Family
    columns: list[str]
    design: Design  # has no rows, and says how to standardise them
    checksums: dict[int, int] | None = None  # from the first pass, by chunk

    def sum(self, summand: Summand, *, only: range | None = None, bulky: bool = False) -> tuple[Any, ...]:
        """One pass over the chunks that have rows, or over `only` some. The result is () if there are no rows.

        The order of additions is fixed, so the result does not depend on workers. Bulky terms go straight to the
        client, so that no worker has to hold them all.
        """
        dask = import_extra("dask", "dask")
        job = dask.delayed(_Job(summand, replace(self, parts=[])), traverse=False)
        run, add = dask.delayed(_run), dask.delayed(_add)
        terms = [run(job, k, *part) for k, part in enumerate(self.parts) if only is None or k in only]
        while len(terms) > _FAN_IN and not bulky:
            terms = [add(*terms[k : k + _FAN_IN]) for k in range(0, len(terms), _FAN_IN)]
        return _add(*dask.compute(*terms))


class _Job:
    """What every task of a pass needs. Dask would take a dataclass apart, and call a function."""

    def __init__(self, summand: Summand, chunks: Chunks) -> None:
        self.summand, self.chunks = summand, chunks

    def __getstate__(self) -> bytes:
        # Dask would send the arrays out of band, and they would arrive at addresses that C may not read doubles from.
        return import_extra("cloudpickle", "dask").dumps(vars(self), protocol=4)

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))


def _run(job: _Job, k: int, X: Any, y: Any, *others: Any) -> tuple[Any, ...]:
    chunks = job.chunks
    try:
        _check_same_rows(X, y, *others)
        X = as_floats("X", X)
        X = X[:, None] if X.ndim == 1 else X
        if X.shape[1:] != (len(chunks.columns),):
            raise ValueError(f"X has shape {X.shape}, but should have {len(chunks.columns)} columns.")
        response = read_response(chunks.family, len(X), y, *others)
        if chunks.checksums is None:
            check_finite("X", X, chunks.columns)
    except ValueError as error:
        raise ValueError(f"In chunk {k}, {error}") from None
    design = replace(chunks.design, X=X)
    if chunks.checksums is not None and chunk_checksum(design, response) != chunks.checksums.get(k, 0):
        raise ValueError(
            f"Chunk {k} has changed since this GLM was built. Every pass computes it again, so its files must stay "
            "as they are and its tasks must be deterministic. Save or persist the whole table, take X and y "
            "from that, and build a new GLM. Persisted apart, they can get different orders of rows."
        )
    with single_threaded_blas():
        return job.summand(k, design, response) if len(X) else ()


def _check_same_rows(*parts: Any) -> None:
    """A shuffle gives each collection that is persisted apart its own order, and may move rows between chunks."""
    indexes = [index for part in parts if (index := labels_on(part)) is not None]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise ValueError(
            "X and the response have different indexes, so their rows may not belong together. Persist the whole "
            "table, and take X and y from that."
        )


def _add(*terms: tuple[Any, ...]) -> tuple[Any, ...]:
    with np.errstate(over="ignore", invalid="ignore"):
        return tuple(reduce(lambda a, b: a + b, entries) for entries in zip(*filter(None, terms), strict=True))


def chunk_checksum(design: Design, response: Response) -> int:
    """Zero for no rows."""
    vectors = [values[:, None] for values in (response.y, response.weights, response.offset) if values is not None]
    return design.checksum() + sum(checksum(values, 2**20) << 64 * (k + 2) for k, values in enumerate(vectors))


def count_columns(X: Any) -> int:
    if not _is_chunked(X):
        raise TypeError(f"X must be a Dask array or DataFrame, not a {type(X).__name__}. For xarray, pass X.data.")
    if X.ndim not in (1, 2):
        raise ValueError(f"X must have shape (rows, columns), not {X.shape}.")
    if np.isnan(count := 1 if X.ndim == 1 else X.shape[1]):
        raise ValueError("The number of X's columns is unknown. Call X.compute_chunk_sizes() first.")
    return count


def read_chunks(family: Family, intercept: bool, columns: list[str], X: Any, **vectors: Any) -> Chunks:
    """Line up y, weights, offset and trials with X's chunks of rows. Nothing is computed."""
    n_columns = len(columns)
    blocks, sizes = _blocks(X), _sizes(X)
    parts = zip(blocks, *(_aligned(name, values, sizes, len(blocks)) for name, values in vectors.items()), strict=True)
    design = Design(np.empty((0, n_columns)), intercept, np.zeros(n_columns), np.ones(n_columns))
    return Chunks(list(parts), family, columns, design)


def _sizes(values: Any) -> tuple[int, ...] | None:
    """The rows in each chunk, if they are known."""
    is_array = hasattr(values, "numblocks")
    return values.chunks[0] if is_array and not np.isnan(values.shape[0]) else None


def _is_chunked(values: Any) -> bool:
    return hasattr(values, "numblocks") or hasattr(values, "npartitions")


def _blocks(values: Any) -> list[Any]:
    """One delayed value for each chunk of rows."""
    # Optimised apart, X and y would each repeat the work they share, and could get different partitions.
    if not hasattr(values, "numblocks"):
        return values.to_delayed(optimize_graph=False)
    values = values.rechunk({1: -1}) if values.ndim == 2 else values
    graph, keys = values.__dask_graph__(), list(import_extra("dask.core", "dask").flatten(values.__dask_keys__()))
    name, layers = keys[0][0], getattr(graph, "layers", {})
    # Each task of a pass copies its graph's list of layers, and an array joined from files has some for each chunk.
    # Annotations, such as retries, belong to layers.
    if not any(layer.annotations for layer in layers.values()) and not 0 < len(layers) <= len(keys):
        name = f"flat-{name}"
        graph = import_extra("dask.highlevelgraph", "dask").HighLevelGraph.from_collections(name, dict(graph))
    return [import_extra("dask.delayed", "dask").Delayed(key, graph, layer=name) for key in keys]


def _aligned(name: str, values: Any, sizes: tuple[int, ...] | None, count: int) -> list[Any]:
    """One of `values` for each of X's `count` chunks."""
    if not is_dask(values):
        if values is None or np.ndim(values) == 0:
            return [values] * count
        if sizes is None:
            raise ValueError(
                f"X's chunks have unknown lengths, so {name} must be a Dask collection with the same chunks. "
                "Or find the lengths, with to_dask_array(lengths=True) or compute_chunk_sizes()."
            )
        vector: FloatArray = as_vector(name, values, sum(sizes))
        return np.split(vector.copy(), np.cumsum(sizes)[:-1])
    if not _is_chunked(values) or values.ndim not in (1, 2):
        raise TypeError(f"{name} must be a Dask array or Series with one value for each row of X.")
    if sizes and (own := _sizes(values)):
        if sum(own) != sum(sizes):
            raise ValueError(f"{name} has {sum(own):,} rows, but X has {sum(sizes):,}.")
        values = values.rechunk({0: sizes})
    if len(blocks := _blocks(values)) != count:
        raise ValueError(
            f"{name} has {len(blocks):,} chunks and X has {count:,}. With unknown lengths they must match."
        )
    return blocks
