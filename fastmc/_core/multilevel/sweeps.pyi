from typing import Any

import numpy as np

from fastmc._core.chains.kernel import Kernel

class SweepKernel(Kernel):
    def __init__(
        self, surrogate: Any, tables: Any, jump: Any, start: Any, warmup: int, uncorrected: int, repeats: int
    ) -> None: ...
    def run(self, rng: np.random.Generator, draws: Any) -> Any: ...
