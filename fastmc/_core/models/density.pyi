from typing import Any

from numpy.typing import ArrayLike

from fastmc._core.memory import Arena

class Density(Arena):
    dim: int
    n_work: int
    n_rows: int
    has_gradient: bool
    calls_python: bool
    def evaluate(self, point: ArrayLike) -> tuple[float, Any]: ...

class RowDensity(Density):
    def evaluate_prior(self, point: ArrayLike) -> tuple[float, Any]: ...
    def evaluate_batch(
        self, point: ArrayLike, rows: ArrayLike, scales: ArrayLike | None = ...
    ) -> tuple[Any, Any, Any]: ...
    def evaluate_rows(self, point: ArrayLike, rows: ArrayLike) -> Any: ...
    def evaluate_each(self, point: ArrayLike, rows: ArrayLike) -> tuple[Any, Any]: ...
