from fastmc._core.models.density import Density
from fastmc._core.models.glm_base import Dispersion, GLMPrior
from fastmc._core.models.rows import Rows

class PackedGLM(Density):
    n_bytes: int
    def __init__(self, rows: Rows, prior: GLMPrior, dispersion: Dispersion) -> None: ...
