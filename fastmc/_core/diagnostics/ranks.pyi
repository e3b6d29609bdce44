from fastmc._common.types import FloatArray

class Describer:
    def __init__(self, n_chains: int, n_draws: int) -> None: ...
    def describe(self, draws: FloatArray, out: FloatArray) -> None: ...

FIELDS: list[str]
BATCH: int
