"""A formula's text as its response and its terms, in the notation of Wilkinson and Rogers."""

import ast
import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NoReturn

from fastmc._common.checks import check_count
from fastmc.linear.design import MAX_COLUMNS
from fastmc.regression.expressions import QUOTED, Expression, quoted
from fastmc.regression.smooths import DEFAULT_KNOTS, MAX_KNOTS
from fastmc.regression.tables import NUMBER, Table, kind_of, no_such_column

_TOKEN = re.compile(
    r"""\s*(?:(?P<sign>%in%|\*\*|[-+*/:^|()~])|(?P<name>`[^`]*`|[^-+*/:^|(){}\[\]~`'",%\s]+)|(?P<other>\S))"""
)
_NESTING = re.compile(rf"{QUOTED}|[][(){{}}~]")
_MAX_DEPTH = 50
_OWN_TERM = "What varies by group is a term of its own, in brackets: 'y ~ x + (1 + x | group)'."


@dataclass(frozen=True)
class Term:
    """A product of factors, which is the intercept if there are none.

    With a `group`, the coefficients of the terms in `varying` vary by it. With `n_knots`, it is the curved part of a
    smooth of the first factor, for each level of any second.
    """

    factors: tuple[Expression, ...] = ()
    group: tuple[Expression, ...] = ()  # a level for each combination of these
    is_offset: bool = False
    varying: tuple["Term", ...] = ()
    is_correlated: bool = True
    n_knots: int = 0

    @property
    def name(self) -> str:
        return ":".join(factor.name for factor in self.factors)

    @property
    def key(self) -> object:
        """Equal for equal terms, however they are written. Offsets add, so each is itself alone."""
        texts = tuple(frozenset(part.text for part in parts) for parts in (self.factors, self.group))
        return id(self) if self.is_offset else (texts, frozenset(t.key for t in self.varying), self.n_knots)

    @property
    def parts(self) -> tuple[Expression, ...]:
        return self.factors + self.group + tuple(factor for term in self.varying for factor in term.factors)


@dataclass(frozen=True)
class Formula:
    text: str
    response: Expression
    terms: list[Term]

    @property
    def intercept(self) -> bool:
        return any(not (term.factors or term.group) for term in self.terms)

    @property
    def fixed(self) -> list[Term]:
        return [term for term in self.terms if term.factors and not (term.is_offset or term.n_knots)]

    @property
    def offsets(self) -> list[Expression]:
        return [term.factors[0] for term in self.terms if term.is_offset]

    @property
    def groupings(self) -> list[Term]:
        return [term for term in self.terms if term.group]

    @property
    def smooths(self) -> list[Term]:
        return [term for term in self.terms if term.n_knots]

    @property
    def inputs(self) -> dict[str, Expression]:
        """Everything that a prediction needs, by its text."""
        return {part.text: part for term in self.terms for part in term.parts}


def split_formula(text: str) -> tuple[str, str]:
    if not isinstance(text, str):
        raise TypeError(f"formula must be text such as 'y ~ x + (1 | group)', not a {type(text).__name__}.")
    tildes = [mark.start() for mark, depth in _marks(text, 0) if mark[0] == "~" and not depth]
    if len(tildes) != 1 or not (left := text[: tildes[0]].strip()) or not text[tildes[0] + 1 :].strip():
        raise ValueError(f"A formula has a response, one ~ and then terms, as in 'y ~ x', but this is {text!r}.")
    return left, text[tildes[0] + 1 :]


def parse_formula(text: str, table: Table, reserved: Collection[str] = (), left: str | None = None) -> Formula:
    """A dot stands for the columns that are not reserved, nor in the response, an offset or a grouping.

    In the formula for a family's own parameter, `left` is the response.
    """
    own, right = split_formula(text)
    left = left or own
    response = Expression(quoted(left) if left in table.names else left, table.names)
    if isinstance(response.tree, ast.BinOp) and isinstance(response.tree.op, ast.Add) and left[0] != "(":
        raise ValueError(f"A formula has one response. For a sum, write I({left}).")
    terms = _Parser(right, table, {*reserved, *response.columns.values()}).parse()
    if any(factor.text == response.text for term in terms for part in (term, *term.varying) for factor in part.factors):
        raise ValueError(f"The response, {response.name!r}, is among its own predictors.")
    return Formula(text, response, sorted(terms, key=lambda term: len(term.factors)))


def _marks(text: str, start: int) -> Iterator[tuple[re.Match[str], int]]:
    """The brackets and tildes outside quotes, each with the depth after it."""
    depth = 0
    for mark in _NESTING.finditer(text, start):
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if not 0 <= depth <= _MAX_DEPTH:
            break
        yield mark, depth
    if depth:
        raise ValueError(f"The formula's brackets do not match, or are over {_MAX_DEPTH} deep.")


