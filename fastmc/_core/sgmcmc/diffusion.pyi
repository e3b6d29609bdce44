from typing import Any

from numpy.typing import NDArray

from fastmc._core.chains.kernel import Kernel
from fastmc._core.sgmcmc.gradient import Gradient

_Pace = tuple[float, float, float, int]

class DivergenceError(ValueError): ...
class Diffusion(Kernel): ...

class LangevinKernel(Diffusion):
    def __init__(self, gradient: Gradient, start: NDArray[Any], pace: _Pace, averages: bool) -> None: ...

class MomentumKernel(Diffusion):
    def __init__(self, gradient: Gradient, start: NDArray[Any], pace: _Pace, friction: float, splits: bool) -> None: ...
