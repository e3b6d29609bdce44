"""From a GLM's rows and a user's wishes to its priors, and to the form of posterior that suits it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from fastmc._common.threads import single_threaded_blas
from fastmc._common.types import FloatArray
from fastmc._common.variables import Variable
from fastmc.linear.base import Regression
from fastmc.linear.conflicts import conflict_problems, level_problems, may_have_two_modes
from fastmc.linear.decoupled import GaussianLinear
from fastmc.linear.defaults import Wishes, final_priors, narrow_priors, tame_priors
from fastmc.linear.design import Columns
from fastmc.linear.estimates import Estimate, estimate, flat_priors
from fastmc.linear.likelihood import Likelihood
from fastmc.linear.model import ChunkedLinear, Linear
from fastmc.linear.modes import holding_mass, mode_problems
from fastmc.linear.priors import Priors
from fastmc.linear.scan import ChunkedLikelihood
from fastmc.linear.structure import Structure, collinear_among, examine
from fastmc.linear.terms import Grouping, merge_grouped
from fastmc.results.problems import name_some

_LOOSE = 10.0  # times as wide as a prior that tames
_MOST_WIDENINGS = 8
_DECISIVE = 10.0  # a difference of log evidence


@dataclass(frozen=True)
class Specification:
    likelihood: Likelihood
    columns: Columns
    groups: Sequence[Grouping]
    variables: tuple[Variable, ...]
    wishes: Wishes

    @property
    def in_memory(self) -> bool:
        return not isinstance(self.likelihood, ChunkedLikelihood)

    def without_groups(self, priors: Priors) -> Linear:
        by_rows = Linear if self.in_memory else ChunkedLinear
        form = GaussianLinear if self.likelihood.family.is_least_squares else by_rows
        own = priors.scales[: self.likelihood.family.own is not None]
        variables = self.variables[: len(priors.mean) + len(own)]
        return form(self.likelihood, Priors(priors.mean, priors.sd, priors.centred, own), variables)

    @single_threaded_blas()
    def posterior(self, threads: int) -> Regression:
        """The passes that find the default priors are also those of the search for the mode."""
        likelihood, structure = self.likelihood, examine(self.likelihood, self.columns, threads)
        narrow = narrow_priors(likelihood, self.columns, structure, self.groups)
        found = estimate(self.without_groups(narrow), structure.is_collinear, threads)
        narrow, untamed = self._tamed(narrow, found, structure, threads)
        found, model = (self._grouped if self.groups else self._ungrouped)(narrow, found, threads)
        conflicts = conflict_problems(model, self.wishes, found, threads) if found else []
        conflicts += level_problems(model, self.groups, found) if found else []
        model.problems = [*self._collinearity_problems(structure), *untamed, *conflicts, *mode_problems(model.modes)]
        return model

    def _priors(self, narrow: Priors, found: Estimate | None) -> Priors:
        return final_priors(narrow, self.wishes, found, self.likelihood, self.columns)

    def _tamed(
        self, narrow: Priors, found: Estimate | None, structure: Structure, threads: int
    ) -> tuple[Priors, list[str]]:
        """The tame priors, unless the data need the others; and a problem if they do."""
        if found is None:
            return narrow, []
        tame = tame_priors(narrow, found, self.columns, structure, self.likelihood.design)
        if not (is_loose := (narrow.sd > _LOOSE * tame.sd) & np.isnan(self.wishes.sd)).any():
            return narrow, []
        is_open = ~found.is_determined & ~structure.is_collinear
        if found.n_open == np.count_nonzero(is_open[self.likelihood.design.intercept :]):
            kept, wide = (self.without_groups(self._priors(each, found)).find_mode(threads) for each in (tame, narrow))
            if kept and wide and wide.log_mass < kept.log_mass + _DECISIVE:
                return tame, []
        names = name_some([variable.name for variable in self.variables], is_loose)
        return narrow, [
            f"The data do not bound {names}, and those columns are so alike that the default prior hardly does. "
            "Centre the columns that enter products and powers, or give them priors of your own."
        ]

    def _ungrouped(self, narrow: Priors, found: Estimate | None, threads: int) -> tuple[Estimate | None, Regression]:
        """The estimate, and the model with a start near its heaviest mode."""
        model = self.without_groups(self._priors(narrow, found))
        if not (found and found.visited):
            return found, model
        if not may_have_two_modes(model, self.wishes, found):
            model.start = max(found.visited, key=model.value_with_prior)
            return found, model
        other = model.with_()
        model.start, other.start = found.visited[0], self.likelihood.sums(_near_prior(model), threads)
        if modes := holding_mass(filter(None, (x.find_mode(threads) for x in (model, other))), model.space.positive):
            model = modes[0].model
            model.modes = modes if modes[1:] else ()
        return found, model

    def _grouped(self, narrow: Priors, found: Estimate | None, threads: int) -> tuple[Estimate | None, Regression]:
        """The fit without groups says what is determined, and one with them says where."""
        from fastmc.linear.grouped.conditionals import coefficient_factor  # on use: scipy.sparse is slow to import
        from fastmc.linear.grouped.model import Grouped

        merged = merge_grouped(self.likelihood.design, self.likelihood.response, self.groups)
        model = Grouped(self.likelihood, narrow, self.variables, merged)
        is_determined = np.zeros(len(narrow.mean), bool) if found is None else found.is_determined
        free = model.with_(flat_priors(model, is_determined))
        free.start, sds = free.null_point, slice(len(narrow.mean) + free.n_own, free.space.positive.stop)
        if found and is_determined.all() and not self.likelihood.family.is_least_squares:
            free.start[: len(narrow.mean)] = found.point[: len(narrow.mean)]
        found = None
        with suppress(ValueError):  # the search under the final priors will say what is wrong, if it fails too
            for _ in range(_MOST_WIDENINGS):  # an sd's prior cannot be flat, so it gives way wherever it is strained
                rough = free.find_roughly()
                found = Estimate(rough.point, coefficient_factor(rough.plain.blocks), is_determined)
                strains = np.exp(found.point[sds] - [scale.peak for scale in free.priors.scales[free.n_own :]])
                if not (strains > 2).any():
                    break
                free = free.with_(free.priors.with_sds(np.where(strains > 2, 10 * strains, 1)), start=found.point)
        model = model.with_(self._priors(narrow, found), start=found.point if found else None)
        if found and may_have_two_modes(model, self.wishes, found):
            model.rivals.append(_near_prior(model))
        return found, model

    def _collinearity_problems(self, structure: Structure) -> list[str]:
        if structure.gram is None or not structure.is_collinear.any():
            return []
        if not (unknown := collinear_among(structure.gram, np.isnan(self.wishes.sd))).any():
            return []  # the user's own priors tell them apart
        names = name_some([variable.name for variable in self.variables], unknown, most=10)
        return [
            f"The data cannot determine {names}: each of those columns is constant or, to seven digits, a "
            "combination of the others, so the default prior alone sets it. Drop a column, centre those that enter "
            "products and powers, or give them priors of your own."
        ]


def _near_prior(model: Regression) -> FloatArray:
    point, p = model.null_point, model.design.n_coefficients
    point[:p] = model.priors.peak(model.design)[:p]
    return point
