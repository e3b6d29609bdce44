"""From a GLM's rows and a user's wishes to its priors, and to the form of posterior that suits it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fastmc._common.threads import single_threaded_blas
from fastmc._common.types import FloatArray
from fastmc._common.variables import Variable
from fastmc.linear.base import Regression
from fastmc.linear.conflicts import conflict_problems, level_problems, may_have_two_modes, with_main_mode
from fastmc.linear.decoupled import GaussianLinear
from fastmc.linear.defaults import Wishes, final_priors, narrow_priors, tame_priors
from fastmc.linear.design import Columns
from fastmc.linear.estimates import Estimate, estimate, flat_priors
from fastmc.linear.likelihood import Likelihood
from fastmc.linear.model import ChunkedLinear, Linear
from fastmc.linear.priors import Priors
from fastmc.linear.scan import ChunkedLikelihood
from fastmc.linear.structure import Structure, collinear_among, examine
from fastmc.linear.terms import Grouping, hidden_by_groups, merge_grouped
from fastmc.results.problems import name_some

_LOOSE = 10.0  # times as wide as a prior that tames
_ROUGHLY = 0.2  # the change in a log scale at which a search for priors and starts may stop
_MOST_WIDENINGS = 8
_HIDDEN = 3.0  # a slope's spread over its spread within groups, from which there may be a second mode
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
        form = (
            GaussianLinear if self.likelihood.family.is_least_squares else Linear if self.in_memory else ChunkedLinear
        )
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
        found, candidates = (self._grouped if self.groups else self._ungrouped)(narrow, found, threads)
        model, problems = with_main_mode(candidates, threads) if len(candidates) > 1 else (candidates[0], [])
        conflicts = conflict_problems(model, self.wishes, found, threads) if found else []
        conflicts += level_problems(model, self.groups, found) if found else []
        model.problems = [*self._collinearity_problems(structure), *untamed, *conflicts, *problems]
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
        if found.n_open == np.count_nonzero(
            (~found.is_determined & ~structure.is_collinear)[self.likelihood.design.intercept :]
        ):
            kept, wide = (self.without_groups(self._priors(each, found)).find_peak(threads) for each in (tame, narrow))
            if kept and wide and wide.log_mass < kept.log_mass + _DECISIVE:
                return tame, []
        names = name_some([variable.name for variable in self.variables], is_loose)
        return narrow, [
            f"The data do not bound {names}, and those columns are so alike that the default prior hardly does. "
            "Centre the columns that enter products and powers, or give them priors of your own."
        ]

    def _ungrouped(
        self, narrow: Priors, found: Estimate | None, threads: int
    ) -> tuple[Estimate | None, list[Regression]]:
        """The estimate, and the model once for each place from which its search for a mode should start."""
        model = self.without_groups(self._priors(narrow, found))
        if not (found and found.visited):
            return found, [model]
        if not may_have_two_modes(model, self.wishes, found):
            model.start = max(found.visited, key=model.value_with_prior)
            return found, [model]
        other = model.with_()
        model.start, other.start = found.visited[0], self.likelihood.sums(_near_prior(model), threads)
        return found, [model, other]

    def _grouped(
        self, narrow: Priors, found: Estimate | None, threads: int
    ) -> tuple[Estimate | None, list[Regression]]:
        """The fit without groups says what is determined, and one with them says where."""
        from fastmc.linear.grouped.conditionals import coefficient_factor  # on use: scipy.sparse is slow to import
        from fastmc.linear.grouped.model import Grouped

        merged = merge_grouped(self.likelihood.design, self.likelihood.response, self.groups)
        with_priors = partial(Grouped, self.likelihood, variables=self.variables, merged=merged)
        is_determined = np.zeros(len(narrow.mean), bool) if found is None else found.is_determined
        start = found.point[: len(narrow.mean)] if found and is_determined.all() else None

        def fitted(times: FloatArray) -> tuple[Estimate | None, Grouped]:
            """From sds so many times their ordinary size."""
            base = _with_sds(narrow, times)
            free = with_priors(flat_priors(with_priors(base), is_determined))
            free.start = point = free.null_point
            sds = slice(free.space.positive.stop - len(times), free.space.positive.stop)
            point[sds] += np.log(times)
            if start is not None and not self.likelihood.family.is_least_squares:
                point[: len(start)] = start
            result = None
            with suppress(ValueError):  # the search under the final priors will say what is wrong, if it fails too
                for _ in range(
                    _MOST_WIDENINGS
                ):  # an sd's prior cannot be flat, so it gives way wherever it is strained
                    _, blocks, point = free.find_reference(_ROUGHLY)
                    result = Estimate(point, coefficient_factor(blocks), is_determined)
                    strains = np.exp(point[sds] - [scale.peak for scale in free.priors.scales[free.n_own :]])
                    if not (strains > 2).any():
                        break
                    free = with_priors(_with_sds(free.priors, np.where(strains > 2, 10 * strains, 1)), start=point)
            return result, with_priors(self._priors(base, result), start=result.point if result else None)

        hidden = hidden_by_groups(self.groups)
        found, model = fitted(np.ones(len(hidden)))
        if (hidden > _HIDDEN).any():  # steep slopes then need far-flung intercepts, and no small step leads to both
            steep = fitted(hidden)
            usual, other = model.find_peak(threads), steep[1].find_peak(threads)
            found, model = steep if usual and other and other.log_mass > usual.log_mass else (found, model)
        if found and may_have_two_modes(model, self.wishes, found):
            return found, [model, with_priors(model.priors, start=_near_prior(model))]
        return found, [model]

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


def _with_sds(priors: Priors, times: FloatArray) -> Priors:
    """With the scales of the groups' sds, which come last, so many times as large."""
    factors = [1.0] * (len(priors.scales) - len(times)) + times.tolist()
    return replace(
        priors, scales=tuple(replace(s, scale=s.scale * k) for s, k in zip(priors.scales, factors, strict=True))
    )


def _near_prior(model: Regression) -> FloatArray:
    point, p = model.null_point, model.design.n_coefficients
    point[:p] = model.priors.peak(model.design)[:p]
    return point
