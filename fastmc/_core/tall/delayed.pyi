from fastmc._common.types import FloatArray
from fastmc._core.models.density import Density
from fastmc._core.tall.whitened import WalkKernel

class DelayedKernel(WalkKernel):
    def __init__(
        self,
        walk: tuple,
        density: Density,
        surrogate: Density,
        surrogate_point: FloatArray,
        surrogate_factor: FloatArray,
        safeguard: float,
    ) -> None: ...
