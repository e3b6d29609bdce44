"""Rows as Dask chunks, which are read where they lie. Scheduling and retries are Dask's."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from fastmc._common.extras import import_extra
from fastmc._common.labels import labels_on
from fastmc._common.threads import single_threaded_blas

_FAN_IN = 16

Part = tuple[Any, ...]  # some rows in memory, in the form that a kind of `Chunks` reads them to
# Takes a chunk's number and its part's items. Its tuple's entries add up over chunks with +, so a list collects.
Summand = Callable[..., tuple[Any, ...]]


def is_dask(values: Any) -> bool:
    return hasattr(values, "__dask_graph__") and values.__dask_graph__() is not None


@dataclass(frozen=True)
class Chunks(ABC):
    """`parts` has each chunk's delayed values."""

    parts: list[tuple[Any, ...]]
    checksums: dict[int, int] | None = field(default=None, kw_only=True)  # from the first pass, by chunk

    @abstractmethod
    def read(self, *values: Any) -> Part | None:
        """Check one chunk's computed values. None if they have no rows."""

    @staticmethod
    @abstractmethod
    def checksum(part: Part) -> int: ...

    @staticmethod
    @abstractmethod
    def take(part: Part, rows: np.ndarray) -> Part:
        """A copy of some rows."""

    @staticmethod
    @abstractmethod
    def join(parts: Sequence[Part]) -> Part: ...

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


def _run(job: _Job, k: int, *values: Any) -> tuple[Any, ...]:
    chunks = job.chunks
    try:
        _check_same_rows(values)
        part = chunks.read(*values)
        if chunks.checksums is None or (part and chunks.checksum(part)) == chunks.checksums.get(k):
            with single_threaded_blas():
                return job.summand(k, *part) if part else ()
    except ValueError as error:
        raise ValueError(f"In chunk {k}, {error}") from None
    raise ValueError(
        f"Chunk {k} has changed since this model was built. Every pass computes it again, so its files must stay "
        "as they are and its tasks must be deterministic. Save or persist the whole table, take the columns "
        "from that, and build a new model. Persisted apart, they can get different orders of rows."
    )


def _check_same_rows(values: Sequence[Any]) -> None:
    """A shuffle gives each collection that is persisted apart its own order, and may move rows between chunks."""
    indexes = [index for each in values if (index := labels_on(each)) is not None]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise ValueError(
            "the data have different indexes, so their rows may not belong together. Persist the whole table, and "
            "take the columns from that."
        )


def _add(*terms: tuple[Any, ...]) -> tuple[Any, ...]:
    with np.errstate(over="ignore", invalid="ignore"):
        return tuple(reduce(lambda a, b: a + b, entries) for entries in zip(*filter(None, terms), strict=True))


def check_chunked(name: str, values: Any) -> None:
    if not (hasattr(values, "numblocks") or hasattr(values, "npartitions")):
        raise TypeError(
            f"{name} must be a Dask array or DataFrame, not a {type(values).__name__}. For xarray, pass its .data."
        )


def chunk_lengths(values: Any) -> tuple[int, ...] | None:
    """The rows in each chunk, if they are known."""
    is_array = hasattr(values, "numblocks")
    return values.chunks[0] if is_array and not np.isnan(values.shape[0]) else None


def at_rows(values: Any, rows: slice | np.ndarray) -> Any:
    return getattr(values, "iloc", values)[rows]


def line_up(named: Mapping[str, Any]) -> list[tuple[Any, ...]]:
    """Split each value as the first Dask collection among them is split. Nothing is computed."""
    lead = next(name for name, values in named.items() if is_dask(values))
    lengths, count = chunk_lengths(named[lead]), len(_blocks(lead, named[lead]))

    def split(name: str, values: Any) -> list[Any]:
        if not is_dask(values) and np.ndim(values) == 0:
            return [values] * count
        if not (lengths or is_dask(values)):
            raise ValueError(
                f"{lead}'s chunks have unknown lengths, so {name} must be a Dask collection with the same chunks. "
                "Or find the lengths, with to_dask_array(lengths=True) or compute_chunk_sizes()."
            )
        if lengths and (chunk_lengths(values) or not is_dask(values)):
            if len(values) != sum(lengths):
                raise ValueError(f"{name} has {len(values):,} rows, but {lead} has {sum(lengths):,}.")
            if not is_dask(values):
                ends = np.cumsum(lengths)
                return [at_rows(values, slice(end - length, end)) for end, length in zip(ends, lengths, strict=True)]
            values = values.rechunk({0: lengths})
        if len(blocks := _blocks(name, values)) != count:
            raise ValueError(
                f"{name} has {len(blocks):,} chunks and {lead} has {count:,}. With unknown lengths they must match."
            )
        return blocks

    return list(zip(*(split(name, values) for name, values in named.items()), strict=True))


def _blocks(name: str, values: Any) -> list[Any]:
    """One delayed value for each chunk of rows."""
    check_chunked(name, values)
    # Optimised apart, X and y would each repeat the work they share, and could get different partitions.
    if not hasattr(values, "numblocks"):
        return values.to_delayed(optimize_graph=False)
    values = values.rechunk(dict.fromkeys(range(1, values.ndim), -1)) if values.ndim > 1 else values
    graph, keys = values.__dask_graph__(), list(import_extra("dask.core", "dask").flatten(values.__dask_keys__()))
    layer, layers = keys[0][0], getattr(graph, "layers", {})
    # Each task of a pass copies its graph's list of layers, and an array joined from files has some for each chunk.
    # Annotations, such as retries, belong to layers.
    if not any(each.annotations for each in layers.values()) and not 0 < len(layers) <= len(keys):
        layer = f"flat-{layer}"
        graph = import_extra("dask.highlevelgraph", "dask").HighLevelGraph.from_collections(layer, dict(graph))
    return [import_extra("dask.delayed", "dask").Delayed(key, graph, layer=layer) for key in keys]
