from typing import Any

from numpy.typing import ArrayLike

from fastmc._core.mcmc.hamiltonian import HamiltonianKernel
from fastmc._core.models.density import Density

class NUTSKernel(HamiltonianKernel):
    def __init__(self, density: Density, start: ArrayLike, tuning: Any, max_depth: int) -> None: ...
