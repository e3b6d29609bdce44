import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]

class Rows:
    kind: int
    intercept: bool
    n_rows: int
    n_columns: int
    n_coefficients: int
    def __init__(
        self,
        kind: int,
        intercept: bool,
        x: _Floats,
        y: _Floats,
        weights: _Floats | None,
        offset: _Floats | None,
        centre: _Floats,
        scale: _Floats,
    ) -> None: ...
    def sums(self, start: int, stop: int, point: _Floats, with_hessian: bool) -> tuple[float, _Floats, _Floats]: ...
    def moments(self, start: int, stop: int) -> _Floats: ...

def block_checksum(x: _Floats, start: int, stop: int, column_factors: NDArray[np.uint64]) -> int: ...
def hash_rows(x: _Floats, hashes: NDArray[np.uint64]) -> None: ...
