"""`regress`: from a formula and a table to a fitted GLM."""

import dataclasses
import inspect
import re
import sys
import warnings
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fastmc._common.arrays import as_floats
from fastmc._common.checks import check_choice, check_positive, suggest
from fastmc._common.types import FloatArray
from fastmc.models import GLM
from fastmc.models.families import BINOMIAL, EXTRA_PARAMETERS, FAMILIES
from fastmc.models.glm import INTERCEPT
from fastmc.models.groups import sd_name
from fastmc.regression import tables
from fastmc.regression.encoding import Encoder, is_categorical, labels_of, numbers_of
from fastmc.regression.expressions import Expression
from fastmc.regression.fit import Fit
from fastmc.regression.formula import parse_formula
from fastmc.regression.prediction import Observations
from fastmc.sampling import sample

_OTHER_NAMES = {"binomial": "logistic", "bernoulli": "logistic", "normal": "gaussian", "linear": "gaussian"}
_IN_FORMULA = {"offset": "offset(column)", "groups": "(1 | column)"}


class MissingDataWarning(UserWarning):
    """Rows with missing values were left out of a fit."""


def regress(
    formula: str,
    table: Any,
    family: str = "logistic",
    *,
    weights: Any = None,
    trials: Any = None,
    priors: Mapping[str, Any] | None = None,
    missing: str = "drop",
    **sample_options: Any,
) -> Fit:
    """Fit a Bayesian generalised linear model, given as a formula, to a table.

    Parameters
    ----------
    formula : str
        Such as ``"claims ~ age + C(zone) + offset(log(years)) + (1 | agent)"``. It is Python code, and may
        call the caller's own functions.
    table : DataFrame or dict of columns
    family : {"logistic", "probit", "poisson", "negative_binomial", "gamma", "gaussian"}
        For the first two, the response may be text with two levels. The later one is success.
    weights : column name or array, optional
        Frequencies: a weight of 2 counts the row twice.
    trials : column name, array or number, optional
        Makes a "logistic" or "probit" response the number of successes in this many trials.
    priors : dict, optional
        From a coefficient's name, or a term's, to the ``(mean, sd)`` of a normal, or to its sd alone. From
        "sigma", "shape" or "sd(group)" to the scale of that prior. The rest keep the defaults of `GLM`.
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
    family, missing = _check_family(family), check_choice("missing", missing, ["drop", "raise"])
    options = list(inspect.signature(sample).parameters)[1:]
    for name in sample_options.keys() - options:
        hint = " Did you mean 'rng'?" if "seed" in name else suggest(name, [*options, "weights", "trials", "priors"])
        if name in _IN_FORMULA:
            hint = f" Write it in the formula, as + {_IN_FORMULA[name]}."
        raise TypeError(f"regress has no argument {name!r}.{hint}")
    table = tables.as_table("table", table)
    parsed = parse_formula(formula, list(table.columns), [x for x in (weights, trials) if isinstance(x, str)])
    encoder, response = Encoder(parsed, table.columns), Expression(parsed.response, table.columns)
    caller = sys._getframe(1)
    for expression in [response, *encoder.expressions.values()]:
        expression.borrow(ChainMap(caller.f_locals, caller.f_globals), table)

    rows = tables.read_columns(table, [*response.columns.values(), *encoder.columns])
    given = {
        name: tables.per_row(name, x, table) for name, x in (("weights", weights), ("trials", trials)) if x is not None
    }
    complete, notes = _complete_rows([rows[name] for name in rows] + list(given.values()), table.index, missing)
    rows, index = rows[complete].reset_index(drop=True), table.index[complete]
    for text in parsed.factors:
        _check_text_column(encoder.expressions[text], rows, table)
    y, success = _read_response(response, rows, index, family, trials is not None)
    counts = {name: numbers_of(column.name, column[complete], index)[:, 0] for name, column in given.items()}
    predictors, groupings = encoder.learn(rows, index)

    means, sds, scales = _read_priors(priors, encoder, family, [grouping.name for grouping in groupings])
    try:
        model = GLM(
            predictors.X,
            y,
            family,
            intercept=parsed.intercept,
            prior_scale=sds,
            prior_mean=means,
            offset=predictors.offset,
            weights=counts.get("weights"),
            trials=counts.get("trials"),
            groups={grouping.name: grouping for grouping in groupings},
            names=encoder.names,
        )
    except ValueError as error:
        raise ValueError(_in_the_tables_terms(str(error), response.name, index)) from None
    model.priors = dataclasses.replace(
        model.priors,
        extra_scale=scales.get(EXTRA_PARAMETERS.get(family, ""), model.priors.extra_scale),
        group_scales=tuple(
            scales.get(sd_name(g.name), s) for g, s in zip(groupings, model.priors.group_scales, strict=True)
        ),
    )
    ones = np.broadcast_to(1.0, len(y))
    data = Observations(index, predictors, y.copy(), counts.get("trials", ones), counts.get("weights", ones))
    if success is not None:
        notes.insert(0, f"Success is {response.name} = {success!r}.")
    if trials is not None and not isinstance(trials, str):
        trials = float(trials) if np.ndim(trials) == 0 else True
    described = model.priors.describe([variable.name for variable in model.variables])
    return Fit(sample(model, **sample_options), family, encoder, described, notes, len(y), trials, success, model, data)


def _check_family(family: Any) -> str:
    if isinstance(family, str) and family.lower() in _OTHER_NAMES:
        raise ValueError(f"There is no family {family!r}. Did you mean {_OTHER_NAMES[family.lower()]!r}?")
    return check_choice("family", family, FAMILIES)


def _complete_rows(columns: list[Any], index: Any, missing: str) -> tuple[np.ndarray, list[str]]:
    """Which rows lack nothing, and a note if some do."""
    if len(index) == 0:
        raise ValueError("The table has no rows.")
    complete, counts = np.ones(len(index), bool), {}
    for column in columns:
        if (absent := column.isna().to_numpy()).any():
            complete &= ~absent
            counts[column.name] = np.count_nonzero(absent)
    if not counts:
        return complete, []
    by_column = ", ".join(f"{count:,} in {name!r}" for name, count in counts.items())
    what = f"{np.count_nonzero(~complete):,} of {len(index):,} rows"
    if missing == "raise" or not complete.any():
        first = tables.describe_row(index, int(complete.argmin()))
        raise ValueError(f"{what} have missing values ({by_column}), first {first}. Fill or drop them.")
    note = f"Dropped {what} for missing values: {by_column}."
    warnings.warn(note, MissingDataWarning, stacklevel=3)
    return complete, [note]


def _check_text_column(expression: Expression, rows: Any, table: Any) -> None:
    name = expression.name
    was_declared = not expression.is_column or isinstance(table[name].dtype, pd.CategoricalDtype)
    if not was_declared and tables.kind_of(rows[name]) == tables.TEXT:
        levels = tables.factorize(rows[name])[1]
        tables.refuse_numbers_in_text(name, levels)
        tables.refuse_lookalikes(name, levels)


def _read_response(
    response: Expression, rows: Any, index: Any, family: str, has_trials: bool
) -> tuple[FloatArray, Any]:
    """y, and the level that counts as success if it was text."""
    name, value = response.name, response.evaluate(rows, {})
    if family in BINOMIAL and not has_trials and is_categorical(value):
        codes, levels = labels_of(name, value, index)
        if len(levels) != 2:
            shown = ", ".join(map(repr, levels[:5])) + ", ..." * (len(levels) > 5)
            raise ValueError(
                f"A {family} response needs two levels, but {name!r} has {len(levels):,}: {shown}. "
                f"To choose what success is, write I({response.text} == {levels[-1]!r}) ~ ..."
            )
        return codes.astype(np.float64), levels[1]
    y = numbers_of(name, value, index)
    if y.shape[1] != 1:
        raise ValueError(f"The response {name!r} must give one number for each row, not {y.shape[1]}.")
    return y[:, 0], None


def _read_priors(
    priors: Mapping[str, Any] | None, encoder: Encoder, family: str, groupings: list[str]
) -> tuple[list[float | None], list[float | None], dict[str, float]]:
    """The coefficients' means and sds, with None for a default, and the scales of the other priors."""
    if not isinstance(priors, Mapping | None):
        raise TypeError(f"priors must be a dict such as {{'age': (0, 0.1)}}, not {priors!r}.")
    coefficients = [INTERCEPT] * encoder.formula.intercept + encoder.names
    others = [sd_name(name) for name in groupings] + ([EXTRA_PARAMETERS[family]] if family in EXTRA_PARAMETERS else [])
    normals: dict[str, tuple[float, float]] = {}
    scales = {}
    # Terms go first, so that a coefficient's own prior overrides its term's.
    for name, prior in sorted((priors or {}).items(), key=lambda item: item[0] in coefficients):
        if name in others:
            scales[name] = check_positive(f"The prior scale of {name!r}", prior)
            continue
        if name not in coefficients and name not in encoder.term_columns:
            known = coefficients + others
            hint = suggest(name, known + list(encoder.term_columns)) or f" It has {', '.join(map(repr, known[:8]))}."
            raise ValueError(f"priors names {name!r}, which is not in the model.{hint}")
        if np.shape(prior) not in ((), (2,)):
            raise ValueError(f"The prior of {name!r} must be (mean, sd) or an sd, not {prior!r}.")
        mean, sd = prior if np.ndim(prior) else (0.0, prior)
        if not np.isfinite(mean := float(as_floats(f"The prior mean of {name!r}", mean))):
            raise ValueError(f"The prior mean of {name!r} must be finite, not {mean}.")
        normal = mean, check_positive(f"The prior sd of {name!r}", sd)
        normals |= dict.fromkeys([name] if name in coefficients else encoder.term_columns[name], normal)
    chosen = [normals.get(name, (None, None)) for name in coefficients]
    return [mean for mean, _ in chosen], [sd for _, sd in chosen], scales


def _in_the_tables_terms(message: str, response: str, index: Any) -> str:
    """A GLM's complaint counts rows after the dropped ones are gone, and calls the response y."""
    message = re.sub(r"at row (\d+)", lambda match: f"in {tables.describe_row(index, int(match[1]))}", message)
    return f"{response!r}{message[1:]}" if message.startswith("y is") else message
