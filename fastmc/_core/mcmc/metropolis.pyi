from numpy.typing import ArrayLike

from fastmc._core.chains.kernel import Kernel
from fastmc._core.models.density import Density

class MetropolisKernel(Kernel):
    def __init__(
        self,
        density: Density,
        start: ArrayLike,
        root: ArrayLike | None,
        scale: ArrayLike,
        warmup: int,
        steps_per_draw: int,
    ) -> None: ...
