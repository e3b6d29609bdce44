"""A log density that was traced: a prior, and any terms for rows."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.graph.routine import TracedDensity, TracedRows
from fastmc.graph.array import Traced, lift
from fastmc.graph.compiled import compile_density, compile_rows
from fastmc.graph.errors import ModelError
from fastmc.graph.in_place import borrowed_matrices, with_copies
from fastmc.graph.nodes import Builder, Node, ancestors
from fastmc.graph.replay import Excerpt, OnNumbers, OnRows, Replay
from fastmc.graph.rowwise import on_a_batch, on_rows
from fastmc.graph.substitution import substitute
from fastmc.graph.taylor import RowTaylor
from fastmc.graph.trace import Trace
from fastmc.graph.tracing import trace
from fastmc.models.chunks import at_rows

_MANY_ROWS = 50_000


@dataclass(frozen=True)
class Terms:
    """The graph of each row's log likelihood, in the unconstrained point."""

    node: Node
    dim: int
    density_rows: int  # that one gradient of the whole density reads, which are few if the rows were collapsed
    prior_rows: int  # the same for all but these terms
    has_excerpt: bool = False  # on which its function is checked, at most points

    @cached_property
    def taylor(self) -> RowTaylor:
        return RowTaylor(self.node, self.dim)


def cut(data: Sequence[Any], n_rows: int, rows: slice | np.ndarray) -> list[Any]:
    """The data of an `Excerpt`: these rows of whatever has so many, and all else as it is."""
    if not any(are_rows := [getattr(x, "shape", ())[:1] == (n_rows,) for x in data]):
        raise ValueError("The function is not given its rows as arguments.")
    return [at_rows(x, rows) if has_rows else x for x, has_rows in zip(data, are_rows, strict=True)]


class Original(NamedTuple):
    """The log density that was traced: from numbers, and from data that were `cut`. It is replayed at these points."""

    real: OnNumbers
    in_part: OnRows | None
    points: FloatArray
    slack: float = 0


class TracedPosterior:
    """The terms that are most numerous are the rows."""

    def __init__(self, prior: Traced, terms: Sequence[Any], dim: int, original: Original | None = None) -> None:
        self._original = original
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

    def subsample(self, chosen: np.ndarray) -> TracedDensity:
        """The prior and a copy of some `rows`, which is read several times as fast as a scattered batch."""
        g, batch = Builder(), on_a_batch(functools.reduce(np.add, self._terms).node)
        assert batch is not None
        return compile_density(g.add(self._prior.node, g.sum(on_rows(batch, chosen))), self.in_place.dim)

    @cached_property
    def replay(self) -> Replay:
        assert self._original is not None
        real, in_part, points, slack = self._original
        excerpt = Excerpt(in_part, self.rows) if in_part and self.n_rows > _MANY_ROWS and self.rows else None
        return Replay(real, self.value, self.in_place, excerpt, points, slack)

    def terms(self, constrain: Callable[[Traced], Traced] | None = None) -> Terms | None:
        """`constrain` gives the inputs that were traced, from the unconstrained point."""
        if not self._terms:
            return None
        total, dim = functools.reduce(np.add, self._terms), self.in_place.dim
        if constrain:
            total = substitute(total, constrain(Traced(total.tracing, total.tracing.input(0, dim), (dim,))))
        prior_rows = self.prior.longest if self.prior.longest > dim else 0
        return Terms(total.node, dim, self.in_place.longest, prior_rows, bool(self._original and self.replay.excerpt))


def trace_functions(
    logprior: Callable[..., Any], loglik: Callable[..., Any] | None, data: Sequence[np.ndarray], points: FloatArray
) -> TracedPosterior:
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
    original = Original(functools.partial(real, data), lambda x, rows: real(cut(data, len(data[0]), rows), x), points)
    posterior = TracedPosterior(prior.sum(), [lift(prior.tracing, terms) for terms in outputs.values()], dim, original)
    constants = [node.data for node in ancestors([posterior.replay.value]) if node.op == "constant" and node.size > 1]
    for missing in map(np.isnan, constants if posterior.replay.first is None else []):
        if missing.any() and np.isnan(posterior.in_place.evaluate(points[0])[0]):
            raise ValueError(f"The function's data have NaN, at row {missing.argmax()} of an array. Drop or fill it.")
    return posterior
