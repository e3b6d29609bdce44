from typing import Any

from numpy.typing import NDArray

from fastmc._core.models.density import Density

class ConditionalDensity(Density):
    def __init__(self, base: Density | None, space: object) -> None: ...
    def to_model(self, points: NDArray[Any], out: NDArray[Any]) -> NDArray[Any]: ...
    def from_model(self, point: NDArray[Any], rotated: NDArray[Any]) -> NDArray[Any]: ...
