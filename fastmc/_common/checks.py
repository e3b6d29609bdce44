"""Checks of scalar arguments. Bad values raise ValueError, and wrong types TypeError."""

import difflib
import math
import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np
import proclimits

_ALWAYS_FITS = 1 << 24  # bytes


def check_count(name: str, value: Any, minimum: int = 1, maximum: int = 2**53) -> int:
    """A whole number; 1e4 will do."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if value % 1 != 0 or value < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}, not {value}.")
    if float(value) > maximum:
        raise ValueError(f"{name} can be at most {maximum:,}, not {value}.")
    return int(math.floor(value))  # noqa: RUF046 (NumPy numbers floor to NumPy numbers)


def check_positive(name: str, value: Any, below: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not 0 < float(value) < below:
        limit = "finite" if below == math.inf else f"below {below:g}"
        raise ValueError(f"{name} must be positive and {limit}, not {value}.")
    return float(value)


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_rng(rng: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise type(error)(f"rng must be a non-negative integer or a numpy.random.Generator, not {rng!r}.") from None


def suggest(word: object, options: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the nearest option; empty if none is near."""
    nearest = difflib.get_close_matches(str(word), list(options), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def check_choice(name: str, value: Any, options: Iterable[str]) -> str:
    options = list(options)
    if not isinstance(value, str) or value not in options:
        error = ValueError if isinstance(value, str) else TypeError
        listed = ", ".join(map(repr, options))
        raise error(f"{name} must be one of {listed}, not {value!r}.{suggest(value, options)}")
    return value


def check_memory(n_bytes: float, what: str, remedy: str) -> None:
    """Refuse a request that the machine, a container's limit or a ulimit leaves no room for."""
    if n_bytes < _ALWAYS_FITS:
        return
    budget, need = proclimits.get_memory_budget(), f"{what} would need {n_bytes / 1e9:,.1f} GB"
    room = budget.available if budget else proclimits.get_machine_memory_bytes() or math.inf
    if n_bytes > room:
        raise ValueError(f"{need}, and there is room for {room / 1e9:,.1f} GB. {remedy}")
    try:
        np.empty(int(n_bytes), np.uint8)  # takes addresses, but no memory
    except MemoryError:
        raise ValueError(f"{need}, which is more than this process may allocate. {remedy}") from None
