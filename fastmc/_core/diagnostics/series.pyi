import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]

def normal_scores(values: _Floats, order: NDArray[np.intp], scores: _Floats) -> tuple[_Floats, _Floats]: ...
def effective_sizes(centred: _Floats, between: _Floats, autocovariances: _Floats | None = ...) -> _Floats: ...
