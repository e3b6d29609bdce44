"""Rewrites that leave a graph's value the same but for rounding, and make it cheaper or more stable."""

import functools
import heapq
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmc.graph.collapse import collapsed_squares
from fastmc.graph.nodes import ROWS, Builder, Node, ancestors
from fastmc.graph.operations import DISCONTINUOUS


def factors(node: Node) -> tuple[Node | None, Node]:
    """A vector's scalar factor or a scalar's constant one, if it has one, and the rest."""
    if node.op == "mul" and (node.args[0].size == 1 < node.size or (node.size == 1 and node.args[0].op == "constant")):
        return node.args[0], node.args[1]
    return None, node


def guarded(node: Node) -> tuple[Node | None, Node]:
    """The condition without which this is -inf, if it has one, and the value otherwise."""
    if node.op == "where" and node.args[2].is_number(-math.inf):
        return node.args[0], node.args[1]
    return None, node


def _may_tie(node: Node) -> bool:
    """Whether other rounding could change it, as in x / x.max() == 1. Only a sum's sign is in doubt."""
    if node.op not in DISCONTINUOUS:
        return False
    return not (node.args[0].is_number(0) and node.op != "floor" and node.args[1].op != "add")


class Simplifier(Builder):
    """Moves scalar factors and guards outwards, where sums and derivatives need not carry them."""

    def __init__(self) -> None:
        super().__init__()
        self._sums: dict[Node, Node] = {}

    def simplify(self, outputs: Sequence[Node]) -> list[Node]:
        # Whatever may tie is computed as it was written.
        order, needed, exact = ancestors(outputs), set(outputs), set[Node]()
        for node in reversed(order):
            if node in exact or (node in needed and _may_tie(node)):
                exact.update(node.args, [node])
            if node in needed and not _may_tie(node):
                needed.update(node.args)
        copies: dict[Node, Node] = {}
        images: dict[Node, Node] = {}
        for node in order:
            if node in exact:
                args = tuple(copies[arg] for arg in node.args)
                copies[node] = self.make(node.op, args, node.size, node.data) if args else self.like(node, ())
            if node in needed:
                images[node] = copies[node] if _may_tie(node) else self.like(node, [images[arg] for arg in node.args])
        return [images[node] for node in outputs]

    def rewrite(self, op: str, args: tuple[Node, ...]) -> Node | None:
        rule = _RULES.get(op)
        return (rule and rule(self, *args)) or super().rewrite(op, args)

    def guard(self, condition: Node, value: Node) -> Node:
        return self.apply("where", condition, value, self.number(-math.inf))

    def tidied(self, value: Node) -> Node:
        """A scalar sum with its like terms and its constants collected."""
        weights, heap = {value: 1.0}, [(-value.serial, value)]
        constant, terms = 0.0, []
        while heap:  # the youngest first, so that each node has its whole weight by its turn
            weight = weights[node := heapq.heappop(heap)[1]]
            factor, rest = factors(node)
            if node.op == "constant":
                constant += weight * node.data
            elif factor is None and node.op != "add":
                terms.append(self.scaled(weight, node))
            else:
                for part in node.args if factor is None else [rest]:
                    if part not in weights:
                        heapq.heappush(heap, (-part.serial, part))
                    weights[part] = weights.get(part, 0) + weight * (factor.data if factor else 1)
        return functools.reduce(self.add, reversed(terms), self.number(constant))

    def _add(self, a: Node, b: Node) -> Node | None:
        if a.is_number(0) or b.is_number(0):
            return b if a.is_number(0) else a
        if a.op == "where" or b.op == "where":
            for one, other in (a, b), (b, a):
                if (condition := guarded(one)[0]) is not None:
                    return self.guard(condition, self.add(one.args[1], other))
        if a is b:
            return self.scaled(2, a)
        if a.size > 1:
            (first, u), (second, v) = factors(a), factors(b)
            if first is not None and first is second and b.size > 1:
                return self.mul(first, self.add(u, v))
        return self.make("add", (b, a), max(a.size, b.size)) if a.serial > b.serial else None

    def _mul(self, a: Node, b: Node) -> Node | None:
        if (b.size, b.op != "constant", b.serial) < (a.size, a.op != "constant", a.serial):
            a, b = b, a
        if a.is_number(1):
            return b
        if b.op == "where" and a.is_positive and (condition := guarded(b)[0]) is not None:
            return self.guard(condition, self.mul(a, b.args[1]))
        factor, rest = factors(b)
        if a.size == 1 and (b.size > 1 or a.op == "constant"):
            return self.make("mul", (a, b), b.size) if factor is None else self.mul(self.mul(a, factor), rest)
        own, first = factors(a)
        if own is not None or factor is not None:
            return self.mul(self.mul(own or self.number(1), factor or self.number(1)), self.mul(first, rest))
        return self.make("mul", (a, b), b.size)

    def _div(self, a: Node, b: Node) -> Node | None:
        if not a.is_number(1):
            return self.mul(a, self.inverse(b))
        factor, rest = factors(b)
        if factor is not None and (factor.op == "constant" or factor.is_positive):
            return self.mul(self.inverse(factor), self.inverse(rest))
        return b.args[1] if b.op == "div" and b.args[0].is_number(1) else None

    def _pow(self, base: Node, power: Node) -> Node | None:
        if power.op == "constant" and power.size == 1 and abs(n := power.data) <= 8 and n % 0.5 == 0:
            if n < 0:
                return self.inverse(self.apply("pow", base, self.number(-n)))
            if n % 1:
                return self.apply("sqrt", base) if n == 0.5 else None
            if n < 2:
                return base if n else self.number(1)
            square = self.square(self.apply("pow", base, self.number(n // 2)))
            return self.mul(square, base) if n % 2 else square
        return self.apply("exp", self.mul(power, self.apply("log", base))) if base.is_positive else None

    def _log_expit(self, x: Node) -> Node:
        return self.scaled(-1, self.logaddexp(self.scaled(-1, x), self.number(0)))

    def _log(self, x: Node) -> Node | None:
        if x.op == "exp":
            return x.args[0]
        if x.op == "expit":
            return self._log_expit(x.args[0])
        if x.op == "sqrt":
            return self.scaled(0.5, self.apply("log", x.args[0]))
        if x.op == "add" and any(ones := [arg.is_number(1) for arg in x.args]):
            return self.apply("log1p", x.args[ones[0]])
        if x.op == "mul" and x.size > 1 and all(arg.is_positive and arg.op in ("constant", "exp") for arg in x.args):
            return self.add(*(self.apply("log", arg) for arg in x.args))
        return None

    def _log1p(self, x: Node) -> Node | None:
        if x.op == "exp":
            return self.logaddexp(x.args[0], self.number(0))
        factor, rest = factors(x)
        if factor is not None and factor.is_number(-1) and rest.op == "expit":
            return self._log_expit(self.scaled(-1, rest.args[0]))
        return None

    def _tail(self, x: Node) -> Node | None:
        factor, rest = factors(x)
        return self.apply("tail", rest) if factor is not None and factor.is_number(-1) else None

    def _absorb(self, a: Node, b: Node) -> Node | None:
        if a.is_number(0):
            return a
        is_never_zero = a.op == "constant" and np.all(a.data != 0)
        return self.mul(a, b) if is_never_zero or (b.op == "constant" and np.isfinite(b.data).all()) else None

    def _where(self, condition: Node, then: Node, otherwise: Node) -> Node | None:
        if then is otherwise:
            return then
        if then.is_number(-math.inf):
            return self.guard(self.sub(self.number(1), condition), otherwise)
        if otherwise.is_number(-math.inf) and (inner := guarded(then)[0]) is not None:
            return self.guard(inner if inner is condition else self.mul(inner, condition), then.args[1])
        return None

    def sum(self, x: Node) -> Node:
        if x not in self._sums:
            self._sums[x] = (x.size > 1 and self._split_sum(x)) or super().sum(x)
        return self._sums[x]

    def _split_sum(self, x: Node) -> Node | None:
        if (factor := factors(x)[0]) is not None:
            return self.mul(factor, self.sum(x.args[1]))
        if x.size == ROWS:  # whose number is not known
            return None
        # Without recursion, since a loop may have added thousands of terms.
        terms, stack = list[Node](), [x]
        while stack and len(terms) < 64:
            term = stack.pop()
            stack.extend(term.args) if term.op == "add" and term.size > 1 and len(stack) < 64 else terms.append(term)
        if len(terms) > 1 and not stack:
            total = self.number(0)
            for term in terms:
                total = self.add(total, self.sum(self.broadcast(term, x.size)))
            return total
        if (condition := guarded(x)[0]) is not None:
            holds = condition
            if condition.size > 1:
                holds = self.make("equal", (Builder.sum(self, condition), self.number(x.size)), 1)
            return self.guard(holds, self.sum(self.broadcast(x.args[1], x.size)))
        if x.op == "gather" and (counts := np.bincount(x.data)).all():
            return self.sum(self.mul(self.constant(counts), self.slice(x.args[0], 0, len(counts))))
        return collapsed_squares(self, x.args[0]) if x.op == "mul" and x.args[0] is x.args[1] else None

    def linear(self, op: str, x: Node, size: int, data: Any) -> Node:
        factor, rest = factors(x)
        if factor is not None and size < x.size:  # the factor then multiplies fewer elements
            return self.mul(factor, self.linear(op, rest, size, data))
        return super().linear(op, x, size, data)


_RULES: dict[str, Any] = {
    name: getattr(Simplifier, f"_{name}")
    for name in ("add", "mul", "div", "pow", "log", "log1p", "tail", "absorb", "where")
}
