from typing import Any

from numpy.typing import ArrayLike

from fastmc._core.mcmc.leapfrog import LeapfrogKernel
from fastmc._core.models.density import Density

class HamiltonianKernel(LeapfrogKernel):
    def __init__(self, density: Density, start: ArrayLike, tuning: Any) -> None: ...
