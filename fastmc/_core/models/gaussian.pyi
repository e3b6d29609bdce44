from numpy.typing import ArrayLike

from fastmc._core.models.density import Density
from fastmc._core.models.glm_base import Dispersion, GLMPrior

class GaussianGLM(Density):
    def __init__(
        self, root: ArrayLike, target: ArrayLike, origin: ArrayLike, prior: GLMPrior, dispersion: Dispersion
    ) -> None: ...

class DecoupledDensity(Density):
    def __init__(
        self,
        data_precision: ArrayLike,
        prior_precision: ArrayLike,
        conflict: ArrayLike,
        residual: float,
        total_weight: float,
        sigma: object,
    ) -> None: ...
