from fastmc._common.types import FloatArray
from fastmc._core.chains.kernel import Kernel
from fastmc._core.models.density import Density

TARGET: int
START: int
KNOWN: int
POINT: int

class Proposer(Kernel):
    def __init__(
        self,
        target: Density,
        start: Density,
        batch: int,
        lazy: bool,
        states: FloatArray,
        settings: FloatArray,
        proposals: FloatArray,
        outcomes: FloatArray,
    ) -> None: ...
    @property
    def evaluations(self) -> int: ...
    def aim(self, beta: float, mean: FloatArray, factor: FloatArray, whitener: FloatArray) -> None: ...

def accept(
    states: FloatArray, proposals: FloatArray, outcomes: FloatArray, dim: int, beta: float, uniforms: FloatArray
) -> FloatArray: ...
