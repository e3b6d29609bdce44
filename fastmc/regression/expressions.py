"""The Python expressions inside a formula: which columns they read, and whether they are safe to run from a file."""

import ast
import builtins
import functools
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.transforms import C as mark_categorical

from fastmc._common.checks import suggest
from fastmc.regression.tables import clean, factorize, no_such_column, plain_label, positions

QUOTED = re.compile(r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")
_ELEMENTWISE = "abs sqrt square exp exp2 expm1 log log2 log10 log1p sin cos tan tanh sign floor ceil".split()  # noqa: SIM905


def _categorical(data: Any, contrasts: Any = None, *, levels: Any = None, spans_intercept: bool = True) -> Any:
    # formulaic's own C would code a value outside `levels` as the baseline.
    if levels is not None:
        codes, labels = factorize(clean("C()", data))
        levels = [plain_label(level) for level in levels]
        if ((places := positions(labels, levels)) < 0).any():
            raise ValueError(f"{labels[places.argmin()]!r} is not among its levels")
        data = pd.Series(pd.Categorical.from_codes(np.append(places, -1)[codes], levels))
    return mark_categorical(data, contrasts, spans_intercept=spans_intercept)


def _truth(column: Any) -> Any:
    """Boolean columns are held as 0.0 and 1.0, which ~, & and | do not take."""
    if not column.isin([0, 1]).all():
        raise ValueError("~, & and | apply to comparisons, and to columns of booleans")
    return column == 1


FUNCTIONS = (
    TRANSFORMS
    | {name: getattr(np, name) for name in _ELEMENTWISE}
    | {"C": _categorical, "exp10": lambda x: 10.0**x}  # formulaic's exp10 is x**10
)

# Each of these treats a row alone, or keeps what it learnt from the training rows. None touches a file or runs code.
_KNOWN = {
    *_ELEMENTWISE,
    *(f"np.{name}" for name in [*_ELEMENTWISE, "minimum", "maximum", "clip", "where", "power", "pi", "e", "inf"]),
    *("C", "I", "exp10", "center", "scale", "standardize", "poly", "bs", "cr", "cs", "cc"),
    *("Treatment", "Sum", "Helmert", "Diff", "Poly"),
    *(f"contr.{name}" for name in ["treatment", "SAS", "sum", "helmert", "diff", "poly"]),
}
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.BitAnd, ast.BitOr)


