"""Coordinates in which a hierarchy has no funnel, however it was written.

An effect has a prior whose scale is a parameter, and the rest of the model acts on it roughly as one normal observation
would. Each coordinate is the effect's distance from its conditional mean under those two, in conditional sds. That is
the non-centred form where the scale is small, and the centred one where it is large.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.models.density import Density, RowDensity
from fastmc.dist.base import Distribution
from fastmc.graph.array import Traced, lift
from fastmc.graph.compiled import Function, compile_density
from fastmc.graph.nodes import Node, ancestors
from fastmc.graph.substitution import substitute
from fastmc.models.base import ContinuousModel
from fastmc.models.charts import Chart, typical_place
from fastmc.models.traced import TracedPosterior

if TYPE_CHECKING:
    from fastmc.models.graphed import GraphedModel

_MAX_PROBES = 16  # of one effect's curvature; elements that share a probe rarely share a row
_FARTHEST = 5  # sds from an effect to the observation that stands for its data
_PINNED = 25  # the squared distance in sds from an effect to its centre, beyond which no funnel holds mass

Observations = tuple[FloatArray, FloatArray]  # for each element of an effect: a precision, and that times a value


class Effect(NamedTuple):
    """A parameter with a traced scale. Each of its `parts` has places among the inputs, a centre and a scale."""

    term: Traced  # its log prior, with any Jacobian
    standard: Callable[[Any], Any]  # the log density of an element less its centre, over its scale
    parts: list[tuple[np.ndarray, Traced, Traced]]

    @property
    def places(self) -> np.ndarray:
        return np.concatenate([places for places, _, _ in self.parts])


def as_effect(prior: Distribution, free: Traced, first: int, term: Traced) -> Effect | None:
    """`free` is the parameter's unconstrained value, which takes up the inputs from the `first`."""
    conditionals, places = prior._conditionals(free), first + np.arange(free.size).reshape(free.shape)
    if not any(isinstance(scale, Traced) and scale.node.op != "constant" for _, _, scale in conditionals):
        return None
    parts: list[Any] = [
        (places[index].ravel(), *(np.broadcast_to(lift(free.tracing, x), places[index].shape).ravel() for x in both))
        for index, *both in conditionals
    ]
    inputs = (node for node in ancestors(x.node for x in parts[0][1:]) if node.op == "input")
    if any(first < node.data + node.size and node.data < first + free.size for node in inputs):
        return None  # its elements are centred on each other, as in a random walk
    return Effect(term, lambda z: prior._standard(z.reshape(free.shape)), parts)


def recentre(model: "GraphedModel") -> ContinuousModel:
    """Later effects go first, so that the data are seen through them by those that they are centred on."""
    effects = model._graph.effects
    if not effects or not np.isfinite((peak := typical_place(model.density)).log_mass):
        return model
    observed: dict[int, Observations] = {}
    density, point, is_feeding = model.density, peak.point, np.zeros(model.dim, bool)
    for k in reversed(range(len(effects))):
        if is_feeding[effects[k].places].any():
            chart, is_feeding[:] = Recentred(model, observed), False
            density, point = chart.density, chart.from_base(peak.point[None])[0]
        observed[k] = _observations(density, effects[k], point, peak.scale)
        for node in ancestors(centre.node for _, centre, _ in effects[k].parts):
            if node.op == "input":
                is_feeding[node.data : node.data + node.size] = True
    # A prior that another library has weighted or masked is not the one that its name says.
    chart = Recentred(model, observed)
    chart.peak, point = peak.point, chart.from_base(peak.point[None])
    value = chart.density.evaluate(point[0])[0] - chart.to_base(point)[1][0]
    return chart if np.isclose(value, model.density.evaluate(peak.point)[0], 1e-9, 1e-5) else model


def _observations(density: Density, effect: Effect, point: FloatArray, scale: FloatArray) -> Observations:
    """From the slope and the curvature of all but the effect's own prior."""
    own, places = compile_density(effect.term.node, density.dim), effect.places

    def slopes(at: FloatArray) -> FloatArray:
        return (density.evaluate(at)[1] - own.evaluate(at)[1])[places]

    rng, precision = np.random.default_rng(0), np.zeros(len(places))
    with np.errstate(all="ignore"):
        for probed in np.array_split(rng.permutation(len(places)), min(len(places), _MAX_PROBES)):
            step = np.zeros(len(point))
            step[places[probed]] = scale[places[probed]] * rng.choice([-0.5, 0.5], len(probed))
            precision[probed] = (slopes(point - step) - slopes(point + step))[probed] / (2 * step[places[probed]])
        precision = np.where(np.isfinite(precision) & (precision > 0), precision, 0)
        pull = np.clip(np.nan_to_num(slopes(point)), -_FARTHEST * precision**0.5, _FARTHEST * precision**0.5)
    return precision, precision * point[places] + pull


