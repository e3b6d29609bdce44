"""Rows for kernels that cannot reach the data: streams fetched ahead from Dask chunks, and full passes.

The correction's rows are independent draws in proportion to their bounds, whatever the chain's state. So a pass can
draw many: a multinomial shares them among the chunks, each chunk draws its own, and the client shuffles them.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Protocol

import numpy as np

from fastmc._common.checks import check_memory
from fastmc._common.types import FloatArray
from fastmc._core.tall.subsampling import SubsamplingKernel
from fastmc.chains import Request
from fastmc.models.chunks import Part
from fastmc.tall.common import SubsamplingError

PILOT = -1  # stands for a chain's number
STREAM_BYTES = 2**27  # of all chains' streams together
_FIRST_TRANSITIONS, _PILOT_TRANSITIONS = 8000, 300  # that a first stream should last
_SHORTEST_STREAM = 1000
_GROWTH = 4  # of a chain's streams, from one to the next
_EXACT_COPIES = 4  # as received, joined, whitened and packed
_SMALL_BYTES = 2**26  # up to here, the exact rows may be most of the data

Stream = tuple[Any, FloatArray, np.ndarray]  # distinct rows, their cumulative bounds, and the order of the draws
_Draws = dict[int, tuple[np.ndarray, list[int]]]  # by chain: how many rows from each chunk, and a seed


class Line(Protocol):
    """Which rows are exact. Every pass works that out again, so nothing is kept for each row."""

    is_traced: ClassVar[bool]

    @property
    def radius(self) -> float: ...

    def apply(self, part: Part) -> tuple[np.ndarray, FloatArray]:
        """Flags for the exact rows, and the bounds, with zero for those."""

    def log_likelihoods(self, points: FloatArray, part: Part) -> FloatArray: ...

    def for_kernel(self, part: Part) -> Any:
        """Drawn rows, as a kernel reads them."""


def _row_bytes(model: Any) -> int:
    if model.linear:
        return 8 * (model.design.n_coefficients + 4)
    return 8 * (2 + sum(math.prod(values.shape[1:]) for values in model.sample))


def _check_room(model: Any, n_exact: int) -> None:
    """Before the exact rows are fetched."""
    n_bytes = float(_row_bytes(model)) * n_exact
    what = f"Subsampling must keep {n_exact:,} of the {model.n_rows:,} rows exact"
    why = (
        "Rows are exact where the posterior is far from Gaussian, as with a level that has few events, columns "
        "with heavy tails, or few rows for each column. Pool, transform or drop such columns."
    )
    check_memory(_EXACT_COPIES * n_bytes, f"{what}, and on the client they", why)
    if 2 * n_exact > model.n_rows and n_bytes > _SMALL_BYTES:
        raise SubsamplingError(f"{what}, which would gather most of the data. {why}")


class Supply:
    """Serves paused kernels. Each stream is drawn afresh and handed over once, so no draw of a row is used twice."""

    def __init__(self, model: Any, line: Line, totals: FloatArray, request: Request) -> None:
        """`totals` has each chunk's sum of bounds."""
        self.chunks, self.n_rows, self.line, self.totals = model.chunks, model.n_rows, line, totals
        self.chains, self.entropy = request.chains, request.rng.integers(2**63, size=2).tolist()
        self.longest = max(STREAM_BYTES // (_row_bytes(model) * self.chains), 1)
        self.rows_per_transition = 2 * (model.dim + 1) ** 1.5 * totals.sum()
        self.fetched: Counter[int] = Counter()
        self.ready: dict[int, Stream] = {}

    def start(self) -> Part:
        """One pass, which returns the exact rows and fetches every chain's first stream."""
        chains = [PILOT, *range(self.chains)] if self.totals.any() else []
        return self.chunks.join(self._pass(chains, np.empty(0), with_exact=True)[0])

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
        summand = partial(_fetch, self.line, self.chunks.take, with_exact, draws, points)
        exact, changes, *drawn = self.chunks.sum(summand, bulky=with_exact or bool(chains))
        for chain in chains:
            samples, bounds, repeats = zip(*drawn.pop(0), strict=True)
            counts = np.concatenate(repeats)
            order = rngs[chain].permutation(np.repeat(np.arange(len(counts)), counts))
            self.fetched[chain] += 1
            rows = self.line.for_kernel(self.chunks.join(samples))
            self.ready[chain] = rows, np.cumsum(np.concatenate(bounds)), order
        return exact, changes


@dataclass(frozen=True)
class StreamedCorrection:
    """`Correction`, for rows that a `Supply` brings."""

    is_streamed: ClassVar[bool] = True

    supply: Supply
    n_rows: int
    total: float
    radius: float
    most_draws: float  # a full pass costs what a new stream does
    growth: float = math.inf
    shift: FloatArray | None = None

    @property
    def is_traced(self) -> bool:
        return self.supply.line.is_traced


def fetch_exact_rows(
    model: Any, line: Line, n_exact: int, totals: dict[int, float], request: Request
) -> tuple[Part, StreamedCorrection]:
    """Those rows, and the correction for the others. `totals` has the sum of bounds of each chunk with rows."""
    _check_room(model, n_exact)
    supply = Supply(model, line, np.array([totals.get(k, 0.0) for k in range(len(model.chunks.parts))]), request)
    return supply.start(), StreamedCorrection(supply, model.n_rows, supply.totals.sum(), line.radius, supply.longest)


def _fetch(
    line: Line, take: Callable[..., Part], with_exact: bool, draws: _Draws, pairs: FloatArray, k: int, *part: Any
) -> tuple[Any, ...]:
    values = line.log_likelihoods(np.concatenate(pairs), part) if len(pairs) else np.empty(0)
    with np.errstate(invalid="ignore"):
        changes = values[1::2] - values[::2]
    if not (with_exact or draws):
        return [], changes
    exact, bounds = line.apply(part)
    cumulative, drawn = np.cumsum(bounds), []
    for counts, seed in draws.values():
        targets = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[k])).random(counts[k]) * cumulative[-1]
        targets = np.minimum(targets, np.nextafter(cumulative[-1], 0))  # a subnormal product can round up to the total
        rows, repeats = np.unique(np.searchsorted(cumulative, targets, side="right"), return_counts=True)
        drawn.append([(take(part, rows), bounds[rows], repeats)])
    return [take(part, np.flatnonzero(exact))] if with_exact else [], changes, *drawn
