"""A model whose whole structure is one graph: a Program, or one that was lowered from another library."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.graph.routine import TracedRows
from fastmc._core.models.density import Density
from fastmc.geometry.normal import CompiledDistribution, Distribution
from fastmc.graph.array import Traced
from fastmc.graph.compiled import compile_density
from fastmc.graph.replay import Replay, trial_points
from fastmc.models.base import ContinuousModel
from fastmc.models.centring import Effect, recentre
from fastmc.models.charts import Circles
from fastmc.models.declared import DeclaredModel
from fastmc.models.traced import Original, Terms, TracedPosterior


class Graph(NamedTuple):
    """The log density's parts, as functions of the unconstrained point."""

    prior: Traced  # with the Jacobian
    added: Traced  # neither prior nor likelihood
    terms: Sequence[Traced]  # for each thing observed, one log likelihood a row
    effects: Sequence[Effect]


class GraphedModel(DeclaredModel):
    has_prior = False  # that is normalised, and can be drawn from
    periodic: Sequence[int] = ()  # coordinates that are the logit of a share of a turn
    _slack = 0.0  # the relative error of `_real`, if it is more than rounding
    _real_in_part: Any = None  # as `_real`, for some rows, if the data can be cut

    @property
    @abstractmethod
    def _graph(self) -> Graph: ...

    @abstractmethod
    def _real(self, point: FloatArray) -> float:
        """The log density, computed without the graph."""

    @abstractmethod
    def _prior_points(self, n: int, rng: np.random.Generator) -> FloatArray: ...

    def _declare_angles(self, coordinates: Mapping[str, range]) -> None:
        """The variables that go round from -pi to pi."""
        self.periodic = [j for own in coordinates.values() for j in own]
        is_angle = np.repeat([v.name in coordinates for v in self.variables], [v.size for v in self.variables])
        self.angles = dict.fromkeys(np.flatnonzero(is_angle).tolist(), (-np.pi, np.pi))

    @cached_property
    def _posterior(self) -> TracedPosterior:
        original = Original(self._real, self._real_in_part, trial_points(self.dim), self._slack)
        return TracedPosterior(self._graph.prior + self._graph.added, self._graph.terms, self.dim, original)

    @property
    def _replay(self) -> Replay:
        return self._posterior.replay

    @property
    def density(self) -> Density:
        return self._posterior.density

    @property
    def rows(self) -> TracedRows | None:
        return self._posterior.rows

    def subsample(self, chosen: np.ndarray) -> Density:
        return self._posterior.subsample(chosen)

    @cached_property
    def terms(self) -> Terms | None:
        return self._posterior.terms()

    def count_rows(self) -> int:
        return self._posterior.n_rows

    @cached_property
    def prior(self) -> Distribution | None:
        """That of the parameters, without any terms that were added to the density."""
        return _Prior(self) if self.has_prior else None

    @cached_property
    def _recentred(self) -> ContinuousModel:
        return recentre(self)

    def prepare(self, threads: int, *, for_chains: bool = False) -> ContinuousModel:
        return Circles(self._recentred, self.periodic, for_chains=for_chains) if self.periodic else self._recentred


class _Prior(CompiledDistribution):
    def __init__(self, model: GraphedModel) -> None:
        self.model = model

    @cached_property
    def density(self) -> Density:  # type: ignore[override]
        return compile_density(self.model._graph.prior.node, self.model.dim)

    def points(self, n: int, rng: np.random.Generator) -> FloatArray:
        with np.errstate(all="ignore"):
            return self.model._prior_points(n, rng)
