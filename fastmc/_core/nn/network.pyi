from collections.abc import Sequence
from typing import Any

from fastmc._core.memory import Arena
from fastmc._core.models.density import RowDensity

class Stack(Arena):
    n_parameters: int
    n_gates: int
    def __init__(self, sizes: Sequence[int], gated: Sequence[bool], activation: int) -> None: ...
    def predict(self, parameters: Any, X: Any, with_gates: bool = False) -> Any: ...

class NetworkDensity(RowDensity):
    def __init__(
        self,
        stack: Stack,
        X: Any,
        y: Any,
        categorical: bool,
        log_sigma: Any,
        row_constant: float,
        prior_mean: Any,
        prior_sd: Any,
    ) -> None: ...
    def sums(self, x: Any, rows: Any, scale: float, with_squares: bool) -> tuple[Any, Any, Any]: ...
