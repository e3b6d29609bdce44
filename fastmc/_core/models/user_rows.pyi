from collections.abc import Callable
from typing import Any

from fastmc._core.models.density import Density, RowDensity

class UserRows(RowDensity): ...

class PythonRows(UserRows):
    def __init__(self, function: Callable[..., Any], data: tuple[Any, ...], prior: Density) -> None: ...

class CompiledRows(UserRows):
    def __init__(self, callback: Any, data: tuple[Any, ...], prior: Density) -> None: ...
