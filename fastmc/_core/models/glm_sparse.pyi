import numpy as np
from numpy.typing import NDArray

from fastmc._core.models.density import Density
from fastmc._core.models.glm_base import Dispersion, GLMPrior
from fastmc._core.models.rows import Rows

class SparseGLM(Density):
    def __init__(
        self,
        rows: Rows,
        common: NDArray[np.float64],
        starts: NDArray[np.int64],
        columns: NDArray[np.int32],
        values: NDArray[np.float64],
        prior: GLMPrior,
        dispersion: Dispersion,
    ) -> None: ...
