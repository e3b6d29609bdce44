"""Bounds on the derivatives of every row's term, for all points centre + factor @ z with |z| <= radius.

What the rows share is bounded at once, in NumPy. One row's arithmetic is traced, so that the interpreter does the rest.
"""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from fastmc._common.types import FloatArray
from fastmc.graph.array import Traced, lift
from fastmc.graph.compiled import Function
from fastmc.graph.jets import Jet, apply, fixed, outwards, products
from fastmc.graph.nodes import ROWS, Builder, Node, ancestors, scanned
from fastmc.graph.taylor import MOVES, SUMS, tangents
from fastmc.graph.trace import Trace

_MARGIN = 1 + 1e-6  # on the radius and on the results, for rounding


class _Line(NamedTuple):
    """A jet's last two fields, and then the value and its slope in each coordinate of z at the centre.

    Sums of these keep the cancellation between correlated parameters, which sums of jets lose.
    """

    second: Any
    third: Any
    value: Any
    slopes: Any

    def as_jet(self, radius: float) -> Jet:
        norm = np.sqrt(products(*((slope, slope) for slope in self.slopes)))
        reach, first = products((radius, norm), (radius**2 / 2, self.second)), products((norm,), (radius, self.second))
        return outwards(self.value - reach, self.value + reach, first, self.second, self.third)


def _arguments(node: Node) -> list[Node]:
    return [arg for arg in node.args if arg.op != "tail"]


def _spread(node: Node, fields: tuple[Any, ...]) -> Any:
    """A move of one field of each argument, or a sum of it with the weights' absolute values."""
    if all(type(field) is int for field in fields):
        return 0
    x = np.concatenate([np.broadcast_to(field, arg.size) for field, arg in zip(fields, node.args, strict=True)])
    if node.op in ("slice", "gather"):
        return x[node.data] if node.op == "gather" else x[node.data : node.data + node.size]
    if node.op == "matvec":
        return np.abs(node.data.rows(slice(None))) @ x
    if node.op == "scatter":
        return np.bincount(node.data, x, node.size)
    return x.sum() if node.op == "sum" else x


