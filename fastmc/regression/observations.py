"""The rows of a fit: which are complete, their responses, weights and censoring, and the checks of those."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fastmc._common.arrays import check_each
from fastmc._common.checks import check_choice
from fastmc._common.labels import Labels, describe_row
from fastmc._common.types import FloatArray
from fastmc._common.warn import warn_caller
from fastmc.linear.families import is_count
from fastmc.linear.laws import LINKS, Law, families_that
from fastmc.linear.response import NO_DATA
from fastmc.regression import tables
from fastmc.regression.encoding import Encoder, Predictors, Rows, finite_numbers
from fastmc.regression.evaluation import evaluate
from fastmc.regression.expressions import Expression
from fastmc.regression.levels import Labelled
from fastmc.regression.priors import Choices

_MOST_LEVELS = 100
_MOST_SOLVED = 500  # columns
_SIDES = {"left": -1.0, "none": 0.0, "right": 1.0}


class MissingDataWarning(UserWarning):
    """Rows with missing values were left out of a fit."""


@dataclass(frozen=True)
class Observations:
    """The rows of a fit. A binomial `y` counts successes; `trials` and `weights` are ones by default."""

    table: tables.Table
    predictors: Mapping[str, Predictors]  # by the parameter that they predict, which is "" for the main formula
    y: FloatArray
    trials: FloatArray
    weights: FloatArray
    weight_kind: str
    errors: FloatArray | None = None  # standard errors that are known
    sides: FloatArray | None = None  # -1 or 1 where y is censored on the left or the right

    @property
    def counts(self) -> FloatArray:
        """How many observations each row stands for."""
        if self.weight_kind == "sampling":
            return self.weights * (np.count_nonzero(self.weights) / self.weights.sum())
        return self.weights if self.weight_kind == "frequency" else 1.0 * (self.weights > 0)

    @property
    def precisions(self) -> FloatArray:
        if self.errors is not None:
            return self.errors**-2
        is_given = self.weight_kind == "precision"
        return np.where(self.weights > 0, self.weights, 1) if is_given else np.broadcast_to(1.0, len(self.y))


def check_rows(law: Law, data: Observations, response: str, names: Mapping[str, str]) -> None:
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


def read_sides(name: str, column: tables.Column, index: Labels, law: Law) -> FloatArray:
    if not law.takes_censoring:
        raise ValueError(f"censored= is for the families {families_that(lambda x: x.takes_censoring)}.")
    own = tables.as_labels(column).occurring()
    known: dict[Any, float] = {**_SIDES} if own.is_text else {0: 0.0, 1: 1.0}
    if odd := [label for label in own.labels if label not in known]:
        raise ValueError(f"{name!r} is {own.cell(odd[0], index)}, but must be a Boolean, or 'left', 'right' or 'none'.")
    return np.array([known[label] for label in own.labels])[own.codes]


def check_weight_kind(kind: Any, weights: FloatArray | None, index: Labels, has_groups: bool) -> str:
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


def complete_rows(columns: Rows, index: Labels, missing: str) -> tuple[np.ndarray, list[str]]:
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


def read_response(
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
    return _codes(name, value, index), levels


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
    return _codes(name, value, index), levels


def _codes(name: str, value: Labelled, index: Labels) -> FloatArray:
    return finite_numbers(name, pd.Series(np.where(value.codes < 0, np.nan, value.codes)), index)


def check_noise(law: Law, encoder: Encoder, data: Observations, priors: Any) -> None:
    """A continuous response needs some, or the likelihood grows without end as its spread goes to zero."""
    spreads = [own.name for own in law.own if own.name != "zero"]
    if law.is_discrete or not spreads or any(map(Choices(priors, lambda _, default: default).has, spreads)):
        return
    seen = data.counts * (1 if data.sides is None else data.sides == 0) * (data.y > 0 if law.is_positive else 1)
    totals = pd.Series(seen).groupby(data.y).sum() if law.most_ties < 1 else pd.Series([0])
    if totals.max() - 1 > law.most_ties * (data.counts.sum() - 1):
        raise ValueError(
            f"The response is {totals.idxmax():g} in {totals.max() / data.counts.sum():.0%} of the rows, so a "
            f"{law.name} fit would take the rest for outliers and its sigma would collapse to 0. Use a family for "
            "counts, a hurdle or 'ordinal', or pass censored=."
        )
    rows, X, offset = np.flatnonzero(seen), data.predictors[""].X, data.predictors[""].offset
    with np.errstate(all="ignore"):
        target = (LINKS[law.link].forward(data.y) - (0 if offset is None else offset))[rows]
    if X.shape[1] + 2 < len(rows) and X.shape[1] < _MOST_SOLVED and np.isfinite(target).all():
        few = slice(None, None, max(len(rows) // (4 * _MOST_SOLVED), 1))
        has_level = encoder.formula.intercept or any(term.is_intercept for term in data.predictors[""].groups)
        origin, rises = X[rows[0]] * has_level, target - target[0] * has_level
        columns = X[rows[few]] - origin
        sizes = np.maximum(np.abs(columns).max(axis=0), 1e-300)
        slopes = np.linalg.lstsq(columns / sizes, rises[few])[0] / sizes
        misfit = np.abs(rises - (X @ slopes)[rows] + origin @ slopes).max()
        if misfit <= 1e-7 * np.ptp(target) + 1e-14 * np.abs(target).max():
            raise ValueError(
                f"The columns fit the response to seven digits, so its spread about a {law.name} fit would collapse "
                "to 0. Check whether it is constant, or is computed from them."
            )
