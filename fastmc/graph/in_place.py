"""A large matrix of the user's, which the interpreter reads where it lies."""

import numpy as np

from fastmc._common.checksums import checksum
from fastmc._common.types import FloatArray
from fastmc.graph.matrices import Matrix
from fastmc.graph.nodes import Node, ancestors

MIN_VALUES = 2**21  # a smaller matrix is simply copied


def is_worth_borrowing(values: np.ndarray) -> bool:
    n_rows, n_columns = values.shape
    is_readable = values.dtype == np.float64 and values.flags.aligned
    return is_readable and values.size >= MIN_VALUES and n_rows >= 100 * n_columns


class MatrixInPlace(Matrix):
    """It has no `tiles`. A loop makes those of each block as it comes to it, which gives the same bits."""

    def __init__(self, values: FloatArray) -> None:
        self.values, self.shape, self._checksum = values.view(), values.shape, checksum(values)

    def rows(self, block: slice) -> FloatArray:
        return self.values[block]

    def take(self, rows: np.ndarray) -> FloatArray:
        return self.values[rows]

    def check(self) -> None:
        if checksum(self.values) != self._checksum:
            raise ValueError("A matrix of the data has changed, and is read in place. Build the model again.")


def borrowed_matrices(output: Node) -> set[MatrixInPlace]:
    return {node.data for node in ancestors([output]) if isinstance(node.data, MatrixInPlace)}


def with_copies(output: Node) -> Node:
    """The same graph with a tiled copy of each borrowed matrix, which is read up to twice as fast."""
    copies, images = dict[Matrix, Matrix](), dict[Node, Node]()
    for matrix in borrowed_matrices(output):
        matrix.check()
        copies[matrix] = Matrix(matrix.values)
    for node in ancestors([output]):
        data = copies[node.data] if isinstance(node.data, MatrixInPlace) else node.data
        images[node] = Node(node.op, tuple(images[arg] for arg in node.args), node.size, data)
    return images[output]
