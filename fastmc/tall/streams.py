"""Rows for kernels that cannot reach the data: streams fetched ahead from Dask chunks, and full passes.

The correction's rows are independent draws in proportion to their bounds, whatever the chain's state. So a pass can
draw many: a multinomial shares them among the chunks, each chunk draws its own, and the client shuffles them.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from fastmc._common.threads import map_blocks
from fastmc._common.types import FloatArray
from fastmc._core.models.rows import Rows
from fastmc._core.tall.subsampling import SubsamplingKernel
from fastmc.geometry.newton import Expansion
from fastmc.linear.chunks import Chunks
from fastmc.linear.design import Design, join_rows, take_rows
from fastmc.linear.response import Response
from fastmc.tall.bounds import survey_rows
from fastmc.tall.surrogate import flag_exact_rows

PILOT = -1  # stands for a chain's number
STREAM_BYTES = 2**27  # of all chains' streams together
_FIRST_TRANSITIONS, _PILOT_TRANSITIONS = 8000, 300  # that a first stream should last
_SHORTEST_STREAM = 1000
_GROWTH = 4  # of a chain's streams, from one to the next

Stream = tuple[Rows, FloatArray, np.ndarray]  # distinct rows, their cumulative bounds, and the order of the draws
_Draws = dict[int, tuple[np.ndarray, list[int]]]  # by chain: how many rows from each chunk, and a seed


@dataclass(frozen=True)
class Line:
    """Which rows are exact. Every pass works that out again, so nothing is kept for each row."""

    expansion: Expansion
    radius: float
    max_rate: float
    max_reach: float

    def apply(self, design: Design, response: Response) -> tuple[np.ndarray, FloatArray]:
        """Flags for the exact rows, and the bounds, with zero for those."""
        survey = survey_rows(design, response, self.expansion, self.radius, 1)
        exact = flag_exact_rows(survey, design.n_coefficients, self.max_rate, self.max_reach)
        return exact, np.where(exact, 0, survey.bounds)


class Supply:
    """Serves paused kernels. Each stream is drawn afresh and handed over once, so no draw of a row is used twice."""

    def __init__(
        self, chunks: Chunks, n_rows: int, line: Line, totals: FloatArray, chains: int, rng: np.random.Generator
    ) -> None:
        """`totals` has each chunk's sum of bounds."""
        self.chunks, self.n_rows, self.line, self.totals, self.chains = chunks, n_rows, line, totals, chains
        self.entropy = rng.integers(2**63, size=2).tolist()
        p = chunks.design.n_coefficients
        self.longest = max(STREAM_BYTES // (8 * (p + 4) * chains), 1)
        self.rows_per_transition = 2 * (p + 1) ** 1.5 * totals.sum()
        self.fetched: Counter[int] = Counter()
        self.ready: dict[int, Stream] = {}

    def start(self) -> tuple[Design, Response]:
        """One pass, which returns the exact rows and fetches every chain's first stream."""
        chains = [PILOT, *range(self.chains)] if self.totals.any() else []
        return join_rows(self.chunks.design, self._pass(chains, np.empty(0), with_exact=True)[0])

    def serve(self, kernels: Mapping[int, Any]) -> None:
        """Let some of these paused kernels go on, with one pass at most."""
        points = {chain: pair for chain, kernel in kernels.items() if (pair := kernel.awaited_pass()) is not None}
        starved = [chain for chain in kernels if chain not in points]
        if not self.ready.keys() & starved:  # or else the others can wait, and share a later pass
            for chain, change in zip(points, self._pass(starved, np.array([*points.values()]))[1], strict=True):
                kernels[chain].take_pass(change, self.n_rows)
        for chain in self.ready.keys() & starved:
            kernel: SubsamplingKernel = kernels[chain]
            kernel.take_stream(*self.ready.pop(chain))

    def _length(self, chain: int) -> int:
        transitions = _PILOT_TRANSITIONS if chain == PILOT else _FIRST_TRANSITIONS
        first = max(math.ceil(transitions * self.rows_per_transition), _SHORTEST_STREAM)
        return min(first * _GROWTH ** self.fetched[chain], self.longest)

    def _share_out(self, count: int, rng: np.random.Generator) -> np.ndarray:
        # rng.multinomial gives what rounding leaves over to the last chunk, which may have no rows.
        n_chunks = len(self.totals)
        return np.bincount(rng.choice(n_chunks, count, p=self.totals / self.totals.sum()), minlength=n_chunks)

    def _pass(self, chains: list[int], points: FloatArray, *, with_exact: bool = False) -> tuple[list[Any], FloatArray]:
        """Make a stream ready for each of these chains. Returns any exact rows, and each pair of points' change."""
        # A stream depends on its chain and its number alone, and not on which chains happen to pause together.
        seeds = {chain: [*self.entropy, chain - PILOT, self.fetched[chain]] for chain in chains}
        rngs = {chain: np.random.default_rng(seed) for chain, seed in seeds.items()}
        draws = {chain: (self._share_out(self._length(chain), rngs[chain]), seeds[chain]) for chain in chains}
        summand = partial(_fetch, self.line, with_exact, draws, points)
        exact, changes, *drawn = self.chunks.sum(summand, bulky=with_exact or bool(chains))
        for chain in chains:
            samples, bounds, repeats = zip(*drawn.pop(0), strict=True)
            design, response = join_rows(self.chunks.design, samples)
            order = rngs[chain].permutation(np.repeat(np.arange(len(design.X)), np.concatenate(repeats)))
            self.fetched[chain] += 1
            self.ready[chain] = design.rows(response), np.cumsum(np.concatenate(bounds)), order
        return exact, changes


@dataclass(frozen=True)
class StreamedCorrection:
    """`Correction`, for rows that a `Supply` brings."""

    source: ClassVar[str] = "stream"

    supply: Supply
    n_rows: int
    total: float
    radius: float
    growth: float
    most_draws: float
    shift: FloatArray


def _fetch(
    line: Line, with_exact: bool, draws: _Draws, points: FloatArray, k: int, design: Design, response: Response
) -> tuple[Any, ...]:
    def copy_of(rows: np.ndarray) -> tuple[FloatArray, Response]:
        part, part_response = take_rows(design, response, rows)
        return part.X, part_response

    changes = np.array([_change(design, response, *pair) for pair in points])
    if not (with_exact or draws):
        return [], changes
    exact, bounds = line.apply(design, response)
    cumulative, drawn = np.cumsum(bounds), []
    for counts, seed in draws.values():
        targets = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[k])).random(counts[k]) * cumulative[-1]
        targets = np.minimum(targets, np.nextafter(cumulative[-1], 0))  # a subnormal product can round up to the total
        rows, repeats = np.unique(np.searchsorted(cumulative, targets, side="right"), return_counts=True)
        drawn.append([(copy_of(rows), bounds[rows], repeats)])
    return [copy_of(np.flatnonzero(exact))] if with_exact else [], changes, *drawn


def _change(design: Design, response: Response, before: FloatArray, after: FloatArray) -> float:
    rows = design.rows(response)

    def block_change(start: int, stop: int) -> float:
        return rows.sums(start, stop, after, False)[0] - rows.sums(start, stop, before, False)[0]

    return sum(map_blocks(block_change, rows.n_rows, design.block_rows, 1))
