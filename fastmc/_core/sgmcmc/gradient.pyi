from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmc._core.memory import Arena
from fastmc._core.models.density import Density, RowDensity

_Array = NDArray[Any]

class Gradient(Arena):
    dim: int
    n_work: int
    n_rows: int
    def evaluate(self, points: _Array, generator: np.random.Generator) -> _Array: ...

class FullGradient(Gradient):
    def __init__(self, density: Density) -> None: ...

class BatchGradient(Gradient):
    def __init__(self, density: RowDensity, batch_size: int) -> None: ...

class RowSampler(Arena):
    n_exact: int
    def __init__(self, sizes: _Array, exact: _Array) -> None: ...

class ControlledGradient(Gradient):
    def __init__(
        self,
        density: RowDensity,
        batch_size: int,
        centre: _Array,
        gradient: _Array,
        hessian: _Array | None = ...,
        sampler: RowSampler | None = ...,
    ) -> None: ...

class WhitenedGradient(Gradient):
    def __init__(self, inner: Gradient, centre: _Array, factor: _Array) -> None: ...
