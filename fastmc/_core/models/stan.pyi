from typing import Any

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.models.density import Density

class StanDensity(Density):
    def __init__(self, model: Any) -> None: ...
    def constrain(self, points: FloatArray, seeds: np.ndarray | None, out: FloatArray) -> int: ...
