"""The Python expressions inside a formula: which columns they read, and whether they are safe to run from a file."""

import ast
import builtins
import copy
import keyword
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fastmc._common.checks import suggest
from fastmc.regression.tables import Table, no_such_column
from fastmc.regression.transforms import KNOWN, LEARNING, SUMMARIES, namespace

QUOTED = r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.BitAnd, ast.BitOr)
_HINTS = {"factor": " Write C(...).", "cbind": " Pass the totals as trials=.", "s": " A smooth is a term of its own."}


def quoted(column: str) -> str:
    """The source that names this column, whatever is in its name."""
    is_plain = all(part.isidentifier() and not keyword.iskeyword(part) for part in column.split("."))
    if is_plain and unicodedata.is_normalized("NFKC", column):  # Python would normalise it
        return column
    return f"Q({column!r})" if "`" in column else f"`{column}`"


def called_name(node: ast.Call) -> str:
    """The last part of a function's name: "mean" for np.mean(x) and for x.mean()."""
    return node.func.attr if isinstance(node.func, ast.Attribute) else ast.unparse(node.func)


class _Columns(ast.NodeTransformer):
    """Gives every mention of a column an alias: age, `net pay`, Sepal.Length and Q("net pay") alike."""

    def __init__(self, source: str, available: Collection[str]) -> None:
        self.available, self.names = available, dict[str, str]()
        self.spelt = dict[str, str]()  # by alias, as the formula had it
        self.source = re.sub(QUOTED, self._unquote, source)

    def _unquote(self, match: re.Match[str]) -> str:
        name = match[0][1:-1]
        return self._alias(name, quoted(name)).id if match[0][0] == "`" else match[0]

    def _alias(self, name: str, spelling: str) -> ast.Name:
        alias = f"_column_{len(self.names)}_"
        self.names[alias], self.spelt[alias] = name, spelling
        return ast.Name(alias, ast.Load())

    def visit_Name(self, node: ast.expr) -> ast.AST:
        if (name := ast.unparse(node)) in self.available and name not in self.names:
            return self._alias(name, name)
        return self.generic_visit(node)

    visit_Attribute = visit_Name

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name("Q"), [ast.Constant(str(name)) as text], []):
                return self._alias(name, f"Q({ast.get_source_segment(self.source, text)})")
        # A column named "C" or "np" neither hides C() or np.log(), nor is read by them.
        if not isinstance(node.func, ast.Name) and ast.unparse(node.func) not in KNOWN:
            node.func = self.visit(node.func)
        node.args, node.keywords = list(map(self.visit, node.args)), list(map(self.visit, node.keywords))
        return node


class _Spelling(ast.NodeTransformer):
    """Puts back the columns and the quoted text as the formula had them."""

    def __init__(self, source: str, spelt: Mapping[str, str]) -> None:
        self.source, self.spelt = source, spelt

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Name(self.spelt.get(node.id, node.id))

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return ast.Name(ast.get_source_segment(self.source, node) or "") if isinstance(node.value, str) else node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        return ast.Name(ast.get_source_segment(self.source, node) or "")


