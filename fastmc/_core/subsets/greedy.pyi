from collections.abc import Callable

import numpy as np

from fastmc._core.subsets.state import SetState

def greedy(
    state: SetState, size_steps: np.ndarray, most: int, floor: float, lazy: bool, tick: Callable[[int], object]
) -> tuple[np.ndarray, np.ndarray]: ...
