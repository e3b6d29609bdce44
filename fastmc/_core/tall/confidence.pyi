from typing import Any

from fastmc._common.types import FloatArray
from fastmc._core.tall.whitened import WalkKernel

class ConfidenceKernel(WalkKernel):
    def __init__(
        self,
        point: FloatArray,
        factor: FloatArray,
        start: FloatArray,
        steps_per_draw: int,
        warmup: int,
        model: Any,
        largest_bound: float,
        growth: float,
        delta: float,
        refresh: int,
    ) -> None: ...

class TracedConfidenceKernel(WalkKernel):
    def __init__(
        self,
        point: FloatArray,
        factor: FloatArray,
        start: FloatArray,
        steps_per_draw: int,
        warmup: int,
        surrogate: Any,
        correction: Any,
        delta: float,
    ) -> None: ...
