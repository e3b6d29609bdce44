"""The posterior of a GLM with varying intercepts, as it is written and in its good coordinates."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._common.variables import Variable
from fastmc._core.models.conditional import ConditionalDensity
from fastmc._core.models.density import Density
from fastmc._core.models.grouped import GroupedGLM
from fastmc.geometry.newton import ModeNotFoundError
from fastmc.geometry.normal import CompiledDistribution, Distribution, MultiNormal
from fastmc.linear.base import Peak, Recoordinated, Regression
from fastmc.linear.design import Design
from fastmc.linear.grouped.conditionals import Elimination
from fastmc.linear.grouped.reference import Reference
from fastmc.linear.grouped.space import ConditionalSpace
from fastmc.linear.likelihood import Likelihood
from fastmc.linear.priors import Priors
from fastmc.linear.response import Response
from fastmc.models.base import Guess


class Grouped(Regression):
    """`merged` has the rows and their codes, from `merge_grouped`. The search for the reference begins at `start`."""

    def __init__(
        self,
        likelihood: Likelihood,
        priors: Priors,
        variables: tuple[Variable, ...],
        merged: tuple[Design, Response, np.ndarray],
        start: FloatArray | None = None,
    ) -> None:
        super().__init__(likelihood, priors, variables)
        self.merged, self.start = merged, start
        self._standardised: StandardisedGroups | None = None

    @cached_property
    def density(self) -> Density:
        return GroupedGLM(*self.merged, self.prior_density, self.dispersion)

    def prepare(self, threads: int, *, for_chains: bool = False) -> "StandardisedGroups":
        if self._standardised is None:
            self._standardised = StandardisedGroups(self)
        return self._standardised

    def find_peak(self, threads: int) -> Peak | None:
        with suppress(ModeNotFoundError):
            found, scales = self.prepare(threads), self.space.positive
            log_mass = found.density.evaluate(found.centre)[0] + np.log(found.spread).sum()
            return Peak(found.centre[scales], found.spread[scales], log_mass)
        return None


class StandardisedGroups(Recoordinated):
    """In the coordinates of `conditionals`. `point` is the reference, in those of the base."""

    def __init__(self, base: Grouped) -> None:
        super().__init__(base)
        reference = Reference(base, Elimination(base, *base.merged))
        blocks, self.point = reference.find(base.null_point if base.start is None else base.start)
        scales, none = base.space.positive, np.empty((0, self.dim))
        self.centre, self.spread = np.zeros(self.dim), np.ones(self.dim)
        self.centre[scales], self.spread[scales] = self.point[scales], reference.scale_sds(blocks, self.point)
        plain = ConditionalSpace(base.space, blocks, self.point[scales], reference.powers, none, np.empty(0))
        self._space = self._along_ridges(plain)

    @property
    def space(self) -> ConditionalSpace:
        return self._space

    @cached_property
    def density(self) -> Density:
        return ConditionalDensity(self.base.density, self.space)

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
        return Guess(self.centre, self.spread, self.base.has_many_rows, min(self.base.sizes))

    def _along_ridges(self, plain: ConditionalSpace) -> ConditionalSpace:
        """With the directions that the blocks leave too wide stretched by the posterior sd along each.

        Raising one large grouping's effects and lowering another's changes no row's fit, which the blocks of
        independent levels cannot express.
        """
        spans = [block.span for block in plain.blocks if block.basis is None]
        if len(spans) < 2:
            return plain
        moves, size = np.zeros((len(spans), self.dim)), self.base.response.unit
        for move, span in zip(moves[1:], spans, strict=False):
            move[span], move[spans[-1]] = size, -size
        points, density = plain.from_base(self.point + moves), ConditionalDensity(self.base.density, plain)
        basis = np.linalg.qr((points[1:] - points[0]).T)[0].T
        basis[:, plain.scales] = 0
        forces = [
            density.evaluate(self.centre - 0.1 * v)[1] - density.evaluate(self.centre + 0.1 * v)[1] for v in basis
        ]
        curvatures, rotation = np.linalg.eigh(basis @ np.transpose(forces) / 0.2)
        return replace(plain, directions=rotation.T @ basis, stretches=np.maximum(curvatures, 1e-14) ** -0.5)


class _PlacedPrior(CompiledDistribution):
    def __init__(self, model: StandardisedGroups) -> None:
        super().__init__(ConditionalDensity(model.base.prior_density, model.space))
        self.model = model

    def draw(self, n: int, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
        points = self.model.space.from_base(self.model.base.prior.draw(n, rng)[0])
        return points, self.log_density(points)
