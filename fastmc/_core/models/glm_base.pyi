from collections.abc import Sequence

from numpy.typing import ArrayLike

from fastmc._core.models.density import Density

KERNELS: dict[str, int]

class Dispersion(Density):
    def __init__(
        self,
        kind: int,
        constant: float,
        total_weight: float,
        log_y_sum: float = ...,
        counts: ArrayLike = ...,
        count_weights: ArrayLike = ...,
    ) -> None: ...

class GLMPrior(Density):
    def __init__(
        self, mean: ArrayLike, sd: ArrayLike, first_row: ArrayLike, scales: Sequence[object], sizes: Sequence[int]
    ) -> None: ...
