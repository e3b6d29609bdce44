from typing import NamedTuple

from numpy.typing import ArrayLike

from fastmc._common.types import FloatArray
from fastmc._core.models.density import Density

class Peak(NamedTuple):
    point: FloatArray
    scale: FloatArray
    log_mass: float

def climb(
    density: Density,
    start: ArrayLike,
    scale: ArrayLike,
    max_steps: int,
    moves: bool = ...,
    held: int = ...,
    known: Peak | None = ...,
) -> Peak: ...
