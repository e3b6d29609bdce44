"""The terms of a linear predictor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmc._common.variables import Variable
from fastmc.linear.design import Design, merge_repeats
from fastmc.linear.priors import Scale
from fastmc.linear.response import Response

MANY_LEVELS = 50  # with fewer, a grouping's sd is too uncertain for the shortcuts that suit a normal posterior


@dataclass(frozen=True)
class Term:
    """Columns of the design whose coefficients are fixed, and can be given one prior under the term's name."""

    name: str
    columns: tuple[str, ...]


@dataclass(frozen=True)
class Grouping:
    """A term whose coefficient on the constant column varies by level. Row i belongs to levels[codes[i]]."""

    name: str
    codes: np.ndarray
    levels: Sequence[Any]

    @property
    def effects(self) -> Variable:
        dim = f"{self.name}_level"
        return Variable(f"1|{self.name}", (len(self.levels),), (dim,), {dim: self.levels})

    def sd(self, scale: float = 1.0) -> Scale:
        """The sd of the effects, with its half-normal prior."""
        return Scale(f"sd({self.name})", scale, order=2)


def merge_grouped(
    design: Design, response: Response, groups: Sequence[Grouping]
) -> tuple[Design, Response, np.ndarray]:
    """The rows and their codes, shaped (grouping, row), with repeats merged if that pays."""
    codes = np.array([grouping.codes for grouping in groups], np.int64)
    if response.family.merges_rows:
        keyed, merged = merge_repeats(replace(design, X=np.column_stack([codes.T, design.X])), response)
        if merged is not response:
            return replace(design, X=keyed.X[:, len(groups) :]), merged, keyed.X[:, : len(groups)].T.astype(np.int64)
    return design, response, codes
