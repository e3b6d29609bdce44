"""The terms of a linear predictor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._common.variables import Variable
from fastmc.linear.correlations import LKJ
from fastmc.linear.design import Design, make_design, merge_repeats
from fastmc.linear.priors import DEFAULT_SCALE, Scale, normal_line
from fastmc.linear.response import Response

MANY_LEVELS = 50  # with fewer, a grouping's sd is too uncertain for the shortcuts that suit a normal posterior
MOST_DENSE_LEVELS = 1000  # a factor, or a sparse matrix, with more columns than this is never made dense


@dataclass(frozen=True)
class Term:
    """Columns of the design whose coefficients are fixed, and can be given one prior under the term's name."""

    name: str
    columns: tuple[str, ...]


@dataclass(frozen=True)
class Grouping:
    """Effects, one for each level, that share a normal prior about zero.

    Row i gains values[i] times the effect of levels[codes[i]]. With no values that is a varying intercept, and
    otherwise a varying slope on `column`. With no codes, `values` is a matrix with a column for each level: a smooth's
    basis, or sparse predictors. In a list of terms, those with a fixed sd come last.
    """

    name: str
    codes: Any
    levels: Sequence[Any]
    column: str = "1"
    values: Any = None
    joins: bool = False  # it is correlated with the term before it, which has the same codes
    fixed_sd: float | None = None  # otherwise the sd is a parameter
    centre: float = 0.0  # which has been taken from the values
    spread: float = 1.0  # an ordinary change in the values
    is_centred: bool = False  # an intercept whose slopes have been centred
    multipliers: FloatArray | None = None  # if the levels are a user's columns: their coefficients over the effects

    @property
    def is_intercept(self) -> bool:
        return self.values is None

    @property
    def label(self) -> str:
        """The effects' name."""
        return self.name if self.codes is None or self.fixed_sd else f"{self.column}|{self.name}"

    @property
    def variables(self) -> list[Variable]:
        if self.multipliers is not None:
            return [Variable(name) for name in self.levels]
        dim = f"{self.name}_level"
        return [Variable(self.label, (len(self.levels),), (dim,), {dim: self.levels})]

    def sd(self, scale: float = 1.0) -> Scale:
        """The sd of the effects, with its half-normal prior."""
        scale *= DEFAULT_SCALE if self.codes is None else 1 / self.spread
        return Scale(f"sd({self.name if self.column == '1' else self.label})", scale, order=2, centred=self.is_centred)

    def default_fixed_sd(self, unit: float, is_discrete: bool) -> float:
        """For a large factor. The levels' priors add up against any column that varies between them, so they are very
        wide, except that a discrete response needs them to tame the levels that have no events."""
        return DEFAULT_SCALE * unit / self.spread * (1 if is_discrete else len(self.levels))

    def take(self, rows: Any) -> "Grouping":
        codes, values = (None if part is None else part[rows] for part in (self.codes, self.values))
        return replace(self, codes=codes, values=values)


def group_sds(groups: Sequence[Grouping]) -> list[Scale]:
    return [term.sd() for term in groups if not term.fixed_sd]


def blocks_of(groups: Sequence[Grouping]) -> list[range]:
    """The runs of terms that are correlated with each other. Most are of one term."""
    return [range(*ends) for ends in pairwise([*(k for k, term in enumerate(groups) if not term.joins), len(groups)])]


def correlation_names(groups: Sequence[Grouping]) -> list[str]:
    return [
        f"cor({groups[b].column},{groups[a].label})"
        for block in blocks_of(groups)
        for a in block
        for b in block
        if b < a
    ]


def effect_spans(groups: Sequence[Grouping], dim: int) -> list[slice]:
    """Where each term's effects are among the parameters, which they end."""
    edges = np.cumsum([0, *(len(term.levels) for term in groups)])
    return [slice(*ends) for ends in pairwise((edges + dim - edges[-1]).tolist())]


def prior_lines(groups: Sequence[Grouping]) -> tuple[str, ...]:
    """For the correlations and the effects."""
    lines = [
        f"{'centred ' * groups[block.start].is_centred}{name} ~ LKJ({LKJ})"
        for block in blocks_of(groups)
        for name in correlation_names(groups[block.start : block.stop])
    ]
    for term in groups:
        if not term.fixed_sd:
            lines.append(f"{term.label} ~ Normal(0, {term.sd().name})")
        elif term.multipliers is None:
            lines.append(normal_line(term.label, 0, term.fixed_sd))
        else:
            sds = [float(f"{sd:.15g}") for sd in term.multipliers * term.fixed_sd]  # without the rounding error
            lines += [normal_line(name, 0, sd) for name, sd in zip(term.levels, sds, strict=True)]
    return tuple(lines)


def standardise_slopes(groups: Sequence[Grouping], response: Response, as_given: Any) -> tuple[Grouping, ...]:
    """With each slope's spread. Slopes that join an intercept are centred, so that their origin does not change the
    prior, unless the name of that intercept's sd is among `as_given`."""
    terms = list(groups)
    for block in blocks_of(groups):
        first = groups[block.start]
        is_centred = len(block) > 1 and first.is_intercept and first.sd().name not in as_given
        terms[block.start] = replace(first, is_centred=is_centred)
        for k in block:
            if (term := terms[k]).column != "1":
                design, columns = make_design(term.values[:, None], [term.column], is_centred, response)
                centre, spread = float(design.centre[0]), float(max(columns.spread[0], columns.gap[0]))
                terms[k] = replace(term, values=term.values - centre, centre=centre, spread=spread)
    return tuple(terms)


def effects_matrix(groups: Sequence[Grouping]) -> Any:
    """The terms' columns side by side, by compressed rows."""
    from scipy import sparse  # on use, since it is slow to import

    def columns_of(term: Grouping) -> Any:
        if term.codes is None:
            return sparse.csr_array(term.values)
        n = len(term.codes)
        values = np.ones(n) if term.is_intercept else term.values
        return sparse.csr_array((values, term.codes, np.arange(n + 1)), (n, len(term.levels)))

    return sparse.hstack(list(map(columns_of, groups)), format="csr")


def merge_grouped(
    design: Design, response: Response, groups: Sequence[Grouping]
) -> tuple[Design, Response, Sequence[Grouping]]:
    """The rows, with repeats merged if that pays."""
    parts = [part for term in groups for part in (term.codes, term.values) if part is not None]
    if not response.family.merges_rows or not all(isinstance(part, np.ndarray) for part in parts):
        return design, response, groups
    keyed, merged = merge_repeats(replace(design, X=np.column_stack([*parts, design.X])), response)
    if merged is response:
        return design, response, groups
    *keys, X = np.split(keyed.X, np.cumsum([part[0].size for part in parts]), axis=1)
    pieces: Any = (key.reshape(-1, *part.shape[1:]).astype(part.dtype) for key, part in zip(keys, parts, strict=True))
    terms = [
        replace(term, **{name: next(pieces) for name in ("codes", "values") if getattr(term, name) is not None})
        for term in groups
    ]
    return replace(design, X=X), merged, terms
