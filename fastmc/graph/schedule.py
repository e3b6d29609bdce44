"""The order in which to compute a graph, with as many vector operations as can be in each pass over the rows."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from fastmc.graph.nodes import Node, ancestors
from fastmc.graph.operations import OPERATIONS

_READS_WHOLE = {"gather", "matvec", "broadcast"}
_STREAMS = {*OPERATIONS, *_READS_WHOLE, "take"}
REDUCES = {"sum", "scatter", "rmatvec"}


class Step(NamedTuple):
    """The computation of one node by one instruction, which may also do the work of an argument."""

    node: Node
    op: str
    reads: tuple[Node, ...]
    length: int  # of the loop that it is in; 0 if it is in none


def _step(node: Node, uses: Counter[Node]) -> Step:
    op, reads = node.op, node.args
    if op == "add":
        for product, addend in (reads[::-1], reads):
            if product.op == "mul" and uses[product] == 1 and product.size == node.size:
                op, reads = "fma", (*product.args, addend)
                break
    elif op == "sum" and uses[term := reads[0]] == 1:
        if term.op == "mul" and term.args[0].size == term.args[1].size:
            op, reads = "dot", term.args
        elif term.op == "logaddexp" or (term.op == "log1p" and term.args[0].sign):
            op, reads = f"sum_{term.op}", term.args
    length = node.args[0].size if node.op in REDUCES else node.size if node.op in _STREAMS else 0
    return Step(node, op, reads, length if length > 1 else 0)


def streams(source: Step, reader: Step) -> bool:
    """Whether the reader can take each block as soon as the source has made it."""
    is_partial = source.node.op not in REDUCES and reader.node.op not in _READS_WHOLE
    return bool(source.length) and source.length == reader.length and is_partial


def schedule(outputs: Sequence[Node]) -> list[list[Step]]:
    """Runs of steps: each is one loop, or holds steps that are in none.

    The longest loop waits until nothing else can go, so that the scalars that its adjoints need are ready for it.
    """
    order = ancestors(outputs)
    uses = Counter([arg for node in order for arg in node.args] + list(outputs))
    steps: dict[Node, Step] = {}
    readers: defaultdict[Node, list[Step]] = defaultdict(list)
    waiting: dict[Node, int] = {}
    ready: defaultdict[int, list[tuple[int, Step]]] = defaultdict(list)
    needed = set(outputs)
    for node in reversed(order):
        if node in needed:
            step = steps[node] = _step(node, uses)
            needed.update(step.reads)
            waiting[node] = len(step.reads)
            for read in step.reads:
                readers[read].append(step)
            if not step.reads:
                heapq.heappush(ready[step.length], (node.serial, step))

    def release(reader: Step) -> None:
        waiting[reader.node] -= 1
        if not waiting[reader.node]:
            heapq.heappush(ready[reader.length], (reader.node.serial, reader))

    runs = []
    while ready:
        queue, run, later = ready[length := min(ready)], [], []
        while queue:
            run.append(step := heapq.heappop(queue)[1])
            for reader in readers[step.node]:
                release(reader) if not length or streams(step, reader) else later.append(reader)
        del ready[length]
        for reader in later:
            release(reader)
        runs.append(run)
    return runs
