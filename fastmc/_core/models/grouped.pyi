from typing import Any

from numpy.typing import NDArray

from fastmc._core.models.density import Density
from fastmc._core.models.glm_base import Dispersion

class GroupedGLM(Density):
    def __init__(
        self,
        design: Any,
        response: Any,
        intercepts: Any,
        others: Any,
        prior: Density,
        dispersion: Dispersion,
    ) -> None: ...

class SumOfParts(Density):
    def __init__(self, dim: int, first: Density, first_places: Any, second: Density, second_places: Any) -> None: ...

class Mapped(Density):
    def __init__(self, base: Density, pairing: Density) -> None: ...

def row_curvatures(kind: int, log_extra: float, eta: NDArray[Any], y: NDArray[Any]) -> NDArray[Any]: ...
