import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastmc._core.memory import Arena
from fastmc._core.models.density import Density

class Box(Arena):
    dim: int
    def __init__(self, low: ArrayLike, high: ArrayLike) -> None: ...
    def constrain(self, points: NDArray[np.float64]) -> NDArray[np.float64]: ...

class BoundedDensity(Density):
    def __init__(self, inner: Density, box: Box) -> None: ...
