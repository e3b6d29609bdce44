from fastmc._core.models.density import Density, RowDensity
from fastmc._core.models.rows import Rows

class GLMRows(RowDensity):
    def __init__(self, rows: Rows, prior: Density, constant: float) -> None: ...
