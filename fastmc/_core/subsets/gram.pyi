import numpy as np

from fastmc._core.subsets.state import SetState

class GramState(SetState):
    def __init__(
        self,
        matrix: np.ndarray,
        is_root: bool,
        rank: int,
        tolerance: float,
        det_power: float,
        residual_power: float = 0,
        floor: float = 1,
    ) -> None: ...
