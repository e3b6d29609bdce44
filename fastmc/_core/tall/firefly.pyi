from fastmc._common.types import FloatArray
from fastmc._core.models.density import Density
from fastmc._core.models.rows import Rows
from fastmc._core.tall.whitened import WalkKernel

class FireflyKernel(WalkKernel):
    def __init__(
        self,
        point: FloatArray,
        factor: FloatArray,
        start: FloatArray,
        steps_per_draw: int,
        warmup: int,
        rows: Rows,
        collapsed: Density,
        flip_rate: float,
    ) -> None: ...
