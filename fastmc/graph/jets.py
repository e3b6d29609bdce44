"""Interval arithmetic on values together with the sizes of their first three derivatives.

A jet speaks of every point of a convex region, and of derivatives along every unit direction. Its ends are NaN where
the function may not be smooth throughout, and NaN spreads to whatever depends on it.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from fastmc.graph.array import Traced
from fastmc.graph.operations import OPERATIONS

_ROUNDING = 2.0**-46  # relative: far more than any one operation loses
_PEAK_THIRD = 0.09623  # of log(1 + exp(x)): 1 / (6 sqrt(3)), rounded up
_PEAK_PROBIT = 0.2958  # of log_ndtr's third derivative, near x = 1


class Jet(NamedTuple):
    """Each field is an array, plain or traced. A derivative that is zero by construction is the integer 0."""

    low: Any
    high: Any
    first: Any = 0
    second: Any = 0
    third: Any = 0

    @property
    def is_fixed(self) -> bool:
        return self.low is self.high

    @property
    def largest(self) -> Any:
        """In absolute value, as is `least`."""
        if _is_never_negative(self.low):
            return self.high
        return np.abs(self.low) if self.is_fixed else np.maximum(-self.low, self.high)

    @property
    def least(self) -> Any:
        return np.maximum(np.maximum(self.low, -self.high), 0)


def _is_never_negative(values: Any) -> bool:
    """As far as their graph shows. That spares every row some operations."""
    return type(values) is Traced and bool(values.node.sign)


def fixed(values: Any) -> Jet:
    return Jet(values, values)


def outwards(low: Any, high: Any, *derivatives: Any) -> Jet:
    """The derivatives' bounds are sums of positive terms, so one margin at the end covers their rounding."""
    if _is_never_negative(low):
        return Jet((1 - _ROUNDING) * low, (1 + _ROUNDING) * high, *derivatives)
    size = np.maximum(-low, high)
    return Jet(low + -_ROUNDING * size, high + _ROUNDING * size, *derivatives)


def products(*terms: tuple[Any, ...]) -> Any:
    """The sum of each term's product, with its plain factors folded first."""
    kept = [term for term in terms if not any(type(x) is int and x == 0 for x in term)]
    values = [reduce(np.multiply, sorted(term, key=lambda x: type(x) is Traced)) for term in kept]
    return reduce(np.add, values) if values else 0


def _chain(x: Jet, low: Any, high: Any, first: Any, second: Any, third: Any) -> Jet:
    """A function of x, from its range and the sizes of its derivatives over x's interval."""
    square = products((x.first, x.first))
    return outwards(
        low,
        high,
        products((first, x.first)),
        products((second, square), (first, x.second)),
        products((third, square, x.first), (3, second, x.first, x.second), (first, x.third)),
    )


def _add(a: Jet, b: Jet) -> Jet:
    return outwards(a.low + b.low, a.high + b.high, *(products((u,), (v,)) for u, v in zip(a[2:], b[2:], strict=True)))


def _negative(x: Jet) -> Jet:
    return fixed(-x.low) if x.is_fixed else Jet(-x.high, -x.low, *x[2:])


def _product_ends(a: Jet, b: Jet) -> tuple[Any, Any]:
    """If one factor is a number of known sign, each end of the product comes from one end of the other."""
    a, b = (b, a) if isinstance(b.low, float) and not a.is_fixed else (a, b)
    lows = highs = [b.low, b.high]
    if isinstance(a.low, float) and (a.low > 0 or a.high < 0):
        lows, highs = ([b.low], [b.high]) if a.low > 0 else ([b.high], [b.low])
        if _is_never_negative(b.low):
            return a.low * lows[0], a.high * highs[0]
    ends = a[: 2 - a.is_fixed]
    low = reduce(np.minimum, [u * v for u in ends for v in lows])
    return low, reduce(np.maximum, [u * v for u in ends for v in highs])


