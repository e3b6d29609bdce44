from numpy.typing import ArrayLike

from fastmc._core.models.density import Density, RowDensity

class Subsample(Density):
    def __init__(self, whole: RowDensity, rows: ArrayLike) -> None: ...
