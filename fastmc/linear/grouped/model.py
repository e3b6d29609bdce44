"""The posterior of a GLM with varying effects or smooths, as it is written and in its good coordinates."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._common.variables import Variable
from fastmc._core.models.density import Density
from fastmc._core.models.glm_base import GLMPrior
from fastmc._core.models.grouped import GroupedGLM, SumOfParts
from fastmc.geometry.newton import ModeNotFoundError
from fastmc.geometry.normal import CompiledDistribution, Distribution, MultiNormal
from fastmc.linear.base import Recoordinated, Regression
from fastmc.linear.design import Design
from fastmc.linear.grouped.reference import Reference, reaches
from fastmc.linear.grouped.space import ConditionalSpace
from fastmc.linear.likelihood import Likelihood
from fastmc.linear.modes import Mode, Overlay, extreme_sds, holding_mass
from fastmc.linear.priors import Priors
from fastmc.linear.response import Response
from fastmc.linear.terms import Grouping, effect_spans, effects_matrix
from fastmc.linear.varying import VaryingSpace
from fastmc.models.base import ContinuousModel, Guess
from fastmc.models.traced import trace_functions

_CLOSELY, _ROUGHLY = 0.02, 0.2  # changes in a log scale that end a search: for coordinates, and for default priors


class Grouped(Regression):
    """It is what a model offers as `multilevel`. `merged` has the rows and terms that passes read.

    The parameters are the coefficients, the family's own, the terms' sds, their angles, and their effects, which lie
    at `spans`. The search for typical values of them begins at `start`, and any others at `rivals`.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        priors: Priors,
        variables: tuple[Variable, ...],
        merged: tuple[Design, Response, Sequence[Grouping]],
        start: FloatArray | None = None,
    ) -> None:
        super().__init__(likelihood, priors, variables)
        self.merged, self.start = merged, start
        self.groups, self.spans = merged[2], effect_spans(merged[2], self.dim)
        self.rivals: list[FloatArray] = []

    def with_(self, priors: Priors, start: FloatArray | None = None) -> "Grouped":
        """Under other priors, keeping what has been learnt of the rows."""
        other = Grouped(self.likelihood, priors, self.variables, self.merged, start)
        other.space, other.effects_matrix, other._reaches = self.space, self.effects_matrix, self._reaches
        return other

    @cached_property
    def space(self) -> VaryingSpace:
        return VaryingSpace.of(self.design, self.groups, [variable.name for variable in self.variables], self.dim)

    @cached_property
    def effects_matrix(self) -> Any:
        return effects_matrix(self.groups)

    @cached_property
    def _sds_places(self) -> tuple[np.ndarray, FloatArray]:
        """The parameters whose priors have no sd among the parameters, and those sds. An angle's is a stand-in."""
        sds = np.zeros(self.dim)
        sds[self.space.positive.stop : self.spans[0].start] = 1
        for term, span in zip(self.groups, self.spans, strict=True):
            sds[span] = term.fixed_sd or 0
        return np.flatnonzero(sds), sds[sds > 0]

    @cached_property
    def _uncorrelated_prior(self) -> Density:
        sizes, (places, sds) = [len(term.levels) for term in self.groups if not term.fixed_sd], self._sds_places
        main = GLMPrior(*self.priors.standardised(self.design), self.priors.scales, sizes)
        if not len(places):
            return main
        rest = GLMPrior(np.zeros(len(sds)), sds, np.eye(1, len(sds))[0], (), [])
        return SumOfParts(self.dim, main, np.delete(np.arange(self.dim), places), rest, places)

    @cached_property
    def prior_density(self) -> Density:
        if not (blocks := self.space.correlated):
            return self._uncorrelated_prior

        def log_ratio(point: Any) -> Any:
            stand_in = -0.5 * np.sum(point[blocks[0].first_angle : blocks[-1].angles.stop] ** 2 + np.log(2 * np.pi))
            return sum(block.log_prior_ratio(point) for block in blocks) - stand_in

        ratio, places = trace_functions(log_ratio, None, (), self.null_point[None]).density, np.arange(self.dim)
        return SumOfParts(self.dim, self._uncorrelated_prior, places, ratio, places)

    def draw_prior(self, n: int, rng: np.random.Generator) -> FloatArray:
        points = np.pad(super().draw_prior(n, rng), ((0, 0), (0, self.dim - self.space.positive.stop)))
        for k, (term, span) in enumerate(zip(self.groups, self.spans, strict=True), len(self.priors.mean) + self.n_own):
            points[:, span] = (term.fixed_sd or np.exp(points[:, k, None])) * rng.standard_normal((n, len(term.levels)))
        for block in self.space.correlated:
            block.correlate(points, rng)
        return points

    def _with_rows(self, prior: Density) -> Density:
        design, response, _ = self.merged
        intercepts, others = [], np.zeros(self.dim, bool)
        for term, span in zip(self.groups, self.spans, strict=True):
            intercepts += [(term.codes, span)] * term.is_intercept
            others[span] = not term.is_intercept
        matrix = None
        if others.any():
            part, places = self.effects_matrix[:, others[self.spans[0].start :]], np.flatnonzero(others)
            matrix = type(part)((part.data, places[part.indices], part.indptr), (part.shape[0], self.dim))
        return GroupedGLM(design, response, intercepts, matrix, prior, self.dispersion)

    @cached_property
    def uncorrelated_density(self) -> Density:
        return self._with_rows(self._uncorrelated_prior)

    @cached_property
    def density(self) -> Density:
        return self._with_rows(self.prior_density) if self.space.correlated else self.uncorrelated_density

    @property
    def units(self) -> FloatArray:
        units = super().units
        units[self.space.scales] = 1
        for term, span in zip(self.groups, self.spans, strict=True):
            units[span] /= term.spread
        return units

    @property
    def null_point(self) -> FloatArray:
        point, spreads = super().null_point, [term.spread for term in self.groups if not term.fixed_sd]
        point[self.space.positive][self.n_own :] -= np.log(spreads)
        return point

    @cached_property
    def _reaches(self) -> FloatArray:
        return reaches(*self.merged)

    def _with_sds(self, times: FloatArray) -> FloatArray:
        """The null point, with its sds so many times as large."""
        point = self.null_point
        point[self.space.positive][self.n_own :] += np.log(times)
        return point

    def _search(self, tolerance: float, others: Iterable[tuple["Grouped", FloatArray]]) -> list[Mode]:
        """From `start`, and from other points under their models' priors."""
        found = [StandardisedGroups(self, self.null_point if self.start is None else self.start, tolerance)]
        for model, start in others:
            with suppress(ModeNotFoundError):
                found.append(StandardisedGroups(model, start, tolerance))
        modes = (Mode(x, MultiNormal(x.centre, x.spread), x.log_mass if found[1:] else 0.0) for x in found)
        return holding_mass(modes, self.space.scales)

    def find_roughly(self) -> "StandardisedGroups":
        """A search for the default priors, in which those of the sds give way."""
        large = [times for times in extreme_sds(self._reaches) if times.max() > 1]
        loose = [(self.with_(self.priors.with_sds(np.maximum(times, 1))), self._with_sds(times)) for times in large]
        return self._search(_ROUGHLY, loose)[0].model

    @property
    def _other_starts(self) -> list[FloatArray]:
        return self.rivals + list(map(self._with_sds, extreme_sds(self._reaches)))

    @cached_property
    def _modes(self) -> list[Mode]:
        return self._search(_CLOSELY, [(self, start) for start in self._other_starts])

    @property
    def modes(self) -> list[Mode]:  # type: ignore[override]
        return self._modes if self._other_starts and self._modes[1:] else []

    @property
    def typical_point(self) -> FloatArray:
        """With no further search, if one under other priors has been made and these cannot favour another mode."""
        return self._modes[0].model.point if self.start is None or self._other_starts else self.start

    def prepare(self, threads: int, *, for_chains: bool = False) -> ContinuousModel:
        return Overlay(self.modes, self.space.scales) if for_chains and self.modes else self._modes[0].model


