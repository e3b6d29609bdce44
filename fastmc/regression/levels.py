"""The one rule for labels, wherever a column is used.

Padding and Unicode's composed forms never matter, and a number matches its own text. Labels that differ only in
other small ways may be one level or two, so they are refused unless the column is declared categorical.
"""

import numbers
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fastmc._common.labels import Labels, describe_row
from fastmc._common.types import FloatArray
from fastmc.regression.quantities import NUMERAL, are_amounts, are_times

_AS_THEY_ARE = "wrap it in C(...), or give it a categorical type"


def plain_label(value: Any) -> Any:
    """A level as a number or as text without its padding, so that 2.0 is 2 and "a " is "a"."""
    if type(value) is str and value.isascii():  # the checks below take most of a second for 100,000 labels
        return value.strip()
    if type(value) is float:
        return int(value) if value.is_integer() else value
    if isinstance(value, bool | np.bool_ | numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return int(float(value)) if float(value).is_integer() else float(value)
    return unicodedata.normalize("NFC", str(value).strip())


def positions(labels: Sequence[Any], levels: Sequence[Any]) -> np.ndarray:
    """Where each label is among the levels, or -1."""
    places = {str(level): place for place, level in enumerate(levels)}
    return np.array([places.get(str(label), -1) for label in labels], np.int64)


def _spelling(label: Any, ignores_case: bool) -> str:
    """What is left of a label once the differences that readers of files and typists bring in are gone."""
    if type(label) is str and label.isascii() and label.isalnum() and not label.isdigit():  # the usual case, quickly
        return {"true": "1", "false": "0"}.get(label.lower(), label.lower() if ignores_case else label)
    text = re.sub(r"(?<=:\d\d:\d\d)[-+]\d\d:\d\d$", "", str(label)) if re.match(r"\d{4}-", str(label)) else str(label)
    text = text.removesuffix(" 00:00:00")
    if ignores_case:
        text = "".join(letter for letter in text if unicodedata.category(letter) != "Cf")  # which take no room
        text = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")
    if whole := re.fullmatch(r"(-?)0*(\d+)(\.0*)?", text):
        return whole[1] + whole[2]
    return {"true": "1", "false": "0"}.get(text.lower(), text)


@dataclass(frozen=True)
class Labelled:
    """Row i has labels[codes[i]], or none if its code is -1."""

    codes: np.ndarray
    labels: list[Any]
    is_declared: bool  # by its type or by C(), so the labels are taken as they are
    is_ordered: bool = False
    was_tidied: bool = False  # some text was padded or blank
    coding: Any = None  # formulaic's account of the contrasts that C() asked for

    @classmethod
    def of(cls, codes: np.ndarray, distinct: Iterable[Any], *, in_order: bool, **kinds: bool) -> "Labelled":
        """Blank text is missing. The levels are sorted, unless they are `in_order` already."""
        labels = [plain_label(value) for value in distinct]
        was_tidied = any(
            isinstance(raw, str) and (raw != label or not raw) for raw, label in zip(distinct, labels, strict=True)
        )
        if any(isinstance(label, str) for label in labels):
            labels = [str(label) for label in labels]
        levels = [level for level in dict.fromkeys(labels) if level != ""]
        levels = levels if in_order else sorted(levels)
        return cls(np.append(positions(labels, levels), -1)[codes], levels, was_tidied=was_tidied, **kinds)

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def is_text(self) -> bool:
        return any(isinstance(label, str) for label in self.labels)

    def to_series(self) -> Any:
        return pd.Series(pd.Categorical.from_codes(self.codes, self.labels, ordered=self.is_ordered))

    def take(self, rows: np.ndarray) -> "Labelled":
        return replace(self, codes=self.codes[rows])

    def occurring(self) -> "Labelled":
        """Without the levels that no row has."""
        used = np.bincount(self.codes + 1, minlength=len(self.labels) + 1)[1:] > 0
        labels = [label for label, is_used in zip(self.labels, used, strict=True) if is_used]
        return replace(self, codes=np.append(np.cumsum(used) - 1, -1)[self.codes], labels=labels)

    def cell(self, label: Any, index: Labels) -> str:
        return f"{label!r} {describe_row(index, int(np.argmax(self.codes == self.labels.index(label))))}"

    def to_numbers(self, name: str, index: Labels) -> FloatArray:
        """For a use in which only numbers make sense."""
        own = self.occurring()
        if odd := [label for label in own.labels if not NUMERAL.fullmatch(str(label))]:
            raise ValueError(f"{name!r} must be numbers, but holds {own.cell(odd[0], index)}. Convert it first.")
        return np.array([*own.labels, np.nan], np.float64)[own.codes]

    def refuse_lookalikes(self, name: str, index: Labels) -> None:
        """A stray "FARM" among "farm" would otherwise split the level, and might become the unprinted baseline."""
        seen: dict[str, Any] = {}
        for label in [] if self.is_declared else self.occurring().labels:
            if (other := seen.setdefault(_spelling(label, True), label)) != label:
                raise ValueError(
                    f"{name!r} holds both {self.cell(other, index)} and {self.cell(label, index)}. Spell them alike "
                    f"or, if they are different levels, {_AS_THEY_ARE}."
                )

    def refuse_respelt(self, name: str, known: Sequence[Any], index: Labels) -> None:
        """New rows' "North" for "north", or 7 for "007", would otherwise pass for another level."""
        own = self.occurring().labels
        unseen = [label for label, place in zip(own, positions(own, known), strict=True) if place < 0]
        spellings = {_spelling(level, not self.is_declared): level for level in known} if unseen else {}
        for label in unseen:
            if (level := spellings.get(_spelling(label, not self.is_declared))) is not None:
                raise ValueError(
                    f"{name!r} is {self.cell(label, index)}, where the fit had {level!r}. Spell it alike, and give "
                    "the column the same type in both tables."
                )

    def refuse_quantities(self, name: str, index: Labels) -> None:
        """Numbers or dates that were read as text would otherwise get a coefficient for every value."""
        labels = self.occurring().labels
        if self.is_declared or len(labels) <= 2:
            return
        remedy = f"To give each value its own coefficient, {_AS_THEY_ARE}."
        if (is_time := are_times(labels)).mean() > 0.5:
            raise ValueError(
                f"{name!r} looks like dates or times, such as {self.cell(labels[is_time.argmax()], index)}. Convert it "
                f"with pandas.to_datetime, and then to a number such as days since the first. {remedy}"
            )
        if are_amounts(labels, len(self), self.was_tidied):
            odd = [label for label in labels if not NUMERAL.fullmatch(label)] or labels
            raise ValueError(
                f"{name!r} looks like numbers, but holds text, such as {self.cell(odd[0], index)}. Correct it, and "
                f"convert the column with pandas.to_numeric. {remedy}"
            )
