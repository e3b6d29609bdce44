from typing import Any

from fastmc._core.models.density import Density

class GeneratedDensity(Density):
    def __init__(self, cfunc: Any, replay: Density) -> None: ...
