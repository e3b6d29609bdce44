"""`regress`: from a formula and a table to a fitted model."""

import inspect
import reprlib
import sys
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fastmc._common.arrays import check_each
from fastmc._common.checks import check_choice, suggest
from fastmc._common.labels import Labels, describe_row
from fastmc._common.threads import resolve_threads
from fastmc._common.types import FloatArray
from fastmc._common.warn import warn_caller
from fastmc.glm import GLM
from fastmc.linear.families import FAMILIES, is_count
from fastmc.linear.response import NO_DATA
from fastmc.regression import survey, tables
from fastmc.regression.encoding import Encoder, Rows, finite_numbers
from fastmc.regression.evaluation import evaluate
from fastmc.regression.expressions import Expression
from fastmc.regression.families import Law, families_that, read_law
from fastmc.regression.fit import Fit
from fastmc.regression.formula import parse_formula, split_formula
from fastmc.regression.levels import Labelled
from fastmc.regression.prediction import Observations
from fastmc.regression.priors import read_priors, suit_glm
from fastmc.regression.program import TracedRegression
from fastmc.sampling import sample

_IN_FORMULA = {"offset": "offset(column)", "groups": "(1 | column)"}
_MOST_LEVELS = 100
_SIDES = {"left": -1.0, "none": 0.0, "right": 1.0}


class MissingDataWarning(UserWarning):
    """Rows with missing values were left out of a fit."""


