from collections.abc import Sequence

import numpy as np

from fastmc._core.memory import Arena

class SetState(Arena):
    n: int
    members: np.ndarray
    n_nan: int
    step_cost: float
    def assign(self, items: np.ndarray) -> float: ...
    def gains(self) -> np.ndarray: ...
    def gain_of_swap(self, leaving: int, joining: int) -> float: ...
    def flip_allowed(self, items: np.ndarray, limit: int) -> int: ...
    def values(self, masks: np.ndarray) -> np.ndarray: ...

class SumState(SetState):
    def __init__(
        self, utilities: np.ndarray, by_size: np.ndarray, terms: list[SetState], scales: Sequence[float]
    ) -> None: ...
