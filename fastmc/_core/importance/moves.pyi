from fastmc._common.types import FloatArray
from fastmc._core.chains.kernel import Kernel
from fastmc._core.models.density import Density

class Proposer(Kernel):
    def __init__(
        self,
        target: Density,
        start: Density,
        states: FloatArray,
        settings: FloatArray,
        proposals: FloatArray,
        outcomes: FloatArray,
    ) -> None: ...
    def aim(self, beta: float, mean: FloatArray, factor: FloatArray, whitener: FloatArray) -> None: ...
