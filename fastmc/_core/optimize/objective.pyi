from collections.abc import Callable
from typing import Any

from fastmc._core.memory import Arena
from fastmc._core.models.density import RowDensity

class Objective(Arena):
    dim: int
    def __call__(self, x: Any) -> tuple[float, Any, float, Any]: ...

class RowObjective(Objective):
    def __init__(self, density: RowDensity, units: Any, batch_size: int, generator: Any) -> None: ...

class PythonObjective(Objective):
    def __init__(self, function: Callable[[Any], Any], dim: int) -> None: ...
