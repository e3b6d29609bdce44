from numpy.typing import ArrayLike

from fastmc._core.models.density import Density
from fastmc._core.models.mapped import Mapped

class Unrolled(Mapped):
    def __init__(
        self, inner: Density, places: ArrayLike, centres: ArrayLike, n_turns: int, softness: float
    ) -> None: ...
