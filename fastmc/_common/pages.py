"""Large arrays that are quick to fill."""

import math

import numpy as np
from numpy.typing import DTypeLike

_HUGE_PAGE = 1 << 21


def empty_on_huge_pages(shape: tuple[int, ...], dtype: DTypeLike = float) -> np.ndarray:
    """As np.empty. NumPy asks for huge pages but does not align to them, and its ragged ends double a copy's time."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    if n_bytes < 2 * _HUGE_PAGE:
        return np.empty(shape, dtype)
    raw = np.empty(n_bytes + 2 * _HUGE_PAGE, np.uint8)
    return raw[-raw.ctypes.data % _HUGE_PAGE :][:n_bytes].view(dtype).reshape(shape)
