from typing import Any

from numpy.typing import ArrayLike

from fastmc._core.chains.kernel import Kernel
from fastmc._core.models.density import Density
from fastmc._core.models.sharing import Ticket

class HamiltonianKernel(Kernel):
    ticket: Ticket | None
    def __init__(self, density: Density, start: ArrayLike, tuning: Any) -> None: ...
