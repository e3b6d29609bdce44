from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike, NDArray

from fastmc._core.models.density import Density

class ConditionalDensity(Density):
    def __init__(
        self,
        base: Density,
        blocks: Sequence[Any],
        first_scale: int,
        reference: ArrayLike,
        powers: ArrayLike,
        directions: ArrayLike,
        stretches: ArrayLike,
    ) -> None: ...
    def to_model(self, points: NDArray[Any], out: NDArray[Any]) -> None: ...
    def from_model(self, point: NDArray[Any], rotated: NDArray[Any]) -> NDArray[Any]: ...
