"""The posterior of a GLM without groups, which is what a model offers as `linear`."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import Self

import numpy as np

from fastmc._common.linalg import interruptibly, triangular_root
from fastmc._common.types import FloatArray
from fastmc._common.variables import Variable
from fastmc._core.models.density import Density, RowDensity
from fastmc._core.models.glm_rows import GLMRows
from fastmc._core.models.glm_sparse import SparseGLM
from fastmc._core.models.packed import PackedGLM
from fastmc.geometry.newton import Expansion, ModeNotFoundError, newton
from fastmc.graph.array import Traced
from fastmc.graph.trace import Trace
from fastmc.linear.base import Regression
from fastmc.linear.chunks import DesignChunks
from fastmc.linear.design import Design
from fastmc.linear.likelihood import Likelihood, Sums
from fastmc.linear.modes import Mode, Overlay
from fastmc.linear.nonzeros import gradient_share, nonzeros
from fastmc.linear.priors import Priors
from fastmc.linear.response import Response
from fastmc.linear.scan import ChunkedLikelihood
from fastmc.models.base import ContinuousModel, Guess
from fastmc.models.needs import require
from fastmc.models.traced import Terms

_NEAR = 0.1  # the shortfall at which a search stops: a third of a posterior sd from the mode
_MAX_OWN_STEP = 2.0
_MAX_POLISHES = 20
_MAX_BEND = 0.1  # of a step


@dataclass(frozen=True)
class RowsExpansion(Expansion):
    sums: Sums

    @property
    def is_near(self) -> bool:
        return self.shortfall < _NEAR + self.sums.slack


def linear_offers(response: Response, need: str, *, in_memory: bool = True) -> bool:
    if need in ("density", "prior", "rows"):
        return in_memory and not (need == "rows" and response.are_precisions)
    is_bounded = bool(response.family.remainder or response.family.traced_term)
    optional = {"remainders": is_bounded, "minorant": response.family.has_minorant}
    return need in ("real", "gradient", "mode", "linear") or optional.get(need, False)


class Linear(Regression):
    """Passes read `likelihood`. `start` has its sums at a point near the mode, if a pass has been made there."""

    def __init__(
        self, likelihood: Likelihood, priors: Priors, variables: tuple[Variable, ...], start: Sums | None = None
    ) -> None:
        super().__init__(likelihood, priors, variables)
        self.start = start

    def with_(self, likelihood: Likelihood | None = None, priors: Priors | None = None) -> Self:
        """The same model, in the same coordinates, with other rows or other priors."""
        return type(self)(likelihood or self.likelihood, priors or self.priors, self.variables)

    def offers(self, need: str) -> bool:
        return linear_offers(self.response, need)

    @property
    def linear(self) -> Self:
        return self

    @cached_property
    def density(self) -> Density:
        design, response = self.likelihood.merged
        if gradient_share(design) < 1:
            return SparseGLM(design.rows(response), *nonzeros(design), self.prior_density, self.dispersion)
        return PackedGLM(design.rows(response), self.prior_density, self.dispersion)

    @cached_property
    def rows(self) -> RowDensity | None:
        constant = self.response.constant / (self.response.total_weight or 1)
        return GLMRows(self.design.rows(self.response), self.prior_density, constant) if self.offers("rows") else None

    @cached_property
    def terms(self) -> Terms | None:
        """For a family that has no bound of its own."""
        if (term := self.family.traced_term) is None:
            return None
        columns, response = self.design.standardised(slice(None)), self.response
        g = Trace([columns])
        point = Traced(g, g.input(0, self.dim), (self.dim,))
        eta = columns @ point[: self.design.n_coefficients]
        values = term(eta if response.offset is None else eta + response.offset, point[-1], response.y)
        weighted = values if response.weights is None else response.weights * values
        return Terms(weighted.node, self.dim, len(self.likelihood.merged[0].X), 0)

    def prepare(self, threads: int, *, for_chains: bool = False) -> ContinuousModel:
        return Overlay(self.modes, self.space.positive) if for_chains and self.modes else self

    def count_rows(self) -> int:
        return self.n_rows

    def guess(self, threads: int) -> Guess:
        expansion = self.expand(threads)
        return Guess(expansion.point, expansion.factor, self.has_many_rows)

    def expand(self, threads: int) -> Expansion:
        """The expansion near the mode."""
        start = self.with_prior(self.start) if self.start else None
        found = self.climb(start or self.first_expansion(threads), threads)
        self.start = found.sums  # the next call needs no pass, and gives the same
        return found

    def expand_at_mode(self, threads: int) -> Expansion:
        """`expand` stops up to a third of an sd short in each direction, where the curvature can still differ."""
        closest = self.expand(threads)
        for closest in islice(newton(partial(self.expand_at, threads=threads), closest), _MAX_POLISHES):  # noqa: B020
            if closest.shortfall < 1e-6:
                break
        return closest

    def find_mode(self, threads: int) -> Mode | None:
        """The one that its search reaches, if any."""
        with suppress(ModeNotFoundError):
            found = self.expand(threads)
            return Mode(self, found.whitening, found.value - np.log(np.diag(found.root)).sum())
        return None

    def climb(self, start: RowsExpansion | None, threads: int) -> RowsExpansion:
        return next(e for e in newton(partial(self.expand_at, threads=threads), start, self.aim) if e.is_near)

    def aim(self, expansion: RowsExpansion) -> FloatArray:
        """Newton's step, corrected for third derivatives where that is a small change. It often saves a pass."""
        if (
            expansion.shortfall > self.dim
            and (bend := self.likelihood.bend(expansion.point, expansion.mode)) is not None
        ):
            with np.errstate(all="ignore"):
                if np.square(change := bend @ expansion.factor).sum() < _MAX_BEND**2 * expansion.shortfall:
                    return expansion.mode + expansion.factor @ change
        return expansion.mode

    def first_expansion(self, threads: int) -> RowsExpansion | None:
        """From the mode of a subsample, which saves most of Newton's passes, or else with no effects."""
        guess, part = None, self.likelihood.subsample
        if part is not None:
            with suppress(ModeNotFoundError):
                rough = Linear(part, self.priors, self.variables).expand(threads)
                sds = self.priors.standardised(self.design)[1]
                guess = self.with_prior(self.likelihood.sums_near_mode(rough, self.prior_density, sds, threads))
            if guess and guess.shortfall < 10 * self.dim * self.n_rows / part.n_rows:
                return guess
        # Rows that the subsample missed can make its mode worse than no fit at all.
        return self.expand_at(self.null_point, guess.value if guess else -np.inf, threads) or guess

    def expand_at(self, point: FloatArray, at_least: float, threads: int) -> RowsExpansion | None:
        return self.with_prior(self.likelihood.sums(point, threads), at_least)

    def value_with_prior(self, sums: Sums) -> float:
        return sums.value + self.prior_density.evaluate(sums.point)[0]

    def with_prior(self, sums: Sums, at_least: float = -np.inf) -> RowsExpansion | None:
        """None if the log posterior is below `at_least` or not finite."""
        value, p = self.value_with_prior(sums), len(sums.hessian)
        if not (value >= at_least and np.isfinite(value) and np.isfinite(sums.hessian).all()):
            return None
        gradient, root = sums.gradient + self.prior_density.evaluate(sums.point)[1], np.zeros((self.dim, self.dim))
        root[:p, :p] = self._root_with_prior(sums.hessian)
        for own in self.priors.scales:
            curvature = sums.own_curvature + (own.order * own.power) ** 2 * own.fall(sums.point[p])
            root[p, p] = np.sqrt(np.nanmax([curvature, abs(gradient[p]) / _MAX_OWN_STEP, 0.25]))
        return RowsExpansion(sums.point, value, gradient, root, sums)

    def _root_with_prior(self, hessian: FloatArray) -> FloatArray:
        # A prior on an uncentred intercept can dwarf the rest, so it joins by QR, not through its square.
        _, sd, first_row = self.priors.standardised(self.design)
        coupled = first_row[1:].any() and hessian[0, 0] > 0
        precision = sd**-2
        precision[0] *= not coupled
        try:
            root = interruptibly(np.linalg.cholesky, hessian + np.diag(precision)).T
        except np.linalg.LinAlgError as error:
            raise ModeNotFoundError(
                "The columns of X are collinear, and the prior is too wide to tell them apart. "
                "Drop a column, or use a smaller prior_scale."
            ) from error
        return triangular_root(first_row / sd[0], root) if coupled else root


class ChunkedLinear(Linear):
    """On Dask collections. Like a `ChunkedModel`, it has `chunks`, a `sample` of them, and a way to `build` a part."""

    likelihood: ChunkedLikelihood

    @property
    def chunks(self) -> DesignChunks:
        return self.likelihood.chunks

    @property
    def sample(self) -> tuple[Design, Response]:
        return self.likelihood.sample

    @property
    def build(self) -> Callable[[Design, Response], Linear]:
        return partial(_in_memory, self.priors, self.variables)

    def offers(self, need: str) -> bool:
        return linear_offers(self.response, need, in_memory=False)

    @property
    def density(self) -> Density:
        return require(self, "The log density", "density")


def _in_memory(priors: Priors, variables: tuple[Variable, ...], design: Design, response: Response) -> Linear:
    return Linear(Likelihood(design, replace(response, constant=0.0)), priors, variables)
