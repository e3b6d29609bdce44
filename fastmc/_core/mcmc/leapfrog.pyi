from typing import Any

from fastmc._core.chains.kernel import Kernel
from fastmc._core.models.density import Density
from fastmc._core.models.sharing import Ticket

class LeapfrogKernel(Kernel):
    ticket: Ticket | None
    def __init__(self, density: Density, tuning: Any) -> None: ...
