"""Turning the scalars of a Python loop back into vectors."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from fastmc.graph.nodes import Builder, Node, ancestors
from fastmc.graph.operations import OPERATIONS

_LEAST = 8  # alike scalars that are worth a vector
_DEEP = 24  # a shared scalar this far from any vector is a recurrence's state, which must be computed in turn
_DEEPEST = 200


class _Roller:
    def __init__(self, outputs: Sequence[Node]) -> None:
        self.g, self.order = Builder(), ancestors(outputs)
        self.uses = Counter([arg for node in self.order for arg in set(node.args)] + list(outputs))
        self.shapes: dict[Node, int] = {}  # equal for scalars that are the same expression of other leaves
        self.leaves: set[Node] = set()
        known: dict[object, int] = {}
        depths: dict[Node, int] = {}
        for node in self.order:
            depth = 0
            if node.size == 1 and node.op in OPERATIONS:
                depth = 1 + max([depths[arg] for arg in node.args])
            depths[node] = depth
            if not depth or (depth > _DEEP and self.uses[node] > 1):
                self.leaves.add(node)
            key = "leaf" if node in self.leaves else (node.op, *[self.shapes[arg] for arg in node.args])
            self.shapes[node] = known.setdefault(key, len(known))
        self.images: dict[Node, Node] = {}
        self.vectors: dict[tuple[Node, ...], Node] = {}

    def image(self, node: Node) -> Node:
        """Only what is still needed is copied, without recursion along a chain."""
        stack = [node]
        while stack:
            if (top := stack[-1]) in self.images:
                stack.pop()
            elif missing := [arg for arg in top.args if arg not in self.images]:
                stack += missing
            else:
                self.images[top] = self.g.like(top, [self.images[arg] for arg in top.args])
        return self.images[node]

    def vector(self, scalars: tuple[Node, ...], depth: int = 0) -> Node:
        """Of scalars of one shape. It is a scalar if they are all the same."""
        if scalars not in self.vectors:
            first = scalars[0]
            if len(set(scalars)) == 1:
                rolled = self.image(first)
            elif first in self.leaves or depth > _DEEPEST:
                rolled = self._gathered([self.image(scalar) for scalar in scalars])
            else:
                columns = zip(*[scalar.args for scalar in scalars], strict=True)
                rolled = self.g.apply(first.op, *[self.vector(column, depth + 1) for column in columns])
            self.vectors[scalars] = rolled
        return self.vectors[scalars]

    def _gathered(self, scalars: list[Node]) -> Node:
        first, g = scalars[0], self.g
        if all(scalar.op == first.op and scalar.args == first.args for scalar in scalars):
            if first.op == "constant":
                return g.constant([scalar.data for scalar in scalars])
            places = np.array([scalar.data for scalar in scalars])
            return g.gather(first.args[0] if first.op == "slice" else g.input(0, int(places.max()) + 1), places)
        numbers = {scalar: place for place, scalar in enumerate(dict.fromkeys(scalars))}
        return g.gather(g.concat(list(numbers)), np.array([numbers[scalar] for scalar in scalars]))

    def alike(self, nodes: Sequence[Node]) -> list[list[int]]:
        """The places of the scalars that are worth rolling, by shape."""
        groups = defaultdict(list)
        for place, node in enumerate(nodes):
            if node not in self.leaves:
                groups[self.shapes[node]].append(place)
        return [places for places in groups.values() if len(places) >= _LEAST]

    def roll_sum(self, root: Node) -> None:
        terms, stack = [], [root]
        while stack:
            node = stack.pop()
            is_inner = node.op == "add" and (node is root or self.uses[node] == 1)
            stack.extend(reversed(node.args)) if is_inner else terms.append(node)
        if not (groups := self.alike(terms)):
            return
        g, rolled = self.g, {place for places in groups for place in places}
        parts = [g.sum(g.broadcast(self.vector(tuple(terms[k] for k in places)), len(places))) for places in groups]
        total, *parts = parts + [self.image(term) for place, term in enumerate(terms) if place not in rolled]
        for part in parts:
            total = g.add(total, part)
        self.images[root] = total

    def roll_concat(self, node: Node) -> None:
        if not (groups := self.alike(node.args)):
            return
        g, rolled = self.g, {place for places in groups for place in places}
        others = [place for place in range(len(node.args)) if place not in rolled]
        parts = [g.broadcast(self.vector(tuple(node.args[k] for k in places)), len(places)) for places in groups]
        joined = g.concat(parts + [self.image(node.args[place]) for place in others])
        edges = np.cumsum([0, *(arg.size for arg in node.args)])
        sources = [np.arange(edges[k], edges[k + 1]) for places in [*groups, others] for k in places]
        self.images[node] = g.gather(joined, np.argsort(np.concatenate(sources)))


def reroll(outputs: Sequence[Node]) -> list[Node]:
    """The same graph, in which the alike terms of a sum and the alike elements of an array are computed together."""
    roller = _Roller(outputs)
    inner = {arg for node in roller.order if node.op == "add" and node.size == 1 for arg in node.args}
    for node in roller.order:
        if node.op == "add" and node.size == 1 and (node not in inner or roller.uses[node] > 1):
            roller.roll_sum(node)
        elif node.op == "concat":
            roller.roll_concat(node)
    return [roller.image(node) for node in outputs] if roller.images else list(outputs)