class Ball:
    def __init__(self, terms: Node, centre: FloatArray, factor: FloatArray, radius: float) -> None:
        """`terms` are those of a batch."""
        self.terms, self.radius, dim = terms, _MARGIN * radius, len(centre)
        needed = {terms}
        for node in reversed(order := ancestors([terms])):
            needed.update(_arguments(node) if node in needed else ())
        shared = [node for node in order if node in needed and node.size != ROWS]
        outputs = [*shared, *tangents(Builder(), shared, dim)]
        results = Function(outputs, 2 * dim, as_written=True)(np.hstack([np.tile(centre, (dim, 1)), factor.T]))
        pieces = np.split(results, np.cumsum([node.size for node in outputs])[:-1], axis=1)
        self.jets: dict[Node, Jet] = {}
        self.lines: dict[Node, _Line] = {}
        self.g, self.one_row, self.leaves = Builder(), Trace(), list[Node]()  # the leaves are one row's inputs
        with np.errstate(all="ignore"):
            for node, values, slopes in zip(shared, pieces, pieces[len(shared) :], strict=False):
                value, slopes = (values[0], slopes) if node.size > 1 else (values[0, 0], slopes[:, 0])
                self.jets[node] = jet = self._shared(node, _Line(0, 0, value, slopes))
                self.lines[node] = _Line(*jet[3:], np.where(np.isnan(jet.low), np.nan, value), slopes)
            for node in order:
                if node in needed and node.size == ROWS:
                    self._by_row(node)

    def _shared(self, node: Node, line: _Line) -> Jet:
        if node.op in ("constant", "held"):
            return fixed(line.value)
        if node.op == "input":
            return line.as_jet(self.radius)
        args = [self.jets[arg] for arg in _arguments(node)]
        if node.op in MOVES or node.op in SUMS:
            jet = Jet(*(_spread(node, fields) for fields in zip(*args, strict=True)))
            if node.size == 1:
                jet = Jet(*(field if type(field) is int else field.reshape(())[()] for field in jet))
            value = np.where(np.isnan(jet.low), np.nan, line.value)
            if all(arg.is_fixed for arg in args):
                return fixed(value)
            return jet if node.op in MOVES else _Line(*jet[3:], value, line.slopes).as_jet(self.radius)
        if (jet := apply(node.op, *args)).is_fixed:
            return jet
        other = _Line(*jet[3:], *line[2:]).as_jet(self.radius)
        low, high = np.maximum(jet.low, other.low), np.minimum(jet.high, other.high)
        return Jet(low, high, np.minimum(jet.first, other.first), *jet[3:])

    def _leaf(self, node: Node) -> Traced:
        self.leaves.append(node)
        return Traced(self.one_row, self.one_row.input(len(self.leaves) - 1, 1), ())

    def _read(self, node: Node, field: Any) -> Any:
        """A row's part of one field of the argument of a gather, a matvec or a broadcast."""
        if not np.any(field):
            return 0
        if node.args[0].size == 1:
            return field
        values = self.g.constant(np.broadcast_to(field, node.args[0].size))
        return self._leaf(self.g.linear(node.op, values, ROWS, node.data))

    def _read_size(self, node: Node, sizes: Any) -> Any:
        if node.op != "matvec" or not np.any(sizes):
            return self._read(node, sizes)
        return sum(np.abs(self._read(node, one)) for one in np.diag(np.broadcast_to(sizes, node.args[0].size)))

    def _jet(self, node: Node) -> Jet:
        if node not in self.jets:
            self.jets[node] = self.lines[node].as_jet(self.radius)
        return self.jets[node]

    def _by_row(self, node: Node) -> None:
        op, args = node.op, _arguments(node)
        still = [arg for arg in args if arg in self.jets and self.jets[arg].is_fixed]
        data = [self.jets[arg].low for arg in still]
        lines = [self.lines[arg] for arg in args if arg in self.lines and arg not in still]
        if op == "take":
            leaf = self._leaf(node)  # the log of a chance of zero must not make NaN of what it is added to
            self.jets[node] = fixed(np.maximum(leaf, -1e300) if scanned(node.data, np.min) == -np.inf else leaf)
        elif op in ("gather", "matvec", "broadcast") and data:
            self.jets[node] = fixed(self._read(node, data[0]) + np.float64(0))
        elif op in ("gather", "matvec", "broadcast"):
            (x,) = lines
            sizes, slopes = (self._read_size(node, size) for size in x[:2]), [self._read(node, s) for s in x.slopes]
            self.lines[node] = _Line(next(sizes), next(sizes), self._read(node, x.value), slopes)
            if op != "matvec":
                low, high, *rest = (self._read(node, field) for field in self.jets[args[0]])
                self.jets[node] = Jet(low + np.float64(0), high + np.float64(0), *rest)
        elif op == "add" and len(lines) == 2:
            a, b = lines
            slopes = [products((u,), (v,)) for u, v in zip(a.slopes, b.slopes, strict=True)]
            second, third, value = (products((u,), (v,)) for u, v in zip(a[:3], b[:3], strict=True))
            self.lines[node] = _Line(second, third, value, slopes)
        elif op == "add" and lines and data:
            self.lines[node] = lines[0]._replace(value=lines[0].value + data[0])
        elif op == "mul" and lines and data:
            (x,), (weight,) = lines, data
            second, third = (products((np.abs(weight), size)) for size in x[:2])
            self.lines[node] = _Line(second, third, weight * x.value, [products((weight, s)) for s in x.slopes])
        else:
            self.jets[node] = apply(op, *map(self._jet, args))

    def _is_smooth(self) -> Any:
        """Sums and products are if their parts are, so the ends of the last ones need not be computed."""
        parts = {self.terms}
        for node in reversed(ancestors([self.terms])):
            if node in parts and node.size == ROWS and node.op in ("add", "mul") and node not in self.lines:
                parts.update(node.args)
                parts.remove(node)
        jets = [self._jet(node) for node in sorted(parts, key=lambda node: (node.size, node.serial))]
        return np.isfinite(reduce(np.add, [end for jet in jets for end in jet[: 2 - jet.is_fixed]]))

    def third_derivatives(self, most_skew: float) -> Node:
        """A batch's bounds: infinite where a row may not be smooth, or has over `most_skew` times its second's."""
        with np.errstate(all="ignore"):
            jet = self._jet(self.terms)
            is_mild = self._is_smooth() & np.less_equal(jet.third, most_skew * jet.second)
            bound = lift(self.one_row, np.where(is_mild, _MARGIN * jet.third, np.inf)).node
        images: dict[Node, Node] = {}
        for node in ancestors([bound]):
            if node.args:
                images[node] = self.g.apply(node.op, *(images[arg] for arg in node.args))
            else:
                images[node] = self.leaves[node.data] if node.op == "input" else node
        return images[bound]
