"""A constant matrix, in the layout that the interpreter reads."""

import numpy as np

from fastmc._common.checks import check_memory
from fastmc._common.types import FloatArray
from fastmc._core.graph.instructions import Size

_TILE = int(Size.TILE)
_LINE = 8  # doubles in a cache line, and in the widest vector


def padded(size: int) -> FloatArray:
    """Zeros that begin on a cache line, with a vector of slack behind them."""
    space = np.zeros(size + 2 * _LINE)
    start = -space.ctypes.data // 8 % _LINE
    return space[start : start + size]


class Matrix:
    """A copy of some values: tiles of a few rows, each stored column by column."""

    def __init__(self, values: np.ndarray) -> None:
        self.shape = n, p = values.shape
        check_memory(8.0 * (n + _TILE) * p, f"A copy of a {n:,} by {p:,} matrix", "Use a sparse one, or fewer rows.")
        whole = n // _TILE
        self.tiles = padded(-(-n // _TILE) * _TILE * p).reshape(-1, p, _TILE)
        by_row = self.tiles.transpose(0, 2, 1)
        by_row[:whole] = values[: whole * _TILE].reshape(whole, _TILE, p)
        by_row[whole:, : n % _TILE] = values[whole * _TILE :]

    def rows(self, block: slice) -> FloatArray:
        """A block that begins on a tile."""
        start, stop, _ = block.indices(self.shape[0])
        tiles = self.tiles[start // _TILE : -(-stop // _TILE)]
        return tiles.transpose(0, 2, 1).reshape(-1, self.shape[1])[: stop - start]

    def take(self, rows: np.ndarray) -> FloatArray:
        return self.tiles[rows // _TILE, :, rows % _TILE]
