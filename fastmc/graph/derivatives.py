"""The gradient of a graph, as more graph. The interpreter then only ever runs forwards."""

from collections import defaultdict
from collections.abc import Iterator
from functools import reduce

import numpy as np

from fastmc.graph.nodes import LINEAR, ROWS, Builder, Node, ancestors, scanned
from fastmc.graph.operations import OPERATIONS

_BLOCKING = ("where", "maximum", "less", "less_equal", "equal", "sum")  # which choose or total, and scale nothing

Pieces = list[tuple[int, Node]]  # parts of an adjoint, each with its offset


def gradient(g: Builder, value: Node, dim: int) -> Node:
    """Of a scalar, in the inputs."""
    pieces: defaultdict[Node, Pieces] = defaultdict(list)
    pieces[value].append((0, g.number(1)))
    # An element that reaches the value by no path, as in a branch that is not taken, may be NaN. Its adjoint is zero,
    # which must then absorb the NaN. `plain` has the nodes that have no such element.
    plain, inputs = {value}, []
    spans: defaultdict[Node, set[tuple[int, int]]] = defaultdict(set)  # that plain slices take
    at_edges = _at_edges(order := ancestors([value]))
    for node in reversed(order):
        if node not in pieces or node.op in ("constant", "take", "scales"):
            continue
        if node.op == "input":
            inputs += [(node.data + offset, part) for offset, part in pieces[node]]
            continue
        adjoint = _joined(g, pieces.pop(node), node.size)
        if node.op == "slice" and node in plain:
            spans[node.args[0]].add((node.data, node.data + node.size))
        if node in spans and (node.op in ("hmm", "log_det") or _cover(spans[node], node.size)):
            plain.add(node)
        for arg, offset, part, reaches_all in _contributions(g, node, adjoint, node in plain, node in at_edges):
            pieces[arg].append((offset, part))
            if reaches_all and node in plain:
                plain.add(arg)
    return _joined(g, inputs, dim)


def _has_infinity(values: np.ndarray) -> bool:
    return bool(np.isinf(values).any())


def _at_edges(order: list[Node]) -> set[Node]:
    """The nodes whose slopes may be infinite in an element that never moves, as for a dose or a distance of zero.

    Such an element adds nothing to the gradient, but the chain rule would give zero times infinity.
    """
    zeros, infinite = set[Node](), set[Node]()  # in some element, whatever the parameters
    for node in order:
        op, args = node.op, node.args
        if op in ("constant", "take"):
            has_zero = node.size > 1 and not node.is_positive and not scanned(node.data, np.all)
            is_infinite = scanned(node.data, _has_infinity) if node.size > 1 else abs(node.data) == np.inf
        else:
            has_zero = op in ("scatter", "matvec") or (op == "mul" and args[0].is_number(0))
            has_zero = has_zero or (bool(args) and (all if op == "add" else any)(arg in zeros for arg in args))
            is_infinite = op in ("log", "div") and args[-1] in zeros
            is_infinite = is_infinite or (op not in _BLOCKING and not infinite.isdisjoint(args))
        if has_zero and not node.is_positive:
            zeros.add(node)
        if is_infinite:
            infinite.add(node)
    roots = {node for node in order if node.op in ("sqrt", "pow") and not node.args[0].is_positive}
    return infinite | roots


def _cover(spans: set[tuple[int, int]], size: int) -> bool:
    reached = 0
    for start, stop in sorted(spans):
        reached = max(reached, stop) if start <= reached else reached
    return reached == size


def _joined(g: Builder, pieces: Pieces, size: int) -> Node:
    """Their sum. Pieces that do not overlap are laid end to end, with zeros between."""
    if len(pieces) == 1 and pieces[0][1].size == size:
        return pieces[0][1]
    sums: dict[tuple[int, int], Node] = {}
    for offset, part in pieces:
        key = offset, part.size
        sums[key] = g.add(sums[key], part) if key in sums else part
    layers: list[list[Node]] = []
    ends: list[int] = []
    for (offset, length), part in sorted(sums.items(), key=lambda item: item[0]):
        if (k := next((k for k, end in enumerate(ends) if end <= offset), len(ends))) == len(ends):
            layers.append([])
            ends.append(0)
        layers[k] += [*_zeros(g, offset - ends[k]), part]
        ends[k] = offset + length
    joined = [g.concat(layer + _zeros(g, size - end)) for layer, end in zip(layers, ends, strict=True)]
    return reduce(g.add, joined or _zeros(g, size))


def _zeros(g: Builder, size: int) -> list[Node]:
    return [g.broadcast(g.number(0), size)] if size else []


