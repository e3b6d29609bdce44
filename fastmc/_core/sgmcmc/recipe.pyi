from typing import Any

from numpy.typing import NDArray

from fastmc._core.sgmcmc.diffusion import Diffusion, _Pace
from fastmc._core.sgmcmc.fields import Field
from fastmc._core.sgmcmc.gradient import Gradient

class RecipeKernel(Diffusion):
    def __init__(
        self,
        gradient: Gradient,
        start: NDArray[Any],
        pace: _Pace,
        D: Field,
        Q: Field | None,
        B: Field | None,
        gamma: Field | None,
        energy_gradient: Field | None,
    ) -> None: ...

class RiemannianKernel(Diffusion):
    def __init__(
        self, gradient: Gradient, start: NDArray[Any], pace: _Pace, inverse_metric: Field, gamma: Field | None
    ) -> None: ...
