from typing import Any

from fastmc._common.types import FloatArray
from fastmc._core.models.density import Density
from fastmc._core.models.glm_base import Dispersion
from fastmc._core.models.rows import Rows

class Quadratic(Density):
    def __init__(self, value: float, gradient: FloatArray, curvature: FloatArray) -> None: ...

class ExactRows(Density):
    def __init__(self, rows: Rows, quadratic: Quadratic, log_shape: float, unit: float) -> None: ...

class FreeShape(Density):
    def __init__(
        self, exact: ExactRows, others: Quadratic, dispersion: Dispersion, prior: object, centre: float
    ) -> None: ...

class PartialPosterior(Density):
    def __init__(self, whole: Any, chosen: Any, whitening: Any, rest: Quadratic, prior_rows: int) -> None: ...
