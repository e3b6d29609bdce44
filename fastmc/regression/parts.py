"""One linear predictor of a traced regression: its priors, and the statements that declare it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fastmc import dist
from fastmc._common.types import FloatArray
from fastmc._common.variables import Variable
from fastmc.linear.correlations import LKJ
from fastmc.linear.defaults import ordinary_sizes
from fastmc.linear.design import make_design
from fastmc.linear.families import FAMILIES
from fastmc.linear.gaussian import make_likelihood
from fastmc.linear.laws import CUTPOINT
from fastmc.linear.priors import CENTRED_INTERCEPT, DEFAULT_SCALE, INTERCEPT
from fastmc.linear.response import Response
from fastmc.linear.structure import examine
from fastmc.linear.terms import Grouping, blocks_of, correlation_names, prior_lines, standardise_slopes
from fastmc.regression.encoding import Encoder, Predictors
from fastmc.regression.observations import Observations
from fastmc.regression.priors import HORSESHOE, Choices
from fastmc.results.problems import name_some

_TAILS = 4  # degrees of freedom
_SLAB = 2.0  # the horseshoe's scale for coefficients that escape it, in ordinary effects


class Part:
    """One linear predictor. `level` is its value with no effects, and `unit` an ordinary change in it."""

    def __init__(
        self, prefix: str, encoder: Encoder, rows: Predictors, data: Observations, level: float, unit: float,
        choices: Choices, n_cutpoints: int = 0, is_discrete: bool = True,
    ) -> None:  # fmt: skip
        self.prefix, self.offset, self.unit, self.n_cutpoints = prefix, rows.offset, unit, n_cutpoints
        self.has_intercept, self.n_rows = encoder.formula.intercept, data.counts.sum()
        self.level = level - (0.0 if rows.offset is None else np.average(rows.offset, weights=data.counts))
        if not (self.has_intercept or encoder.names):
            raise ValueError(f"{encoder.formula.text!r} has no intercept and no columns. Keep the intercept.")
        response = Response(FAMILIES["gaussian"], data.y, np.array(data.counts), None)
        design, columns = make_design(rows.X, encoder.names, self.has_intercept, response)
        structure = examine(make_likelihood(design, response), columns, 1)
        self.centre, self.scale, self.X = design.centre, design.scale, (rows.X - design.centre) / design.scale
        self.names, first = [prefix + name for name in encoder.names], int(self.has_intercept)
        reach = unit if structure.constant.any() else np.hypot(unit, self.level)
        sds = (DEFAULT_SCALE * reach * ordinary_sizes(columns, structure, design)[1])[first:]
        self.means = (self.level * structure.constant / design.units)[first:]

        self.head, self.is_centred = [], not choices.has(prefix + INTERCEPT)
        if n_cutpoints:
            self.intercept = choices.take(f"centred {CUTPOINT}", _default(-self.level, DEFAULT_SCALE))
            self.head = [Variable(CUTPOINT, (n_cutpoints,))]
        elif self.has_intercept:
            name = prefix + (CENTRED_INTERCEPT if self.is_centred else INTERCEPT)
            self.intercept = choices.take(name, _default(self.level, DEFAULT_SCALE * unit))
            self.head = [Variable(prefix + INTERCEPT)]
        terms = [prefix + term.name for term in encoder.terms for _ in term.columns]
        self.priors = [
            choices.take(name, _default(mean, sd), term)
            for name, term, mean, sd in zip(self.names, terms, self.means, sds, strict=True)
        ]
        unknown = structure.is_collinear[first:] & np.array([name not in choices.used for name in self.names], bool)
        self.problems = [
            f"The data cannot determine {name_some(self.names, unknown)}: each of those columns is a combination of "
            "the others, so the default prior alone sets it. Drop a column, or give them priors of your own."
        ] * bool(structure.gram is not None and unknown.any())

        as_given = [name.removeprefix(prefix) for name in choices.given]
        self.groups = standardise_slopes(rows.groups, response, as_given)
        self.sds: list[Any] = [
            choices.take(prefix + term.label, dist.Normal(0, term.default_fixed_sd(unit, is_discrete)))
            if term.fixed_sd
            else choices.take(prefix + (sd := term.sd(unit)).printed_name, dist.HalfCauchy(sd.scale), is_scale=True)
            for term in self.groups
        ]
        self.absorbing = next((k for k, term in enumerate(self.groups) if term.fixed_sd and term.is_intercept), None)
        if self.absorbing is not None:
            self.level_means = pd.DataFrame(self.X).groupby(self.groups[self.absorbing].codes).mean().to_numpy()
        free = [term for term in self.groups if not term.fixed_sd]
        self.far_sds = {}  # by statement: an ordinary value, and its reach
        if free:
            from fastmc.linear.grouped.reference import reaches  # on use: scipy.sparse is slow to import

            places = [k for k, term in enumerate(self.groups) if not term.fixed_sd]
            times = dict(zip(places, reaches(design, response, free), strict=True))
            self.far_sds = {
                f"{prefix}block {block.start} sd {k - block.start}": (unit, times[k])
                for block in blocks_of(self.groups)
                for k in block
                if times.get(k, 1) > 1
            }
        choices.state([prefix + line for line in prior_lines(free)])
        scalars = [*encoder.names, *(term.sd().name for term in free), *correlation_names(free)]
        self.scalars = [*self.head, *(Variable(prefix + name) for name in scalars)]
        self.effects = [Variable(prefix + v.name, v.shape, v.dims, v.coords) for t in self.groups for v in t.variables]

    def __call__(self, m: Any) -> tuple[Any, list[Any], list[Any]]:
        """The predictor, and the values of `scalars` and of `effects`."""
        slopes = self._slopes(m) if self.names else np.zeros(0)
        head, constant = self._head(m, np.sum(slopes * self.centre))
        eta = self.X @ (slopes * self.scale) + constant + (0.0 if self.offset is None else self.offset)
        sds, correlations, effects = list[Any](), list[Any](), list[Any]()
        for block in blocks_of(self.groups):
            terms, name = self.groups[block.start : block.stop], f"{self.prefix}block {block.start}"
            priors, shape = self.sds[block.start : block.stop], len(terms[0].levels)
            scales = [] if terms[0].fixed_sd else [m.param(f"{name} sd {k}", sd) for k, sd in enumerate(priors)]
            if len(terms) > 1:
                root = np.stack(scales)[:, None] * m.param(f"{name} factor", dist.LKJCholesky(len(terms), LKJ))
                prior = dist.MultivariateNormal(np.zeros(len(terms)), chol=root)
                own = list(m.param(name, prior, shape=(shape, len(terms))).T)
            elif block.start == self.absorbing and isinstance(priors[0], dist.Normal):
                # The data tell each level's whole predictor, so that is what moves.
                rest = constant + self.level_means @ (slopes * self.scale)
                own = [m.param(name, dist.Normal(priors[0].loc + rest, priors[0].scale), shape=shape) - rest]
            else:
                own = [m.param(name, dist.Normal(0, scales[0]) if scales else priors[0], shape=shape)]
            eta = eta + sum(map(_by_row, terms, own))
            if len(terms) > 1:  # users see the intercepts where the slopes' columns are zero
                rows = list(root)
                for each in (rows, own):
                    each[0] = each[0] - sum(terms[a].centre * each[a] for a in range(1, len(terms)))
                scales = [np.sqrt(row @ row) for row in rows]
                pairs = zip(*np.tril_indices(len(terms), -1), strict=True)
                correlations += [rows[a] @ rows[b] / (scales[a] * scales[b]) for a, b in pairs]
            sds, effects = sds + scales, effects + own
        return eta, [*head, slopes, *sds, *correlations], effects

    def as_in_priors(self, values: Mapping[str, FloatArray]) -> dict[str, FloatArray]:
        """From points' values by variable, each shaped (element, point): the coefficients, by their priors' names."""
        found = {name: values[name] for name in self.names}
        shift = sum(centre * slope for centre, slope in zip(self.centre, found.values(), strict=True))
        if self.n_cutpoints:
            found[f"centred {CUTPOINT}"] = values[CUTPOINT] - shift
        elif self.has_intercept:
            found[self.prefix + CENTRED_INTERCEPT] = values[self.prefix + INTERCEPT] + shift
        return found

    def _head(self, m: Any, shift: Any) -> tuple[list[Any], Any]:
        """Any intercept or cutpoints as users see them, and the predictor where the columns are at their means."""
        if self.n_cutpoints:
            return [m.param(CUTPOINT, self.intercept, shape=self.n_cutpoints, ordered=True) + shift], shift
        if not self.has_intercept:
            return [], 0.0
        centre = self.level if self.is_centred else self.level - shift
        intercept = _declare(m, self.prefix + INTERCEPT, self.intercept, centre, self.unit)
        return ([intercept - shift], intercept) if self.is_centred else ([intercept], intercept + shift)

    def _slopes(self, m: Any) -> Any:
        """Columns whose priors are of one kind share a statement."""
        kinds: dict[Any, list[int]] = {}
        for j, prior in enumerate(self.priors):
            kinds.setdefault(type(prior) if isinstance(prior, str | dist.StudentT | dist.Normal) else j, []).append(j)
        pieces = []
        for chosen in kinds.values():
            name, prior = f"{self.prefix}column {chosen[0]}", self.priors[chosen[0]]
            units = self.unit / self.scale[chosen]
            if prior == HORSESHOE:
                pieces.append(units * _horseshoe(m, name, len(chosen), self.n_rows))
                continue
            if len(chosen) > 1:
                arguments = (np.array([getattr(self.priors[j], key) for j in chosen]) for key, _ in prior._arguments)
                prior = type(prior)(*arguments)
            pieces.append(_declare(m, name, prior, self.means[chosen], units))
        return np.concatenate(pieces)[np.argsort(np.concatenate(list(kinds.values())))]


def _by_row(term: Grouping, effects: Any) -> Any:
    if term.codes is None:
        return term.values @ effects
    return effects[term.codes] if term.is_intercept else effects[term.codes] * term.values


def _default(mean: float, sd: float) -> dist.Distribution:
    return dist.StudentT(_TAILS, mean, sd)


def _declare(m: Any, name: str, prior: Any, centre: Any, unit: Any) -> Any:
    """A parameter with this prior, which moves in units about a centre where the prior's form allows that."""
    if isinstance(prior, dist.continuous.Symmetric):
        shape: list[Any] = [prior.df] if isinstance(prior, dist.StudentT) else []
        standard = type(prior)(*[*shape, (prior.loc - centre) / unit, prior.scale / unit])
        return centre + unit * m.param(name, standard, shape=np.shape(unit))
    return m.param(name, prior, shape=np.shape(unit))


def _horseshoe(m: Any, name: str, count: int, n_rows: float) -> Any:
    """Piironen and Vehtari's (2017) regularised horseshoe, expecting about one column in ten to matter."""
    overall = m.param(f"{name} overall", dist.HalfCauchy(1)) / (9 * np.sqrt(n_rows))
    local = overall * m.param(f"{name} local", dist.HalfCauchy(1), shape=count)
    slab = m.param(f"{name} slab", dist.InverseGamma(_TAILS / 2, _TAILS / 2)) * _SLAB**2
    return m.param(name, dist.Normal(0, local / np.sqrt(1 + local**2 / slab)))
