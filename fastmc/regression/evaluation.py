"""An expression's value on some rows. Inside it, columns and conditions mean what they do outside."""

import ast
import functools
import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fastmc._common.arrays import ROUNDING
from fastmc._common.checks import suggest
from fastmc._common.labels import Labels
from fastmc.regression import tables
from fastmc.regression.expressions import Expression, called_name
from fastmc.regression.levels import Labelled, plain_label, positions
from fastmc.regression.transforms import ELEMENTWISE, LEARNING, categorical, namespace

_OPERATORS: dict[type, Callable[..., Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv},
    **{ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow},
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_LOGIC: dict[type, Callable[..., Any]] = {
    **{ast.BitAnd: operator.and_, ast.And: operator.and_, ast.BitOr: operator.or_, ast.Or: operator.or_},
    **{ast.Invert: operator.invert, ast.Not: operator.invert},
}
_ORDERS: dict[type, Callable[..., Any]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_MIRRORED: dict[type, type] = {ast.Lt: ast.Gt, ast.Gt: ast.Lt, ast.LtE: ast.GtE, ast.GtE: ast.LtE}
_EQUALITIES = (ast.Eq, ast.NotEq, ast.In, ast.NotIn)


def evaluate(
    expression: Expression, rows: Mapping[str, Any], index: Labels, state: dict[str, Any], *, is_fit: bool
) -> Any:
    """A clean column, or a basis of several. The rows of the fit fill `state`, and new rows obey it."""
    if expression.is_column:
        return rows[expression.name]
    try:
        with np.errstate(all="ignore"):  # the caller names any row that is not finite
            value = _Evaluator(expression, rows, index, state, is_fit).visit(expression.tree)
    except Exception as error:
        raise ValueError(f"Cannot compute {expression.text!r}: {error}") from error
    if isinstance(value, Labelled):
        return value
    if (shape := as_array(value).shape)[:1] != (len(index),):
        raise ValueError(
            f"{expression.name!r} must give a value for each of the {len(index):,} rows, not shape {shape}."
        )
    return value if len(shape) > 1 else tables.clean(expression.name, value)


def is_basis(value: Any) -> bool:
    """Whether it is columns that formulaic has wrapped with their names."""
    return hasattr(value, "__formulaic_metadata__")


def as_array(value: Any) -> np.ndarray:
    value = value.__wrapped__ if is_basis(value) else _native(value)
    return np.column_stack(list(value.values())) if isinstance(value, dict) else np.asarray(value)


def _is_condition(value: Any) -> bool:
    return isinstance(value, pd.Series) and value.dtype.kind == "b"


def _native(value: Any) -> Any:
    """As users' own code gets it."""
    if isinstance(value, Labelled):
        return value.to_series() if value.is_declared else value.to_series().astype(object)
    return value.astype(float if value.hasnans else bool) if _is_condition(value) else value


class _Evaluator:
    """Conditions are held as pandas' nullable Booleans, so that one on an undefined number is undefined too."""

    def __init__(
        self, expression: Expression, rows: Mapping[str, Any], index: Labels, state: dict[str, Any], is_fit: bool
    ) -> None:
        self.expression, self.index, self.state, self.is_fit = expression, index, state, is_fit
        # Copies, since a user's function may change what it is given.
        self.columns = {alias: _copy(rows[name]) for alias, name in expression.columns.items()}
        self.n_comparisons = 0

    def visit(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(alias) if alias in self.columns:
                return self.columns[alias]
            case ast.Constant(value):
                return value
            case ast.BinOp(left, kind, right) if type(kind) in _OPERATORS | _LOGIC:
                return self._operate(type(kind), left, right)
            case ast.UnaryOp(kind, operand):
                return self._operate(type(kind), operand)
            case ast.BoolOp(kind, operands):
                return functools.reduce(_LOGIC[type(kind)], map(self._condition, map(self.visit, operands)))
            case ast.Compare(left, kinds, others):
                pairs = zip(kinds, [left, *others], others, strict=False)
                return functools.reduce(operator.and_, (self._compare(type(kind), *pair) for kind, *pair in pairs))
            case ast.Call(ast.Attribute(subject, "isin"), [options], []) if ast.unparse(subject) != "np":
                return self._compare(ast.In, subject, options)
            case ast.Call(_, arguments, keywords) if not _has_stars(arguments, keywords):
                return self._call(node)
            case ast.Attribute(subject, attribute):
                return getattr(_native(self.visit(subject)), attribute)
        names = namespace() | self.expression.borrowed | {alias: _native(c) for alias, c in self.columns.items()}
        return eval(compile(ast.fix_missing_locations(ast.Expression(node)), "<formula>", "eval"), names)

    def _name_of(self, node: ast.expr) -> str:
        return self.expression.columns.get(ast.unparse(node), "a part of it")

    def _numbers(self, value: Any, node: ast.expr) -> Any:
        """As floats, whose size is bounded. Times stay as they are."""
        if isinstance(value, Labelled):
            return pd.Series(value.to_numbers(self._name_of(node), self.index))
        if isinstance(value, str | bytes | list | tuple):
            raise ValueError(f"{value!r} is not a number")
        array = as_array(value)
        if array.dtype.kind not in "biuf" and not isinstance(value, int):
            is_long = isinstance(value, pd.Series) and pd.api.types.infer_dtype(value) == "integer"
            return value.astype(float) if is_long else value
        array = array.astype(float)
        if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
            return array[()]
        return pd.Series(array.ravel())

    def _condition(self, value: Any) -> Any:
        if _is_condition(value):
            return value.astype("boolean")
        numbers = pd.Series(np.broadcast_to(as_array(value), len(self.index)))
        if not numbers.dropna().isin([0, 1]).all():
            raise ValueError("~, & and | apply to comparisons, and to columns of booleans")
        return numbers.astype("boolean")

    def _operate(self, kind: type, *nodes: ast.expr) -> Any:
        values = [self.visit(node) for node in nodes]
        if kind is ast.Add and self.state.get("sums_are_unions") and all(map(_is_condition, values)):
            kind = ast.BitOr
        if kind in _LOGIC:
            return _LOGIC[kind](*map(self._condition, values))
        operands = list(map(self._numbers, values, nodes))
        result = _OPERATORS[kind](*operands)
        if all(isinstance(value, int) for value in values) and abs(result) < 2**53 and result % 1 == 0:
            return int(result)  # it may be a degree or an index
        if kind in (ast.Add, ast.Sub) and np.asarray(operands[0]).dtype.kind == "f":
            return result * ~(np.abs(result) < ROUNDING * np.abs(operands[0])) + 0.0  # if all that is left is rounding
        return result

    def _compare(self, kind: type, left: ast.expr, right: ast.expr) -> Any:
        first, second = self._column(self.visit(left)), self._column(self.visit(right))
        if kind not in _ORDERS and kind not in _EQUALITIES:
            raise ValueError("compare with == or !=")
        if not isinstance(first, Labelled | pd.Series) or (
            isinstance(second, Labelled) and not isinstance(first, Labelled)
        ):
            if kind in (ast.In, ast.NotIn):
                raise ValueError("write column in [values]")
            first, second, left, right, kind = second, first, right, left, _MIRRORED.get(kind, kind)
        if isinstance(first, Labelled) and (kind in _EQUALITIES or first.is_ordered or self._kept("order") is not None):
            holds, missing = self._compare_labels(kind, first, second, self._name_of(left)), first.codes < 0
        else:
            first = self._numbers(first, left) if isinstance(first, Labelled) else first
            holds, missing = self._compare_values(kind, first, second, left, right)
        self.n_comparisons += 1
        if np.ndim(holds) != 1:
            return holds
        return pd.Series(pd.arrays.BooleanArray(np.asarray(holds, bool) ^ (kind in (ast.NotEq, ast.NotIn)), missing))

    def _kept(self, what: str, value: Any = None) -> Any:
        """What the present comparison learnt in the fit."""
        key = f"_{what}_{self.n_comparisons}_"
        if self.is_fit and value is not None:
            self.state[key] = value
        return self.state.get(key)

    def _column(self, value: Any) -> Any:
        is_rows = isinstance(value, pd.Series | np.ndarray) and np.shape(value) == (len(self.index),)
        return tables.clean("A compared value", value) if is_rows else value

    def _compare_values(self, kind: type, first: Any, second: Any, left: ast.expr, right: ast.expr) -> tuple[Any, Any]:
        options = list(second) if kind in (ast.In, ast.NotIn) else [second]
        if as_array(first).dtype.kind in "biuf" and (texts := [x for x in options if isinstance(x, str)]):
            raise ValueError(f"{self._name_of(left)!r} holds numbers or Booleans, so it is never {texts[0]!r}")
        missing = np.asarray(pd.isna(first))
        if kind in (ast.In, ast.NotIn):
            return functools.reduce(operator.or_, (first == option for option in options), first != first), missing
        second = self._numbers(second, right) if isinstance(second, Labelled | list | tuple) else second
        return _ORDERS.get(kind, operator.eq)(first, second), missing | np.asarray(pd.isna(second))

    def _compare_labels(self, kind: type, column: Labelled, other: Any, name: str) -> np.ndarray:
        """Whether each row is equal to the other, among them, or in that order to it."""
        column = replace(column, is_declared=not self._kept("undeclared", not column.is_declared))
        column.refuse_lookalikes(name, self.index)
        if isinstance(other, Labelled | pd.Series):
            other = tables.as_labels(other)
            wanted, codes = other.labels, other.codes
        else:
            wanted = list(map(plain_label, other if kind in (ast.In, ast.NotIn) else [other]))
            codes = np.zeros(len(column), int)
            known = column.labels if kind in _ORDERS else column.occurring().labels
            if self.is_fit and (absent := positions(wanted, known) < 0).any():
                label = wanted[absent.argmax()]
                alike = [x for x in known if str(x).casefold() == str(label).casefold()] or map(str, known)
                raise ValueError(f"{name!r} is never {label!r}.{suggest(str(label).lower(), alike)}")
        if not self.is_fit or isinstance(other, Labelled):
            column.refuse_respelt(name, wanted, self.index)
        if kind in _ORDERS:
            order = self._kept("order", column.labels)
            ranks = [positions(labels, order)[own] for labels, own in ((column.labels, column.codes), (wanted, codes))]
            if (np.minimum(*ranks) < 0).any():
                raise ValueError(f"{name!r} is compared by its order, {order}, which lacks one of these labels")
            return np.asarray(_ORDERS[kind](*ranks))
        places = np.append(positions(column.labels, wanted), -1)[column.codes]
        return np.asarray(places == codes if isinstance(other, Labelled) else places >= 0)

    def _call(self, node: ast.Call) -> Any:
        name, key = ast.unparse(node.func), self.expression.keys.get(node, "")
        if key.startswith("_summary") and key in self.state:
            return self.state[key]
        values = [self.visit(argument) for argument in node.args]
        options = {str(keyword.arg): _native(self.visit(keyword.value)) for keyword in node.keywords}
        if name == "I" and len(values) == 1:
            return values[0]
        if name == "C":
            return categorical(self._column(values[0]), *map(_native, values[1:]), **options)
        if name == "np.where":
            condition = self._condition(values[0])
            chosen = np.where(
                condition.fillna(False), *(self._branch(*pair) for pair in zip(values[1:], node.args[1:], strict=True))
            )
            return pd.Series(chosen).mask(condition.isna())
        if name in ELEMENTWISE:
            if len(values) + len(options) > (most := getattr(ELEMENTWISE[name], "nin", 3)):  # NumPy would write to it
                raise ValueError(f"{name} takes {most} argument{'s' * (most > 1)}")
            numbers = (
                value if value is None else self._numbers(value, arg)
                for value, arg in zip(values, node.args, strict=True)
            )
            return ELEMENTWISE[name](*numbers, **options)
        if name in LEARNING:
            x = tables.as_numbers(
                self._name_of(node.args[0]), self._column(self._numbers(values[0], node.args[0])), self.index
            )
            return LEARNING[name](x, *values[1:], _state=self.state.setdefault(key, {}), **options)
        value = self.visit(node.func)(*map(_native, values), **options)
        if key and self.is_fit and np.ndim(value) == 0:
            self.state[key] = value = self._without_rounding(node, value, values)
        return value

    def _branch(self, value: Any, node: ast.expr) -> Any:
        return _native(value) if isinstance(value, str | Labelled) else self._numbers(value, node)

    def _without_rounding(self, node: ast.Call, summary: Any, arguments: list[Any]) -> Any:
        """A spread of zero if it is only rounding error."""
        if called_name(node) not in ("std", "var"):
            return summary
        subject = arguments[0] if arguments else self.visit(node.func.value)  # type: ignore[attr-defined]
        return 0.0 * summary if tables.is_flat(as_array(subject)) else summary


def _copy(column: Any) -> Any:
    return column if isinstance(column, Labelled) else column.copy()


def _has_stars(arguments: list[ast.expr], keywords: list[ast.keyword]) -> bool:
    return any(isinstance(argument, ast.Starred) for argument in arguments) or any(not k.arg for k in keywords)
