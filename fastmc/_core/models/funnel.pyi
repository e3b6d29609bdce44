from typing import Any

from fastmc._core.models.density import Density
from fastmc._core.models.mapped import Mapped

class Straightened(Mapped):
    def __init__(self, inner: Density, funnel: Any) -> None: ...
