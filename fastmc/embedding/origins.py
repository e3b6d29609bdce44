"""Where a variable's points came from.

A variable is a table over independent factors, each a list of weighted rows. An `Origin` is a set of points that
the user gave. The other kind of factor, a `Selection`, is in tables.py.
"""

import hashlib
import uuid
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from fastmc._common.checks import check_rng
from fastmc._common.types import FloatArray, Seed
from fastmc.quadrature.points import stratified_rows

BLOCK = 1 << 14  # scenarios that are stratified together


def digest(*arrays: np.ndarray) -> bytes:
    hasher = hashlib.sha256()
    for array in arrays:
        hasher.update(repr(array.shape).encode())
        hasher.update(np.ascontiguousarray(array).data)
    return hasher.digest()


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

    def scenario_rows(self, count: int) -> np.ndarray:
        """This factor's row in each of the first `count` scenarios, a multiple of BLOCK.

        The answer never changes, so tables that were sampled at different times agree on every factor they share.
        Each block is a Latin hypercube: it has each row as often as its weight says, in random order.
        """
        if self.weights.min() < 0:
            raise ValueError(
                "This result is too large for a full grid, and negative weights cannot be sampled. "
                "Call reduce(n) on the variable that has them: its weights are never negative."
            )
        rng, n_blocks = np.random.default_rng(list(self.seed)), count // BLOCK
        offsets, shuffles = zip(*((rng.random(BLOCK), rng.permutation(BLOCK)) for _ in range(n_blocks)), strict=True)
        ascending = stratified_rows(self.weights[self._order], np.array(offsets))
        return self._order[np.take_along_axis(ascending, np.array(shuffles), axis=1).ravel()]


def with_ancestors(factors: Sequence[GridFactor]) -> Iterator[GridFactor]:
    """The nearest first. No two of a table's factors have an ancestor in common, so none comes twice."""
    while factors:
        yield from factors
        factors = [parent for factor in factors for parent in factor.parents]


class Origin(GridFactor):
    """Points from the user. Equal results are one origin; equal arrays are independent copies."""

    def __init__(self, points: FloatArray, weights: FloatArray, is_result: bool, rng: Seed) -> None:
        # With the points in the seed, one rng= for different variables does not make them dependent.
        contents = digest(points, weights)
        if is_result:
            super().__init__(weights, points[:, 0], contents, contents)
        else:
            super().__init__(weights, points[:, 0], uuid.uuid4().bytes, contents + check_rng(rng).bytes(16))
