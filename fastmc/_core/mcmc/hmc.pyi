from typing import Any

from numpy.typing import ArrayLike

from fastmc._core.mcmc.hamiltonian import HamiltonianKernel
from fastmc._core.models.density import Density

class HMCKernel(HamiltonianKernel):
    def __init__(self, density: Density, start: ArrayLike, tuning: Any, n_steps: int, length: float) -> None: ...
