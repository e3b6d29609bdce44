"""A checksum for matrices that are read in place, which shows whether the user has changed them."""

import numpy as np

from fastmc._common.threads import map_blocks
from fastmc._common.types import FloatArray
from fastmc._core.models.rows import block_checksum

_BLOCK_VALUES = 2**22  # between two chances for Ctrl-C


def checksum(X: FloatArray) -> int:
    """It depends on each value and its place, and not on the layout in memory."""
    factors, block_rows = np.asarray(np.random.PCG64(0).random_raw(X.shape[1])), 1 + _BLOCK_VALUES // (1 + X.shape[1])
    return sum(map_blocks(lambda start, stop: block_checksum(X, start, stop, factors), len(X), block_rows, 1)) % 2**64