def _distinct(terms: Iterable[Term]) -> list[Term]:
    found: dict[object, Term] = {}
    for term in terms:
        found.setdefault(term.key, term)
        if len(found) > MAX_COLUMNS + 1:
            raise ValueError(
                f"The formula expands to over {MAX_COLUMNS:,} terms, which is the most that a GLM takes. For the "
                "interactions of pairs alone, write (a + b + c)**2."
            )
    return list(found.values())


class _Parser:
    """Each method reads one level of precedence, and returns the terms that it stands for."""

    def __init__(self, text: str, table: Table, taken: set[str]) -> None:
        self.text, self.table, self.place, self.in_group = text.strip(), table, 0, False
        self.tokens = [*self._tokens(), ""]
        # A dot leaves out the columns of offsets and groupings, wherever those stand.
        is_grouping = False
        for token in self.tokens:
            is_grouping = token == "|" or (is_grouping and token != ")")
            if isinstance(token, Term) and (is_grouping or token.is_offset):
                taken |= {*token.factors[0].columns.values()}
        self.untaken = [name for name in table.names if name not in taken]

    def _fail(self, reason: str) -> NoReturn:
        odd = [name for name in self.table.names if quoted(name) != name and re.search(r"[^\W\d]", name)]
        unquoted = [name for name in odd if name in re.sub(QUOTED, "", self.text)]
        raise ValueError(reason + (f" Write `{max(unquoted, key=len)}` in backticks." if unquoted else ""))

    def _tokens(self) -> Iterator[str | Term]:
        text, place = self.text, 0
        while match := _TOKEN.match(text, place):
            word, start, place = match[0].lstrip(), match.end() - len(match[0].lstrip()), match.end()
            if match["sign"] or word == "." or re.fullmatch(r"\d+\.?\d*|\.\d+", word):
                yield word
            elif word == "{":
                place = self._closing(start)
                yield Term((Expression(text[start + 1 : place - 1], self.table.names),))
            elif match["other"]:
                self._fail(f"Cannot read {word!r} in the formula. Put a calculation inside I(...).")
            elif re.match(r"\s*\(|\[|\.\w", text[place:]):
                while more := re.match(r"(\s*\(|\[)|\.\w+", text[place:]):
                    place = self._closing(place) if more[1] else place + more.end()
                yield self._call(word, text[start:place])
            elif (name := word[1:-1] if word[0] == "`" else word) in self.table.names:
                yield self._column(name)
            elif re.search(r"[<>=!&]", word):
                self._fail(f"Cannot read {word!r} in the formula. Put a condition inside I(...).")
            else:
                self._fail(no_such_column(name, self.table.names))

    def _closing(self, start: int) -> int:
        return next(mark.end() for mark, depth in _marks(self.text, start) if not depth)

    def _column(self, name: str) -> Term:
        return Term((Expression(quoted(name), self.table.names),))

    def _call(self, function: str, source: str) -> Term:
        if function == "offset":
            return Term((Expression(source.removeprefix(function).lstrip(), self.table.names),), is_offset=True)
        return self._smooth(source) if function == "s" else Term((Expression(source, self.table.names),))

    def _smooth(self, source: str) -> Term:
        call = Expression(source, self.table.names)
        match call.tree:
            case ast.Call(ast.Name(), [x], keywords) if {keyword.arg for keyword in keywords} <= {"by", "k"}:
                options = {keyword.arg: keyword.value for keyword in keywords}
            case _:
                raise ValueError(
                    f"Cannot read {source!r}. A smooth is of one variable: s(x), s(x, by=f) or s(x, k=30)."
                )
        n_knots = getattr(options["k"], "value", None) if "k" in options else DEFAULT_KNOTS
        factors = [Expression(call.spell(node), self.table.names) for node in (x, options.get("by")) if node]
        if len(factors) == 2 and factors[1].is_column and kind_of(self.table[factors[1].name]) == NUMBER:
            factors[1] = Expression(f"C({factors[1].text})", self.table.names)
        return Term(tuple(factors), n_knots=check_count(f"k in {source}", n_knots, 4, MAX_KNOTS))

    def _takes(self, *signs: str) -> str:
        """The next token, if it is one of these."""
        if isinstance(token := self.tokens[self.place], str) and token in signs:
            self.place += 1
            return token
        return ""

    def parse(self) -> list[Term]:
        terms = self._sum([Term()])
        if (token := self.tokens[self.place]) == "|":
            raise ValueError(_OWN_TERM)
        if token:
            self._fail(f"The formula needs a + or another operator before {getattr(token, 'name', token)!r}.")
        return terms

    def _sum(self, terms: list[Term]) -> list[Term]:
        sign, found = self._takes("+", "-") or "+", {term.key: term for term in terms}
        while sign:
            while repeated := self._takes("+", "-"):
                sign = "+" if sign == repeated else "-"
            if self._takes("0"):
                sign, part = "+" if sign == "-" else "-", [Term()]
            else:
                part = self._product()
            if sign == "+" or (len(part) == 1 and part[0].is_offset):
                added = part if sign == "+" else [self._call("offset", f"offset(-({part[0].factors[0].text}))")]
                found |= {term.key: term for term in added if term.key not in found}
            elif not [term for term in part if found.pop(term.key, None)] and part[0].key != Term().key:
                raise ValueError(
                    f"In a formula, - takes a term out, and {part[0].name or 'that one'!r} is not in before it. "
                    "For a difference, write I(a - b)."
                )
            sign = self._takes("+", "-")
        return _distinct(found.values())

    def _product(self) -> list[Term]:
        left = self._interaction()
        while sign := self._takes("*", "/", "%in%"):
            right = self._interaction()
            left, right = (right, left) if sign == "%in%" else (left, right)
            if sign == "*":
                left = _distinct([*left, *right, *self._crossed(left, right)])
                continue
            if not self.in_group and len(left + right) == 2 and all(map(self._is_number, left + right)):
                raise ValueError(f"In a formula, / nests. For a ratio, write I({left[0].name} / {right[0].name}).")
            whole = Term(tuple({part.text: part for term in left for part in term.factors}.values()))
            left = _distinct([*_plain(left), *self._crossed([whole], right)])
        return left

    def _is_number(self, term: Term) -> bool:
        if len(term.factors) != 1 or not term.factors[0].is_column:
            return False
        return kind_of(column := self.table[term.name]) == NUMBER and column.nunique() > 2

    def _interaction(self) -> list[Term]:
        left = self._power()
        while self._takes(":"):
            left = self._crossed(left, self._power())
        return left

    def _crossed(self, left: list[Term], right: list[Term]) -> list[Term]:
        if len(left) == len(right) == 1 and left[0].factors and left[0].key == right[0].key:
            self._refuse_power(left[0], 2)
        pairs = itertools.product(_plain(left), _plain(right))
        return _distinct(Term(tuple({part.text: part for part in a.factors + b.factors}.values())) for a, b in pairs)

    def _power(self) -> list[Term]:
        base = terms = self._operand()
        if not self._takes("**", "^"):
            return base
        if not (isinstance(order := self.tokens[self.place], str) and order.isdecimal() and int(order) > 0):
            raise ValueError("In a formula, ** takes the order of the interactions. For a power, write I(x**0.5).")
        self.place += 1
        if len(base) == 1:
            self._refuse_power(base[0], int(order))
        for _ in range(min(int(order), len(base)) - 1):
            terms = self._crossed(terms, base)
        return terms

    def _refuse_power(self, term: Term, order: int) -> NoReturn:
        name = "*".join(factor.text for factor in term.factors)
        raise ValueError(
            f"In a formula, {name} crossed with itself is only {name}. For a power, write I({name}**{order})."
        )

    def _operand(self) -> list[Term]:
        token, self.place = self.tokens[self.place], self.place + 1
        if isinstance(token, Term) and token.n_knots:  # its straight part has fixed coefficients
            return _distinct([*(Term((factor,)) for factor in token.factors), Term(token.factors), token])
        if isinstance(token, Term):
            return [token]
        if token == "1":
            return [Term()]
        if token == ".":
            return _distinct(map(self._column, self.untaken)) or [Term()]
        if token != "(":
            self._fail(
                f"The formula has {token or 'its end'!r} where a term should be. Put a calculation inside I(...)."
            )
        terms = self._sum([Term()] * self._has_bar())
        if self._takes("|"):
            terms = self._varying(terms)
        if not self._takes(")") or not terms:
            self._fail("Cannot read what the formula has in brackets. Put a calculation inside I(...).")
        return terms

    def _has_bar(self) -> bool:
        """Whether the brackets that have just opened hold a |, so that they have an intercept unless told otherwise."""
        depth = 0
        for token in self.tokens[self.place :]:
            depth += (token == "(") - (token == ")")
            if depth < 0 or (token == "|" and not depth):
                break
        return token == "|"

    def _varying(self, varying: list[Term]) -> list[Term]:
        if not varying:
            raise ValueError("Nothing is left to vary before the |. Write (1 | group) or (0 + x | group).")
        ordered = tuple(sorted(_plain(varying), key=lambda term: len(term.factors)))
        block = Term(varying=ordered, is_correlated=not self._takes("|"))
        self.in_group = True
        groups, self.in_group = sorted(_plain(self._sum([])), key=lambda term: len(term.factors)), False
        return [replace(block, group=term.factors) for term in groups if term.factors]


def _plain(terms: list[Term]) -> list[Term]:
    if any(term.is_offset for term in terms):
        raise ValueError("offset(...) must be a term of its own, as in 'y ~ x + offset(log(exposure))'.")
    if any(term.group for term in terms):
        raise ValueError(_OWN_TERM)
    if any(term.n_knots for term in terms):
        raise ValueError("A smooth is a term of its own. For a curve in each level of f, write s(x, by=f).")
    return terms
