"""Graphs as densities, as rows and as functions of many points."""

import math
from collections.abc import Sequence

import numpy as np

from fastmc._common.checks import check_memory
from fastmc._common.threads import single_threaded_blas
from fastmc._common.types import FloatArray
from fastmc._core.graph.routine import TracedDensity, TracedRows
from fastmc._core.models.density import Density
from fastmc.graph.algebra import Simplifier, guarded
from fastmc.graph.assembly import Assembly
from fastmc.graph.derivatives import gradient
from fastmc.graph.nodes import ROWS, Builder, Node
from fastmc.graph.rolling import reroll
from fastmc.graph.rowwise import on_a_batch

_WORK_PER_CALL = 2_000_000  # values between two chances for Ctrl-C


@single_threaded_blas()
def compile_density(value: Node, dim: int) -> TracedDensity:
    g = Simplifier()
    condition, value = guarded(g.simplify(reroll([value]))[0])
    value = g.tidied(value)
    whole = value if condition is None else g.guard(condition, value)
    return TracedDensity(Assembly([g.concat([whole, gradient(g, value, dim)])], dim).routine)


def compile_rows(whole: Density, prior: Density, terms: Node) -> TracedRows | None:
    """`whole` is the density of the prior plus the sum of the terms. None if they cannot be read by batches."""
    raw, g = Builder(), Simplifier()
    if terms.size == 1 or (batch := on_a_batch(raw, reroll([terms])[0])) is None:
        return None
    (scaled,) = g.simplify([raw.mul(raw.make("scales", (), ROWS), batch)])
    value = g.sum(scaled)
    code = Assembly([g.concat([value, gradient(g, value, whole.dim)]), scaled], whole.dim)
    return TracedRows(whole, prior, code.routine, code.places[scaled], terms.size)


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
