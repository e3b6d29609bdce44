"""A table with one row per parameter, as text and as HTML."""

import html
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastmc._common.checks import suggest
from fastmc._common.extras import import_extra
from fastmc._common.types import FloatArray

MAX_ROWS_SHOWN = 60
_HIDDEN = {"mcse_sd"}
_FIXED_FORMATS = {"ess": ".0f", "ess_bulk": ".0f", "ess_tail": ".0f", "r_hat": ".3f", "mcse": ".2g"}


class Summary:
    """Estimates and diagnostics for each parameter. It prints as a table.

    Attributes
    ----------
    names : list of str
        One for each row.
    columns : dict
        Arrays in the order of `names`. ``summary["mean"]`` gives one of them.
    title : str
    notes : list of str
        The lines beneath the table.
    """

    def __init__(
        self,
        names: Sequence[str],
        columns: Mapping[str, FloatArray],
        title: str = "",
        notes: Sequence[str] = (),
    ) -> None:
        self.names, self.columns, self.title, self.notes = list(names), dict(columns), title, list(notes)

    def __getitem__(self, column: str) -> FloatArray:
        if column not in self.columns:
            known = ", ".join(self.columns)
            raise KeyError(f"The summary has no column {column!r}, only {known}.{suggest(column, self.columns)}")
        return self.columns[column]

    def to_pandas(self) -> Any:
        """Every row and column as a DataFrame, indexed by name."""
        return import_extra("pandas", "formula").DataFrame(self.columns, index=self.names)

    def _cells(self) -> list[list[str]]:
        shown = [column for column in self.columns if column not in _HIDDEN]
        rows = [["", *shown]]
        for row, name in enumerate(self.names[:MAX_ROWS_SHOWN]):
            spec = _estimate_format(self.columns["mean"][row], self.columns["sd"][row])
            rows.append([name, *(format(self[c][row], _FIXED_FORMATS.get(c, spec)) for c in shown)])
        return rows

    def _footer(self) -> list[str]:
        n_hidden = len(self.names) - MAX_ROWS_SHOWN
        more = [f"... and {n_hidden} more rows; to_pandas() has them all."] * (n_hidden > 0)
        is_heavy = "q50" in self.columns and (np.isnan(self["sd"]) & (self["q2.5"] < self["q97.5"])).any()
        heavy = ["A mean or sd of nan belongs to a tail too heavy for the draws to give it. Read the quantiles."]
        return more + heavy * bool(is_heavy) + self.notes

    def __repr__(self) -> str:
        rows = self._cells()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
        return "\n".join([self.title, *lines, *self._footer()]).lstrip("\n")

    def _repr_html_(self) -> str:
        header, *rows = [[html.escape(cell) for cell in row] for row in self._cells()]
        head = "".join(f"<th>{cell}</th>" for cell in header)
        body = "".join(
            f"<tr><th>{name}</th>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>" for name, *cells in rows
        )
        footer = "".join(f"<p>{html.escape(line)}</p>" for line in self._footer())
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{html.escape(self.title)}</p>'
            f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{footer}</div>"
        )


def _estimate_format(mean: float, sd: float) -> str:
    """Enough digits to show three of the sd, however far the mean is from zero."""
    if not (0 < sd < math.inf and math.isfinite(mean)):
        return ".4g"
    magnitude = math.floor(math.log10(sd))
    if -5 <= magnitude <= 8:
        return f".{max(2 - magnitude, 0)}f"
    return f".{min(2 + math.floor(math.log10(max(abs(mean), sd))) - magnitude, 15)}e"
