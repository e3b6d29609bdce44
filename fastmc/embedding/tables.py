"""Tables of values over factors, and lining several up so that a function can be applied row by row."""

import functools
import math
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmc._common.types import FloatArray
from fastmc.embedding.origins import BLOCK, GridFactor, digest, with_ancestors

_LOST_PAIRING = (
    "These variables share an origin, but {} so their joint distribution is lost. "
    "Combine them first, and reduce, resample or reweight the result."
)


@dataclass(frozen=True, eq=False)
class Layout:
    """The rows of a table: the full grid of its factors in C order, or else their first `size` scenarios."""

    factors: tuple[GridFactor, ...]
    size: int
    is_sampled: bool = False

    @functools.cached_property
    def weights(self) -> FloatArray:
        if self.is_sampled:
            return np.broadcast_to(1 / self.size, self.size)
        if len(self.factors) == 1:
            return self.factors[0].weights
        return functools.reduce(np.multiply.outer, [factor.weights for factor in self._axes], np.ones(1)).ravel()

    @property
    def _axes(self) -> list[GridFactor]:
        return [factor for factor in self.factors if len(factor) > 1]

    @functools.cached_property
    def keys(self) -> frozenset[bytes]:
        return frozenset(factor.key for factor in self.factors)

    @property
    def lineage(self) -> frozenset[bytes]:
        return frozenset().union(*(factor.lineage for factor in self.factors))

    def _descent_to(self, key: bytes) -> tuple[list["Selection"], GridFactor]:
        """The selections that lead from one of these factors down to the one with this key, and that one."""
        children: dict[bytes, Any] = {}
        for factor in with_ancestors(self.factors):
            if factor.key == key:
                break
            children.update((parent.key, factor) for parent in factor.parents)
        path = []
        while key in children:
            path.append(children[key])
            key = path[-1].key
        return path[::-1], factor

    def _own_rows(self, factor: GridFactor) -> np.ndarray:
        if self.is_sampled:
            return factor.scenario_rows(self.size)
        inner = math.prod(map(len, self.factors[self.factors.index(factor) + 1 :]))
        return np.arange(len(factor)).repeat(inner)[None].repeat(self.size // (inner * len(factor)), axis=0).ravel()

    def rows_of(self, key: bytes) -> np.ndarray:
        """For each row here, the row of a factor: one of these, or one that they were selected from."""
        path, factor = self._descent_to(key)
        factors = [*path, factor]
        rows = self._own_rows(factors[0])
        for selection, parent in zip(path, factors[1:], strict=True):
            rows = selection.source._own_rows(parent)[selection.rows[rows]]
        return rows

    def rows_in(self, other: "Layout") -> np.ndarray | slice:
        """For each row here, the row of another table whose factors these determine."""
        if other.is_sampled:
            return slice(self.size) if other.keys <= self.keys else self._scenarios_of(other)
        if not self.is_sampled and other.factors == self.factors:
            return slice(None)
        if len(axes := other._axes) == 1:
            return self.rows_of(axes[0].key)
        rows = np.zeros(self.size, np.int64)
        for factor in axes:
            rows = rows * len(factor) + self.rows_of(factor.key)
        return rows

    def _scenarios_of(self, other: "Layout") -> np.ndarray:
        """A sampled table has values only at its scenarios, so these rows must have been selected from those."""
        for factor in self._descent_to(other.factors[0].key)[0]:
            if factor.source.is_sampled and other.keys <= factor.source.keys and factor.rows.max() < other.size:
                return factor.rows[self.rows_of(factor.key)]
        raise ValueError(_LOST_PAIRING.format("one keeps points at which the other was not computed,"))


class Selection(GridFactor):
    """Some rows of another table, with new weights."""

    def __init__(self, source: Layout, rows: np.ndarray, weights: FloatArray, sort_by: FloatArray) -> None:
        seeds = np.frombuffer(b"".join(factor.seed for factor in source.factors), np.uint8)
        super().__init__(weights, sort_by, uuid.uuid4().bytes, digest(seeds, rows, weights))
        # A copy of the source, without the weights that it may have cached.
        self.source, self.rows = Layout(source.factors, source.size, source.is_sampled), rows
        self.lineage = source.lineage | {self.key}
        for parent in self.parents:
            vars(parent).pop("lineage", None)  # or a long chain would keep, at each link, the keys of all before it

    @property
    def parents(self) -> tuple[GridFactor, ...]:
        return self.source.factors


def join(layouts: Sequence[Layout]) -> Layout:
    """The rows on which all these tables have a value: a product over what is independent, paired in what is not."""
    factors = {factor.key: factor for layout in layouts for factor in layout.factors}
    determined = frozenset().union(*(f.lineage - {f.key} for f in factors.values() if isinstance(f, Selection)))
    free = tuple(factor for key, factor in factors.items() if key not in determined)
    if sum(len(factor.lineage) for factor in free) > len(determined) + len(free):
        raise ValueError(_LOST_PAIRING.format("each keeps different points of it,"))
    shapes = [factor.chain_shape for factor in free if factor.chain_shape]
    if len(set(shapes)) < len(shapes):
        raise ValueError(
            "Two of these variables were made from separate arrays with the same chains and draws, which may be "
            "paired. If they are, make one variable of the whole result or of np.stack([a, b], axis=-1), and take "
            "its columns. If they are independent, reshape each to (draw, dim)."
        )

    sampled = [layout.size for layout in layouts if layout.is_sampled and determined.isdisjoint(layout.keys)]
    longest, grid = max(map(len, free)), math.prod(map(len, free))
    # Long inputs get as many scenarios as they have points, so that their accuracy is not thrown away.
    count = min(sampled, default=max(longest, BLOCK))
    if not sampled and grid <= count:
        return Layout(free, grid)
    if len({factor.seed for factor in free}) < len(free):
        raise ValueError(
            "Two independent variables have the same points and the same rng=, so their samples would be paired. "
            "Give them different seeds, or one numpy.random.Generator."
        )
    return Layout(free, count, is_sampled=True)