class Recentred(Chart):
    base: "GraphedModel"
    peak: FloatArray  # in the base's coordinates, where the observations were made

    def __init__(self, base: "GraphedModel", observed: Mapping[int, Observations]) -> None:
        super().__init__(base)
        self.observed = dict(sorted(observed.items()))

    def _inputs(self, count: int, first: int = 0) -> Traced:
        g = self.base._graph.prior.tracing
        return Traced(g, g.input(first, count), (count,))

    def _conditionals(self, k: int, image: Callable[[Traced], Traced]) -> Any:
        """For each part: its places, its prior's centre and scale, and in that scale the conditional mean and sd."""
        first = 0
        for places, centre, scale in self.base._graph.effects[k].parts:
            precision, weighted = (values[first : first + len(places)] for values in self.observed[k])
            centre, scale, first = image(centre), image(scale), first + len(places)
            variance = 1 / (1 + precision * scale**2)
            yield places, centre, scale, variance * scale * (weighted - precision * centre), np.sqrt(variance)

    @cached_property
    def _forward(self) -> tuple[Traced, Traced, dict[Node, Node]]:
        """The base's point, the log Jacobian, and each effect's term, written so that a tiny scale loses no digits."""
        free = self._inputs(self.dim)
        point, log_jacobian, terms = free.copy(), lift(free.tracing, 0.0), dict[Node, Node]()
        for k in self.observed:
            effect, standardised, log_scales = self.base._graph.effects[k], [], 0.0
            for places, centre, scale, mean, sd in self._conditionals(k, lambda value: substitute(value, point)):
                standardised.append(z := mean + sd * free[places])
                point[places] = centre + scale * z
                log_scales += np.sum(np.log(scale))
                log_jacobian += np.sum(np.log(sd))
            # The standard density may have parameters of its own, so z enters it as further inputs.
            term = np.sum(effect.standard(self._inputs(len(effect.places), self.dim)))
            terms[effect.term.node] = (substitute(term, np.concatenate([point, *standardised])) - log_scales).node
            log_jacobian += log_scales
        return point, log_jacobian, terms

    def _moved(self, values: Sequence[Traced]) -> list[Traced]:
        point, _, terms = self._forward
        return [substitute(value, point, terms) for value in values]

    @cached_property
    def _posterior(self) -> TracedPosterior:
        graph = self.base._graph
        prior, *terms = self._moved([graph.prior + graph.added, *graph.terms])
        return TracedPosterior(prior + self._forward[1], terms, self.dim)

    @property
    def density(self) -> Density:
        return self._posterior.density

    @property
    def rows(self) -> RowDensity | None:
        return self._posterior.rows

    @cached_property
    def for_subsampling(self) -> ContinuousModel:
        """The base, if the data hold the effects so far from their centres that no scale can come near zero."""
        for k in self.observed:
            for _, _, scale, mean, sd in self._conditionals(k, lambda value: value):
                squares = Function([((mean / sd) ** 2).node], self.dim)(self.peak)
                if not (squares.mean() if scale.node.op == "broadcast" else squares.min()) > _PINNED:
                    return self
        return self.base

    def count_rows(self) -> int:
        return self.base.count_rows()

    def prior_density(self) -> Density:
        return compile_density((self._moved([self.base._graph.prior])[0] + self._forward[1]).node, self.dim)

    @cached_property
    def _to_base(self) -> Function:
        return Function([self._forward[1].node, self._forward[0].node], self.dim)

    @cached_property
    def _from_base(self) -> Function:
        point = self._inputs(self.dim)
        free = point.copy()
        for k in self.observed:
            for places, centre, scale, mean, sd in self._conditionals(k, lambda value: value):
                free[places] = ((point[places] - centre) / scale - mean) / sd
        return Function([free.node], self.dim)

    def to_base(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        both = self._to_base(points)
        return both[:, 1:], both[:, 0]

    def from_base(self, points: FloatArray, rng: np.random.Generator | None = None) -> FloatArray:
        return self._from_base(points)
