"""Graphs as densities, as rows and as functions of many points."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from fastmc._common.checks import check_memory
from fastmc._common.threads import single_threaded_blas
from fastmc._common.types import FloatArray
from fastmc._core.graph.routine import Routine, TracedDensity, TracedRows
from fastmc._core.models.density import Density
from fastmc.graph.algebra import Simplifier, guarded
from fastmc.graph.assembly import Assembly
from fastmc.graph.derivatives import gradient
from fastmc.graph.nodes import ROWS, Builder, Node, ancestors
from fastmc.graph.rolling import reroll
from fastmc.graph.rowwise import on_a_batch

_WORK_PER_CALL = 2_000_000  # values between two chances for Ctrl-C


@single_threaded_blas()
def compile_density(value: Node, dim: int) -> TracedDensity:
    g = Simplifier()
    condition, value = guarded(g.simplify(reroll([value]))[0])
    value = g.tidied(value)
    whole = value if condition is None else g.guard(condition, value)
    longest = max(node.size for node in ancestors([whole]))
    return TracedDensity(Assembly([g.concat([whole, gradient(g, value, dim)])], dim).routine, longest)


def compile_rows(whole: Density, prior: Density, terms: Node) -> TracedRows | None:
    """`whole` is the density of the prior plus the sum of the terms. None if they cannot be read by batches."""
    g = Simplifier()
    if (batch := on_a_batch(terms)) is None:
        return None
    scaled = g.mul(g.scales(), g.simplify([batch])[0])
    return TracedRows(whole, prior, *_assemble_batch(g, scaled, whole.dim, True), terms.size)


def compile_batch(g: Builder, batch: Node, dim: int, n_rows: int, *, has_gradient: bool = True) -> TracedRows:
    """Terms that are already those of a batch, with no prior. Only their batches can be evaluated, with no scales."""
    return TracedRows(_flat(dim), _flat(dim), *_assemble_batch(g, g.broadcast(batch, ROWS), dim, has_gradient), n_rows)


@lru_cache(16)
def _flat(dim: int) -> TracedDensity:
    return compile_density(Builder().number(0), dim)


def _assemble_batch(g: Builder, batch: Node, dim: int, has_gradient: bool) -> tuple[Routine, int]:
    value = g.sum(batch)
    code = Assembly([g.concat([value, gradient(g, value, dim)]) if has_gradient else value, batch], dim)
    return code.routine, code.places[batch]


class Function:
    """The values of some nodes, end to end. `as_written` skips the rewrites."""

    def __init__(self, outputs: Sequence[Node], dim: int, *, as_written: bool = False) -> None:
        g = Builder() if as_written else Simplifier()
        if isinstance(g, Simplifier):
            outputs = g.simplify(reroll(outputs))
        self.routine = Assembly([g.concat(outputs)], dim).routine

    def __call__(self, points: FloatArray, columns: slice = slice(None)) -> FloatArray:
        """For points of shape (..., dim)."""
        first, stop, _ = columns.indices(self.routine.width)
        count = math.prod(points.shape[:-1])
        check_memory(8.0 * count * (stop - first), f"{count:,} draws of {stop - first:,} values", "Keep fewer.")
        flat, values = np.ascontiguousarray(points, float).reshape(count, -1), np.empty((count, stop - first))
        for start in range(0, count, step := max(_WORK_PER_CALL // self.routine.n_work, 16)):
            self.routine.map(flat[start : start + step], first, values[start : start + step])
        return values.reshape(*points.shape[:-1], stop - first)
