"""A vector of terms, rewritten to read only the rows of a batch."""

import numpy as np

from fastmc.graph.nodes import ROWS, Builder, Node, ancestors
from fastmc.graph.operations import OPERATIONS

_MOVES = ("input", "constant", "slice", "broadcast")  # which cost nothing for each element


def on_a_batch(g: Builder, terms: Node) -> Node | None:
    """None unless each term reads its own row alone, as it does not in a recurrence or beside a sum over all rows."""
    n, order = terms.size, ancestors([terms])
    by_row = {terms}
    for node in reversed(order):
        if node in by_row and node.op in OPERATIONS:
            by_row.update(arg for arg in node.args if arg.size == n)
    images: dict[Node, Node] = {}
    for node in (node for node in order if node in by_row):
        if node.op in OPERATIONS:
            images[node] = g.apply(node.op, *(images.get(arg, arg) for arg in node.args))
        elif node.op == "constant":
            images[node] = g.make("take", (), ROWS, node.data)
        elif node.op in ("gather", "matvec", "broadcast"):
            images[node] = g.make(node.op, node.args, ROWS, node.data)
        else:
            images[node] = g.make("gather", (node,), ROWS, np.arange(n, dtype=np.int32))
    shared = [node for node in ancestors([images[terms]]) if node.size != ROWS]
    if any(node.size >= n and node.op not in _MOVES for node in shared):
        return None
    return None if any(node.op == "sum" and node.args[0].size >= n for node in shared) else images[terms]
