"""Where a variable's points came from.

A variable is a table over independent factors, each a list of weighted rows. A factor is either an origin, which is a
set of points that the user gave, or a `Selection` (tables.py).
"""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from fastmc._common.pages import empty_on_huge_pages
from fastmc._common.types import FloatArray
from fastmc._core.embedding.shuffle import deal, gather
from fastmc.quadrature.points import stratified_rows

BLOCK = 1 << 14  # scenarios that are stratified together
_PILES = 1024


def digest(*arrays: np.ndarray) -> bytes:
    hasher = hashlib.sha256()
    for array in arrays:
        hasher.update(repr(array.shape).encode())
        hasher.update(np.ascontiguousarray(array).data)
    return hasher.digest()


def are_shuffled(weights: FloatArray) -> bool:
    """Whether a factor's scenarios are its rows in random order. Sorting so many to stratify them would be slow."""
    return len(weights) > BLOCK and (weights.strides == (0,) or np.ptp(weights) == 0)


class GridFactor:
    """Weighted rows. Its key identifies it across copies and pickles, and its seed fixes its scenarios."""

    chain_shape: tuple[int, ...] | None = None  # (chain, draw), if the user's array had those axes

    def __init__(self, weights: FloatArray, sort_by: FloatArray, key: bytes, seed: bytes) -> None:
        self.weights, self.sort_by, self.key, self.seed = weights, sort_by, key, seed

    @property
    def parents(self) -> tuple["GridFactor", ...]:
        """The factors of the table that this one was selected from."""
        return ()

    @cached_property
    def lineage(self) -> frozenset[bytes]:
        """The keys of this factor and of all that it descends from."""
        return frozenset(factor.key for factor in with_ancestors([self]))

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(self.sort_by, kind="stable")

    @cached_property
    def is_shuffled(self) -> bool:
        return are_shuffled(self.weights)

    def _stream(self) -> np.random.Generator:
        return np.random.default_rng(np.frombuffer(self.seed, np.uint8).astype(np.uint32))

    def shuffled(self, column: np.ndarray, count: int) -> np.ndarray:
        """A column of 8-byte numbers in each of the first `count` scenarios, if `is_shuffled`.

        It is cut into piles, which are dealt in a random order that is rotated at each round. That pairs two
        columns as well as random permutations do, but reads memory in order.
        """
        rng, words = self._stream(), np.ascontiguousarray(column).view(np.uint64)
        result = empty_on_huge_pages((-(-count // len(self)) * len(self) + _PILES,), column.dtype)
        for first in range(0, count, len(self)):
            deal(words, *self._cut(rng), result[first:].view(np.uint64))
        return result[:count]

    def unshuffled(self, scenarios: FloatArray) -> FloatArray:
        """The column that `shuffled` was given."""
        column = empty_on_huge_pages((len(self),))
        gather(column, *self._cut(self._stream()), scenarios)
        return column

    def _cut(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Where each pile starts, stops and is first dealt from; and each round's rotation."""
        rounds, spare = divmod(len(self), _PILES)
        turn_of = rng.permutation(_PILES)  # the piles that are dealt first hold the spare values
        lengths, order = rounds + (turn_of < spare), np.argsort(turn_of)
        stops, lengths = np.cumsum(lengths)[order], lengths[order]
        firsts = stops - 1 - rng.integers(lengths)
        return stops - lengths, stops, firsts, np.append(rng.integers(_PILES, size=rounds), 0)

    def scenario_rows(self, count: int) -> np.ndarray:
        """This factor's row in each of the first `count` scenarios.

        The answer never changes, so tables that were sampled at different times agree on every factor they share.
        Each block is a Latin hypercube: it has each row as often as its weight says, in random order.
        """
        if self.is_shuffled:
            return self.shuffled(np.arange(len(self)), count)
        if self.weights.min() < 0:
            raise ValueError(
                "This result is too large for a full grid, and negative weights cannot be sampled. "
                "Call reduce(n) on the variable that has them: its weights are never negative."
            )
        rng, n_blocks = self._stream(), -(-count // BLOCK)
        offsets, shuffles = zip(*((rng.random(BLOCK), rng.permutation(BLOCK)) for _ in range(n_blocks)), strict=True)
        ascending = stratified_rows(self.weights[self._order], np.array(offsets))
        return self._order[np.take_along_axis(ascending, np.array(shuffles), axis=1).ravel()[:count]]


def with_ancestors(factors: Sequence[GridFactor]) -> Iterator[GridFactor]:
    """The nearest first. No two of a table's factors have an ancestor in common, so none comes twice."""
    while factors:
        yield from factors
        factors = [parent for factor in factors for parent in factor.parents]
