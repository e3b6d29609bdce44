from numpy.typing import ArrayLike

from fastmc._common.types import FloatArray
from fastmc._core.models.density import Density

EDGE: float

class Unrolled(Density):
    def __init__(self, inner: Density, places: ArrayLike, centres: ArrayLike, n_turns: int) -> None: ...
    def to_inner(self, points: FloatArray) -> tuple[FloatArray, FloatArray]: ...
