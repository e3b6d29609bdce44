"""The model of some rows of a Dask collection, and the checks that a row's term does not depend on its company."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmc._common.subsamples import scattered_rows
from fastmc._common.types import FloatArray
from fastmc.geometry.normal import MultiNormal
from fastmc.graph.nodes import ancestors
from fastmc.models.chunked import hashable
from fastmc.models.chunks import Part
from fastmc.tall.common import SubsamplingError

_REFERENCE_ROWS, _PIECE_ROWS = 4096, 2**16
_INFLUENTIAL = 10  # times the change in all but one in a hundred of the reference's terms
_NUDGE, _MOST_CODES = 1e-3, 10
_RARE_VALUES = 256  # of each column
_NOT_BY_ROW = (
    "On Dask the function is given some rows at a time, so it must give one term for each row, which depends on that "
    "row alone, and the same parameters and prior for any rows. Compute means, codes of groups and lags beforehand."
)


class PartModels:
    """Builds the model of any rows, followed by some reference rows.

    Those keep a few rows from being traced as scalars. They also show if a row's term depends on its company, as it
    does after x - x.mean(), since their terms must stay what they were in the client's sample.
    """

    def __init__(self, model: Any, sampled: Any, near: MultiNormal) -> None:
        n_rows, rng = len(model.sample[0]), np.random.default_rng(0)
        if sampled.count_rows() != n_rows:
            raise SubsamplingError(_NOT_BY_ROW)
        # Out of order, so that a term that depends on its place changes.
        rows = rng.permutation(scattered_rows(n_rows, min(n_rows, _REFERENCE_ROWS)))
        self.build, self.join, self.take = model.build, model.chunks.join, model.chunks.take
        self.reference, self.names = self.take(model.sample, rows), sampled.names
        # Off the mode, where a column that is zero throughout the sample may have a coefficient of zero.
        self.point = near.place(rng.standard_normal(sampled.dim)).tolist()
        self.expected = self._values(sampled, rows)
        self.centre, self.moved = near.mean, near.place(rng.choice([-1, 1], sampled.dim))
        self.most_influential = n_rows // 4
        self.least_change = _INFLUENTIAL * np.nanquantile(self.changes(sampled, rows), 0.99)

    def __call__(self, part: Part) -> Any:
        model = self.build(*self.join([part, self.reference]))
        rows = len(part[0]) + np.arange(len(self.reference[0]))
        is_alike = model.names == self.names and model.count_rows() == rows[-1] + 1 and model.rows is not None
        if not (is_alike and _are_close(self._values(model, rows), self.expected)):
            raise SubsamplingError(f"the model differs from that of the other rows. {_NOT_BY_ROW}")
        return model

    def _values(self, model: Any, rows: np.ndarray) -> FloatArray:
        """The rows' terms, and then the prior."""
        return np.append(model.rows.evaluate_batch(self.point, rows)[0], model.rows.evaluate_prior(self.point)[0])

    def changes(self, model: Any, rows: np.ndarray) -> FloatArray:
        """In the rows' terms, over an sd in every direction. That is far wherever the sample says little."""
        with np.errstate(invalid="ignore"):
            return np.abs(model.rows.evaluate_rows(self.moved, rows) - model.rows.evaluate_rows(self.centre, rows))

    def compare(self, model: Any, terms: FloatArray) -> None:
        """The model's first rows must keep the terms which they had in other company."""
        if not _are_close(self._values(model, np.arange(len(terms)))[:-1], terms):
            raise SubsamplingError(f"A row's term changes with the other rows. {_NOT_BY_ROW}")

    def check(self, model: Any, part: Part, k: int) -> "Extremes":
        """The reference may lack the rare rows that depend on their company, such as those where a column is not 0.

        So the k-th chunk's rows are parted here, and each meets copies of itself with larger and smaller values, in
        case it is the only one of its kind. The most extreme go on to meet those of the other chunks.
        """
        model.check_data()
        terms, rng = self._values(model, np.arange(len(part[0])))[:-1], np.random.default_rng(k)
        for chosen in filter(len, np.array_split(rng.permutation(len(terms)), 2 + len(terms) // _PIECE_ROWS)):
            rows = self.take(part, chosen)
            copies = [tuple(_nudged(values, steps, rng) for values in rows) for steps in (2, -1)]
            try:
                joined = self(self.join([rows, *copies]))
            except Exception:  # the function may refuse such values
                joined = self(rows)
            self.compare(joined, terms[chosen])
        return Extremes.of(self, model, part, terms)


def _nudged(values: Any, steps: int, rng: np.random.Generator) -> Any:
    """Each column's numbers, moved within its range. Whole ones may be codes, and so mostly stay."""
    if hasattr(values, "columns"):
        values = values.copy()
        for j, dtype in enumerate(values.dtypes):
            if isinstance(dtype, np.dtype):
                values.isetitem(j, _nudged(values.iloc[:, j].to_numpy(), steps, rng))
        return values
    if values.dtype.kind not in "iuf":
        return values
    with np.errstate(all="ignore"):
        low, high, is_whole = np.fmin.reduce(values), np.fmax.reduce(values), values == np.round(values)
        are_counts = is_whole.all(axis=0) & (high > low + float(_MOST_CODES)) & (rng.random(np.shape(low)) < 0.5)
        moved = values + steps * np.where(is_whole, are_counts, _NUDGE * np.abs(values))
        return moved.clip(low, high).astype(values.dtype)


def _are_whole(values: np.ndarray) -> bool:
    return np.array_equal(values, np.rint(values))


def _of_rarest_values(column: Any) -> np.ndarray:
    """One row with each."""
    _, first, counts = np.unique(column, return_index=True, return_counts=True)
    return first[np.argsort(counts, kind="stable")[:_RARE_VALUES]]


def _are_close(values: FloatArray, expected: FloatArray) -> bool:
    return np.allclose(values, expected, 1e-9, 1e-9, equal_nan=True)


@dataclass(frozen=True)
class Extremes:
    """The rows that stand out, and their terms. Adding two sets checks them together.

    They have a column's least or greatest value, or a rare label or whole number, or a rare combination of those.
    """

    models: PartModels
    part: Part
    terms: FloatArray

    @classmethod
    def of(cls, models: PartModels, model: Any, part: Part, terms: FloatArray) -> "Extremes":
        found, codes = [np.zeros(1, int)], []
        for values in _columns(model, part):
            table = np.nan_to_num(values[: len(terms)].reshape(len(terms), -1))
            found += [table.argmin(axis=0), table.argmax(axis=0)]
            codes += [column for column in table.T if _are_whole(column[:100]) and _are_whole(column)]
        joint = sum(column * math.sqrt(2 + math.pi * j) for j, column in enumerate(codes))  # one value a combination
        many_valued = [column for column in codes if column.max() > column.min() + 1.0]  # others have only extremes
        rows = np.unique(np.concatenate([*found, *map(_of_rarest_values, [*many_valued, joint])]))
        return cls(models, models.take(part, rows), terms[rows])

    def __add__(self, other: "Extremes") -> "Extremes":
        part, terms = self.models.join([self.part, other.part]), np.append(self.terms, other.terms)
        self.models.compare(model := self.models(part), terms)
        return self.of(self.models, model, part, terms)


@dataclass(frozen=True)
class Influential:
    """The rows whose terms change far more than others, as those of a small group do. Adding keeps the foremost."""

    models: PartModels
    part: Part
    changes: FloatArray

    @classmethod
    def of(cls, models: PartModels, part: Part, changes: FloatArray) -> "Influential":
        rows = np.flatnonzero(changes > models.least_change)
        rows = rows[np.argsort(-changes[rows], kind="stable")[: models.most_influential]]
        return cls(models, models.take(part, rows), changes[rows])

    def __add__(self, other: "Influential") -> "Influential":
        return self.of(self.models, self.models.join([self.part, other.part]), np.append(self.changes, other.changes))


def _columns(model: Any, part: Part) -> Iterator[np.ndarray]:
    """The numbers in the data, codes for its labels, and the numbers that the function computed from the data."""
    for values in part:
        if hasattr(values, "columns"):
            yield values.select_dtypes(["number", "bool"], "timedelta").to_numpy(float, na_value=0)
            labels = values.select_dtypes(exclude=["number", "bool", "datetime"])
            yield from (column.factorize()[0] for _, column in hashable(labels).items())
        elif values.dtype.kind in "biuf":
            yield values
        elif values.dtype.kind in "OSU":
            yield np.unique(values.astype(str), return_inverse=True)[1]
    for node in ancestors([model.terms.node]):
        if node.size == model.count_rows() and node.op in ("constant", "gather", "matvec"):
            yield node.data.rows(slice(None)) if node.op == "matvec" else node.data
