from typing import Any

class GroupedRows:
    n_rows: int
    n_padded: int
    n_dense: int
    def __init__(self, model: Any) -> None: ...
    def add_derivatives(self, x: Any, sums: Any) -> float: ...
