from typing import Any

from fastmc._common.types import FloatArray
from fastmc._core.chains.kernel import Kernel
from fastmc._core.models.density import Density
from fastmc._core.models.packed import PackedGLM

class CurvedGLM(Density):
    def __init__(self, glm: PackedGLM, prior_precision: FloatArray) -> None: ...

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
