from typing import Any

from numpy.typing import NDArray

from fastmc._core.models.density import Density
from fastmc._core.models.glm_base import Dispersion, GLMPrior

class GroupedGLM(Density):
    def __init__(
        self,
        design: Any,
        response: Any,
        codes: NDArray[Any],
        prior: GLMPrior,
        dispersion: Dispersion,
    ) -> None: ...

def row_curvatures(kind: int, log_extra: float, eta: NDArray[Any], y: NDArray[Any]) -> NDArray[Any]: ...