def _mul(a: Jet, b: Jet) -> Jet:
    if a is b:
        return _chain(a, a.least**2, (largest := a.largest) ** 2, 2 * largest, 2, 0)
    a, b = (b, a) if b.is_fixed else (a, b)
    if a.is_fixed and isinstance(a.low, float) and a.low == -1:  # as in every subtraction
        return _negative(b)
    a0, b0 = a.largest, 0 if a.is_fixed else b.largest
    return outwards(
        *_product_ends(a, b),
        products((a0, b.first), (a.first, b0)),
        products((a0, b.second), (2, a.first, b.first), (a.second, b0)),
        products((a0, b.third), (3, a.first, b.second), (3, a.second, b.first), (a.third, b0)),
    )


def _inverse(x: Jet) -> Jet:
    if x.is_fixed:
        return fixed(1 / x.low)
    r = 1 / np.where((least := x.least) > 0, least, np.nan)
    return _chain(x, 1 / x.high + 0 * r, 1 / x.low, square := r * r, 2 * square * r, 6 * square * square)


def _exp(x: Jet) -> Jet:
    return _chain(x, np.exp(x.low), high := np.exp(x.high), high, high, high)


def _logarithm(function: Callable[[Any], Any], offset: float, x: Jet) -> Jet:
    r = 1 / (x.low + offset)
    return _chain(x, function(x.low), function(x.high), r, square := r * r, 2 * square * r)


def _sqrt(x: Jet) -> Jet:
    slope = 0.5 / (low := np.sqrt(x.low))
    return _chain(x, low, np.sqrt(x.high), slope, 0.5 * slope / x.low, 0.75 * slope / x.low**2)


def _wave(function: Callable[[Any], Any], x: Jet) -> Jet:
    value, reach = function(x.low), x.high - x.low + _ROUNDING
    return _chain(x, np.maximum(value - reach, -1), np.minimum(value + reach, 1), 1, 1, 1)


def _arctan2(a: Jet, b: Jet) -> Jet:
    """The imaginary part of log(b + ia), which jumps across the negative real axis."""
    r = 1 / np.where((b.low > 0) | (a.least > 0), np.hypot(a.least, b.least), np.nan)
    value, reach = np.arctan2(a.low, b.low), r * ((a.high - a.low) + (b.high - b.low))
    return _chain(_add(a, b), value - reach, value + reach, r, r * r, 2 * r**3)


def _arcsinh(x: Jet) -> Jet:
    r = 1 / np.hypot(1, x.least)
    return _chain(x, np.arcsinh(x.low), np.arcsinh(x.high), r, r * r, 2 * r**3)


def _gammaln(x: Jet) -> Jet:
    """Stirling's formula is short by under 1 / 12x, and digamma lies between log(x) - 1 / x and log(x)."""
    r, log, width = 1 / x.low, np.log(x.low), x.high - x.low
    slope = np.maximum(log + width * r, r - log)
    value, reach = (x.low - 0.5) * log - x.low + 0.5 * math.log(2 * math.pi), slope * width + _ROUNDING
    return _chain(x, value - reach, value + reach + r / 12, slope, r * (1 + r), r * r * (1 + 2 * r))


def _erf(x: Jet) -> Jet:
    slope, largest = 2 / math.sqrt(math.pi) * np.exp(-(x.least**2)), x.largest
    return _chain(x, special.erf(x.low), special.erf(x.high), slope, 2 * largest * slope, (4 * largest**2 + 2) * slope)


def _log_ndtr(x: Jet) -> Jet:
    """Its slope h falls, with h' = -h (h + x) and h'' = h ((h + x) (2h + x) - 1)."""
    low, high = special.log_ndtr(x.low), special.log_ndtr(x.high)
    h = np.where(x.low < -20, -x.low - 1 / x.low, (1 + 1e-11) * np.exp(-0.5 * x.low**2 - low) / math.sqrt(2 * math.pi))
    excess = h + x.high + _ROUNDING * h
    second, third = np.minimum(h * excess, 1), np.minimum(h * np.maximum(excess * (h + excess), 1), _PEAK_PROBIT)
    return _chain(x, low * (1 + 1e-12), high * (1 - 1e-12), h, second, third)


def _expit(x: Jet) -> Jet:
    low, high = 1 / (1 + np.exp(-x.low)), 1 / (1 + np.exp(-x.high))
    slope = np.minimum(high * (1 + _ROUNDING - low), 0.25)
    return _chain(x, low, high, slope, np.minimum(slope, _PEAK_THIRD), np.minimum(slope, 0.125))