class _Aliases:
    """An identifier for each column that an expression reads."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}

    def alias(self, name: str) -> str:
        known = {original: alias for alias, original in self.names.items()}
        alias = known.get(name, f"_column_{len(self.names)}_")
        self.names[alias] = name
        return alias

    def unquote(self, text: str) -> str:
        return QUOTED.sub(lambda match: self.alias(match[0][1:-1]) if match[0][0] == "`" else match[0], text)


class _FindColumns(ast.NodeTransformer):
    """Gives every mention of a column its alias: age, Sepal.Length and Q("net pay") alike."""

    def __init__(self, columns: Collection[str], aliases: _Aliases) -> None:
        self.columns, self.aliases = columns, aliases

    def visit_Name(self, node: ast.expr) -> ast.AST:
        if (name := ast.unparse(node)) in self.columns and name not in self.aliases.names:
            return ast.Name(self.aliases.alias(name), ast.Load())
        return self.generic_visit(node)

    visit_Attribute = visit_Name

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name("Q"), [ast.Constant(str(name))], []):
                return ast.Name(self.aliases.alias(name), ast.Load())
        # A column named "C" or "np" neither hides C() or np.log(), nor is read by them.
        if not isinstance(node.func, ast.Name) and ast.unparse(node.func) not in _KNOWN:
            node.func = self.visit(node.func)
        node.args, node.keywords = list(map(self.visit, node.args)), list(map(self.visit, node.keywords))
        return node


class _Bind(ast.NodeTransformer):
    """Readies a tree to run among `names`, giving each call of a transform that learns a part of `state`.

    formulaic's stateful_eval is not used. It parses a call's quoted text again, as code that nothing has checked,
    and of two equal calls it gives only one its state.
    """

    def __init__(self, names: dict[str, Any], columns: Collection[str], state: dict[str, Any]) -> None:
        self.names, self.columns, self.state, self.n_calls = names, columns, state, 0

    def visit_Call(self, node: ast.Call) -> ast.AST:
        function = self.names.get(ast.unparse(node.func))
        self.generic_visit(node)
        if function is not None and getattr(function, "__is_stateful_transform__", False):
            name, self.n_calls = f"_transform_{self.n_calls}_", self.n_calls + 1
            self.names[name] = functools.partial(function, _state=self.state.setdefault(name, {}))
            node.func = ast.Name(name, ast.Load())
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Invert):
            node.operand = self._as_truth(node.operand)
        return self.generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if isinstance(node.op, ast.BitAnd | ast.BitOr):
            node.left, node.right = self._as_truth(node.left), self._as_truth(node.right)
        return self.generic_visit(node)

    def _as_truth(self, node: ast.expr) -> ast.expr:
        if not (isinstance(node, ast.Name) and node.id in self.columns):
            return node
        self.names[name := f"_truth{node.id}"] = _truth(self.names[node.id])
        return ast.Name(name, ast.Load())


class Expression:
    """One factor, offset or response of a formula.

    Attributes
    ----------
    name : str
        The column's name if it is a column alone, and otherwise its text.
    columns : dict
        The columns that it reads, by their aliases in `code`.
    is_portable : bool
        It uses columns and known transforms alone, so it may be run from a file.
    """

    def __init__(self, text: str, available: Collection[str]) -> None:
        aliases = _Aliases()
        try:
            parsed = ast.parse(aliases.unquote(text).strip(), mode="eval")
            self.code, self.columns = ast.unparse(_FindColumns(available, aliases).visit(parsed)), aliases.names
            tree = ast.parse(self.code, mode="eval").body  # exactly what `evaluate` will run
            self.is_portable = self._is_portable(tree)
        except (SyntaxError, RecursionError) as error:
            raise ValueError(f"Cannot read {text!r} in the formula. Put `backticks` around unusual names.") from error
        if any(isinstance(node, ast.BitXor) for node in ast.walk(tree)):
            raise ValueError(f"In {text!r}, write a power with ** in place of ^.")
        self.text, self.is_column = text, self.code in self.columns
        self.name = self.columns.get(self.code, text)
        self.borrowed: dict[str, Any] = {}

    def _is_portable(self, node: ast.expr | None) -> bool:
        match node:
            case ast.Name() | ast.Attribute():
                return ast.unparse(node) in _KNOWN or ast.unparse(node) in self.columns
            case ast.Call(function, arguments, keywords):
                named = all(k.arg and k.arg[0] != "_" and k.arg != "out" for k in keywords)
                parts = [*arguments, *(keyword.value for keyword in keywords)]
                return named and ast.unparse(function) in _KNOWN and all(map(self._is_portable, parts))
            case ast.BinOp(left, operator, right):
                # Python's own integers, text and lists can grow without bound, as in 9**9**9; floats cannot.
                literals = [side for side in (left, right) if not self._reads_column(side)]
                is_bounded = all(map(_is_number, literals)) and not (len(literals) == 2 and _is_large_power(node))
                sides = self._is_portable(left) and self._is_portable(right)
                return isinstance(operator, _ARITHMETIC) and is_bounded and sides
            case ast.UnaryOp(_, operand):
                return self._is_portable(operand)
            case ast.Compare(left, _, others):
                return all(map(self._is_portable, [left, *others]))
            case ast.List(items) | ast.Tuple(items):
                return all(map(self._is_portable, items))
        return isinstance(node, ast.Constant)

    def _reads_column(self, tree: ast.expr) -> bool:
        return not isinstance(tree, ast.List | ast.Tuple) and any(
            isinstance(node, ast.Name) and node.id in self.columns for node in ast.walk(tree)
        )

    def borrow(self, caller: Mapping[str, Any], table: Any) -> None:
        """Take the names that are neither columns nor transforms from the caller's variables."""
        nodes = list(ast.walk(ast.parse(self.code)))
        called = {node.func for node in nodes if isinstance(node, ast.Call)}
        dotted = {node.value: ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute)}
        for node in nodes:
            if not isinstance(node, ast.Name) or node.id in self.columns or node.id in FUNCTIONS:
                continue
            if node.id in caller:
                value = self.borrowed[node.id] = caller[node.id]
                is_rows = isinstance(value, np.ndarray | list) and np.shape(value)[:1] == (len(table),)
                if is_rows or isinstance(value, pd.Series | pd.DataFrame):
                    raise ValueError(f"{no_such_column(node.id, table.columns)} Data in a formula must be columns.")
            elif node not in called:
                raise no_such_column(dotted.get(node, node.id), table.columns)
            elif not hasattr(builtins, node.id):
                hints = {"factor": " Write C(...).", "cbind": " Pass the totals as trials=.", "s": " Write bs(...)."}
                hint = hints.get(node.id) or suggest(node.id, FUNCTIONS)
                raise ValueError(f"The formula calls {node.id!r}, which is not a known function.{hint}")

    def evaluate(self, rows: Any, state: dict[str, Any]) -> Any:
        """Its value on these rows. A transform such as center() fills an empty `state`, and obeys a filled one."""
        if self.is_column:
            return rows[self.name]
        names = FUNCTIONS | self.borrowed | {alias: rows[column].copy() for alias, column in self.columns.items()}
        try:
            tree = _Bind(names, self.columns, state).visit(ast.parse(self.code, mode="eval"))
            with np.errstate(all="ignore"):  # the caller names any row that is not finite
                return eval(compile(ast.fix_missing_locations(tree), "<formula>", "eval"), names)
        except Exception as error:
            raise ValueError(f"Cannot compute {self.text!r}: {error}") from error


def _is_number(tree: ast.expr) -> bool:
    return not any(
        isinstance(node, ast.List | ast.Tuple) or isinstance(getattr(node, "value", None), str | bytes)
        for node in ast.walk(tree)
    )


def _is_large_power(node: ast.BinOp) -> bool:
    match node:
        case ast.BinOp(ast.Constant(), ast.Pow(), ast.Constant(int(exponent) | float(exponent))):
            return exponent > 100
    return isinstance(node.op, ast.Pow)
