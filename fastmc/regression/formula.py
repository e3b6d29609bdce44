"""A formula's text, divided into its response, fixed terms, offsets and groupings."""

import keyword
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import formulaic
from formulaic.errors import FormulaicError

from fastmc.regression.expressions import QUOTED, Expression

_DOT = re.compile(r"(?<![\w.)\]])\.(?![\w.])")


@dataclass(frozen=True)
class Formula:
    """Each part is the text of an `Expression`. A term or a grouping is the interaction of several."""

    text: str
    response: str
    intercept: bool
    terms: list[list[str]]
    offsets: list[str]
    groupings: list[list[str]]

    @property
    def factors(self) -> list[str]:
        return list(dict.fromkeys(factor for term in self.terms for factor in term))

    @property
    def inputs(self) -> list[str]:
        """Everything that a prediction needs."""
        return list(dict.fromkeys(self.factors + self.offsets + [part for group in self.groupings for part in group]))


class _Quotes:
    """Swaps `names` and "text" for identifiers, so that what they hold is never taken for an operator or bracket."""

    def __init__(self) -> None:
        self.hidden: list[str] = []

    def hide(self, text: str) -> str:
        return QUOTED.sub(lambda match: self._stand_in(match[0]), text)

    def _stand_in(self, quoted: str) -> str:
        parts = quoted[1:-1].split(".")
        if quoted[0] == "`" and all(part.isidentifier() and not keyword.iskeyword(part) for part in parts):
            return quoted[1:-1]  # `age` and age are one term
        if quoted not in self.hidden:
            self.hidden.append(quoted)
        return f"_quoted_{self.hidden.index(quoted)}_"

    def restore(self, text: str) -> str:
        return re.sub(r"_quoted_(\d+)_", lambda match: self.hidden[int(match[1])], text)

    def factor(self, text: str, is_name: bool) -> str:
        """A factor as the text of an `Expression`."""
        text = self.restore(text)
        return f"`{text}`" if is_name and not QUOTED.fullmatch(text) else text


def parse_formula(text: str, columns: Sequence[str], reserved: Collection[str] = ()) -> Formula:
    """A dot stands for the columns that are not reserved, nor in the response, an offset or a grouping."""
    if not isinstance(text, str):
        raise TypeError(f"formula must be text such as 'y ~ x + (1 | group)', not a {type(text).__name__}.")
    quotes = _Quotes()
    sides = _split(quotes.hide(" ".join(text.splitlines())), "~")
    if len(sides) != 2 or not sides[0].strip() or not sides[1][1:].strip():
        raise ValueError(f"A formula has a response, one ~ and then terms, as in 'y ~ x', but this is {text!r}.")
    response = quotes.restore(sides[0].strip())
    if len(_split(sides[0], "+")) > 1:
        raise ValueError(f"A formula has one response. For a sum, write I({response}).")

    fixed, offsets, groupings = "", [], []
    for piece in _split(sides[1][1:], "+-"):
        sign, body = (piece[0], piece[1:].strip()) if piece[:1] in ("+", "-") else ("+", piece.strip())
        outline, inside = _outline(body), body.partition("(")[2][:-1]
        if re.fullmatch(r"offset\s*\(_+\)", outline):
            offsets.append(quotes.restore(inside.strip() if sign == "+" else f"-({inside})"))
        elif re.fullmatch(r"\(_+\)", outline) and len(parts := _split(inside, "|")) > 1:
            if len(parts) > 2 or parts[0].strip() != "1" or sign == "-":
                raise ValueError(
                    f"Only intercepts can vary, as + (1 | group), but the formula has {quotes.restore(body)}."
                )
            groupings += _terms(f"0 + {parts[1][1:]}", quotes, columns)[1]
        else:
            fixed += piece
    if re.search(r"\boffset\s*\(", fixed):
        raise ValueError("offset(...) must be a term of its own, as in 'y ~ x + offset(log(exposure))'.")
    if _DOT.search(fixed):
        taken = [response, *offsets, *(part for grouping in groupings for part in grouping)]
        used = {*reserved, *(column for part in taken for column in Expression(part, columns).columns.values())}
        others = " + ".join(quotes.hide(f"`{column}`") for column in columns if column not in used)
        fixed = _DOT.sub(f"({others or 1})", fixed)
    intercept, terms = _terms(fixed.strip() or "1", quotes, columns)
    distinct = list({frozenset(grouping): grouping for grouping in groupings}.values())
    return Formula(text, response, intercept, terms, offsets, distinct)


def _outline(text: str) -> str:
    """The text with everything inside brackets blanked to underscores."""
    depth, outline = 0, ""
    for character in text:
        depth -= character in ")]}"
        outline += "_" if depth else character
        depth += character in "([{"
    if depth:
        raise ValueError("The formula's brackets do not match.")
    return outline


def _split(text: str, separators: str) -> list[str]:
    """Cut before each separator that is outside brackets."""
    cuts = [place for place, character in enumerate(_outline(text)) if character in separators]
    return [text[start:stop] for start, stop in zip([0, *cuts], [*cuts, len(text)], strict=True)]


def _terms(text: str, quotes: _Quotes, columns: Sequence[str]) -> tuple[bool, list[list[str]]]:
    """Whether there is an intercept, and the other terms, by formulaic's algebra."""
    try:
        parsed = formulaic.Formula(text)
    except (FormulaicError, SyntaxError) as error:
        unquoted = [column for column in columns if not column.isidentifier() and column in text]
        hint = f" Write `{max(unquoted, key=len)}` in backticks." if unquoted else ""
        reason = quotes.restore(str(error).partition("\n")[0])
        raise ValueError(f"Cannot read {quotes.restore(text)!r} in the formula: {reason}{hint}") from None
    if not isinstance(parsed, formulaic.SimpleFormula):
        raise ValueError("A varying intercept is a term of its own, in brackets: 'y ~ x + (1 | group)'.")
    terms = [[quotes.factor(f.expr, f.eval_method.value == "lookup") for f in t.factors] for t in parsed if t != "1"]
    return len(terms) < len(parsed), terms
