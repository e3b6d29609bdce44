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

from fastmc._common.checks import check_choice, suggest
from fastmc._common.threads import resolve_threads
from fastmc._common.types import FloatArray
from fastmc.glm import GLM
from fastmc.linear.families import FAMILIES
from fastmc.linear.laws import Law, read_law
from fastmc.regression import observations, survey, tables
from fastmc.regression.encoding import Encoder, finite_numbers
from fastmc.regression.fit import Fit
from fastmc.regression.formula import parse_formula, split_formula
from fastmc.regression.observations import Observations
from fastmc.regression.priors import read_priors, suit_glm
from fastmc.regression.program import trace_regression
from fastmc.sampling import sample

_IN_FORMULA = {"offset": "offset(column)", "groups": "(1 | column)"}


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
        Such as "logistic", "poisson", "negative_binomial", "gaussian", "student_t", "weibull", "ordinal" or
        "hurdle_gamma"; docs/families.md lists them all. A "logistic" response may be text with two levels, of which
        the later is success.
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
    _check_options(sample_options)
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
    complete, notes = observations.complete_rows(rows, table.index, missing)
    rows, index = {name: tables.take(column, complete) for name, column in rows.items()}, table.index[complete]
    y, levels = observations.read_response(response, rows, index, law, trials is not None)
    success, levels = (levels[1], None) if levels and not law.has_levels else (None, levels)
    sides = None
    if censored is not None:
        sides = observations.read_sides(names["censored"], rows[names["censored"]], index, law)
    counts = {name: finite_numbers(key, rows[key], index) for name, key in names.items() if name != "censored"}
    predictors = {name: encoder.learn(rows, index) for name, encoder in encoders.items()}
    notes += [note for encoder in encoders.values() for note in encoder.notes]
    weight_kind = observations.check_weight_kind(weight_kind, counts.get("weights"), index, bool(predictors[""].groups))
    ones = np.broadcast_to(1.0, len(y))
    kept = table.with_columns({name: rows[name] for name in columns}, index)
    n_trials, row_weights = counts.get("trials", ones), counts.get("weights", ones)
    data = Observations(kept, predictors, y.copy(), n_trials, row_weights, weight_kind, counts.get("se"), sides)
    if family == "logistic" and link == "probit":
        law = read_law("probit")
    model: Any
    if law.has_kernel and len(encoders) == 1 and sides is None and suit_glm(priors, FAMILIES[law.name].own):
        if not FAMILIES[law.name].is_least_squares:  # which has a check of its own
            observations.check_noise(law, encoders[""], data, priors)
        model, posterior, data = _fit_glm(law, encoders[""], data, names, priors, sample_options)
        described = model.priors.describe([variable.name for variable in model.variables])
    else:
        observations.check_rows(law, data, response.name, names)
        model, described = trace_regression(law, levels, encoders, data, priors)
        posterior = sample(model, **sample_options)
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


def _check_options(given: Mapping[str, Any]) -> None:
    options = list(inspect.signature(sample).parameters)[1:]
    for name in given.keys() - options:
        hint = suggest("rng" if "seed" in name else name, [*options, *inspect.signature(regress).parameters])
        if name in _IN_FORMULA:
            hint = f" Write it in the formula, as + {_IN_FORMULA[name]}."
        raise TypeError(f"regress has no argument {name!r}.{hint}")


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


def _source(values: Any) -> str | float | bool | None:
    """Where new rows get theirs: a column, a constant, or True for an array that must be passed again."""
    if values is None or isinstance(values, str):
        return values
    return float(values) if np.ndim(values) == 0 else True