def regress(
    formula: str | Sequence[str],
    table: Any,
    family: str = "logistic",
    *,
    link: str | None = None,
    weights: Any = None,
    weight_kind: str | None = None,
    trials: Any = None,
    se: Any = None,
    censored: Any = None,
    priors: Mapping[str, Any] | list[str] | str | None = None,
    missing: str = "drop",
    **sample_options: Any,
) -> Fit:
    """Fit a Bayesian regression, given as a formula, to a table.

    Parameters
    ----------
    formula : str, or list of str
        Such as ``"claims ~ age + C(zone) + offset(log(years)) + s(mileage) + (1 + age | agent)"``. It is
        Python code, and may call the caller's own functions. In a list, the later formulas are for the family's own
        parameters, as in ``["y ~ x", "sigma ~ x"]``.
    table : pandas, polars or Arrow table, or dict of columns
    family : str
        "logistic", "probit", "poisson", "negative_binomial", "gamma", "gaussian", "student_t", "beta", "lognormal",
        "weibull", "ordinal" or "multinomial"; "zero_inflated_" before "poisson" or "negative_binomial"; or "hurdle_"
        before those, "gamma" or "lognormal". For the first two, the response may be text with two levels. The later
        one is success.
    link : {"logit", "probit", "cloglog", "log", "identity", "inverse"}, optional
        docs/families.md lists each family's.
    weights : column name or array, optional
    weight_kind : {"frequency", "sampling", "precision"}, optional
        A frequency of 2 counts the row twice, and whole numbers are taken for frequencies by default. A sampling
        weight is the number of people that a surveyed row stands for; the fit is then approximate. A precision of 2
        halves the row's variance, for "gaussian" and "gamma".
    trials : column name, array or number, optional
        Makes a "logistic" or "probit" response the number of successes in this many trials.
    se : column name, array or number, optional
        The known standard errors of a "gaussian" response, which then has no "sigma".
    censored : column name or array, optional
        True where the response is only a lower limit; or "left", "right" and "none".
    priors : dict, "horseshoe", or another fit's priors, optional
        From a coefficient's name, or a term's, to the ``(mean, sd)`` of a normal, or to its sd alone. From
        "sigma", "shape" or "sd(group)" to the scale of that prior. Every name and prior that a fit
        prints may be given as it is printed. The rest keep their defaults. Any of these takes a distribution from
        `fastmc.dist`, and a term takes "horseshoe", which alone applies to every column of the first formula.
    missing : {"drop", "raise"}
        Rows that lack a value are dropped with a `MissingDataWarning`, or refused.
    **sample_options
        Passed to `sample`: ``rng``, ``draws``, ``chains``, ``method`` and so on.

    Returns
    -------
    Fit

    References
    ----------
    Wilkinson and Rogers (1973), Symbolic description of factorial models for analysis of variance.
    """
    law, missing = read_law(family, link, se is not None), check_choice("missing", missing, ["drop", "raise"])
    options = list(inspect.signature(sample).parameters)[1:]
    for name in sample_options.keys() - options:
        hint = (
            " Did you mean 'rng'?"
            if "seed" in name
            else suggest(name, [*options, "link", "weights", "weight_kind", "trials", "censored", "priors"])
        )
        if name in _IN_FORMULA:
            hint = f" Write it in the formula, as + {_IN_FORMULA[name]}."
        raise TypeError(f"regress has no argument {name!r}.{hint}")
    table = tables.Table("table", table)
    asked = {"weights": weights, "trials": trials, "se": se, "censored": censored}
    asked = {name: x for name, x in asked.items() if x is not None}
    encoders, caller = _read_formulas(formula, table, law, asked), sys._getframe(1)
    response, columns = encoders[""].formula.response, [name for own in encoders.values() for name in own.columns]
    for expression in [response, *(part for own in encoders.values() for part in own.expressions.values())]:
        expression.borrow(ChainMap(caller.f_locals, caller.f_globals), table)

    rows = {name: table[name] for name in [*response.columns.values(), *columns]}
    names = {name: x if isinstance(x, str) else f"{name}=" for name, x in asked.items()}
    rows |= {names[name]: table.per_row(name, x) for name, x in asked.items()}
    complete, notes = _complete_rows(rows, table.index, missing)
    rows, index = {name: tables.take(column, complete) for name, column in rows.items()}, table.index[complete]
    y, levels = _read_response(response, rows, index, law, trials is not None)
    success, levels = (levels[1], None) if levels and not law.has_levels else (None, levels)
    sides = None if censored is None else _read_sides(names["censored"], rows[names["censored"]], index, law)
    counts = {name: finite_numbers(key, rows[key], index) for name, key in names.items() if name != "censored"}
    predictors = {name: encoder.learn(rows, index) for name, encoder in encoders.items()}
    notes += [note for encoder in encoders.values() for note in encoder.notes]
    weight_kind = _check_weight_kind(weight_kind, counts.get("weights"), index, bool(predictors[""].groups))
    ones = np.broadcast_to(1.0, len(y))
    kept = table.with_columns({name: rows[name] for name in columns}, index)
    data = Observations(
        kept,
        predictors,
        y.copy(),
        counts.get("trials", ones),
        counts.get("weights", ones),
        weight_kind,
        counts.get("se"),
        sides,
    )
    if family == "logistic" and link == "probit":
        law = read_law("probit")
    model: Any
    if law.has_kernel and len(encoders) == 1 and sides is None and suit_glm(priors, FAMILIES[law.name].own):
        model, posterior, data = _fit_glm(law, encoders[""], data, names, priors, sample_options)
        described = model.priors.describe([variable.name for variable in model.variables])
    else:
        _check_rows(law, data, response.name, names)
        model = TracedRegression(law, levels, encoders, data, priors)
        posterior, described = sample(model, **sample_options), model.priors
    if weight_kind == "sampling":
        notes.append("The spread allows for sampling weights on independent rows, but not for strata or clusters.")
    if success is not None:
        notes.insert(0, f"Success is {response.name} = {success!r}.")
    if levels:
        notes.insert(0, f"The levels of {response.name} are {reprlib.repr(levels)}.")
    per_row = _source(trials), _source(weights if weight_kind == "precision" else None), _source(se)
    return Fit(
        posterior, law.name, law.link, encoders, described, notes, len(y), success, levels, *per_row, model, data
    )


def _read_formulas(formula: Any, table: tables.Table, law: Law, asked: Mapping[str, Any]) -> dict[str, Encoder]:
    """By the parameter that each is for, which is "" for the first."""
    first, *others = formula if isinstance(formula, list | tuple) and formula else [formula]
    reserved, own = [x for x in asked.values() if isinstance(x, str)], [each.name for each in law.own]
    encoders = {"": Encoder(parse_formula(first, table, reserved))}
    for text in others:
        if (name := split_formula(text)[0]) not in own or name in encoders:
            raise ValueError(
                f"Each formula after the first is for another of the family's own parameters, and {text!r} is not. "
                f"This model has {', '.join(map(repr, own)) or 'none'}."
            )
        encoders[name] = Encoder(parse_formula(text, table, reserved, split_formula(first)[0]))
    return encoders


