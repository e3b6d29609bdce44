"""From a table's rows to a GLM's arrays, the same way for new rows as for those of the fit."""

import copy
import dataclasses
import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.materializers.types import FactorValues
from formulaic.parser.types import Factor, Term

from fastmc._common.checks import check_memory, suggest
from fastmc._common.types import FloatArray
from fastmc.models.design import MAX_COLUMNS
from fastmc.models.groups import Grouping
from fastmc.regression import tables
from fastmc.regression.expressions import Expression
from fastmc.regression.formula import Formula


@dataclass(frozen=True)
class Predictors:
    """Complete rows. A code at or beyond the number of a grouping's known levels is a new level."""

    X: FloatArray
    offset: FloatArray | None
    codes: list[np.ndarray]


class Encoder:
    """A formula's right-hand side, with all that it learns from the rows of the fit."""

    def __init__(self, formula: Formula, available: Collection[str]) -> None:
        self.formula = formula
        self.expressions = {text: Expression(text, available) for text in formula.inputs}
        self.kinds: dict[str, str] = {}  # of the columns; text and numbers that only label groups may change kind
        self.states: dict[str, dict[str, Any]] = {text: {} for text in formula.inputs}
        self.levels: dict[str, list[Any]] = {}  # of the categorical factors
        self.group_levels: list[list[Any]] = []
        self.names: list[str] = []  # of the columns of X
        self.term_columns: dict[str, list[str]] = {}
        self.obstacle: str | None = None  # why new rows cannot be encoded

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for part in self.expressions.values() for name in part.columns.values()))

    @property
    def unportable(self) -> list[str]:
        return [text for text, expression in self.expressions.items() if not expression.is_portable]

    def learn(self, rows: Any, index: Any) -> tuple[Predictors, list[Grouping]]:
        """Encode the rows of the fit, which are complete. `index` labels them in errors."""
        values = {text: part.evaluate(rows, self.states[text]) for text, part in self.expressions.items()}
        for text, part in self.expressions.items():
            kinds = {name: tables.kind_of(rows[name]) for name in part.columns.values()}
            is_label = part.is_column and text not in self.formula.factors + self.formula.offsets
            if not is_label or kinds[part.name] == tables.TIME:
                self.kinds |= kinds
        for text in self.formula.factors:
            if is_categorical(values[text]):
                self.levels[text] = labels_of(self.expressions[text].name, values[text], index)[1]
        groupings = [self._grouping(parts, values, index) for parts in self.formula.groupings]
        self.group_levels = [list(grouping.levels) for grouping in groupings]
        X, terms = self._matrix(values, index)
        self.names, self.term_columns = [name for _, names in terms for name in names], dict(terms)
        for text in self.unportable:
            if not self._is_rowwise(text, rows, values[text]):
                self.obstacle = (
                    f"{text!r} depends on the other rows of its table, so it would mean something else for new "
                    "ones. Use center() or scale(), or compute it as a column, and fit again."
                )
        return Predictors(X, self._offset(values, index), [grouping.codes for grouping in groupings]), groupings

    def read(self, table: Any) -> Any:
        """A new table's columns, in the forms that they had in the fit."""
        if self.obstacle:
            raise ValueError(f"This fit cannot predict new rows: {self.obstacle}")
        rows = tables.read_columns(table, self.columns)
        for name, kind in self.kinds.items():
            rows[name] = tables.as_kind(name, rows[name], kind)
        return rows

    def encode(self, rows: Any, index: Any) -> Predictors:
        """Encode complete new rows."""
        states = copy.deepcopy(self.states)
        values = {text: part.evaluate(rows, states[text]) for text, part in self.expressions.items()}
        X, terms = self._matrix(values, index)
        if [name for _, names in terms for name in names] != self.names:
            raise ValueError("The formula gives other columns for these rows than it gave in the fit.")
        codes = []
        for parts, known in zip(self.formula.groupings, self.group_levels, strict=True):
            grouping = self._grouping(parts, values, index)
            places = tables.positions(grouping.levels, known)
            unseen = [label for label, place in zip(grouping.levels, places, strict=True) if place < 0]
            tables.refuse_respelt(grouping.name, unseen, known)
            places[places < 0] = len(known) + np.arange(len(unseen))
            codes.append(places[grouping.codes])
        return Predictors(X, self._offset(values, index), codes)

    def _grouping(self, parts: list[str], values: Mapping[str, Any], index: Any) -> Grouping:
        names = [self.expressions[text].name for text in parts]
        labelled = [labels_of(name, values[text], index) for name, text in zip(names, parts, strict=True)]
        if len(parts) == 1:
            return Grouping(names[0], *labelled[0])
        codes = labelled[0][0]
        for more, labels in labelled[1:]:
            _, first, codes = np.unique(codes * len(labels) + more, return_index=True, return_inverse=True)
        cells = [[str(labels[code]).replace(":", r"\:") for code in own[first]] for own, labels in labelled]
        return Grouping(":".join(names), codes, [":".join(cell) for cell in zip(*cells, strict=True)])

    def _offset(self, values: Mapping[str, Any], index: Any) -> FloatArray | None:
        terms = [numbers_of(self.expressions[text].name, values[text], index) for text in self.formula.offsets]
        if any(term.shape[1] != 1 for term in terms):
            raise ValueError("An offset must give one number for each row.")
        return np.hstack(terms).sum(axis=1) if terms else None

    def _matrix(self, values: Mapping[str, Any], index: Any) -> tuple[FloatArray, list[tuple[str, list[str]]]]:
        """X, and each term's name with those of its columns.

        formulaic sees only finished factors, with fixed levels and no missing values. It sees them under numbered
        aliases, since it would take a column named "1" for the intercept.
        """
        aliases = {text: f"\0{number}\0" for number, text in enumerate(self.formula.factors)}
        names = {alias: self.expressions[text].name for text, alias in aliases.items()}
        factors, widths = {}, {}

        def restore(label: str) -> str:
            return re.sub("\0[0-9]+\0", lambda match: names.get(match[0], match[0]), label)

        for text, alias in aliases.items():
            name, value = names[alias], values[text]
            if text in self.levels:
                factors[alias] = _with_levels(name, value, self.levels[text], index)
                widths[text] = len(self.levels[text])
            else:
                numbers = numbers_of(name, value, index)
                is_plain = numbers.shape[1] == 1 and not isinstance(value, FactorValues)
                factors[alias], widths[text] = numbers[:, 0] if is_plain else value, numbers.shape[1]
        sizes = [math.prod(widths[text] for text in term) for term in self.formula.terms]
        remedy = "For many levels use a varying intercept, + (1 | group)."
        if max(sizes, default=0) > MAX_COLUMNS + 1:
            widest = ":".join(self.expressions[text].name for text in self.formula.terms[np.argmax(sizes)])
            raise ValueError(f"{widest!r} needs {max(sizes):,} columns, and a GLM takes {MAX_COLUMNS:,}. {remedy}")
        check_memory(16.0 * len(index) * sum(sizes), "The formula's columns", remedy)
        terms = [Term([Factor("1", eval_method="literal")])] * self.formula.intercept + [
            Term([Factor(aliases[text], eval_method="lookup") for text in term]) for term in self.formula.terms
        ]
        try:
            matrix = formulaic.Formula(terms, _ordering="none").get_model_matrix(
                pd.DataFrame(index=pd.RangeIndex(len(index))), context=factors, output="numpy", na_action="ignore"
            )
        except FormulaicError as error:
            raise ValueError(f"Cannot build the formula's columns: {restore(str(error))}") from error
        return np.asarray(matrix, np.float64)[:, self.formula.intercept :], [
            (restore(":".join(factor.expr for factor in term.factors)), list(map(restore, columns)))
            for term, _, columns in matrix.model_spec.structure[self.formula.intercept :]
        ]

    def _is_rowwise(self, text: str, rows: Any, value: Any) -> bool:
        """Whether parts of the table give what the whole gave; x - x.mean() does not."""
        for part in (slice(0, len(rows) // 2 + 1), slice(-1, None)):
            try:
                again = self.expressions[text].evaluate(
                    rows[part].reset_index(drop=True), copy.deepcopy(self.states[text])
                )
            except ValueError:
                return False
            whole, alone = _as_array(value)[part], _as_array(again)
            if is_categorical(value) or whole.dtype.kind not in "biuf":
                whole, alone = whole.astype(str), alone.astype(str)
            if whole.shape != alone.shape or not (np.array_equal(whole, alone) or _are_close(whole, alone)):
                return False
        return True

    def to_header(self) -> dict[str, Any]:
        learnt = {name: getattr(self, name) for name in ("kinds", "levels", "group_levels", "names", "obstacle")}
        states = {text: _to_json(state) for text, state in self.states.items() if text not in self.unportable}
        return {"formula": dataclasses.asdict(self.formula), "columns": self.columns, "states": states, **learnt}

    @classmethod
    def from_header(cls, header: Mapping[str, Any]) -> Self:
        """Nothing is evaluated here, and whether it may be is decided anew, not read from the file."""
        encoder = cls(Formula(**header["formula"]), header["columns"])
        for name in ("kinds", "levels", "group_levels", "names", "obstacle"):
            setattr(encoder, name, header[name])
        encoder.states |= {text: _from_json(state) for text, state in header["states"].items()}
        if encoder.unportable:
            encoder.obstacle = (
                f"{encoder.unportable[0]!r} uses more than columns and known transforms, and code from a file is "
                "never run. Compute it as a column, and fit again."
            )
        return encoder


def _unwrapped(value: Any) -> Any:
    return value.__wrapped__ if isinstance(value, FactorValues) else value


def _as_array(value: Any) -> np.ndarray:
    value = _unwrapped(value)
    return np.column_stack(list(value.values())) if isinstance(value, dict) else np.atleast_1d(np.asarray(value))


def _are_close(first: np.ndarray, second: np.ndarray) -> bool:
    return first.dtype.kind == second.dtype.kind == "f" and np.allclose(first, second, 0, 1e-12 * np.abs(first).max())


def is_categorical(value: Any) -> bool:
    if isinstance(value, FactorValues):
        return value.__formulaic_metadata__.kind is Factor.Kind.CATEGORICAL
    if isinstance(getattr(value, "dtype", None), pd.CategoricalDtype):
        return True
    return np.ndim(value) == 1 and tables.kind_of(tables.clean("A term", value)) in (tables.TEXT, tables.CODE)


def _check_rows(name: str, value: Any, index: Any) -> None:
    if np.shape(value)[:1] != (len(index),):
        raise ValueError(
            f"{name!r} must give a value for each of the {len(index):,} rows, but has shape {np.shape(value)}."
        )


def labels_of(name: str, value: Any, index: Any) -> tuple[np.ndarray, list[Any]]:
    _check_rows(name, _unwrapped(value), index)
    codes, labels = tables.factorize(tables.clean(name, _unwrapped(value)))
    if (codes < 0).any():
        raise ValueError(f"{name!r} has no level in {tables.describe_row(index, int(codes.argmin()))}.")
    return codes, labels


def numbers_of(name: str, value: Any, index: Any) -> FloatArray:
    """A finite array of shape (rows, columns)."""
    array = _as_array(value)
    _check_rows(name, array, index)
    if array.dtype.kind not in "biuf":
        column = tables.clean(name, array.ravel())
        if (kind := tables.kind_of(column)) != tables.NUMBER:
            labels = tables.factorize(column)[1]
            odd = [label for label in labels if np.isnan(pd.to_numeric(label, errors="coerce"))] or labels
            raise ValueError(f"{name!r} must be numbers, but holds {kind}, such as {odd[0]!r}. Convert it first.")
        array = column.to_numpy(np.float64, na_value=np.nan)
    array = array.astype(np.float64, copy=False).reshape(len(index), -1)
    if not np.isfinite(array).all():
        row, j = np.argwhere(~np.isfinite(array))[0].tolist()
        raise ValueError(f"{name!r} is {array[row, j]} in {tables.describe_row(index, row)}, but must be finite.")
    return array


def _with_levels(name: str, value: Any, levels: list[Any], index: Any) -> Any:
    codes, labels = labels_of(name, value, index)
    places = tables.positions(labels, levels)[codes]
    if (places < 0).any():
        row = int(places.argmin())
        raise ValueError(
            f"{name!r} is {labels[codes[row]]!r} in {tables.describe_row(index, row)}, a level that the fit never "
            f"saw.{suggest(labels[codes[row]], map(str, levels))} Only a varying intercept predicts new levels."
        )
    column = pd.Series(pd.Categorical.from_codes(places, levels))
    return FactorValues(column, metadata=value.__formulaic_metadata__) if isinstance(value, FactorValues) else column


def _to_json(state: Any) -> Any:
    """A transform's state holds arrays, and dicts with integer keys."""
    if isinstance(state, dict):
        return {"items": [[key, _to_json(value)] for key, value in state.items()]}
    if isinstance(state, np.ndarray):
        return {"array": state.tolist()}
    if isinstance(state, list | tuple):
        return [_to_json(value) for value in state]
    return state.item() if isinstance(state, np.generic) else state


def _from_json(saved: Any) -> Any:
    if isinstance(saved, dict):
        return np.array(saved["array"], float) if "array" in saved else {k: _from_json(v) for k, v in saved["items"]}
    return [_from_json(value) for value in saved] if isinstance(saved, list) else saved
