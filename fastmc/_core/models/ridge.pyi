from fastmc._common.types import FloatArray
from fastmc._core.models.density import Density
from fastmc._core.models.mapped import Mapped

class Sheared(Mapped):
    def __init__(self, inner: Density, along: int, knots: FloatArray, cubics: FloatArray) -> None: ...