def _logaddexp(a: Jet, b: Jet) -> Jet:
    """With p and q their two shares, each derivative is the shares' mean of theirs, plus terms in p q."""
    gap = _add(a, _negative(b))
    p, q = 1 / (1 + np.exp(-gap.high)), 1 / (1 + np.exp(gap.low))
    both, square = np.minimum(p * q, 0.25), products((gap.first, gap.first))
    low, high = (np.maximum(u, v) + np.log1p(np.exp(-np.abs(u - v))) for u, v in zip(a[:2], b[:2], strict=True))
    bent = (3, both, gap.first, gap.second), (np.minimum(both, _PEAK_THIRD), square, gap.first)
    return outwards(
        low - _ROUNDING * both,  # its two terms may cancel
        high + _ROUNDING * both,
        products((p, a.first), (q, b.first)),
        products((p, a.second), (q, b.second), (both, square)),
        products((p, a.third), (q, b.third), *bent),
    )


def _decided(always: Any, never: Any) -> Jet:
    return fixed(np.where(always, 1.0, np.where(never, 0.0, np.nan)))


def _less(a: Jet, b: Jet) -> Jet:
    return _decided(a.high < b.low, a.low >= b.high)


def _where(condition: Jet, a: Jet, b: Jet) -> Jet:
    chosen, doubt = condition.low != 0, np.where((condition.least > 0) | (condition.largest == 0), 0, np.nan)
    low, high = (np.where(chosen, u, v) + doubt for u, v in zip(a[:2], b[:2], strict=True))
    if a.is_fixed and b.is_fixed:
        return fixed(low)
    return Jet(low, high, *(np.where(chosen, u, v) for u, v in zip(a[2:], b[2:], strict=True)))


_ZERO = fixed(np.float64(0))
_CHOICES: dict[str, Callable[..., Jet]] = {
    "less": _less,
    "less_equal": lambda a, b: _decided(a.high <= b.low, a.low > b.high),
    "equal": lambda a, b: _decided((a.high <= b.low) & (b.high <= a.low), (a.high < b.low) | (b.high < a.low)),
    "floor": lambda x: fixed(np.where(np.floor(x.low) == np.floor(x.high), np.floor(x.low), np.nan)),
    "held": lambda x: fixed(np.where(np.isfinite(x.low), x.low, 0)),  # any constant cancels as well
    "where": _where,
    "abs": lambda x: _where(_less(x, _ZERO), _negative(x), x),
    "maximum": lambda a, b: _where(_less(a, b), b, a),
    "absorb": lambda a, b: _where(a, apply("mul", a, b), _ZERO) if a.is_fixed else _mul(a, b),
}
_SMOOTH: dict[str, Callable[..., Jet]] = {
    "add": _add,
    "mul": _mul,
    "div": lambda a, b: _mul(a, _inverse(b)),
    "exp": _exp,
    "expm1": lambda x: _chain(x, np.expm1(x.low), np.expm1(x.high), *[np.exp(x.high)] * 3),
    "log": partial(_logarithm, np.log, 0),
    "log1p": partial(_logarithm, np.log1p, 1),
    "sqrt": _sqrt,
    "pow": lambda a, b: _exp(_mul(b, _logarithm(np.log, 0, a))),
    "sin": partial(_wave, np.sin),
    "cos": partial(_wave, np.cos),
    "arctan2": _arctan2,
    "arcsinh": _arcsinh,
    "gammaln": _gammaln,
    "erf": _erf,
    "log_ndtr": _log_ndtr,
    "expit": _expit,
    "logaddexp": _logaddexp,
}
RULES = _CHOICES | _SMOOTH


def apply(op: str, *args: Jet) -> Jet:
    """An elementwise operation, without any `tail` among its arguments. It may warn of NaN and overflow."""
    if op in _SMOOTH and all(arg.is_fixed for arg in args):
        unused_tail = [None] * (op in ("expit", "logaddexp"))
        return fixed(OPERATIONS[op].numpy(*(arg.low for arg in args), *unused_tail))
    return RULES[op](*args)
