"""Chains on a `concurrent.futures.Executor`: the same kernels and streams, moved there a piece at a time."""

import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmc._common.threads import single_threaded_blas
from fastmc._core.platform import VECTOR_LEVEL
from fastmc._version import __version__
from fastmc.chains.blocks import run_blocks
from fastmc.chains.driver import Run
from fastmc.chains.sampler import Plan
from fastmc.models.base import Model
from fastmc.models.needs import require

# Short pieces give progress and lose little to Ctrl-C; long ones send the model less often.
FIRST_PIECE_SECONDS, LONGEST_PIECE_SECONDS = 1.0, 30.0
_PIECE_BYTES = 1 << 26


def check_executor(executor: Any, model: Model) -> None:
    if not isinstance(executor, Executor):
        hint = " For Dask, pass client.get_executor()." if hasattr(executor, "get_executor") else ""
        raise TypeError(f"executor must be a concurrent.futures.Executor, not a {type(executor).__name__}.{hint}")
    if model.offers("real"):
        require(model, "executor=", "density", instead="Leave it out: the passes run on Dask's workers already.")
    if not isinstance(executor, ThreadPoolExecutor):
        model.check_sendable()


@dataclass(frozen=True)
class Checkpoint:
    """All that a chain needs to continue somewhere else."""

    iteration: int
    state: list[bytes]
    stream: np.random.Generator
    vector_level: str = VECTOR_LEVEL
    version: str = __version__


def run_piece(
    plan: Plan, chain: int, start: Checkpoint, thin: int, last: int, seconds: float
) -> tuple[Checkpoint, np.ndarray, np.ndarray]:
    """Advance one chain for about this long. Returns where it stopped, and its new draws and statistics."""
    if start.version != __version__:
        raise RuntimeError(f"A worker has fastmc {__version__} and the client {start.version}. They must match.")
    if start.vector_level != VECTOR_LEVEL:
        raise RuntimeError(
            f"A worker uses {VECTOR_LEVEL} instructions and the client {start.vector_level}, so their draws would "
            "differ. Set FASTMC_SIMD to the same value on all machines."
        )
    with single_threaded_blas():
        kernel, stream = plan.kernel(chain), deepcopy(start.stream)  # a retry must find `start` unchanged
        kernel.restore_state(start.state)
        # Counting from the last kept draw makes the piece's first draw row 0.
        kept = max(start.iteration - plan.warmup, 0) // thin
        origin = plan.warmup + kept * thin
        room = min((last - origin) // thin, max(_PIECE_BYTES // (8 * kernel.width), 1))
        draws = np.empty((1, room, kernel.width), kernel.draw_type)
        stats = np.empty((1, room, len(kernel.stat_types)))
        iterations, stop = np.array([start.iteration]), origin + room * thin
        deadline = time.monotonic() + seconds
        for _ in run_blocks(
            [kernel], [stream], iterations, draws, stats, warmup=origin, last=stop, thin=thin,
            serve=lambda _: plan.serve({chain: kernel}, 1),
        ):  # fmt: skip
            if time.monotonic() > deadline:
                break
    n_new = max(iterations[0] - origin, 0) // thin
    return Checkpoint(int(iterations[0]), kernel.export_state(), stream), draws[0, :n_new], stats[0, :n_new]


class RemoteRun(Run):
    """The local kernels only mirror each chain's latest checkpoint."""

    def __init__(
        self, plan: Plan, streams: list[np.random.Generator], thin: int, executor: Executor, progress: bool | None
    ) -> None:
        super().__init__(plan, streams, thin, 1, progress)
        self.executor = executor
        # One assignment replaces a chain's whole state, so Ctrl-C cannot leave half of it.
        self.checkpoints = [Checkpoint(0, k.export_state(), s) for k, s in zip(self.kernels, streams, strict=True)]

    def _work_towards(self, last: int) -> Iterator[None]:
        pending: dict[Future[Any], tuple[int, float]] = {}

        def submit(chain: int, seconds: float) -> None:
            if (start := self.checkpoints[chain]).iteration < last:
                future = self.executor.submit(run_piece, self.plan, chain, start, self.thin, last, seconds)
                pending[future] = chain, seconds

        try:
            for chain in range(len(self.kernels)):
                submit(chain, FIRST_PIECE_SECONDS)
            while pending:
                for future in wait(pending, return_when=FIRST_COMPLETED).done:
                    chain, seconds = pending.pop(future)
                    self._take(chain, *future.result())
                    submit(chain, min(2 * seconds, LONGEST_PIECE_SECONDS))
                yield
        finally:
            for future in pending:
                future.cancel()
            for chain, checkpoint in enumerate(self.checkpoints):
                self.kernels[chain].restore_state(checkpoint.state)
                self.iterations[chain] = checkpoint.iteration

    def _take(self, chain: int, end: Checkpoint, draws: np.ndarray, stats: np.ndarray) -> None:
        kept = max(self.checkpoints[chain].iteration - self.plan.warmup, 0) // self.thin
        self.draws[chain, kept : kept + len(draws)], self.stats[chain, kept : kept + len(draws)] = draws, stats
        self.checkpoints[chain], self.iterations[chain] = end, end.iteration
