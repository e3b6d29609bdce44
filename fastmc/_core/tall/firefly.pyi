from fastmc._core.models.density import Density
from fastmc._core.models.rows import Rows
from fastmc._core.tall.whitened import WalkKernel

class FireflyKernel(WalkKernel):
    def __init__(self, walk: tuple, rows: Rows, collapsed: Density, flip_rate: float) -> None: ...
