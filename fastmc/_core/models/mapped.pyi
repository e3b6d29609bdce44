from fastmc._common.types import FloatArray
from fastmc._core.models.density import Density

class Mapped(Density):
    def to_inner(self, points: FloatArray) -> tuple[FloatArray, FloatArray]: ...
