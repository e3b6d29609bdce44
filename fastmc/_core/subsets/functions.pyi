from collections.abc import Callable
from typing import Any

import numpy as np

from fastmc._core.subsets.similarities import Similarities
from fastmc._core.subsets.state import SetState

CONCAVE: dict[str, int]

class FacilityState(SetState):
    def __init__(self, padded: np.ndarray) -> None: ...

class GrowingFacilityState(SetState):
    def __init__(self, rows: Similarities) -> None: ...

class SparseFacilityState(SetState):
    def __init__(self, matrix: Any) -> None: ...

class ConcaveState(SetState):
    def __init__(self, matrix: Any, weights: np.ndarray, concave: str) -> None: ...

class CutState(SetState):
    def __init__(self, matrix: Any) -> None: ...

class PythonState(SetState):
    def __init__(self, function: Callable[[np.ndarray], float], n: int) -> None: ...
