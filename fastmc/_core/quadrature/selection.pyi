from collections.abc import Callable

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.quadrature.covariance import Covariance

def frank_wolfe(
    covariance: Covariance, kernel_means: FloatArray, n: int, line_search: bool, tick: Callable[[], object]
) -> tuple[np.ndarray, FloatArray]: ...
def sequential(
    covariance: Covariance, trends: FloatArray, kernel_means: FloatArray, n: int, tick: Callable[[], object]
) -> np.ndarray: ...
