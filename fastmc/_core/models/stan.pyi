from collections.abc import Callable
from typing import Any

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.models.density import Density

class StanDensity(Density):
    def __init__(self, bridge: Any, build: Callable[[], tuple[Any, Any]], gradient: Any) -> None: ...
    def constrain(self, points: FloatArray, seeds: np.ndarray | None, is_whole: bool, out: FloatArray) -> int: ...