def _fit_glm(
    law: Law, encoder: Encoder, data: Observations, names: Mapping[str, str], priors: Any, options: dict[str, Any]
) -> tuple[GLM, Any, Observations]:
    """The model, its posterior, and the rows with any sampling weights rescaled."""
    predictors, index = data.predictors[""], data.table.index
    means, sds = read_priors(priors, encoder, FAMILIES[law.name].own, predictors.groups)

    def labelled(name: str, values: FloatArray | None) -> Any:
        """So that the GLM's errors speak of the table's columns and rows."""
        return None if values is None else pd.Series(values, index, name=names.get(name, name), copy=False)

    def build(row_weights: FloatArray | None) -> GLM:
        return GLM(
            predictors.X,
            pd.Series(data.y, index, name=encoder.formula.response.name, copy=False),
            law.name,
            intercept=encoder.formula.intercept,
            prior_scale=sds,
            prior_mean=means,
            offset=labelled("offset", predictors.offset),
            weights=labelled("weights", row_weights),
            weight_kind="precision" if data.weight_kind == "precision" else "frequency",
            trials=labelled("trials", data.trials if "trials" in names else None),
            groups=predictors.groups or None,
            names=encoder.names,
        )

    if data.weight_kind == "sampling":
        model, weights, sandwich = survey.weigh(build, data.weights, resolve_threads(options.get("threads")))
        return model, sandwich.correct(sample(model, **options)), replace(data, weights=weights)
    model = build(data.weights if "weights" in names else None)
    return model, sample(model, **options), data


def _check_rows(law: Law, data: Observations, response: str, names: Mapping[str, str]) -> None:
    """What a GLM checks for itself."""

    def check(name: str, values: FloatArray, valid: np.ndarray, requirement: str) -> None:
        check_each(repr(name), values, valid, requirement, data.table.index)

    if data.weight_kind == "sampling":
        raise ValueError("Sampling weights need one of a GLM's six families, with its usual link, formula and priors.")
    if data.weight_kind == "precision" and (not law.takes_precisions or "se" in names):
        raise ValueError(f"Precision weights are for {families_that(lambda x: x.takes_precisions)}, without se=.")
    check(names.get("weights", ""), data.weights, data.weights >= 0, "weights cannot be negative")
    if not data.counts @ data.trials:
        raise ValueError(NO_DATA)
    if data.errors is not None:
        check(names["se"], data.errors, data.errors > 0, "a standard error must be positive")
    if "trials" not in names:
        others = families_that(lambda x: not x.has_levels and x.support.holds(data.y).all(), most=3)
        requirement = f"a {law.name} response must be {law.support.requirement}. These values would suit {others}"
        return check(response, data.y, law.support.holds(data.y), requirement)
    if not law.takes_trials:
        raise ValueError(f"trials applies to the logistic and probit families, not to {law.name!r}.")
    check(names["trials"], data.trials, is_count(data.trials), "trials must be a whole number, 0 or more")
    check(response, data.y, is_count(data.y) & (data.y <= data.trials), "it must be a whole number up to its trials")


def _read_sides(name: str, column: tables.Column, index: Labels, law: Law) -> FloatArray:
    if not law.takes_censoring:
        raise ValueError(f"censored= is for the families {families_that(lambda x: x.takes_censoring)}.")
    own = tables.as_labels(column).occurring()
    known: dict[Any, float] = {**_SIDES} if own.is_text else {0: 0.0, 1: 1.0}
    if odd := [label for label in own.labels if label not in known]:
        raise ValueError(f"{name!r} is {own.cell(odd[0], index)}, but must be a Boolean, or 'left', 'right' or 'none'.")
    return np.array([known[label] for label in own.labels])[own.codes]


