from collections.abc import Callable
from typing import Any

from fastmc._core.models.density import Density

class PythonDensity(Density):
    def __init__(
        self, function: Callable[..., Any], gradient: Callable[..., Any] | bool | None, dim: int, name: str = ...
    ) -> None: ...

class CompiledDensity(Density):
    def __init__(self, callback: Any, has_gradient: bool, dim: int) -> None: ...
