"""NumPy's and SciPy's elementwise functions, on traced arrays."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from fastmc.graph.array import FUNCTIONS, elementwise, lift, operand
from fastmc.graph.nodes import Builder
from fastmc.graph.trace import Trace


def _primitive(op: str, is_bool: bool = False) -> Callable[..., Any]:
    return lambda g, *values: elementwise(g, lambda *nodes: g.apply(op, *nodes), *values, is_bool=is_bool)


def _method(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda g, *values: elementwise(g, lambda *nodes: method(g, *nodes), *values)


def _composite(expression: Callable[..., Any]) -> Callable[..., Any]:
    """Written in NumPy itself."""
    return lambda g, *values: expression(*(lift(g, value) for value in values))


def _truth(g: Trace, value: Any) -> Any:
    return value if (value := operand(g, value)).dtype == bool else value != 0


def _logical(op: str) -> Callable[..., Any]:
    return lambda g, a, b: _primitive(op, True)(g, _truth(g, a), _truth(g, b))


def _numbers_or_truths(op: str, for_truths: str) -> Callable[..., Any]:
    """As in NumPy, two Booleans give a Boolean."""

    def function(g: Trace, a: Any, b: Any) -> Any:
        a, b = operand(g, a), operand(g, b)
        return (_logical(for_truths) if a.dtype == b.dtype == bool else _primitive(op))(g, a, b)

    return function


def _not(g: Trace, x: Any) -> Any:
    return elementwise(g, lambda node: g.sub(g.number(1), node), _truth(g, x), is_bool=True)


def _where(g: Trace, condition: Any, *branches: Any) -> Any:
    if len(branches) != 2:
        condition.__index__()
    a, b = (operand(g, branch) for branch in branches)
    return _primitive("where", a.dtype == b.dtype == bool)(g, _truth(g, condition), a, b)


def _clip(g: Trace, x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for limit, function in [(a_min, np.maximum), (min, np.maximum), (a_max, np.minimum), (max, np.minimum)]:
        x = x if limit is None else function(lift(g, x), limit)
    return x


def _select(g: Trace, conditions: Any, choices: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(conditions, choices, strict=True))):
        default = _where(g, condition, choice, default)
    return default


def _polyval(g: Trace, coefficients: Any, x: Any) -> Any:
    value = np.zeros(np.shape(x))
    for power, coefficient in enumerate(coefficients):
        value = value + coefficient if power == 0 else value * x + coefficient
    return value


def _tanh(x: Any) -> Any:
    sign = np.where(x < 0, -1.0, 1.0)
    shrunk = np.expm1(-2 * sign * x)
    return -sign * shrunk / (2 + shrunk)


def _log_product(logarithm: Callable[..., Any]) -> Callable[..., Any]:
    return lambda g, x, y: _primitive("absorb")(g, x, logarithm(lift(g, y)))


_SAME_NAMES = "exp expm1 log log1p sqrt sin cos arctan2 arcsinh gammaln erf log_ndtr floor maximum"
_COMPOSITES: dict[str, Callable[..., Any]] = {
    "negative": lambda x: -1.0 * x,
    "positive": lambda x: 1.0 * x,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "minimum": lambda a, b: -np.maximum(-a, -b),
    "sign": lambda x: np.where(x < 0, -1.0, np.where(x > 0, 1.0, x)),
    "heaviside": lambda x, at_zero: np.where(x == 0, at_zero, 1.0 * (x > 0)),
    "ceil": lambda x: -np.floor(-x),
    "floor_divide": lambda a, b: np.floor(a / b),
    "remainder": lambda a, b: a - b * np.floor(a / b),
    "exp2": lambda x: np.exp(math.log(2) * x),
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "cbrt": lambda x: np.sign(x) * np.abs(x) ** (1 / 3),
    "hypot": lambda a, b: np.sqrt(a * a + b * b),
    "tan": lambda x: np.sin(x) / np.cos(x),
    "arctan": lambda x: np.arctan2(x, 1.0),
    "arcsin": lambda x: np.arctan2(x, np.sqrt((1 - x) * (1 + x))),
    "arccos": lambda x: np.arctan2(np.sqrt((1 - x) * (1 + x)), x),
    "sinh": lambda x: (np.expm1(x) - np.expm1(-x)) / 2,
    "cosh": lambda x: (np.exp(x) + np.exp(-x)) / 2,
    "tanh": _tanh,
    "arctanh": lambda x: (np.log1p(x) - np.log1p(-x)) / 2,
    "arccosh": lambda x: np.log(x + np.sqrt((x - 1) * (x + 1))),
    "greater": lambda a, b: np.less(b, a),
    "greater_equal": lambda a, b: np.less_equal(b, a),
    "not_equal": lambda a, b: ~(a == b),
    "logical_xor": lambda a, b: (a != 0) != (b != 0),
    "isfinite": lambda x: np.abs(x) < np.inf,
    "isinf": lambda x: np.abs(x) == np.inf,
    "isnan": lambda x: ~np.equal(x, x),
    "logit": lambda p: np.log(p) - np.log1p(-p),
    "log_expit": lambda x: -np.logaddexp(-x, 0.0),
    "betaln": lambda a, b: special.gammaln(a) + special.gammaln(b) - special.gammaln(a + b),
    "loggamma": lambda x: np.where(x > 0, special.gammaln(x), np.nan),
    "gamma": lambda x: np.where(x > 0, 1.0, np.sign(np.sin(math.pi * x))) * np.exp(special.gammaln(x)),
    "ndtr": lambda x: np.exp(special.log_ndtr(x)),
    "erfc": lambda x: 2 * special.ndtr(-math.sqrt(2) * x),
}
_ALIASES = {"fabs": "absolute", "float_power": "power", "bitwise_xor": "logical_xor", "invert": "logical_not"}
_ALIASES |= {"bitwise_and": "logical_and", "bitwise_or": "logical_or", "rad2deg": "degrees", "deg2rad": "radians"}
_COMPOSITES |= {"degrees": lambda x: x * (180 / math.pi), "radians": lambda x: x * (math.pi / 180)}

FUNCTIONS |= {name: _primitive(name) for name in _SAME_NAMES.split()}
FUNCTIONS |= {name: _primitive(name, True) for name in ("less", "less_equal", "equal")}
FUNCTIONS |= {name: _composite(expression) for name, expression in _COMPOSITES.items()}
FUNCTIONS |= {
    "add": _numbers_or_truths("add", "maximum"),
    "multiply": _numbers_or_truths("mul", "mul"),
    "subtract": _method(Builder.sub),
    "divide": _primitive("div"),
    "power": _primitive("pow"),
    "absolute": _primitive("abs"),
    "expit": _method(Builder.expit),
    "logaddexp": _method(Builder.logaddexp),
    "xlogy": _log_product(np.log),
    "xlog1py": _log_product(np.log1p),
    "logical_and": _logical("mul"),
    "logical_or": _logical("maximum"),
    "logical_not": _not,
    "where": _where,
    "clip": _clip,
    "select": _select,
    "polyval": _polyval,
}
FUNCTIONS |= {alias: FUNCTIONS[name] for alias, name in _ALIASES.items()}
