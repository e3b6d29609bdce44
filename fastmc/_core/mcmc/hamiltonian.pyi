from typing import Any

from numpy.typing import ArrayLike

from fastmc._core.chains.kernel import Kernel
from fastmc._core.models.density import Density

class HamiltonianKernel(Kernel):
    def __init__(self, density: Density, start: ArrayLike, tuning: Any) -> None: ...
    @property
    def metric_form(self) -> Any: ...
