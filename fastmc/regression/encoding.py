"""From a table's rows to a GLM's arrays, the same way for new rows as for those of the fit."""

import copy
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from fastmc._common.arrays import check_each
from fastmc._common.checks import check_memory, suggest
from fastmc._common.labels import Labels, describe_row
from fastmc._common.types import FloatArray
from fastmc._common.warn import warn_caller
from fastmc.linear.defaults import rounded
from fastmc.linear.terms import MOST_DENSE_LEVELS, Grouping, Term
from fastmc.regression import formula as parsed
from fastmc.regression import smooths, tables
from fastmc.regression.evaluation import as_array, evaluate
from fastmc.regression.expressions import Expression
from fastmc.regression.formula import Formula
from fastmc.regression.levels import Labelled, positions
from fastmc.regression.matrix import build_matrix

Rows = Mapping[str, tables.Column]

# A slope's intercepts are normally where its column is zero. If the column's mean is more sds than this from zero, they
# are at the mean instead: independent intercepts so far away would force the slopes to agree, and correlated ones would
# have a correlation too near 1 to hold in a float.
_FAR_IF_INDEPENDENT, _FAR_IF_CORRELATED = 3.0, 1000.0


@dataclass(frozen=True)
class Predictors:
    """Complete rows. A code at or beyond the number of a grouping's known levels is a new level."""

    X: FloatArray
    offset: FloatArray | None
    groups: tuple[Grouping, ...]

    def take(self, rows: np.ndarray) -> "Predictors":
        """`rows` is a mask."""
        if rows.all():
            return self
        offset = None if self.offset is None else self.offset[rows]
        return Predictors(self.X[rows], offset, tuple(term.take(rows) for term in self.groups))


def finite_numbers(name: str, value: Any, index: Labels) -> FloatArray:
    """One number for each row."""
    numbers = _numbers(name, value, index)
    check_each(repr(name), numbers, np.isfinite(numbers), "it must be finite", index)
    return numbers


def _numbers(name: str, value: Any, index: Labels) -> FloatArray:
    if isinstance(value, Labelled | pd.Series):
        return tables.as_numbers(name, value, index)
    if (array := as_array(value)).size != len(index):
        raise ValueError(f"{name!r} must give one number for each row, not {array.size // len(index)}.")
    return array.astype(float).ravel()


def _undefined(value: Any) -> np.ndarray:
    """The rows that have no label, or a number that is not finite."""
    if isinstance(value, Labelled) or (array := as_array(value)).dtype.kind != "f":
        return tables.is_missing(value) if isinstance(value, Labelled | pd.Series) else np.zeros(len(array), bool)
    return np.any(~np.isfinite(array.reshape(len(array), -1)), axis=1)


