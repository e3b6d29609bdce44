from typing import Any

from fastmc._core.memory import Arena
from fastmc._core.optimize.objective import Objective

WOLFE_THRESHOLD: float

class LineSearch(Arena):
    rate: float
    average_rate: float
    n_evaluations: int
    n_not_finite: int
    accepted_rate: float
    probability: float
    unit_rate: float
    unit_slope: float
    n_discarded: int
    def __init__(
        self, objective: Objective, x: Any, rate: float, average_rate: float = 0, evaluation: Any = None
    ) -> None: ...
    @property
    def position(self) -> Any: ...
    @property
    def evaluation(self) -> tuple[float, Any, float, Any]: ...
    @property
    def observations(self) -> tuple[Any, Any, Any, float, float]: ...
    def search(self, direction: Any) -> None: ...
    def precondition(self, factor: Any, white_noise: Any, noise_units: Any) -> None: ...
    def cool(self, n_steps: int, usual_slope: float, usual_value: float) -> None: ...
    def whiten(self, gradient: Any) -> Any: ...
    def descend(self, budget: int, pause: int, history: Any, sums: Any) -> int: ...
