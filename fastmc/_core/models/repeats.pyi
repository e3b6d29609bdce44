from fastmc._common.types import FloatArray

class Repeats:
    count: int
    keys: FloatArray
    totals: FloatArray
    def __init__(self, n_columns: int, limit: int) -> None: ...
    def add(self, x: FloatArray, y: FloatArray, weights: FloatArray | None, offset: FloatArray | None) -> bool: ...