class StandardisedGroups(Recoordinated):
    """In the coordinates of `conditionals`. `point` is the reference that a search finds, in those of the base."""

    base: Grouped

    def __init__(self, base: Grouped, start: FloatArray, tolerance: float) -> None:
        super().__init__(base)
        reference, scales, none = Reference(base), base.space.scales, np.empty((0, self.dim))
        blocks, self.point = reference.find(start, tolerance)
        self.centre, self.spread = np.zeros(self.dim), np.ones(self.dim)
        self.centre[scales], self.spread[scales] = self.point[scales], reference.scale_sds(blocks, self.point)
        curvatures, leans = reference.elimination.curvatures, []
        for block in base.space.correlated:
            variances = np.exp(2 * self.point[block.sds, None])
            leans.append(1 / (1 + variances * curvatures[block.span].reshape(block.q, -1)))
        self.plain = ConditionalSpace(
            base.space, blocks, self.point[scales], reference.powers, none, np.empty(0), leans
        )

    @property
    def log_mass(self) -> float:
        """Laplace's estimate for this mode, but for a constant."""
        precisions = np.concatenate([block.information + block.prior_precision for block in self.plain.blocks])
        volume = self.plain.log_volume - np.log(precisions).sum() / 2 + np.log(self.spread).sum()
        return float(self.base.uncorrelated_density.evaluate(self.point)[0] + volume)

    @cached_property
    def density(self) -> Density:
        return self.space.placed(self.base.density)

    @property
    def prior(self) -> Distribution:
        return _PlacedPrior(self)

    @property
    def tempering_start(self) -> Distribution:
        widths = self.spread.copy()
        widths[self.space.scales] *= 3  # the log of an sd that may be zero has an exponential tail
        return MultiNormal(self.centre, widths)

    @property
    def gradient_cost(self) -> float:
        return self.base.gradient_cost

    def guess(self, threads: int) -> Guess:
        return Guess(self.centre, self.spread, self.base.has_many_rows and not self.base.space.correlated)

    @cached_property
    def space(self) -> ConditionalSpace:
        """With the directions that the blocks leave too wide stretched by the posterior sd along each.

        Raising one large grouping's effects and lowering another's changes no row's fit, which the blocks of
        independent levels cannot express.
        """
        plain = self.plain
        intercepts = [span for term, span in zip(self.base.groups, self.base.spans, strict=True) if term.is_intercept]
        spans = [block.span for block in plain.blocks if block.basis is None and block.span in intercepts]
        if len(spans) < 2:
            return plain
        moves, size = np.zeros((len(spans), self.dim)), self.base.response.unit
        for move, span in zip(moves[1:], spans, strict=False):
            move[span], move[spans[-1]] = size, -size
        points, density = plain.from_base(self.point + moves), plain.placed(self.base.density)
        basis = np.linalg.qr((points[1:] - points[0]).T)[0].T
        basis[:, plain.scales] = 0
        forces = [
            density.evaluate(self.centre - 0.1 * v)[1] - density.evaluate(self.centre + 0.1 * v)[1] for v in basis
        ]
        curvatures, rotation = np.linalg.eigh(basis @ np.transpose(forces) / 0.2)
        return replace(plain, directions=rotation.T @ basis, stretches=np.maximum(curvatures, 1e-14) ** -0.5)


class _PlacedPrior(CompiledDistribution):
    def __init__(self, model: StandardisedGroups) -> None:
        super().__init__(model.space.placed(model.base.prior_density))
        self.model = model

    def points(self, n: int, rng: np.random.Generator) -> FloatArray:
        return self.model.space.from_base(self.model.base.draw_prior(n, rng))
