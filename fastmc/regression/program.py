"""A regression as a `Program`, for whatever the fused kernels of `GLM` do not cover.

Default priors on coefficients and sds are Student's t and half-Cauchy: as narrow as a GLM's where
the data say nothing, with tails that give way where they do, so no first fit is needed to widen them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fastmc import dist
from fastmc._common.types import FloatArray
from fastmc._common.variables import Variable, make_variables
from fastmc.linear.correlations import LKJ
from fastmc.linear.defaults import ordinary_sizes
from fastmc.linear.design import make_design
from fastmc.linear.families import FAMILIES
from fastmc.linear.gaussian import make_likelihood
from fastmc.linear.priors import CENTRED_INTERCEPT, DEFAULT_SCALE, INTERCEPT
from fastmc.linear.response import Response
from fastmc.linear.structure import examine
from fastmc.linear.terms import Grouping, blocks_of, correlation_names, prior_lines, standardise_slopes
from fastmc.models import Program
from fastmc.regression.encoding import Encoder, Predictors
from fastmc.regression.families import CUTPOINT, LINKS, Law, gather, prefixes, read_law
from fastmc.regression.prediction import Observations
from fastmc.regression.priors import HORSESHOE, Choices
from fastmc.results.problems import name_some

_TAILS = 4  # degrees of freedom
_SLAB = 2.0  # the horseshoe's scale for coefficients that escape it, in ordinary effects


class _Part:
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


class _Terms(dist.Distribution):
    """Rows whose weighted log likelihoods are already worked out."""

    def __init__(self, terms: Any) -> None:
        self.terms, self.batch_shape = terms, terms.shape

    def _log_density(self, x: Any) -> Any:
        return self.terms


@dataclass
class _Statements:
    """The Program's function. It names its law, so that it pickles."""

    law: tuple[str, str, bool]
    main: list[_Part]
    others: dict[str, _Part]
    constants: dict[str, tuple[int, dist.Distribution]]  # each is a floor, and the prior of the excess over it
    y: FloatArray
    sides: FloatArray | None
    counts: FloatArray
    rows: dict[str, Any]

    def __call__(self, m: Any) -> None:
        law, main = read_law(*self.law), [part(m) for part in self.main]
        others = {name: part(m) for name, part in self.others.items()}
        own = {name: floor + m.param(name, prior) for name, (floor, prior) in self.constants.items()}
        cutpoints = {CUTPOINT: main[0][1][0]} if self.main[0].n_cutpoints else {}
        etas = {name: eta for name, (eta, _, _) in others.items()}
        given = gather(law, [eta for eta, _, _ in main], own | cutpoints, etas, **self.rows)
        terms = law.log_likelihood(given, self.y, self.sides)
        m.observe("response", _Terms(terms if (self.counts == 1).all() else terms * self.counts), self.y)
        _, scalars, effects = zip(*main, *others.values(), strict=True)
        values = [value for each in [*scalars, own.values(), *effects] for value in each]
        m.keep("reported", np.concatenate([np.ravel(value) for value in values if np.size(value)]))


