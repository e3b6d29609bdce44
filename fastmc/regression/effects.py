"""What a column does to the mean response, on average over a table's rows."""

import ast
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fastmc._common.checks import check_choice
from fastmc._common.types import FloatArray
from fastmc.regression import tables
from fastmc.regression.encoding import Encoder
from fastmc.regression.prediction import Predictive
from fastmc.results.posterior import evenly_weighted

_STEPS = {"floor", "ceil", "round", "around", "rint", "trunc", "sign", "digitize", "floor_divide", "mod", "astype"}
_STEP = 1e-6
_MOST_LEVELS = 1000


def _may_jump(node: ast.AST) -> bool:
    called = ast.unparse(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else ""
    return isinstance(node, ast.Compare | ast.FloorDiv | ast.Mod) or called in _STEPS


@dataclass
class Counterfactuals:
    """Complete rows with their `weights`, in which one column can be changed."""

    table: tables.Table
    weights: FloatArray
    encoders: Iterable[Encoder]
    predictive: Callable[[tables.Table], Predictive]
    name: str

    def __post_init__(self) -> None:
        check_choice("name", self.name, list(dict.fromkeys(name for own in self.encoders for name in own.columns)))
        self.column = self.table[self.name]
        self.uses = [(e, x) for e in self.encoders for x in e.expressions.values() if self.name in x.columns.values()]

    @property
    def levels(self) -> list[tuple[Any, tables.Column]] | None:
        """Each label, with the column in which every row has it. None if the column is a quantity."""
        is_label = tables.kind_of(self.column) != tables.NUMBER or any(
            x.text in e.levels or any(x in term.group for term in e.formula.groupings) for e, x in self.uses
        )
        if not (is_label or self.column.isin([0, 1]).all()):
            return None
        own, n = tables.as_labels(self.column).occurring(), len(self.table)
        if not is_label:
            return [(label, pd.Series(np.full(n, float(label)))) for label in (0, 1)]
        if not 2 <= len(own.labels) <= _MOST_LEVELS:
            raise ValueError(f"An effect compares 2 to {_MOST_LEVELS:,} levels; {self.name!r} has {len(own.labels):,}.")
        firsts = np.unique(own.codes, return_index=True)[1]
        return [
            (label, tables.take(self.column, np.broadcast_to(k, n)))
            for label, k in zip(own.labels, firsts, strict=True)
        ]

    def averages(self, column: tables.Column, strata: np.ndarray, divisors: Any = 1.0) -> FloatArray:
        """Of the mean response over these divisors, had the rows this column: shaped (stratum, draw, ...)."""
        shares = self.weights / np.bincount(strata, self.weights)[strata]
        return self.predictive(self.table.with_column(self.name, column)).totals(shares / divisors, strata)

    def effects(self, strata: np.ndarray) -> dict[str, FloatArray]:
        if levels := self.levels:
            baseline = self.averages(levels[0][1], strata)
            return {f"{label} - {levels[0][0]}": self.averages(x, strata) - baseline for label, x in levels[1:]}
        for _, expression in self.uses:
            if any(map(_may_jump, ast.walk(expression.tree))):
                raise ValueError(f"{expression.text!r} may jump, so it has no slope. Contrast two mean_draws instead.")
        # Each step is inwards, so that it stays where transforms and splines are defined.
        x = self.column.to_numpy(float)
        spread = x.std() or abs(x[0])
        size = np.maximum(_STEP * np.clip(np.abs(x), 1e-3 * spread, spread), 64 * np.spacing(np.abs(x)))
        step = (x + size * np.where(x > x.mean(), -1, 1)) - x
        before, near, far = (self.averages(pd.Series(x + k * step), strata, step) for k in (0, 1, 4))
        slope = near - before
        bend, typical, level = (
            np.median(np.abs(x), axis=1).mean() for x in ((far - before) / 4 - slope, slope, before)
        )
        if bend > 0.05 * typical + 1e-9 * level:
            raise ValueError(f"The slope in {self.name!r} is not finite at some rows. Contrast two mean_draws instead.")
        return {"slope": slope}

    def curve(self, n_rows: int, n_points: int) -> tuple[Any, FloatArray]:
        """Labels or a grid, and at each the mean response over a fair sample of the rows: (point, draw, ...)."""
        rows = np.arange(len(self.table)) if len(self.table) <= n_rows else evenly_weighted(self.weights, n_rows)
        weights = self.weights if len(self.table) <= n_rows else np.ones(n_rows)
        few, strata = replace(self, table=self.table.take(rows), weights=weights), np.zeros(len(rows), int)
        if levels := self.levels:
            places: Any = [str(label) for label, _ in levels]
            columns = [tables.take(column, rows) for _, column in levels]
        else:
            places = np.linspace(self.column.min(), self.column.max(), n_points)
            columns = [pd.Series(np.full(len(rows), x)) for x in places]
        return places, np.concatenate([few.averages(column, strata) for column in columns])
