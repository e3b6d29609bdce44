"""A graph of scalars and flat vectors, in which equal nodes are one node."""

import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from fastmc.graph.matrices import Matrix, padded
from fastmc.graph.operations import OPERATIONS

ROWS = 2**62  # the size of a vector with one element for each row of a batch
_NOT_NEGATIVE, _POSITIVE = 1, 2
_SIGNS = dict.fromkeys(["exp", "expit"], _POSITIVE)
_SIGNS |= dict.fromkeys(["abs", "tail", "less", "less_equal", "equal"], _NOT_NEGATIVE)
_KEEP_SIGNS = {"mul", "div", "sqrt", "sum", "slice", "gather", "concat", "broadcast"}
_op, _size = attrgetter("op"), attrgetter("size")
_serials = itertools.count()
_scans: dict[tuple[int, Any], Any] = {}


def scanned(data: np.ndarray, scan: Callable[[np.ndarray], Any]) -> Any:
    """scan(data), once for a constant's values, which every rewrite of a graph shares and none changes."""
    if (key := (id(data), scan)) not in _scans:
        _scans[key] = scan(data)
        weakref.finalize(data, _scans.pop, key, None)
    return _scans[key]


class Node:
    """A scalar if its size is 1. A node is always younger than its arguments.

    `data` is a constant's values, an input's or a slice's offset, the indices of a gather or a scatter, a `Matrix`,
    or the sizes of an operation on whole arrays. `sign` is what is known of every element, short of underflow.
    """

    __slots__ = ("args", "data", "op", "serial", "sign", "size")

    def __init__(self, op: str, args: tuple["Node", ...], size: int, data: Any) -> None:
        self.op, self.args, self.size, self.data, self.serial, self.sign = op, args, size, data, next(_serials), 0
        if op == "constant" or op == "take":
            least = data if size == 1 else scanned(data, np.min)
            self.sign = int(least >= 0) + int(least > 0)
        elif op == "add":
            self.sign = args[0].sign and args[1].sign and max(args[0].sign, args[1].sign)
        elif op in _KEEP_SIGNS:
            self.sign = min([arg.sign for arg in args]) or (op == "mul" and args[0] is args[1])
        else:
            self.sign = _SIGNS.get(op, 0)

    def is_number(self, value: float) -> bool:
        return self.op == "constant" and self.size == 1 and self.data == value

    @property
    def is_positive(self) -> bool:
        return self.sign == _POSITIVE

    def __repr__(self) -> str:
        return f"<{self.op} {self.serial}, size {self.size}>"


def ancestors(outputs: Iterable[Node]) -> list[Node]:
    """These nodes and all that they need, with every node after its arguments."""
    found = set(outputs)
    stack = list(found)
    while stack:
        for arg in stack.pop().args:
            if arg not in found:
                found.add(arg)
                stack.append(arg)
    return sorted(found, key=attrgetter("serial"))