class Encoder:
    """A formula's right-hand side, with all that it learns from the rows of the fit. Expressions go by their texts."""

    def __init__(self, formula: Formula) -> None:
        self.formula, self.expressions = formula, formula.inputs
        self.kinds: dict[str, str] = {}  # of the columns; text and numbers that only label groups may change kind
        self.states: dict[str, dict[str, Any]] = {text: {} for text in self.expressions}
        self.levels: dict[str, list[Any]] = {}  # of the categorical factors
        self.declared: list[str] = []  # the expressions whose labels are taken as they are
        self.group_levels: list[list[Any]] = []
        self.curves: list[dict[str, Any]] = []  # what each smooth learnt
        self.large: list[str] = []  # the factors with too many levels for a column each
        self.cells: dict[str, list[Any]] = {}  # for each term with one of those, the combinations of levels that occur
        self.origins: dict[str, float] = {}  # by the names of effects: what is taken from their slope's column
        self.names: list[str] = []  # of the columns of X
        self.terms: list[Term] = []
        self.obstacle: str | None = None  # why new rows cannot be encoded
        self._fitted: dict[str, tuple[Rows, np.ndarray]] = {}  # the inputs and values of users' own code

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for part in self.expressions.values() for name in part.columns.values()))

    @property
    def unportable(self) -> list[str]:
        return [text for text, expression in self.expressions.items() if not expression.is_portable]

    @property
    def notes(self) -> list[str]:
        return [
            f"The slopes {label!r} pivot where their column is {origin:.15g}, since zero is far from the data."
            for label, origin in self.origins.items()
            if origin
        ]

    def without_groups(self) -> "Encoder":
        """For the population, whose varying effects are zero. Smooths and large factors stay."""
        own = copy.copy(self)
        own.formula = replace(self.formula, terms=[term for term in self.formula.terms if not term.group])
        own.expressions, own.group_levels = own.formula.inputs, []
        own.kinds = {name: kind for name, kind in self.kinds.items() if name in own.columns}
        return own

    def learn(self, rows: Rows, index: Labels) -> Predictors:
        """Encode the rows of the fit, which are complete. `index` labels them in errors."""
        values = {
            text: evaluate(e, rows, index, self.states[text], is_fit=True) for text, e in self.expressions.items()
        }
        varying = {f.text for block in self.formula.groupings for term in block.varying for f in term.factors}
        factors = varying | {factor.text for term in self.formula.fixed for factor in term.factors}
        offsets = {offset.text for offset in self.formula.offsets}
        for text, part in self.expressions.items():
            value, inputs = values[text], {name: rows[name] for name in part.columns.values()}
            if (absent := _undefined(value)).any():
                shown = "no level" if isinstance(value, Labelled) else as_array(value)[absent.argmax()]
                raise ValueError(
                    f"{part.name!r} is {shown} {describe_row(index, int(absent.argmax()))}, but needs a finite value."
                )
            if not part.is_column or text in factors | offsets or tables.kind_of(value) == tables.TIME:
                self.kinds |= {name: tables.kind_of(column) for name, column in inputs.items()}
            if not part.is_portable:
                self._fitted[text] = inputs, as_array(value)
            if not isinstance(value, Labelled) or value.is_declared:
                self.declared.append(text)
            elif text not in offsets:
                value.refuse_lookalikes(part.name, index)
            if isinstance(value, Labelled) and text in factors:
                if any(value is column for column in inputs.values()):
                    value.refuse_quantities(part.name, index)
                self.levels[text] = value.occurring().labels
        kept_dense = varying | {factor.text for term in self.formula.smooths for factor in term.factors}
        for text, levels in self.levels.items():
            has_contrasts = any((values[text].coding or [None])[:1])
            if len(levels) > MOST_DENSE_LEVELS and self.formula.intercept and not (has_contrasts or text in kept_dense):
                self.large.append(text)
        groupings = [self._grouping(term.group, values) for term in self.formula.groupings]
        self.group_levels = [list(grouping.levels) for grouping in groupings]
        for term in self.formula.smooths:
            x = term.factors[0]
            if x.text in self.levels or not {factor.text for factor in term.factors[1:]} <= self.levels.keys():
                raise ValueError(f"In s(x, by=f), x must be numbers and f levels, which is not so of {term.name!r}.")
            self.curves.append(
                smooths.learn_smooth(f"s({x.name})", _numbers(x.name, values[x.text], index), term.n_knots)
            )
        X, self.terms = self._dense(values, index)
        self.names = [name for term in self.terms for name in term.columns]
        return Predictors(X, self._offset(values, index), self._groups(groupings, values, index))

    def encode(self, table: tables.Table) -> tuple[np.ndarray, Predictors | None]:
        """Which new rows can be predicted, and their predictors if any can."""
        if self.obstacle:
            raise ValueError(f"This fit cannot predict new rows: {self.obstacle}")
        rows, complete = {name: table[name] for name in self.columns}, np.ones(len(table), bool)
        rows |= {name: tables.as_kind(name, rows[name], kind, table.index) for name, kind in self.kinds.items()}
        for column in rows.values():
            complete &= ~tables.is_missing(column)
        if not complete.any():
            return complete, None
        rows, index = {name: tables.take(column, complete) for name, column in rows.items()}, table.index[complete]
        values = {text: self._new_value(part, rows, index) for text, part in self.expressions.items()}
        X, terms = self._dense(values, index)
        if [name for term in terms for name in term.columns] != self.names:
            raise ValueError("The formula gives other columns for these rows than it gave in the fit.")
        known = zip(self.formula.groupings, self.group_levels, strict=True)
        groupings = [self._new_grouping(term.group, levels, values, index) for term, levels in known]
        predictors = Predictors(X, self._offset(values, index), self._groups(groupings, values, index))
        defined = np.ones(len(index), bool)
        for text, value in values.items():
            if (absent := _undefined(value)).any():
                defined &= ~absent
                name, first = self.expressions[text].name, describe_row(index, int(absent.argmax()))
                warn_caller(f"{name!r} has no finite value {first}, so rows like it are predicted as NaN.")
        complete[complete] = defined
        return complete, predictors.take(defined) if defined.any() else None

    def _new_value(self, part: Expression, rows: Rows, index: Labels) -> Any:
        value = evaluate(part, rows, index, copy.deepcopy(self.states[part.text]), is_fit=False)
        if not part.is_portable:
            self._check_treats_rows_alone(part, rows, as_array(value))
        return replace(value, is_declared=part.text in self.declared) if isinstance(value, Labelled) else value

    def _check_treats_rows_alone(self, part: Expression, rows: Rows, alone: np.ndarray) -> None:
        """Nothing is known of a user's own code. So beside each other, both tables must give what each gives alone."""
        old_rows, old = self._fitted[part.text]
        both = {name: tables.join(column, rows[name]) for name, column in old_rows.items()}
        index, state = pd.RangeIndex(len(old) + len(alone)), copy.deepcopy(self.states[part.text])
        together, apart = as_array(evaluate(part, both, index, state, is_fit=False)), np.concatenate([old, alone])
        if together.dtype.kind == apart.dtype.kind == "f":
            agree = np.allclose(together, apart, 1e-12, 1e-12 * np.abs(old).max(), equal_nan=True)
        else:
            agree = np.array_equal(together.astype(str), apart.astype(str))
        if not agree:
            raise ValueError(
                f"This fit cannot predict these rows: {part.text!r} depends on the other rows of its table, so it "
                "would mean something else for new ones. Compute it as a column, and fit again."
            )

    def _grouping(self, parts: Sequence[Expression], values: Mapping[str, Any]) -> Grouping:
        name, labelled = ":".join(p.name for p in parts), [tables.as_labels(values[p.text]).occurring() for p in parts]
        codes = labelled[0].codes
        if len(parts) == 1:
            return Grouping(name, codes, labelled[0].labels)
        for more in labelled[1:]:
            _, first, codes = np.unique(codes * len(more.labels) + more.codes, return_index=True, return_inverse=True)
        cells = [[str(own.labels[code]).replace(":", r"\:") for code in own.codes[first]] for own in labelled]
        return Grouping(name, codes, [":".join(cell) for cell in zip(*cells, strict=True)])

    def _new_grouping(
        self, parts: Sequence[Expression], known: list[Any], values: Mapping[str, Any], index: Labels
    ) -> Grouping:
        cells = [[level] if len(parts) == 1 else re.split(r"(?<!\\):", level) for level in known]
        for part, labels in zip(parts, zip(*cells, strict=False), strict=False):
            own = replace(tables.as_labels(values[part.text]), is_declared=part.text in self.declared)
            own.refuse_respelt(part.name, [x.replace(r"\:", ":") if len(parts) > 1 else x for x in labels], index)
            own.refuse_lookalikes(part.name, index)
        grouping = self._grouping(parts, values)
        places = positions(grouping.levels, known)
        places[places < 0] = len(known) + np.arange(np.count_nonzero(places < 0))
        return Grouping(grouping.name, np.append(places, 0)[grouping.codes], known)

    def _groups(self, groupings: Sequence[Grouping], values: Mapping[str, Any], index: Labels) -> tuple[Grouping, ...]:
        """The varying effects, the smooths and the large factors."""
        groups: list[Grouping] = []
        pairs = list(zip(self.formula.groupings, groupings, strict=True))
        with_intercepts = {grouping.name for term, grouping in pairs if not term.varying[0].factors}
        for term, grouping in pairs:
            slopes, block = [part for part in term.varying if part.factors], [grouping] * (not term.varying[0].factors)
            far = _FAR_IF_CORRELATED if term.is_correlated and block else _FAR_IF_INDEPENDENT
            for name, x in self._slopes(slopes, bool(block), values, index):
                slope = replace(grouping, column=name, values=x)
                block.append(self._about_origin(slope, far) if grouping.name in with_intercepts else slope)
            groups += [replace(own, joins=term.is_correlated and k > 0) for k, own in enumerate(block)]
        for label, count in Counter(term.label for term in groups).items():
            if count > 1:
                raise ValueError(f"The formula has {label!r} twice. For a slope alone, write (0 + x | group).")
        for term, state in zip(self.formula.smooths, self.curves, strict=True):
            groups += self._smooths(term, state, values, index)
        for term in self._large_terms:
            groups += self._by_cell(term, values, index)
        return tuple(groups)

    def _slopes(
        self, terms: Sequence[parsed.Term], intercept: bool, values: Mapping[str, Any], index: Labels
    ) -> list[tuple[str, FloatArray]]:
        X, parts = self._matrix(terms, intercept, values, index)
        return list(zip([name for part in parts for name in part.columns], X.T.copy(), strict=True))

    def _about_origin(self, slope: Grouping, far: float) -> Grouping:
        if slope.label not in self.origins:  # so these are the rows of the fit
            mean, sd = slope.values.mean(), slope.values.std()
            is_far = slope.values.all() and 0 < far * sd < abs(mean)
            self.origins[slope.label] = rounded(mean, 100 * sd) if is_far else 0.0
        return replace(slope, values=slope.values - self.origins[slope.label])

    def _spans(self, outer: parsed.Term, inner: parsed.Term) -> bool:
        """Whether an effect for each cell of the outer term can stand for the inner: as f:x for x, but not for f."""
        first, second = ({factor.text for factor in term.factors} for term in (outer, inner))
        return second < first and first - second <= self.levels.keys()

    def _is_large(self, term: parsed.Term) -> bool:
        return any(factor.text in self.large for factor in term.factors)

    @property
    def _large_terms(self) -> list[parsed.Term]:
        large = list(filter(self._is_large, self.formula.fixed))
        return [term for term in large if not any(self._spans(other, term) for other in large)]

    def _dense(self, values: Mapping[str, Any], index: Labels) -> tuple[FloatArray, list[Term]]:
        """X and its terms, without those that a large term stands for."""
        terms, large = [term for term in self.formula.fixed if not self._is_large(term)], self._large_terms
        X, found = self._matrix(terms, self.formula.intercept, values, index)
        kept = [not any(self._spans(outer, term) for outer in large) for term in terms]
        X = X if all(kept) else X[:, np.repeat(kept, [len(term.columns) for term in found])]
        return X, list(compress(found, kept))

    def _by_cell(self, term: parsed.Term, values: Mapping[str, Any], index: Labels) -> list[Grouping]:
        """A term with a large factor: an intercept, or slopes, for each combination of its factors' levels."""
        labels = [factor for factor in term.factors if factor.text in self.levels]
        found = self._grouping(labels, {factor.text: self._factor(factor.text, values, index) for factor in labels})
        known = self.cells.setdefault(term.name, list(found.levels)) if labels[1:] else self.levels[labels[0].text]
        codes = _with_levels(found.name, Labelled(found.codes, list(found.levels), True), known, index).codes
        cells = Grouping(found.name, codes, known, fixed_sd=1.0)
        if not (numbers := tuple(factor for factor in term.factors if factor not in labels)):
            return [cells]
        slopes = [
            replace(cells, name=f"{found.name}:{name}", column=name, values=x)
            for name, x in self._slopes([parsed.Term(numbers)], True, values, index)
        ]
        has_intercepts = parsed.Term(tuple(labels)).key in [other.key for other in self.formula.fixed]
        return [self._about_origin(slope, _FAR_IF_INDEPENDENT) if has_intercepts else slope for slope in slopes]

    def _smooths(self, term: parsed.Term, state: Any, values: Mapping[str, Any], index: Labels) -> list[Grouping]:
        x, *by = term.factors
        name, numbers, levels = f"s({x.name})", _numbers(x.name, values[x.text], index), range(len(state["knots"]) - 2)
        low, high = state["knots"][[0, -1]]
        if n_beyond := np.count_nonzero((numbers < low) | (numbers > high)):
            warn_caller(
                f"{n_beyond:,} rows lie beyond the range that {name} was fitted on, {low:g} to {high:g}. Their "
                "predictions continue it as a straight line, which is reliable only near that range."
            )
        factor = self._factor(by[0].text, values, index) if by else None
        if (count := len(factor.labels) if factor else 1) > smooths.MAX_CURVES:
            raise ValueError(
                f"by= gives {name} a curve for each level: {count:,} here, and at most {smooths.MAX_CURVES}."
            )
        check_memory(48.0 * len(index) * len(levels) * count, f"The columns of {name}", "Use a smaller k.")
        basis = smooths.smooth_basis(np.nan_to_num(numbers, posinf=0, neginf=0), state)
        if factor is None:
            return [Grouping(name, None, list(levels), values=basis)]
        return [
            Grouping(f"{name}:{by[0].name}[{label}]", None, list(levels), values=basis * (factor.codes == k)[:, None])
            for k, label in enumerate(factor.labels)
        ]

    def _offset(self, values: Mapping[str, Any], index: Labels) -> FloatArray | None:
        terms = [_numbers(offset.name, values[offset.text], index) for offset in self.formula.offsets]
        return np.sum(terms, axis=0) if terms else None

    def _factor(self, text: str, values: Mapping[str, Any], index: Labels) -> Any:
        name, value = self.expressions[text].name, values[text]
        if text in self.levels:
            return _with_levels(name, tables.as_labels(value), self.levels[text], index)
        return _numbers(name, value, index) if isinstance(value, Labelled | pd.Series) else value

    def _matrix(
        self, terms: Sequence[parsed.Term], intercept: bool, values: Mapping[str, Any], index: Labels
    ) -> tuple[FloatArray, list[Term]]:
        texts = dict.fromkeys(factor.text for term in terms for factor in term.factors)
        return build_matrix(terms, intercept, {text: self._factor(text, values, index) for text in texts}, len(index))


def _with_levels(name: str, value: Labelled, levels: list[Any], index: Labels) -> Labelled:
    own = value.occurring()
    if ((places := positions(own.labels, levels)) < 0).any():
        label = own.labels[places.argmin()]
        raise ValueError(
            f"{name!r} is {own.cell(label, index)}, a level that the fit never saw."
            f"{suggest(label, map(str, levels))} Only a varying intercept predicts new levels."
        )
    return replace(own, codes=np.append(places, 0)[own.codes], labels=levels)
