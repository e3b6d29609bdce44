from typing import Any

from numpy.random import Generator
from numpy.typing import NDArray

from fastmc._core.memory import Arena

_Array = NDArray[Any]

class Documents(Arena):
    def __init__(
        self, starts: _Array, words: _Array, counts: _Array, longest: int, n_topics: int, alpha: float
    ) -> None: ...
    def sample(
        self,
        documents: _Array,
        weights: _Array,
        totals: _Array,
        sweeps: int,
        generator: Generator,
        word_counts: _Array | None = ...,
        scale: float = ...,
    ) -> _Array: ...

def cir_step(weights: _Array, counts: _Array, beta: float, h: float, generator: Generator) -> None: ...
def langevin_step(
    weights: _Array, counts: _Array, loads: _Array, beta: float, h: float, generator: Generator
) -> None: ...
def momentum_step(
    weights: _Array,
    momenta: _Array,
    counts: _Array,
    loads: _Array,
    beta: float,
    h: float,
    friction: float,
    generator: Generator,
) -> None: ...
