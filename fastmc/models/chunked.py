"""A traced model whose data are Dask collections. It is built again on whichever rows are at hand."""

import functools
import math
import sys
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, TypeVar

import numpy as np

from fastmc._common.extras import import_extra
from fastmc._common.subsamples import scattered_rows
from fastmc._common.types import FloatArray
from fastmc.models.base import ContinuousModel
from fastmc.models.chunks import Chunks, Part, at_rows, chunk_lengths, is_dask, line_up
from fastmc.models.needs import require
from fastmc.models.space import Space

_SAMPLE_ROWS, _SAMPLE_BYTES = 2**17, 2**27  # the most that the client keeps, to look for modes on
_MOST_ARRAYS = 100  # a longer list holds numbers

_Class = TypeVar("_Class", bound=type)


class TableChunks(Chunks):
    """Each chunk is read to arrays and DataFrames of one length."""

    def read(self, *values: Any) -> Part | None:
        if len(lengths := {len(each) for each in values}) > 1:
            raise ValueError(f"the data have different numbers of rows: {sorted(lengths)}.")
        if lengths == {0}:
            return None
        if any(map(np.ma.is_masked, values)):
            raise ValueError("some values are masked. Drop or fill them.")
        return tuple(each if hasattr(each, "columns") else np.asarray(each) for each in values)

    @staticmethod
    def checksum(part: Part) -> int:
        return hash(tuple(zlib.crc32(_as_bytes(each).data) for each in part))

    @staticmethod
    def take(part: Part, rows: np.ndarray) -> Part:
        return tuple(at_rows(each, rows) for each in part)

    @staticmethod
    def join(parts: Sequence[Part]) -> Part:
        return tuple(
            import_extra("pandas", "dask").concat(pieces, ignore_index=True)
            if hasattr(pieces[0], "columns")
            else np.concatenate(pieces)
            for pieces in zip(*parts, strict=True)
        )


def hashable(table: Any) -> Any:
    """A table whose lists, dicts and other objects are text."""
    return table.astype({name: str for name, kind in table.dtypes.items() if kind.type in (np.object_, list, dict)})


def _as_bytes(values: Any) -> np.ndarray:
    if hasattr(values, "columns"):
        values = import_extra("pandas", "dask").util.hash_pandas_object(hashable(values), index=False).to_numpy()
    return np.ascontiguousarray(values.astype(str) if values.dtype == object else values).view(np.uint8)


class ChunkedModel(ContinuousModel):
    """`build(*part)` is the model of those rows alone. Only `sample` takes this one; see docs/dask.md."""

    def __init__(self, build: Callable[..., ContinuousModel], chunks: TableChunks) -> None:
        if not (found := chunks.sum(functools.partial(_scan, len(chunks.parts)), bulky=True)):
            raise ValueError("The data have no rows.")
        self.n_rows, checksums, samples = found
        self.build, self.chunks, self.sample = build, replace(chunks, checksums=dict(checksums)), chunks.join(samples)
        try:
            sampled = self.sampled
        except ValueError:  # a bad value is better placed by its chunk than by its row in the sample
            self.chunks.sum(lambda k, *part: (build(*part).dim,))
            raise
        self.dim, self.variables = sampled.dim, sampled.variables
        self.source, self.angles = sampled.source, dict(sampled.angles)

    @functools.cached_property
    def sampled(self) -> ContinuousModel:
        return self.build(*self.sample)

    def __repr__(self) -> str:
        return f"{repr(self.sampled).split(':')[0]} on Dask: {self.n_rows:,} rows, {self.dim} parameters>"

    def offers(self, need: str) -> bool:
        return need in ("real", "gradient", "mode", "terms")

    @property
    def density(self) -> NoReturn:
        raise AssertionError(require(self, "The log density", "density"))

    def log_density(self, theta: Any) -> NoReturn:
        raise AssertionError(require(self, "log_density", "density"))

    @property
    def space(self) -> Space:
        return self.sampled.space

    @property
    def n_free(self) -> int:
        return self.sampled.n_free

    def check_data(self) -> None:
        self.sampled.check_data()

    def check_draws(self, points: FloatArray) -> None:
        self.sampled.check_draws(points)


def _scan(n_chunks: int, k: int, *part: Any) -> tuple[Any, ...]:
    n_rows, row_bytes = len(part[0]), 8 * sum(math.prod(each.shape[1:]) for each in part)
    count = min(math.ceil(min(_SAMPLE_ROWS, _SAMPLE_BYTES / row_bytes) / n_chunks), n_rows)
    return n_rows, [(k, TableChunks.checksum(part))], [TableChunks.take(part, scattered_rows(n_rows, count))]


@dataclass(frozen=True)
class _Place:
    """Stands, among a model's arguments, for this item of a part."""

    index: int


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """With the function applied to all that its tuples, lists and dicts hold."""
    if type(value) in (tuple, list) and len(value) <= _MOST_ARRAYS:
        return type(value)(_mapped(function, item) for item in value)
    if type(value) is dict:
        return {key: _mapped(function, item) for key, item in value.items()}
    return function(value)


def _built(cls: type, arguments: Any, *part: Any) -> ContinuousModel:
    args, options = _mapped(lambda value: part[value.index] if isinstance(value, _Place) else value, arguments)
    return cls(*args, **options)


def _is_scalar(value: Any) -> bool:
    return getattr(value, "ndim", 0) == 0


def _on_dask(cls: type, arguments: Any) -> ChunkedModel | None:
    """The rows are those of the Dask collections, and of any other array that is as long as they are."""
    leaves: list[Any] = []
    _mapped(leaves.append, arguments)
    if not (collections := [value for value in leaves if is_dask(value) and not _is_scalar(value)]):
        return None
    lengths, rows = chunk_lengths(collections[0]), dict[str, Any]()

    def placed(value: Any) -> Any:
        if is_dask(value) and _is_scalar(value):
            return value.compute()
        is_array = isinstance(value, list) or not _is_scalar(value)
        if not (is_dask(value) or (is_array and lengths and len(value) == sum(lengths))):
            return value
        rows[f"array {len(rows) + 1} of the data"] = value
        return _Place(len(rows) - 1)

    build = functools.partial(_built, cls, _mapped(placed, arguments))
    return ChunkedModel(build, TableChunks(line_up(rows)))


def takes_dask(**needed: Any) -> Callable[[_Class], _Class]:
    """Makes a model's class give a `ChunkedModel` for Dask collections, if it has also been given these options."""

    def decorate(cls: Any) -> Any:
        @functools.wraps(cls.__init__)  # for its signature
        def new(cls: type, /, *args: Any, **options: Any) -> Any:
            is_wanted = "dask" in sys.modules and all(str(options.get(name)) == value for name, value in needed.items())
            return (is_wanted and _on_dask(cls, (args, options))) or object.__new__(cls)

        cls.__new__ = staticmethod(new)
        return cls

    return decorate
