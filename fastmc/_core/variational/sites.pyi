from fastmc._common.types import FloatArray

class Sites:
    def __init__(self, kind: int, y: FloatArray, weights: FloatArray | None) -> None: ...
    def taylor(self, log_extra: float, eta: FloatArray, slope: FloatArray, precision: FloatArray) -> None: ...
    def match(
        self,
        start: int,
        stop: int,
        log_extra: float,
        eta: FloatArray,
        sd: FloatArray,
        slope: FloatArray,
        precision: FloatArray,
        nodes: FloatArray,
        log_node_weights: FloatArray,
        damping: float,
    ) -> None: ...
