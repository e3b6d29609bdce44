import numpy as np

from fastmc._core.chains.kernel import Kernel
from fastmc._core.subsets.state import SetState

class GibbsKernel(Kernel):
    state: SetState
    def __init__(self, state: SetState, swaps: bool, warmup: int, steps_per_draw: int, adapts: bool) -> None: ...
    def inclusion(self) -> np.ndarray: ...
