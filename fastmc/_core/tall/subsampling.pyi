from typing import Any

from fastmc._common.types import FloatArray
from fastmc._core.tall.whitened import WhitenedKernel

class SubsamplingKernel(WhitenedKernel):
    def __init__(
        self,
        surrogate: Any,
        correction: Any,
        start: FloatArray,
        fewest_steps: int,
        most_steps: int,
        steps_per_draw: int,
    ) -> None: ...
