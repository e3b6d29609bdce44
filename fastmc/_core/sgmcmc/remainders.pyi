from typing import Any

from numpy.typing import NDArray

def remainders(
    kind: int, log_extra: float, eta: NDArray[Any], y: NDArray[Any], reach: NDArray[Any]
) -> NDArray[Any]: ...