class Builder:
    """Makes nodes. It folds constants and shuffles of elements, which changes no value."""

    def __init__(self) -> None:
        self.nodes: dict[Any, Node] = {}
        self._arrays: dict[Any, list[np.ndarray]] = {}

    def make(self, op: str, args: tuple[Node, ...], size: int, data: Any = None) -> Node:
        key = op, args, size, id(data) if type(data) is np.ndarray else data
        if (node := self.nodes.get(key)) is None:
            node = self.nodes[key] = Node(op, args, size, data)
        return node

    def like(self, node: Node, args: Sequence[Node]) -> Node:
        """The same operation on other arguments."""
        op = node.op
        if op in OPERATIONS:
            return self.broadcast(self.apply(op, *args), node.size)
        if op == "concat":
            return self.concat(args)
        if op == "sum":
            return self.sum(args[0])
        if op == "broadcast":
            return self.broadcast(args[0], node.size)
        if op == "slice":
            return self.slice(args[0], node.data, node.size)
        if op == "constant" and node.size == 1:
            return self.number(node.data)
        if op in LINEAR:
            return self.linear(op, args[0], node.size, node.data)
        return self.make(op, tuple(args), node.size, node.data)

    def shared(self, array: np.ndarray) -> np.ndarray:
        """The one copy of these values."""
        alike = self._arrays.setdefault((array.dtype, len(array), array[:: len(array) // 64 + 1].tobytes()), [])
        for known in alike:
            if np.array_equal(known.view(np.uint8), np.ascontiguousarray(array).view(np.uint8)):
                return known
        alike.append(copy := padded(len(array)) if array.dtype == float else np.empty(len(array), array.dtype))
        copy[:] = array
        return copy

    def number(self, value: float) -> Node:
        key = value or (math.copysign(1, value),)
        if (node := self.nodes.get(key)) is None:
            node = self.nodes[key] = Node("constant", (), 1, float(value))
        return node

    def constant(self, values: Any) -> Node:
        flat = np.asarray(values, float).reshape(-1)
        if len(flat) == 1 or (flat[0] == flat[-1] and (flat == flat[0]).all()):
            return self.broadcast(self.number(flat[0]), len(flat))
        return self.make("constant", (), len(flat), self.shared(flat))

    def input(self, offset: int, size: int) -> Node:
        return self.make("input", (), size, offset)

    def scales(self) -> Node:
        """The factor of each row of a batch, which is 1 unless the caller gives others."""
        return self.make("scales", (), ROWS)

    def broadcast(self, node: Node, size: int) -> Node:
        return node if node.size == size else self.make("broadcast", (node,), size)

    def apply(self, op: str, *args: Node) -> Node:
        """An elementwise operation, on scalars and vectors of one size."""
        size = own_size = max(map(_size, args))
        if size > 1 and "broadcast" in map(_op, args):
            args = tuple([arg.args[0] if arg.op == "broadcast" else arg for arg in args])
            own_size = max(map(_size, args))
        if args[0].op == "constant" and all(arg.op == "constant" for arg in args):
            if op == "mul" and any(ones := [arg.is_number(1) for arg in args]):  # which needs no copy of the other
                return self.broadcast(args[ones[0]], size)
            with np.errstate(all="ignore"):
                return self.broadcast(self.constant(OPERATIONS[op].numpy(*[arg.data for arg in args])), size)
        node = self.rewrite(op, args) or self.make(op, args, own_size)
        return node if node.size == size else self.broadcast(node, size)

    def rewrite(self, op: str, args: tuple[Node, ...]) -> Node | None:
        """A simpler node for an elementwise operation. Here only those that NumPy would round alike."""
        if op == "pow" and (args[1].is_number(2) or args[1].is_number(0.5)):
            return self.square(args[0]) if args[1].data == 2 else self.apply("sqrt", args[0])
        if op == "less" or op == "less_equal":
            needed = _POSITIVE if op == "less" else _NOT_NEGATIVE
            if args[0].is_number(0) and args[1].sign >= needed:
                return self.number(1)
            if args[1].is_number(0) and args[0].sign >= _POSITIVE + _NOT_NEGATIVE - needed:
                return self.number(0)
            if op == "less_equal" and args[0].op == "expit" and args[1].is_number(1):
                return self.number(1)
        elif op == "where" and args[0].op == "constant" and args[0].size == 1:
            return args[1] if args[0].data else args[2]
        return None

    def add(self, a: Node, b: Node) -> Node:
        return self.apply("add", a, b)

    def mul(self, a: Node, b: Node) -> Node:
        return self.apply("mul", a, b)

    def scaled(self, factor: float, x: Node) -> Node:
        return self.apply("mul", self.number(factor), x)

    def sub(self, a: Node, b: Node) -> Node:
        return self.apply("add", a, self.scaled(-1, b))

    def square(self, x: Node) -> Node:
        return self.apply("mul", x, x)

    def inverse(self, x: Node) -> Node:
        return self.apply("div", self.number(1), x)

    def expit(self, x: Node) -> Node:
        return self.apply("expit", x, self.apply("tail", x))

    def logaddexp(self, a: Node, b: Node) -> Node:
        a, b = (b, a) if a.op == "constant" else (a, b)
        return self.apply("logaddexp", a, b, self.apply("tail", self.sub(a, b)))

    def sum(self, x: Node) -> Node:
        if x.op == "constant":
            return self.number(np.sum(x.data))
        if x.op == "broadcast":
            return self.mul(self.sum(self.scales()) if x.size == ROWS else self.number(x.size), x.args[0])
        return x if x.size == 1 else self.make("sum", (x,), 1)

    def slice(self, x: Node, start: int, size: int) -> Node:
        if size == x.size:
            return x
        if x.op == "input":
            return self.input(x.data + start, size)
        if x.op == "constant":
            return self.constant(x.data[start : start + size])
        if x.op == "broadcast":
            return self.broadcast(x.args[0], size)
        if x.op == "slice":
            return self.slice(x.args[0], x.data + start, size)
        if x.op == "gather":
            return self.gather(x.args[0], x.data[start : start + size])
        if x.op == "concat":
            edge = 0
            for part in x.args:
                if edge <= start and start + size <= edge + part.size:
                    return self.slice(part, start - edge, size)
                edge += part.size
        return self.make("slice", (x,), size, start)

    def concat(self, parts: Sequence[Node]) -> Node:
        parts = [piece for part in parts for piece in (part.args if part.op == "concat" else [part])]
        if len(parts) == 1:
            return parts[0]
        if all(part.op == "constant" for part in parts):
            return self.constant(np.hstack([part.data for part in parts]))
        size = sum(part.size for part in parts)
        if all(a.op == b.op == "input" and a.data + a.size == b.data for a, b in itertools.pairwise(parts)):
            return self.input(parts[0].data, size)
        return self.make("concat", tuple(parts), size)

    def gather(self, x: Node, indices: np.ndarray) -> Node:
        """x[indices]."""
        if x.op == "constant" and x.size > 1:
            return self.constant(x.data[indices])
        if x.op == "gather":
            return self.gather(x.args[0], x.data[indices])
        low, span, size = int(indices.min()), int(np.ptp(indices)) + 1, len(indices)
        x = self.slice(x, low, span)
        if span == 1 or x.op == "broadcast":
            return self.broadcast(self.slice(x, 0, 1), size)
        if span == size and (np.diff(indices) == 1).all():
            return x
        return self.linear("gather", x, size, self.shared((indices - low).astype(np.int32)))

    def scatter(self, x: Node, indices: np.ndarray, size: int) -> Node:
        """For each of `size` places, the sum of the elements whose index it is."""
        if size == 1:
            return self.sum(x)
        if x.size == 1:
            return self.mul(x, self.constant(np.arange(size) == indices[0]))
        return self.linear("scatter", x, size, self.shared(indices.astype(np.int32)))

    def matvec(self, matrix: Matrix, x: Node) -> Node:
        if 1 in matrix.shape:
            product = self.mul(self.constant(matrix.rows(slice(None))), x)
            return self.sum(product) if matrix.shape[0] == 1 else product
        return self.linear("matvec", x, matrix.shape[0], matrix)

    def linear(self, op: str, x: Node, size: int, data: Any) -> Node:
        return self.make(op, (x,), size, data)


LINEAR = {"gather": "scatter", "scatter": "gather", "matvec": "rmatvec", "rmatvec": "matvec"}  # and their transposes
