import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastmc._core.memory import Arena
from fastmc._core.models.density import Density, RowDensity

class Box(Arena):
    dim: int
    def __init__(self, low: ArrayLike, high: ArrayLike) -> None: ...
    def constrain(self, points: NDArray[np.float64]) -> NDArray[np.float64]: ...

class BoundedDensity(Density):
    def __init__(self, inner: Density, box: Box) -> None: ...

class BoundedRows(RowDensity):
    def __init__(self, inner: RowDensity, prior: Density, box: Box) -> None: ...