class TracedRegression(Program):
    """Its draws hold the regression's named parameters, and not the coordinates that its statements declare."""

    def __init__(
        self, law: Law, levels: list[Any] | None, encoders: Mapping[str, Encoder], data: Observations, priors: Any
    ) -> None:
        choices, (level, unit, spread) = Choices(priors), _sizes(law, data)
        n_cutpoints = len(levels or []) - 1 if law.name == "ordinal" else 0
        if n_cutpoints and not encoders[""].formula.intercept:
            raise ValueError("An ordinal model's cutpoints stand for its intercept, so keep that in the formula.")
        is_discrete = law.is_discrete or not law.takes_censoring  # or some levels may have only zeros
        main = [
            _Part(prefix, encoders[""], data.predictors[""], data, level, unit, choices, n_cutpoints, is_discrete)
            for prefix in prefixes(law, levels)
        ]
        choices.for_all_columns, others, constants = None, {}, {}
        for own in law.own:
            if (name := own.name) in encoders:
                usual = LINKS[own.link].forward(own.usual(spread))
                others[name] = _Part(f"{name}_", encoders[name], data.predictors[name], data, usual, 1.0, choices)
            else:
                floor = 0 if choices.has(name) else own.floor
                constants[name] = (
                    floor,
                    choices.take(f"{name} - {floor}" if floor else name, own.prior(spread), is_scale=True),
                )
        if not any(choices.has(own.name) for own in law.own):
            _check_ties(law, data)
        self.priors, parts = choices.finish(), [*main, *others.values()]
        rows = {"trials": data.trials, "precisions": 1.0 if (data.precisions == 1).all() else data.precisions}
        spelt = law.name, law.link, data.errors is not None
        scalars = [variable for part in parts for variable in part.scalars]
        variables = [*scalars, *map(Variable, constants), *(variable for part in parts for variable in part.effects)]
        size = sum(variable.size for variable in variables)
        make_variables(variables, size)
        super().__init__(_Statements(spelt, main, others, constants, data.y, data.sides, data.counts, rows))
        self._first = 1 + sum(variable.size for variable in self.variables) - size
        self.variables, self.n_parameters, self.source = tuple(variables), len(variables), None
        self._problems = list(dict.fromkeys(problem for part in parts for problem in part.problems))

    @property
    def problems(self) -> list[str]:
        return self._problems

    def _values(self, points: FloatArray, *, is_whole: bool) -> FloatArray:
        return self._forward(points, slice(self._first, None))

    def _points(self, thetas: FloatArray) -> FloatArray:
        raise ValueError("This regression takes no init= or other points of yours. It finds its own starts.")


def _check_ties(law: Law, data: Observations) -> None:
    if law.most_ties < 1:
        totals = pd.Series(data.counts * (1 if data.sides is None else data.sides == 0)).groupby(data.y).sum()
        if totals.max() - 1 > law.most_ties * (data.counts.sum() - 1):
            raise ValueError(
                f"The response is {totals.idxmax():g} in {totals.max() / data.counts.sum():.0%} of the rows, so a "
                f"{law.name} fit would take the rest for outliers and its sigma would collapse to 0. Use a family for "
                "counts, a hurdle or 'ordinal', or pass censored=."
            )


def _sizes(law: Law, data: Observations) -> tuple[float, float, float]:
    """The main predictor's level and unit, and the spread of the response."""
    if law.has_levels:
        return 0.0, 1.0, 1.0
    y, weights, offset = data.y, data.counts, data.predictors[""].offset
    mean, margin = float(y @ weights / (data.trials @ weights)), 0.5 / (data.trials @ weights)
    if law.is_discrete:
        mean = float(np.clip(mean, min(margin, 0.5), max(1 - margin, 0.5) if law.takes_trials else np.inf))
    with np.errstate(all="ignore"):
        level = LINKS[law.link].forward(np.float64(mean))
    if not np.isfinite(level):
        raise ValueError(f"The response's mean is {mean:g}, which the {law.link} link cannot give.")
    if law.is_logged:
        y, weights = np.log(y[y > 0]), weights[y > 0]
    elif law.link == "identity" and offset is not None:
        y = y - offset
    noise = 0.0 if data.errors is None else np.average(data.errors**2, weights=weights)
    spread = float(np.sqrt(np.average((y - np.average(y, weights=weights)) ** 2, weights=weights) + noise)) or 1.0
    if data.sides is not None:  # censoring hides spread; too wide a guess does no harm
        if not (seen := np.average(data.sides == 0, weights=data.counts)):
            raise ValueError("Every row is censored, so the data only bound the response. Check censored=.")
        spread /= float(seen)
    units = {"identity": 0.25 if law.takes_trials else spread, "inverse": abs(level)}
    unit_noise = spread * np.average(data.precisions, weights=data.counts) ** 0.5  # sigma is that of a unit weight
    return float(level), float(units.get(law.link, 1.0)), float(unit_noise)
