"""Rows' terms, their quadratics about a point, and what they have beyond those."""

from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import NamedTuple

from fastmc._common.types import FloatArray
from fastmc._core.graph.routine import TracedRows
from fastmc.graph.algebra import Simplifier, factors, guarded
from fastmc.graph.compiled import compile_batch
from fastmc.graph.jets import RULES
from fastmc.graph.matrices import Matrix
from fastmc.graph.nodes import ROWS, Builder, Node, ancestors
from fastmc.graph.operations import OPERATIONS
from fastmc.graph.rowwise import on_a_batch
from fastmc.graph.substitution import with_inputs

MOVES = ("slice", "gather", "concat", "broadcast")
SUMS = ("sum", "scatter", "matvec")
_RELATIVE_ERROR = 1e-11  # of a row's term, beside the sizes of all that goes into it


class _LogSimplifier(Simplifier):
    """Takes the logarithms of exponentials apart, since bounds cannot see their derivatives cancel."""

    def rewrite(self, op: str, args: tuple[Node, ...]) -> Node | None:
        if op in ("log", "log1p") and (log := self._exponent(args[0])) is not None:
            return log if op == "log" else self.logaddexp(log, self.number(0))
        return super().rewrite(op, args)

    def _exponent(self, x: Node, depth: int = 6) -> Node | None:
        if x.op == "exp":
            return x.args[0]
        is_product = depth and x.op in ("mul", "div") and x.is_positive
        if not (is_product and any(logs := [self._exponent(arg, depth - 1) for arg in x.args])):
            return None
        a, b = (log or self.apply("log", arg) for log, arg in zip(logs, x.args, strict=True))
        return self.add(a, b) if x.op == "mul" else self.sub(a, b)


def tangents(g: Builder, outputs: Sequence[Node], dim: int, by: Node | None = None) -> list[Node]:
    """Their derivatives in the first `dim` inputs, along the direction that the next `dim` hold; and `by` a node."""
    found: dict[Node, Node] = {by: g.broadcast(g.number(1), by.size)} if by else {}

    def of(node: Node) -> Node:
        return found.get(node) or g.broadcast(g.number(0), node.size)

    for node in ancestors(outputs):
        op, args = node.op, node.args
        if op == "input" and node.data < dim:
            parts = [g.input(node.data + dim, node.size)]
        elif not any(arg in found for arg in args):
            continue
        elif op not in OPERATIONS:
            parts = [g.like(node, [of(arg) for arg in args])]
        elif op in ("where", "maximum"):
            chosen = args[0] if op == "where" else g.apply("less", args[1], args[0])
            parts = [g.apply("where", chosen, of(args[-2]), of(args[-1]))]
        elif op == "absorb":
            parts = [g.apply(op, args[0], of(args[1])), g.apply(op, of(args[0]), args[1])]
        elif op == "expit":  # the usual slope is written in the tail, which has no derivative of its own
            parts = [g.mul(g.mul(node, g.apply(op, g.scaled(-1, args[0]), args[1])), of(args[0]))]
        else:
            pairs = zip(args, OPERATIONS[op].partials, strict=False)
            parts = [g.mul(slope(g, node, *args), found[arg]) for arg, slope in pairs if arg in found]
        if parts:
            found[node] = g.broadcast(reduce(g.add, parts), node.size)
    return [of(node) for node in outputs]


class Predictor(NamedTuple):
    """A matrix times some parameters, which the rows read in no other way."""

    matrix: Matrix
    parameters: slice
    curvatures: TracedRows  # each row's second derivative in that product


class RowTaylor:
    """`terms` are those of a batch, or None if they have no such form, or use an operation on whole matrices.

    They lack any condition that all rows share, such as that weights sum to 1, which intervals cannot prove. If there
    was one, `has_guard` is true, and some row must be read as it was written.
    """

    def __init__(self, terms: Node, dim: int) -> None:
        self.g, self.dim, self.n_rows = _LogSimplifier(), dim, terms.size
        batch = on_a_batch(terms)
        known = {*RULES, *MOVES, *SUMS, "tail", "input", "constant", "take"}
        is_known = batch is not None and all(node.op in known for node in ancestors([batch]))
        self.terms, self.has_guard = None, False
        if batch and is_known:
            (self.terms,) = self.g.simplify([batch])
            condition, value = guarded(self.terms)
            if condition is not None and (condition.size == 1 or factors(condition)[0]):
                rest = value if condition.size == 1 else self.g.guard(condition.args[1], value)
                self.terms, self.has_guard = rest, True

    def _slopes(self, node: Node | None) -> Node:
        assert node is not None
        return tangents(self.g, [node], self.dim)[0]

    def slopes(self) -> TracedRows:
        """Of a point and a direction. So its gradient is the Hessian times the direction, and then the gradient."""
        return compile_batch(self.g, self._slopes(self.terms), 2 * self.dim, self.n_rows)

    def predictor(self) -> Predictor | None:
        """The widest one."""
        assert self.terms is not None
        uses = [(node, arg) for node in ancestors([self.terms]) for arg in node.args if arg.op == "input"]
        for node, x in sorted(uses, key=lambda use: -use[1].size):
            overlaps = sum(x.data - other.size < other.data < x.data + x.size for _, other in uses)
            if node.op == "matvec" and node.size == ROWS and overlaps == 1:
                (second,) = tangents(self.g, tangents(self.g, [self.terms], 0, node), 0, node)
                curvatures = compile_batch(self.g, second, self.dim, self.n_rows, has_gradient=False)
                return Predictor(node.data, slice(x.data, x.data + x.size), curvatures)
        return None

    def remainders(self, point: FloatArray) -> tuple[TracedRows, Callable[[], TracedRows]]:
        """Of a step from the point: each row's quadratic less its term, and a bound on the rounding error in that.

        The second is built on demand, since few runs ever need it.
        """
        assert self.terms is not None
        g, first = self.g, self._slopes(self.terms)
        quadratic = g.add(self.terms, g.add(first, g.scaled(0.5, self._slopes(first))))
        centre, step = g.constant(point), g.input(0, self.dim)
        moved = with_inputs(g, self.terms, partial(g.slice, g.add(centre, step)))
        remainder = g.sub(with_inputs(g, quadratic, partial(g.slice, g.concat([centre, step]))), moved)
        build = partial(compile_batch, dim=self.dim, n_rows=self.n_rows, has_gradient=False)
        return build(g, remainder), cache(lambda: build(own := Builder(), _rounding(own, moved)))


def _rounding(g: Builder, terms: Node) -> Node:
    sizes = [g.apply("abs", g.apply("finite", node)) for node in ancestors([terms]) if node.size in (1, ROWS)]
    return g.scaled(_RELATIVE_ERROR, reduce(g.add, sizes, g.number(1)))
