from collections.abc import Collection
from typing import SupportsIndex

import numpy as np
from numpy.typing import NDArray

from fastmc._core.chains.kernel import Kernel

def advance(
    kernels: list[Kernel],
    streams: list[np.random.Generator],
    order: Collection[SupportsIndex],
    iterations: NDArray[np.int64],
    draws: NDArray[np.uint8],
    stats: NDArray[np.float64],
    warmup: int,
    thin: int,
    last_iteration: int,
    threads: int,
    duration: float,
) -> list[int]: ...