class Expression:
    """One factor, offset or response of a formula.

    Attributes
    ----------
    text : str
        Its source in a standard form, by which it is saved and compared.
    name : str
        The column's name if it is a column alone, and otherwise its text.
    columns : dict
        The columns that it reads, by their aliases in `tree`.
    keys : dict
        For each call that may learn something from the rows of the fit, its place in the expression's state.
    is_portable : bool
        It uses columns and known functions alone. So it treats each row by itself, and may be run from a file.
    """

    def __init__(self, source: str, available: Collection[str]) -> None:
        finder = _Columns(f"({source}\n)", available)
        try:
            self.tree = finder.visit(ast.parse(finder.source, mode="eval").body)
            self.columns, self._spelling = finder.names, _Spelling(finder.source, finder.spelt)
            self.text = self.spell(self.tree)
            self.is_portable, calls = self._is_portable(self.tree), list(_calls(self.tree))
        except (SyntaxError, RecursionError, MemoryError) as error:
            raise ValueError(f"Cannot read {source!r} in the formula. Put `backticks` around unusual names.") from error
        if any(isinstance(node, ast.BitXor) for node in ast.walk(self.tree)):
            raise ValueError(f"In {source!r}, write a power with ** in place of ^.")
        self.name, self.is_column = self.text, isinstance(self.tree, ast.Name) and self.tree.id in self.columns
        if self.is_column:
            self.name = self.columns[self.tree.id]
            self.text = quoted(self.name)
        learning = [call for call in calls if ast.unparse(call.func) in LEARNING]
        self.keys = {call: f"_transform_{k}_" for k, call in enumerate(learning)}
        self.keys |= {call: f"_summary_{k}_" for k, call in enumerate(calls) if called_name(call) in SUMMARIES}
        self.borrowed: dict[str, Any] = {}

    def spell(self, node: ast.expr) -> str:
        """The source of a part of `tree`."""
        return ast.unparse(self._spelling.visit(copy.deepcopy(node)))

    def _is_portable(self, node: ast.expr) -> bool:
        match node:
            case ast.Name() | ast.Attribute():
                return ast.unparse(node) in KNOWN or ast.unparse(node) in self.columns
            case ast.Call(function, arguments, keywords):
                named = all(k.arg and k.arg[0] != "_" and k.arg not in ("out", "axis") for k in keywords)
                parts = [*arguments, *(keyword.value for keyword in keywords)]
                return named and self._is_known(node, function) and all(map(self._is_portable, parts))
            case ast.BinOp(left, operator, right):
                return isinstance(operator, _ARITHMETIC) and self._is_portable(left) and self._is_portable(right)
            case ast.UnaryOp(_, operand):
                return self._is_portable(operand)
            case ast.Compare(left, _, others):
                return all(map(self._is_portable, [left, *others]))
            case ast.BoolOp(_, items):
                return all(map(self._is_portable, items))
            case ast.List(items) | ast.Tuple(items):
                reads_column = any(getattr(part, "id", None) in self.columns for part in ast.walk(node))
                return not reads_column and all(map(self._is_portable, items))
        return isinstance(node, ast.Constant)

    def _is_known(self, call: ast.Call, function: ast.expr) -> bool:
        name, is_function = called_name(call), ast.unparse(function).removeprefix("np.") == called_name(call)
        if name in SUMMARIES and len(call.args) == is_function + (name in ("quantile", "percentile")):
            return is_function or self._is_portable(function.value)  # type: ignore[attr-defined]
        if name == "isin" and isinstance(function, ast.Attribute):
            return self._is_portable(function.value) and [type(a) for a in call.args] in ([ast.List], [ast.Tuple])
        return ast.unparse(function) in KNOWN

    def borrow(self, caller: Mapping[str, Any], table: Table) -> None:
        """Take the names that are neither columns nor transforms from the caller's variables."""
        nodes = list(ast.walk(self.tree))
        called = {node.func for node in nodes if isinstance(node, ast.Call)}
        dotted = {node.value: ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute)}
        local = {node.arg for node in nodes if isinstance(node, ast.arg)}
        for node in nodes:
            if not isinstance(node, ast.Name) or node.id in {*self.columns, *KNOWN, *local} or node.id in namespace():
                continue
            if node.id in caller:
                value = self.borrowed[node.id] = caller[node.id]
                self.is_portable = False
                is_rows = isinstance(value, np.ndarray | list) and np.shape(value)[:1] == (len(table),)
                if is_rows or isinstance(value, pd.Series | pd.DataFrame):
                    raise ValueError(f"{no_such_column(node.id, table.names)} Data in a formula must be columns.")
            elif node not in called and node.id not in ("float", "int", "str", "bool"):
                raise ValueError(no_such_column(dotted.get(node, node.id), table.names))
            elif not hasattr(builtins, node.id):
                hint = _HINTS.get(node.id) or suggest(node.id, namespace())
                raise ValueError(f"The formula calls {node.id!r}, which is not a known function.{hint}")


def _calls(node: ast.AST) -> Iterator[ast.Call]:
    """The innermost first."""
    for child in ast.iter_child_nodes(node):
        yield from _calls(child)
    if isinstance(node, ast.Call):
        yield node
