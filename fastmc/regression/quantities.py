"""Whether text is numbers or dates that were misread, and not labels."""

import re
import unicodedata
from collections import Counter

import numpy as np
import pandas as pd

_MOST_CODES = 12
NUMERAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_ONE_NUMBER = re.compile(r"(\D*)(\d+(?:[.,'\s]\d+)*(?:[eE][-+]?\d+)?)(\D*)")  # with what is before and after it
_CENTS_OR_THOUSANDS = re.compile(r"[.,]\d\d$|[,'\s]\d{3}")
_CURRENCY = re.compile(
    r"\b(usd|eur|gbp|jpy|cny|rmb|inr|aud|cad|chf|nzd|sek|nok|dkk|pln|hkd|sgd|krw|brl|mxn|zar|ksh|dollars|euros|cents)\b"
    r"|\brs\.",
    re.IGNORECASE,
)
_LETTER, _ORDINAL = re.compile(r"[^\W\d]|#"), re.compile(r"(st|nd|rd|th)\b")
_MAY_BE_TIME = re.compile(r"\d+[-/.]\d+[-/.]\d+|\d:\d\d|\d\W*[A-Za-z]{3,9}\W*\d|^[A-Za-z]{3,9}\W+\d+\W+\d")


def are_amounts(labels: list[str], n_rows: int, was_tidied: bool) -> bool:
    """Whether most labels are one number that measures something, and does not name a level as in "site 12"."""
    seldom_repeat = 2 * len(labels) > n_rows
    parts = [found.groups() for found in map(_ONE_NUMBER.fullmatch, labels) if found]
    if len(labels) <= _MOST_CODES and (not seldom_repeat or all(x.removesuffix("+").isdecimal() for x in labels)):
        # A few doses may well be meant as levels, but not prices, or plain numbers that some stray cells spoilt.
        plain = set(filter(NUMERAL.fullmatch, labels))
        is_spoilt = was_tidied or not all(any(map(str.isalnum, label)) for label in labels)
        is_spoilt |= any(_is_money(a, b) or (x in plain and " " in a + b) for a, x, b in parts)
        return (is_spoilt and 2 * len(plain) >= len(labels)) or 2 * _count_prices(parts) > len(labels)
    whole, endings = [float(x) for _, x, _ in parts if x.isdecimal()], Counter(after for _, _, after in parts)
    # Nothing tells "room 101" from "KSh 101", so after a word only numbers that count the levels are trusted.
    are_names = max(whole) <= 2 * len(whole) + 1 if 2 * len(whole) >= len(parts) > 0 else not seldom_repeat

    def is_amount(before: str, number: str, after: str) -> bool:
        if not _LETTER.search(before + after) or _is_money(before, after):
            return True
        if len(labels) <= _MOST_CODES or before[-1:].isalpha() or _ORDINAL.match(after):  # "E11.9", "14th"
            return False
        has_unit = bool(_LETTER.search(after)) and 2 * endings[after] > len(parts)
        if has_unit and not (_LETTER.search(before) and number.isdecimal()):
            return True
        return bool(_CENTS_OR_THOUSANDS.search(number)) or not are_names

    return 2 * sum(is_amount(*part) for part in parts) >= len(labels)


def _count_prices(parts: list[tuple[str, ...]]) -> int:
    """The most that begin alike, which bands such as "under $10" do not. "CAD1" to "CAD3" only count the levels."""
    prices = [
        a for a, x, b in parts if _is_money(a, b) and not (a.isalpha() and x.isdecimal() and int(x) <= len(parts))
    ]
    return max(Counter(prices).values(), default=0)


def _is_money(before: str, after: str) -> bool:
    return bool(_CURRENCY.search(text := f"{before} {after}")) or any(unicodedata.category(x) == "Sc" for x in text)


def are_times(labels: list[str]) -> np.ndarray:
    """Of the first labels."""
    texts = [label if _MAY_BE_TIME.search(label) else None for label in labels[:100]]
    return np.asarray(pd.to_datetime(texts, errors="coerce", format="mixed", utc=True).notna())
