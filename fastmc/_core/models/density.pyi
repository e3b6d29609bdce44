from typing import Any

from numpy.typing import ArrayLike

from fastmc._core.memory import Arena

class Density(Arena):
    dim: int
    n_work: int
    n_rows: int
    has_gradient: bool
    calls_python: bool
    def evaluate(self, point: ArrayLike) -> tuple[float, Any]: ...

class RowDensity(Density): ...