def _contributions(
    g: Builder, node: Node, adjoint: Node, is_plain: bool, is_at_edge: bool
) -> Iterator[tuple[Node, int, Node, bool]]:
    """For each argument: where its part of the adjoint begins, that part, and whether every element has one."""
    op, args = node.op, node.args
    if op in OPERATIONS:
        for arg, part, reaches_all in _elementwise(g, node, adjoint, is_plain):
            part = g.apply("finite", part) if is_at_edge and op != "add" else part
            yield arg, 0, g.sum(part) if arg.size < node.size else part, reaches_all
    elif op == "sum":
        yield args[0], 0, g.broadcast(adjoint, args[0].size), True
    elif op == "broadcast":
        yield args[0], 0, g.sum(adjoint), True
    elif op == "slice":
        yield args[0], node.data, adjoint, False
    elif op == "concat":
        offset = 0
        for arg in args:
            if arg.op != "constant":
                yield arg, 0, g.slice(adjoint, offset, arg.size), True
            offset += arg.size
    elif op in LINEAR:
        reaches_all = op != "gather" or (node.size != ROWS and bool(np.bincount(node.data).all()))
        is_uniform = adjoint.op == "broadcast" and op == "scatter"
        part = adjoint.args[0] if is_uniform else g.linear(LINEAR[op], adjoint, args[0].size, node.data)
        yield args[0], 0, g.broadcast(part, args[0].size), reaches_all
    else:
        for arg, part in zip(args, _whole(g, node, adjoint), strict=True):
            yield arg, 0, part, True


def _elementwise(g: Builder, node: Node, adjoint: Node, is_plain: bool) -> Iterator[tuple[Node, Node, bool]]:
    args, zero = node.args, g.number(0)
    if node.op in ("where", "maximum"):
        chosen = args[0] if node.op == "where" else g.apply("less", args[1], args[0])
        for arg, branches in zip(args[-2:], [(adjoint, zero), (zero, adjoint)], strict=True):
            if arg.op != "constant":
                yield arg, g.apply("where", chosen, *branches), False
    elif node.op == "absorb":
        for arg, other in (args, args[::-1]):
            if arg.op != "constant":
                yield arg, g.apply("mul" if is_plain else "absorb", adjoint, other), False
    else:
        for arg, partial in zip(args, OPERATIONS[node.op].partials, strict=False):
            if arg.op not in ("constant", "take", "scales"):
                yield arg, g.apply("mul" if is_plain else "absorb", adjoint, partial(g, node, *args)), True


def _whole(g: Builder, node: Node, adjoint: Node) -> list[Node]:
    """The adjoints of the arguments of an operation on whole arrays."""

    def transposed(x: Node, rows: int) -> Node:
        return g.gather(x, np.arange(x.size).reshape(rows, -1).T.ravel())

    def product(a: Node, b: Node, n: int, m: int, k: int) -> Node:
        return g.make("matmul", (a, b), n * k, (n, m, k))

    def solved(op: str, a: Node, b: Node, n: int) -> Node:
        return g.make(op, (a, b), b.size, (n, b.size // n))

    op, args, n = node.op, node.args, node.data[0]
    if op == "matmul":
        _, m, k = node.data
        return [product(adjoint, transposed(args[1], m), n, k, m), product(transposed(args[0], n), adjoint, m, n, k)]
    if op == "cholesky":  # as in Murray (2016), for a matrix that is read from its lower triangle
        upper, half = transposed(node, n), g.constant(np.tri(n) - np.eye(n) / 2)
        inner = solved("solve_upper", upper, g.mul(half, product(upper, adjoint, n, n, n)), n)
        outer = solved("solve_upper", upper, transposed(inner, n), n)
        return [g.mul(half, g.add(outer, transposed(outer, n)))]
    if op.startswith("solve"):
        flipped = {"solve_lower": "solve_upper", "solve_upper": "solve_lower"}.get(op, op)
        right = solved(flipped, transposed(args[0], n), adjoint, n)
        read = {"solve_lower": np.tri(n), "solve_upper": np.tri(n).T}.get(op, np.ones((n, n)))
        return [g.mul(g.constant(-read), product(right, transposed(node, n), n, node.data[1], n)), right]
    if op == "log_det":
        return [g.mul(g.slice(adjoint, 0, 1), solved("solve", transposed(args[0], n), g.constant(np.eye(n)), n))]
    if op == "recurrence":
        carried = g.make("recurrence", (args[0], adjoint), n, (n, 1))
        return [g.mul(carried, g.concat([g.number(0), g.slice(node, 0, n - 1)])), carried]
    assert op == "hmm"  # whose result holds its own gradient, behind the value
    chain, emissions = args[0].size, args[1].size
    return [g.mul(g.slice(adjoint, 0, 1), g.slice(node, *span)) for span in ((1, chain), (1 + chain, emissions))]
