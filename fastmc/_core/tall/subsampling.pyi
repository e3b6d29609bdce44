from typing import Any

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.models.rows import Rows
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
    def take_stream(self, rows: Rows, cumulative: FloatArray, stream: np.ndarray) -> None: ...
    def awaited_pass(self) -> FloatArray | None: ...
    def take_pass(self, change: float, n_rows: int) -> None: ...
