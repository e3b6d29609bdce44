from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from fastmc._core.memory import Arena

class Field(Arena):
    name: str
    n: int
    count: int
    dense: bool
    constant: bool
    def at(self, z: NDArray[Any]) -> NDArray[Any]: ...

class ConstantField(Field):
    def __init__(self, name: str, value: NDArray[Any]) -> None: ...

class PythonField(Field):
    def __init__(self, name: str, n: int, dense: bool, function: Callable[..., Any]) -> None: ...

class CompiledField(Field):
    def __init__(self, name: str, n: int, dense: bool, callback: Any) -> None: ...

class RootField(Field):
    def __init__(self, inner: Field) -> None: ...
