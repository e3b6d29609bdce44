"""A log density that was traced: a prior, and any terms for rows."""

import functools
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastmc._common.subsamples import scattered_rows
from fastmc._common.types import FloatArray
from fastmc._core.graph.routine import TracedDensity, TracedRows
from fastmc._core.models.subsample import Subsample
from fastmc.graph.array import Traced, lift
from fastmc.graph.compiled import compile_density, compile_rows
from fastmc.graph.errors import ModelError
from fastmc.graph.in_place import borrowed_matrices, with_copies
from fastmc.graph.nodes import Node, ancestors
from fastmc.graph.replay import Excerpt, Replay
from fastmc.graph.substitution import substitute
from fastmc.graph.trace import Trace
from fastmc.graph.tracing import trace
from fastmc.models.chunks import at_rows

_MANY_ROWS, _EXCERPT_ROWS = 50_000, 4096


class Terms(NamedTuple):
    """The graph of each row's log likelihood, in the unconstrained point."""

    node: Node
    density_rows: int  # that one gradient of the whole density reads, which are few if the rows were collapsed
    prior_rows: int  # the same for all but these terms


class TracedPosterior:
    """The terms that are most numerous are the rows."""

    def __init__(self, prior: Traced, terms: Sequence[Any], dim: int) -> None:
        terms = [term if term.ndim == 1 else term.ravel() for term in terms if isinstance(term, Traced)]
        self.n_rows = max((term.size for term in terms), default=0)
        self._terms = [term for term in terms if term.size == self.n_rows]
        self._prior = sum((term.sum() for term in terms if term.size < self.n_rows), prior)
        self.value = sum((term.sum() for term in self._terms), self._prior).node
        self.in_place = compile_density(self.value, dim)  # the density, with no copy of a large matrix

    @cached_property
    def density(self) -> TracedDensity:
        """For methods that take many gradients, and so gain from a copy. Rows that have collapsed need none."""
        if any(matrix.shape[0] <= self.in_place.longest for matrix in borrowed_matrices(self.value)):
            return compile_density(with_copies(self.value), self.in_place.dim)
        return self.in_place

    @cached_property
    def prior(self) -> TracedDensity:
        """All but the rows."""
        return compile_density(self._prior.node, self.in_place.dim)

    @cached_property
    def rows(self) -> TracedRows | None:
        if not self._terms:
            return None
        return compile_rows(self.in_place, self.prior, functools.reduce(np.add, self._terms).node)

    @cached_property
    def _excerpt_rows(self) -> np.ndarray:
        return scattered_rows(self.n_rows, _EXCERPT_ROWS)

    def cut(self, data: Iterable[Any]) -> list[Any]:
        """With only the excerpt's rows of whatever has one for each term."""
        return [at_rows(x, self._excerpt_rows) if getattr(x, "shape", ())[:1] == (self.n_rows,) else x for x in data]

    def excerpt(self, real: Callable[[FloatArray], float]) -> Excerpt | None:
        """For tall data. `real` is the log density from data that were `cut`."""
        is_tall = self.n_rows > _MANY_ROWS
        return Excerpt(real, Subsample(self.rows, self._excerpt_rows)) if is_tall and self.rows else None

    def terms(self, constrain: Callable[[Traced], Traced] | None = None) -> Terms | None:
        """`constrain` gives the inputs that were traced, from the unconstrained point."""
        if not self._terms:
            return None
        total, dim = functools.reduce(np.add, self._terms), self.in_place.dim
        if constrain:
            total = substitute(total, constrain(Traced(total.tracing, total.tracing.input(0, dim), (dim,))))
        return Terms(total.node, self.in_place.longest, self.prior.longest if self.prior.longest > dim else 0)


class TracedFunctions(TracedPosterior):
    """With `real(data, point)`, the same log density from numbers, to check it against."""

    def __init__(
        self, prior: Traced, terms: Sequence[Any], dim: int, real: Callable[..., float], data: Sequence[np.ndarray]
    ) -> None:
        super().__init__(prior, terms, dim)
        excerpt = self.excerpt(lambda point: real(self.cut(data), point))
        self.replay = Replay(functools.partial(real, data), self.value, self.in_place, excerpt)


def trace_functions(
    logprior: Callable[..., Any], loglik: Callable[..., Any] | None, data: Sequence[np.ndarray], points: FloatArray
) -> TracedFunctions:
    """Of a vector of parameters. The trace is replayed at these points."""
    dim, name = points.shape[1], "logprior" if loglik else "logp"

    def evaluate(data: Sequence[np.ndarray], theta: Any) -> dict[str, Any]:
        prior = logprior(theta.copy())
        if isinstance(prior, tuple) or prior is None or np.size(prior) != 1:
            raise ModelError(f"With grad='auto', {name} must return one number, not {prior!r}.")
        if loglik is None:
            return {"prior": prior}
        terms = loglik(theta.copy(), *data)
        is_rejection = not isinstance(terms, tuple | Traced) and np.ndim(terms) == 0 and terms == -np.inf
        if isinstance(terms, tuple) or not (is_rejection or np.shape(terms) == (len(data[0]),)):
            raise ModelError(f"With grad='auto', loglik must return {len(data[0]):,} numbers alone, one for each row.")
        return {"prior": prior, "terms": terms}

    def real(data: Sequence[np.ndarray], theta: FloatArray) -> float:
        return sum(np.sum(part) for part in evaluate(data, theta).values())

    def traced(g: Trace) -> dict[str, Any]:
        return evaluate(data, Traced(g, g.input(0, dim), (dim,)))

    outputs = trace(traced, lambda: real(data, points[0].copy()), data)
    prior = outputs.pop("prior")
    terms = [lift(prior.tracing, each) for each in outputs.values()]
    posterior = TracedFunctions(prior.sum(), terms, dim, real, data)
    posterior.replay.begin(points)
    constants = [node.data for node in ancestors([posterior.replay.value]) if node.op == "constant" and node.size > 1]
    for missing in map(np.isnan, constants if posterior.replay.first is None else []):
        if missing.any() and np.isnan(posterior.in_place.evaluate(points[0])[0]):
            raise ValueError(f"The function's data have NaN, at row {missing.argmax()} of an array. Drop or fill it.")
    return posterior
