from typing import Any

from fastmc._core.tall.whitened import WalkKernel

class ConfidenceKernel(WalkKernel):
    def __init__(
        self, walk: tuple, model: Any, largest_bound: float, growth: float, delta: float, refresh: int
    ) -> None: ...

class TracedConfidenceKernel(WalkKernel):
    def __init__(self, walk: tuple, surrogate: Any, correction: Any, delta: float) -> None: ...
