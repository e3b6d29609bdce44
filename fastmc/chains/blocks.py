"""Driving kernels a block at a time, so that Ctrl-C and progress are handled in between."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from fastmc._common.threads import map_blocks
from fastmc._core import platform
from fastmc._core.chains.block import advance
from fastmc._core.chains.kernel import Kernel

BLOCK_SECONDS = 0.05
_BRIEF_SECONDS = 0.002

Serve = Callable[[Mapping[int, Kernel]], None]


def run_blocks(
    kernels: Sequence[Kernel],
    streams: Sequence[np.random.Generator],
    iterations: np.ndarray,
    draws: np.ndarray,
    stats: np.ndarray,
    *,
    warmup: int,
    last: int,
    thin: int = 1,
    threads: int = 1,
    serve: Serve | None = None,
) -> Iterator[None]:
    """Bring every kernel to iteration `last`, yielding after each block.

    `iterations` counts for each kernel, and `draws` and `stats`, shaped (kernel, draw, value), get what follows
    `warmup`. `serve` is given the unfinished kernels, by index, whenever all of them have paused.
    """
    kernels, streams, raw_draws = list(kernels), list(streams), draws.view(np.uint8)
    was_served = False
    paused: set[int] = set()  # they get no turn, since asking them again could take up the whole block

    def take_turns(order: list[int], threads: int, seconds: float) -> list[int]:
        return advance(kernels, streams, order, iterations, raw_draws, stats, warmup, thin, last, threads, seconds)

    def work(order: list[int], threads: int, seconds: float) -> list[int]:
        if platform.OPENMP or threads == 1:
            return take_turns(order, threads, seconds)
        n = min(threads, len(order))  # `advance` releases the GIL, so Python's own threads serve as well
        parts = map_blocks(lambda k, _: take_turns(order[k::n], 1, seconds), n, 1, n)
        return [index for part in parts for index in part]

    while (n_running := int(np.count_nonzero(iterations < last))) > 0:
        # Those behind go first, so that an interrupted run has draws from every chain.
        order = [index for index in np.argsort(iterations, kind="stable")[:n_running].tolist() if index not in paused]
        # Kernels may pause again at once, and on a busy machine it takes milliseconds to gather threads.
        effort = (1, _BRIEF_SECONDS) if was_served else (min(threads, len(kernels)), BLOCK_SECONDS)
        paused.update(work(order, *effort))
        # Waiting for all of them lets one pass over the data serve them.
        if was_served := 0 < len(paused) == int(np.count_nonzero(iterations < last)):
            assert serve, "A kernel paused, and nothing serves it."
            serve({index: kernels[index] for index in sorted(paused)})
            paused.clear()
        yield
