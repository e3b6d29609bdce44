from typing import Any

from fastmc._core.models.density import Density, RowDensity

class Routine:
    dim: int
    n_work: int
    width: int
    def __init__(
        self,
        instructions: Any,
        scalars: Any,
        constants: Any,
        tables: object,
        dim: int,
        n_work: int,
        result: int,
        width: int,
    ) -> None: ...
    def map(self, points: Any, first: int, out: Any) -> None: ...

class TracedDensity(Density):
    longest: int
    def __init__(self, routine: Routine, longest: int) -> None: ...

class TracedRows(RowDensity):
    def __init__(self, whole: Density, prior: Density, on_batch: Routine, terms: int, n_rows: int) -> None: ...
