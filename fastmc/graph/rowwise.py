"""A vector of terms, rewritten to read only the rows of a batch."""

import numpy as np

from fastmc._core.graph.instructions import Size
from fastmc.graph.matrices import Matrix
from fastmc.graph.nodes import ROWS, Builder, Node, ancestors
from fastmc.graph.operations import OPERATIONS
from fastmc.graph.rolling import reroll

_MOVES = ("input", "constant", "slice", "broadcast")  # which cost nothing for each element


def on_a_batch(terms: Node) -> Node | None:
    """None unless each term reads its own row alone, as it does not in a recurrence or beside a sum over all rows."""
    batch = _at_rows(Builder(), reroll([terms])[0], None)
    return batch if terms.size > max(shared_length(batch), 1) else None


def on_rows(batch: Node, rows: np.ndarray) -> Node:
    """The terms of one batch, as an ordinary vector with its own copy of their data."""
    g, images = Builder(), dict[Node, Node]()
    for node in (node for node in ancestors([batch]) if node.size == ROWS):
        args = [images.get(arg, arg) for arg in node.args]
        if node.op == "take":
            image = g.constant(node.data[rows])
        elif node.op == "gather":
            image = g.gather(args[0], node.data[rows])
        elif node.op == "matvec":
            image = g.matvec(Matrix(node.data.take(rows)), args[0])
        else:
            image = args[0] if node.op == "broadcast" else g.apply(node.op, *args)
        images[node] = g.broadcast(image, len(rows))
    return images[batch]


def shared_length(batch: Node) -> int:
    """Of the longest vector that is computed whole for any batch, however small."""
    shared = [node for node in ancestors([batch]) if node.size != ROWS and node.op not in _MOVES]
    return max((node.args[0].size if node.op == "sum" else node.size for node in shared), default=0)


def _at_rows(g: Builder, vector: Node, places: np.ndarray | None) -> Node:
    """Row i reads element places[i], or else its own."""
    by_row, order = {vector}, ancestors([vector])
    for node in reversed(order):
        if node in by_row and node.op in OPERATIONS:
            by_row.update(arg for arg in node.args if arg.size == vector.size)
    images: dict[Node, Node] = {}
    for node in (node for node in order if node in by_row):
        if node.op in OPERATIONS:
            images[node] = g.apply(node.op, *(images.get(arg, arg) for arg in node.args))
        elif node.op == "constant":
            images[node] = g.make("take", (), ROWS, node.data if places is None else g.shared(node.data[places]))
        elif node.op == "broadcast" or (node.op == "matvec" and places is None):
            images[node] = g.make(node.op, node.args, ROWS, node.data)
        else:
            source, own = (node.args[0], node.data) if node.op == "gather" else (node, np.arange(node.size, dtype="i4"))
            own = own if places is None else own[places]
            is_long = source.op in OPERATIONS and source.size > Size.CHUNK  # dearer than any batch of its elements
            images[node] = _at_rows(g, source, own) if is_long else g.make("gather", (source,), ROWS, own)
    return images[vector]
