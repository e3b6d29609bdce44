from fastmc._common.types import FloatArray
from fastmc._core.chains.kernel import Kernel
from fastmc._core.models.density import Density

class Evaluator(Kernel):
    def __init__(
        self, density: Density, points: FloatArray, values: FloatArray, gradients: FloatArray | None
    ) -> None: ...

class NormalDensity(Density):
    def __init__(self, mean: FloatArray, whitener: FloatArray, constant: float) -> None: ...
