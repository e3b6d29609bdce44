import numpy as np

from fastmc._core.chains.kernel import Kernel

class SpectralKernel(Kernel):
    def __init__(self, vectors: np.ndarray, cumulative: np.ndarray, chances: np.ndarray, fixed_size: int) -> None: ...
