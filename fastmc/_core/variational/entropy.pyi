from typing import Any

from fastmc._core.chains.kernel import Kernel
from fastmc._core.models.density import Density

class EntropyKernel(Kernel):
    @property
    def evaluations(self) -> int: ...
    def __init__(
        self,
        density: Density,
        start: Any,
        log_start: float,
        step_size: float,
        exact: bool,
        guarded: bool,
        with_position: bool,
    ) -> None: ...