def _source(values: Any) -> str | float | bool | None:
    """Where new rows get theirs: a column, a constant, or True for an array that must be passed again."""
    if values is None or isinstance(values, str):
        return values
    return float(values) if np.ndim(values) == 0 else True


def _check_weight_kind(kind: Any, weights: FloatArray | None, index: Labels, has_groups: bool) -> str:
    if kind is None:
        if weights is not None:
            remedy = "pass weight_kind='sampling' for a survey's, 'precision' for inverse variances, or 'frequency'"
            check_each("weights", weights, weights % 1 == 0, f"a fraction is no count of rows: {remedy}", index)
        return "frequency"
    check_choice("weight_kind", kind, ["frequency", "sampling", "precision"])
    if weights is None:
        raise ValueError("weight_kind says what the weights are, so it needs weights=.")
    if kind == "sampling" and has_groups:
        raise ValueError(
            "Varying effects, smooths and very large factors take no sampling weights, which would bias their sds. "
            "Drop those terms, or leave the weights out and add the variables that they depend on as predictors."
        )
    return str(kind)


def _complete_rows(columns: Rows, index: Labels, missing: str) -> tuple[np.ndarray, list[str]]:
    """Which rows lack nothing, and a note if some do."""
    if len(index) == 0:
        raise ValueError("The table has no rows.")
    complete, counts = np.ones(len(index), bool), {}
    for name, column in columns.items():
        if (absent := tables.is_missing(column)).any():
            complete &= ~absent
            counts[name] = np.count_nonzero(absent)
    if not counts:
        return complete, []
    by_column = ", ".join(f"{count:,} in {name!r}" for name, count in counts.items())
    what = f"{np.count_nonzero(~complete):,} of {len(index):,} rows"
    if missing == "raise" or not complete.any():
        first = describe_row(index, int(complete.argmin()))
        raise ValueError(f"{what} have missing values ({by_column}), first {first}. Fill or drop them.")
    warn_caller(note := f"Dropped {what} for missing values: {by_column}.", MissingDataWarning)
    return complete, [note]


def _read_response(
    response: Expression, rows: Rows, index: Labels, family: Law, has_trials: bool
) -> tuple[FloatArray, Any]:
    """y, and its levels if it is coded from them."""
    name, value = response.name, evaluate(response, rows, index, {}, is_fit=True)
    if family.has_levels:
        return _read_levels(name, value, index, family)
    if not (family.takes_trials and not has_trials and isinstance(value, Labelled)):
        return finite_numbers(name, value, index), None
    value.refuse_lookalikes(name, index)
    if len(levels := (value := value.occurring()).labels) != 2:
        shown = ", ".join(value.cell(level, index) for level in levels[:3]) + ", ..." * (len(levels) > 3)
        raise ValueError(
            f"A {family.name} response needs two levels, but {name!r} has {len(levels):,}: {shown}. To choose what "
            f"success is, write I({response.text} == {levels[-1]!r}) ~ ... Or try family='multinomial'."
        )
    return finite_numbers(name, pd.Series(np.where(value.codes < 0, np.nan, value.codes)), index), levels


def _read_levels(name: str, value: Any, index: Labels, family: Law) -> tuple[FloatArray, list[Any]]:
    if not isinstance(value, Labelled):
        value = tables.as_labels(pd.Series(finite_numbers(name, value, index)))
    elif family.name == "ordinal" and value.is_text and not value.is_ordered:
        raise ValueError(
            f"An ordinal response needs an order, and {name!r} is text with none, such as "
            f"{value.cell(value.occurring().labels[0], index)}. Use pandas.Categorical(..., categories, ordered=True), "
            "or the family 'multinomial'."
        )
    value.refuse_lookalikes(name, index)
    if not 2 <= len(levels := (value := value.occurring()).labels) <= _MOST_LEVELS:
        raise ValueError(
            f"The {family.name} family takes 2 to {_MOST_LEVELS} levels, but {name!r} has {len(levels):,}."
        )
    return finite_numbers(name, pd.Series(np.where(value.codes < 0, np.nan, value.codes)), index), levels
