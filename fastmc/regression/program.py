"""A regression as a `Program`, for whatever the fused kernels of `GLM` do not cover.

Default priors on coefficients and sds are Student's t and half-Cauchy, as narrow as a GLM's where the data say nothing.
Heavy tails alone would still pull at a strong signal, so a search under nearly flat priors says how far to widen them.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fastmc import dist
from fastmc._common.types import FloatArray
from fastmc._common.variables import Variable, make_variables
from fastmc.geometry.newton import ModeNotFoundError
from fastmc.graph.nodes import ancestors
from fastmc.linear.defaults import needed_sds
from fastmc.linear.laws import CUTPOINT, LINKS, Law, gather, prefixes, read_law
from fastmc.linear.modes import Mode, Overlay, mode_problems
from fastmc.models import Program
from fastmc.models.base import ContinuousModel
from fastmc.models.centring import Recentred
from fastmc.optimize.mode import find_mode
from fastmc.regression.encoding import Encoder
from fastmc.regression.observations import Observations, check_noise
from fastmc.regression.parts import Part
from fastmc.regression.priors import HORSESHOE, Choices
from fastmc.regression.starts import find_modes

_FLAT = 1000.0  # in scales of a narrow prior: a flat one's sd
_UNDETERMINED = 30.0  # and a standard error that says nothing
_MOST_SEARCHED = 500  # parameters
_STEP, _FAR = 1e-3, 10.0  # in sds
_BOUNDING = 2.0  # the fall in log likelihood that ends a 95% interval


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
    main: list[Part]
    others: dict[str, Part]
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
        self, law: Law, levels: list[Any] | None, encoders: Mapping[str, Encoder], data: Observations, choices: Choices
    ) -> None:
        level, unit, spread = _sizes(law, data)
        n_cutpoints = len(levels or []) - 1 if law.name == "ordinal" else 0
        if n_cutpoints and not encoders[""].formula.intercept:
            raise ValueError("An ordinal model's cutpoints stand for its intercept, so keep that in the formula.")
        is_discrete = law.is_discrete or not law.takes_censoring  # or some levels may have only zeros
        main = [
            Part(prefix, encoders[""], data.predictors[""], data, level, unit, choices, n_cutpoints, is_discrete)
            for prefix in prefixes(law, levels)
        ]
        choices.for_all_columns, others, constants = None, {}, {}
        for own in law.own:
            if (name := own.name) in encoders:
                usual = LINKS[own.link].forward(own.usual(spread))
                others[name] = Part(f"{name}_", encoders[name], data.predictors[name], data, usual, 1.0, choices)
            else:
                floor = 0 if choices.has(name) else own.floor
                printed = f"{name} - {floor}" if floor else name
                constants[name] = floor, choices.take(printed, own.prior(spread), is_scale=True)
        self.parts = parts = [*main, *others.values()]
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
        return self._problems + mode_problems(self._modes)

    @cached_property
    def _far_sds(self) -> dict[int, tuple[float, float]]:
        """The parts' own, by the coordinate that each statement takes."""
        values, sds = self._trace[0].values, [item for part in self.parts for item in part.far_sds.items()]
        return {node.data: ends for name, ends in sds for node in ancestors([values[name].node]) if node.op == "input"}

    @cached_property
    def _modes(self) -> list[Mode]:
        if not (self._far_sds and isinstance(self._recentred, Recentred)):
            return []
        return find_modes(self._recentred, list(self._far_sds), *np.transpose(list(self._far_sds.values())))

    def prepare(self, threads: int, *, for_chains: bool = False) -> ContinuousModel:
        if for_chains and self._modes[1:]:
            return Overlay(self._modes, list(self._far_sds))
        return self._modes[0].model if self._modes else self._recentred

    def _values(self, points: FloatArray, *, is_whole: bool) -> FloatArray:
        return self._forward(points, slice(self._first, None))

    def _points(self, thetas: FloatArray) -> FloatArray:
        raise ValueError("no point is accepted. This regression takes no init=, and finds its own starts.")


def trace_regression(
    law: Law, levels: list[Any] | None, encoders: Mapping[str, Encoder], data: Observations, priors: Any
) -> tuple[TracedRegression, list[str]]:
    """The model, and its priors as they are printed."""
    check_noise(law, encoders[""], data, priors)
    narrow, needed = dict[str, dist.StudentT](), dict[str, float]()

    def flatten(name: str, default: dist.StudentT) -> dist.Distribution:
        narrow[name] = default
        return dist.Normal(default.loc, _FLAT * default.scale)

    def widen(name: str, default: dist.StudentT) -> dist.Distribution:
        return dist.StudentT(default.df, default.loc, max(default.scale, needed.get(name, 0)))

    ungrouped = replace(data, predictors={name: replace(own, groups=()) for name, own in data.predictors.items()})
    pilot = TracedRegression(law, levels, encoders, ungrouped, flat := Choices(priors, flatten))
    # A horseshoe has no mode, and is meant to shrink.
    if narrow and pilot.dim < min(_MOST_SEARCHED, data.counts.sum()) and HORSESHOE not in " ".join(flat.lines):
        with suppress(ModeNotFoundError):
            needed = _needed_scales(pilot, narrow)
    del pilot
    return TracedRegression(law, levels, encoders, data, choices := Choices(priors, widen)), choices.finish()


def _needed_scales(pilot: TracedRegression, narrow: Mapping[str, dist.StudentT]) -> dict[str, float]:
    """For the coefficients that the data determine, scales that pull none of them by over a tenth of an sd."""
    peak = find_mode(pilot, threads=1)
    points = pilot.constrain(peak.point + _STEP * np.vstack([np.zeros(pilot.dim), peak.factor.T])).T
    ends = np.cumsum([variable.size for variable in pilot.variables])
    by_variable = dict(zip([variable.name for variable in pilot.variables], np.split(points, ends[:-1]), strict=True))
    found = {name: rows for part in pilot.parts for name, rows in part.as_in_priors(by_variable).items()}
    names, values = zip(*((name, row) for name in narrow for row in found[name]), strict=True)
    means, scales = np.array([(narrow[name].loc, narrow[name].scale) for name in names], float).T
    estimates, factor = np.array(values)[:, 0], (np.array(values)[:, 1:] - np.array(values)[:, :1]) / _STEP

    def log_likelihood(step: FloatArray) -> float:
        strains = (estimates + factor @ step - means) / (_FLAT * scales)  # which take the flat priors back out
        return float(pilot.density.evaluate(peak.point + peak.factor @ step)[0] + strains @ strains / 2)

    errors, least = np.linalg.norm(factor, axis=1), log_likelihood(np.zeros(pilot.dim)) - _BOUNDING
    if log_likelihood(np.linalg.solve(peak.factor, peak.point)) > least + _BOUNDING:
        return {}  # it is higher still at twice the estimates, as under complete separation, which bounds nothing
    known = errors < _UNDETERMINED * scales
    for j in np.flatnonzero(known):  # at the edge of a plateau, as cloglog's is, the curvature can still be high
        known[j] = not any(log_likelihood(far * factor[j] / errors[j]) > least for far in (_FAR, -_FAR))
    needed = np.where(known, needed_sds(estimates - means, factor, known), 0)
    return dict(pd.Series(needed).groupby(list(names)).max())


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
