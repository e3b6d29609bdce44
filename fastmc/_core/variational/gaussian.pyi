import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.chains.kernel import Kernel
from fastmc._core.models.density import Density

class Ascent(Kernel):
    n_clipped: int
    n_undefined: int
    def __init__(self, density: Density, mean: FloatArray, scale: FloatArray) -> None: ...
    @property
    def evaluations(self) -> int: ...
    def begin_stage(self, n_steps: int, rate: float) -> None: ...
    def use_batches(
        self,
        batch_size: int,
        pool: np.ndarray,
        pool_scales: FloatArray,
        anchor: FloatArray,
        anchor_gradient: FloatArray,
    ) -> None: ...
    def average(self) -> tuple[FloatArray, FloatArray]: ...

class FullRank(Ascent): ...

class MeanField(Ascent):
    def __init__(self, density: Density, mean: FloatArray, scale: FloatArray, shape: FloatArray | None) -> None: ...
