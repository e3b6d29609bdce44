"""What the models of other libraries share once their graphs are run on traced arrays."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastmc import dist
from fastmc._common.types import FloatArray
from fastmc._core.graph.routine import TracedRows
from fastmc._core.models.density import Density
from fastmc.graph.array import Traced, lift
from fastmc.graph.compiled import Function
from fastmc.graph.errors import TraceError
from fastmc.graph.tracing import trace
from fastmc.models.base import ContinuousModel
from fastmc.models.centring import as_effect
from fastmc.models.graphed import Graph, GraphedModel
from fastmc.models.traced import Terms


class NotLowered(TraceError):
    """A graph has an operation that the interpreter lacks."""


class Prior(NamedTuple):
    """One free variable. If it is of a `family` in fastmc.dist, with these arguments, it may be re-centred."""

    term: Any  # its log density, with the Jacobian
    first: int  # of its coordinates
    origin: FloatArray  # its unconstrained value where those are zero
    family: str | None
    arguments: dict[str, Any]


class Parts(NamedTuple):
    priors: Sequence[Prior]
    likelihoods: Mapping[str, Any]
    added: Sequence[Any]


def on_inputs(function: Callable[[Traced], Any], n_inputs: int) -> Any:
    """What a function gives for a traced vector. It must take no decision by that."""
    results = []
    trace(lambda g: results.append(function(Traced(g, g.input(0, n_inputs), (n_inputs,)))) or {}, lambda: None)  # type: ignore[func-returns-value]
    return results[0]


def lowered_map(function: Callable[[Any], Sequence[Any]], n_inputs: int) -> Callable[[FloatArray], FloatArray] | None:
    """A function's arrays end to end, for many rows at once; or None if it cannot be lowered."""
    try:
        joined = on_inputs(lambda x: lift(x.tracing, np.concatenate([*map(np.ravel, function(x))])), n_inputs)
    except TraceError:
        return None
    return Function([joined.node], n_inputs)


def rearranged(values: Sequence[Any], move: Callable[..., Any]) -> Any:
    """Apply another library's own function, which only moves elements, to the references of these arrays."""
    g = next(value.tracing for value in values if isinstance(value, Traced))
    arrays = [lift(g, value) for value in values]
    moved = np.array(move(*(x.references if isinstance(x, Traced) else x.astype(int) for x in arrays)), int)
    if moved.size and moved.min() < 0:
        raise NotLowered("an index out of range")
    return Traced(g, moved, moved.shape, all(x.dtype == bool for x in arrays)) if moved.size else np.zeros(moved.shape)


def added_at(x: Any, places: np.ndarray, values: Any) -> Any:
    """x, with each of the values added at its flat place."""
    sums = np.bincount(places.ravel(), np.broadcast_to(values, places.shape).ravel(), np.size(x))
    return x + sums.reshape(np.shape(x))


class LoweredModel(GraphedModel):
    """A subclass calls `_lower` once it is set up.

    Attributes
    ----------
    backend : str
        What computes the log density: "graph" for fastmc's interpreter, and otherwise the library's own compiler.
    lacking : str
        If it is not the interpreter, why not.
    """

    backend, lacking = "graph", ""

    @abstractmethod
    def _parts(self, point: Any) -> Parts: ...

    @property
    @abstractmethod
    def _own_density(self) -> Density:
        """By the library's own compiler."""

    def _lower(self, own_backend: str) -> None:
        try:
            self._replay.check_data()
        except TraceError as error:
            self.backend, self.lacking = own_backend, str(error)
        self.calls_python = self.density.calls_python

    @cached_property
    def _graph(self) -> Graph:
        def build(point: Traced) -> Graph:
            g, parts, effects = point.tracing, self._parts(point), []
            terms = [lift(g, np.sum(prior.term)) for prior in parts.priors]
            for term, (_, first, origin, family, arguments) in zip(terms, parts.priors, strict=True):
                free = point[first : first + origin.size].reshape(origin.shape) + origin
                if (
                    family
                    and origin.size
                    and (effect := as_effect(getattr(dist, family)(**arguments), free, first, term))
                ):
                    shifted = [(at, centre - origin.flat[at - first], scale) for at, centre, scale in effect.parts]
                    effects.append(effect._replace(parts=shifted))
            zero, likelihoods = lift(g, 0.0), [lift(g, rows) for rows in parts.likelihoods.values() if np.size(rows)]
            return Graph(sum(terms, zero), sum(map(np.sum, parts.added), zero), likelihoods, effects)

        return on_inputs(build, self.dim)

    @property
    def density(self) -> Density:
        return self._own_density if self.lacking else super().density

    @property
    def rows(self) -> TracedRows | None:
        return None if self.lacking else super().rows

    @cached_property
    def terms(self) -> Terms | None:
        return None if self.lacking else super().terms

    def count_rows(self) -> int:
        return 0 if self.lacking else super().count_rows()

    def objection(self, point: FloatArray) -> str:
        for name, terms in ({} if self.lacking else self._parts(point).likelihoods).items():
            if not (finite := np.isfinite(np.ravel(terms))).all():
                return f"There {name!r} is impossible at row {finite.argmin()}. Check its data."
        return ""

    def prepare(self, threads: int, *, for_chains: bool = False) -> ContinuousModel:
        return self if self.lacking else super().prepare(threads, for_chains=for_chains)

    def __repr__(self) -> str:
        path = f"through {self.backend}, for {self.lacking}" if self.lacking else "lowered onto fastmc's graph"
        return f"<{type(self).__name__}: {self.dim} parameters, {path}>"
