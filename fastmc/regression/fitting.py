"""`regress`: from a formula and a table to a fitted GLM."""

import inspect
import sys
from collections import ChainMap
from collections.abc import Mapping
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
from fastmc.linear.families import Family, read_family
from fastmc.regression import survey, tables
from fastmc.regression.encoding import Encoder, Rows, finite_numbers
from fastmc.regression.evaluation import evaluate
from fastmc.regression.expressions import Expression
from fastmc.regression.fit import Fit
from fastmc.regression.formula import parse_formula
from fastmc.regression.levels import Labelled
from fastmc.regression.prediction import Observations
from fastmc.regression.priors import read_priors
from fastmc.sampling import sample

_IN_FORMULA = {"offset": "offset(column)", "groups": "(1 | column)"}


class MissingDataWarning(UserWarning):
    """Rows with missing values were left out of a fit."""


def regress(
    formula: str,
    table: Any,
    family: str = "logistic",
    *,
    weights: Any = None,
    weight_kind: str | None = None,
    trials: Any = None,
    priors: Mapping[str, Any] | list[str] | None = None,
    missing: str = "drop",
    **sample_options: Any,
) -> Fit:
    """Fit a Bayesian generalised linear model, given as a formula, to a table.

    Parameters
    ----------
    formula : str
        Such as ``"claims ~ age + C(zone) + offset(log(years)) + s(mileage) + (1 + age | agent)"``. It is
        Python code, and may call the caller's own functions.
    table : pandas, polars or Arrow table, or dict of columns
    family : {"logistic", "probit", "poisson", "negative_binomial", "gamma", "gaussian"}
        For the first two, the response may be text with two levels. The later one is success.
    weights : column name or array, optional
    weight_kind : {"frequency", "sampling", "precision"}, optional
        A frequency of 2 counts the row twice, and whole numbers are taken for frequencies by default. A sampling
        weight is the number of people that a surveyed row stands for; the fit is then approximate. A precision of 2
        halves the row's variance, for "gaussian" and "gamma".
    trials : column name, array or number, optional
        Makes a "logistic" or "probit" response the number of successes in this many trials.
    priors : dict, or another fit's priors, optional
        From a coefficient's name, or a term's, to the ``(mean, sd)`` of a normal, or to its sd alone. From
        "sigma", "shape" or "sd(group)" to the scale of that prior. Every name and prior that a fit
        prints may be given as it is printed. The rest keep the defaults of `GLM`.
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
    law, missing = read_family(family), check_choice("missing", missing, ["drop", "raise"])
    options = list(inspect.signature(sample).parameters)[1:]
    for name in sample_options.keys() - options:
        hint = (
            " Did you mean 'rng'?"
            if "seed" in name
            else suggest(name, [*options, "weights", "weight_kind", "trials", "priors"])
        )
        if name in _IN_FORMULA:
            hint = f" Write it in the formula, as + {_IN_FORMULA[name]}."
        raise TypeError(f"regress has no argument {name!r}.{hint}")
    table = tables.Table("table", table)
    parsed = parse_formula(formula, table, [x for x in (weights, trials) if isinstance(x, str)])
    encoder, response, caller = Encoder(parsed), parsed.response, sys._getframe(1)
    for expression in [response, *encoder.expressions.values()]:
        expression.borrow(ChainMap(caller.f_locals, caller.f_globals), table)

    rows = {name: table[name] for name in [*response.columns.values(), *encoder.columns]}
    asked = {name: x for name, x in (("weights", weights), ("trials", trials)) if x is not None}
    names = {name: x if isinstance(x, str) else f"{name}=" for name, x in asked.items()}
    rows |= {names[name]: table.per_row(name, x) for name, x in asked.items()}
    complete, notes = _complete_rows(rows, table.index, missing)
    rows, index = {name: tables.take(column, complete) for name, column in rows.items()}, table.index[complete]
    y, success = _read_response(response, rows, index, law, trials is not None)
    counts = {name: finite_numbers(key, rows[key], index) for name, key in names.items()}
    predictors = encoder.learn(rows, index)
    weight_kind = _check_weight_kind(weight_kind, counts.get("weights"), index, bool(predictors.groups))
    means, sds = read_priors(priors, encoder, law.own, predictors.groups)

    def labelled(name: str, values: FloatArray | None) -> Any:
        """So that the GLM's errors speak of the table's columns and rows."""
        return None if values is None else pd.Series(values, index, name=names.get(name, name), copy=False)

    def build(row_weights: FloatArray | None) -> GLM:
        return GLM(
            predictors.X,
            pd.Series(y, index, name=response.name, copy=False),
            family,
            intercept=parsed.intercept,
            prior_scale=sds,
            prior_mean=means,
            offset=labelled("offset", predictors.offset),
            weights=labelled("weights", row_weights),
            weight_kind="precision" if weight_kind == "precision" else "frequency",
            trials=labelled("trials", counts.get("trials")),
            groups=predictors.groups or None,
            names=encoder.names,
        )

    if weight_kind == "sampling":
        model, counts["weights"], sandwich = survey.weigh(
            build, counts["weights"], resolve_threads(sample_options.get("threads"))
        )
        posterior = sandwich.correct(sample(model, **sample_options))
        notes.append("The spread allows for sampling weights on independent rows, but not for strata or clusters.")
    else:
        posterior = sample(model := build(counts.get("weights")), **sample_options)
    if success is not None:
        notes.insert(0, f"Success is {response.name} = {success!r}.")
    ones = np.broadcast_to(1.0, len(y))
    data = Observations(
        index, predictors, y.copy(), counts.get("trials", ones), counts.get("weights", ones), weight_kind
    )
    described = model.priors.describe([variable.name for variable in model.variables])
    per_row = _source(trials), _source(weights if weight_kind == "precision" else None)
    return Fit(posterior, family, encoder, described, notes, len(y), success, *per_row, model, data)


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
    response: Expression, rows: Rows, index: Labels, family: Family, has_trials: bool
) -> tuple[FloatArray, Any]:
    """y, and the level that counts as success if it was text."""
    name, value = response.name, evaluate(response, rows, index, {}, is_fit=True)
    if not (family.takes_trials and not has_trials and isinstance(value, Labelled)):
        return finite_numbers(name, value, index), None
    value.refuse_lookalikes(name, index)
    if len(levels := (value := value.occurring()).labels) != 2:
        shown = ", ".join(value.cell(level, index) for level in levels[:3]) + ", ..." * (len(levels) > 3)
        raise ValueError(
            f"A {family.name} response needs two levels, but {name!r} has {len(levels):,}: {shown}. To choose what "
            f"success is, write I({response.text} == {levels[-1]!r}) ~ ... For numbers, choose another family=."
        )
    return finite_numbers(name, pd.Series(np.where(value.codes < 0, np.nan, value.codes)), index), levels[1]
