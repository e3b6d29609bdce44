"""The sum of squares of an affine residual, from group means and one QR factor in place of the rows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastmc._common.linalg import triangular_root
from fastmc._common.types import FloatArray
from fastmc.graph.matrices import Matrix
from fastmc.graph.nodes import Builder, Node

_MAX_COLUMNS = 500
_LEAST_GAIN = 4  # rows for each column or group that stands in for them
_BLOCK = 4096


class _Term(NamedTuple):
    """factor * weights * source, for a scalar factor and constant weights. The source is a gather, a matvec or 1."""

    factor: Node
    weights: FloatArray | None
    source: Node | None

    @property
    def width(self) -> int:
        return 1 if self.source is None else self.source.args[0].size

    def columns(self, block: slice) -> FloatArray:
        ones = np.ones((block.stop - block.start, 1))
        values = ones if self.source is None else self.source.data.rows(block)
        return values if self.weights is None else values * self.weights[block, None]


def _affine_terms(g: Builder, residual: Node) -> list[_Term] | None:
    terms: list[_Term] = []
    stack = [_Term(g.number(1), None, residual)]
    while stack:
        factor, weights, node = term = stack.pop()
        assert node is not None
        if len(terms) + len(stack) > _MAX_COLUMNS:
            return None
        if node.size == 1:
            terms.append(_Term(g.mul(factor, node), weights, None))
        elif node.op == "constant":
            terms.append(_Term(factor, node.data if weights is None else weights * node.data, None))
        elif node.op in ("gather", "matvec"):
            terms.append(term)
        elif node.op == "add":
            stack += [_Term(factor, weights, arg) for arg in node.args]
        elif node.op == "mul" and (first := node.args[0]).size == 1:
            stack.append(_Term(g.mul(factor, first), weights, node.args[1]))
        elif node.op == "mul" and first.op == "constant":
            stack.append(_Term(factor, first.data if weights is None else weights * first.data, node.args[1]))
        else:
            return None
    return terms


def _split_number(g: Builder, factor: Node) -> tuple[float, Node]:
    """A constant factor, which the matrix can take, and the rest."""
    if factor.op == "constant":
        return factor.data, g.number(1)
    is_scaled = factor.op == "mul" and factor.args[0].op == "constant"
    return (factor.args[0].data, factor.args[1]) if is_scaled else (1, factor)


def _groups(gathered: list[_Term], most: int) -> tuple[np.ndarray, np.ndarray] | None:
    """The first row of each group in which these terms are constant, and each row's group."""
    codes: np.ndarray = np.zeros(1, np.int64)
    for key in (key for term in gathered for key in (term.source.data if term.source else None, term.weights)):
        if key is not None:
            levels, own = np.unique(key, return_inverse=True)
            _, first, codes = np.unique(codes * len(levels) + own, return_index=True, return_inverse=True)
            if len(first) > most:
                return None
    return first, codes


def collapsed_squares(g: Builder, residual: Node) -> Node | None:
    """None unless the residual is affine in few things. Normal equations would lose the digits of a close fit."""
    if (terms := _affine_terms(g, residual)) is None:
        return None
    gathered = [term for term in terms if term.source is not None and term.source.op == "gather"]
    dense = [term for term in terms if term.source is None or term.source.op == "matvec"]
    n, p = residual.size, sum(term.width for term in dense)
    if not 0 < p <= min(_MAX_COLUMNS, n // _LEAST_GAIN):
        return None
    if not all(np.isfinite(term.weights).all() for term in terms if term.weights is not None):
        return None
    numbers, factors = zip(*(_split_number(g, term.factor) for term in dense), strict=True)
    inputs = [g.mul(f, term.source.args[0]) if term.source else f for f, term in zip(factors, dense, strict=True)]
    coefficients, multipliers = g.concat(inputs), np.repeat(numbers, [term.width for term in dense])

    def blocks() -> Iterator[tuple[slice, FloatArray]]:
        for start in range(0, n, _BLOCK):
            block = slice(start, min(start + _BLOCK, n))
            yield block, np.hstack([term.columns(block) for term in dense]) * multipliers

    between, root = g.number(0), np.empty((0, p))
    if gathered:
        if (found := _groups(gathered, n // _LEAST_GAIN - p)) is None:
            return None
        (first, codes), means = found, np.zeros((len(found[0]), p))
        for block, rows in blocks():
            np.add.at(means, codes[block], rows)
        means /= (counts := np.bincount(codes))[:, None]
        between = g.matvec(Matrix(means), coefficients)
        for factor, weights, source in gathered:
            assert source is not None
            values = g.mul(factor, g.gather(source.args[0], source.data[first]))
            between = g.add(between, values if weights is None else g.mul(g.constant(weights[first]), values))
        between = g.sum(g.mul(g.constant(counts), g.square(between)))
    for block, rows in blocks():
        root = triangular_root(root, rows - means[codes[block]] if gathered else rows)
    return g.add(between, g.sum(g.square(g.matvec(Matrix(root), coefficients))))
