import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.models.rows import Rows

def survey_block(
    rows: Rows, start: int, stop: int, point: FloatArray, lower: FloatArray, with_derivatives: bool = True
) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]: ...
def accumulate(bounds: FloatArray, exact: np.ndarray) -> FloatArray: ...
