"""The elementwise operations: what each is in NumPy, and its partial derivatives."""

import math
from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import special

if TYPE_CHECKING:
    from fastmc.graph.nodes import Builder, Node


class Operation(NamedTuple):
    numpy: Callable[..., Any]
    # partials[k](builder, result, *arguments) is the derivative in argument k. It is zero for any later argument.
    partials: tuple[Callable[..., "Node"], ...] = ()


def _one(g: "Builder", *_: "Node") -> "Node":
    return g.number(1)


def _share(g: "Builder", a: "Node", b: "Node", tail: "Node") -> "Node":
    """exp(a) / (exp(a) + exp(b))."""
    return g.apply("expit", g.sub(a, b), tail)


def _expit_slope(g: "Builder", _: "Node", x: "Node", tail: "Node") -> "Node":
    return g.mul(tail, g.square(g.inverse(g.add(g.number(1), tail))))


def _over_norm(g: "Builder", top: "Node", a: "Node", b: "Node") -> "Node":
    return g.mul(top, g.inverse(g.add(g.square(a), g.square(b))))


def _hazard(g: "Builder", log_ndtr: "Node", x: "Node") -> "Node":
    return g.scaled(1 / math.sqrt(2 * math.pi), g.apply("exp", g.sub(g.scaled(-0.5, g.square(x)), log_ndtr)))


def _trigamma(g: "Builder", _: "Node", x: "Node") -> "Node":
    """For a positive x: eight steps of its recurrence, and then its asymptotic series."""
    *steps, r = (g.inverse(g.add(g.number(k), x)) for k in range(9))
    series = g.number(7 / 6)
    for bernoulli in (-691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6, 1):
        series = g.add(g.number(bernoulli), g.mul(series, g.square(r)))
    return reduce(g.add, map(g.square, steps), g.mul(r, g.add(series, g.scaled(0.5, r))))


OPERATIONS = {
    "add": Operation(np.add, (_one, _one)),
    "mul": Operation(np.multiply, (lambda g, y, a, b: b, lambda g, y, a, b: a)),
    "div": Operation(
        np.divide, (lambda g, y, a, b: g.inverse(b), lambda g, y, a, b: g.scaled(-1, g.mul(y, g.inverse(b))))
    ),
    "exp": Operation(np.exp, (lambda g, y, x: y,)),
    "expm1": Operation(np.expm1, (lambda g, y, x: g.apply("exp", x),)),
    "log": Operation(np.log, (lambda g, y, x: g.inverse(x),)),
    "log1p": Operation(np.log1p, (lambda g, y, x: g.inverse(g.add(g.number(1), x)),)),
    "sqrt": Operation(np.sqrt, (lambda g, y, x: g.scaled(0.5, g.inverse(y)),)),
    "pow": Operation(
        np.power,
        (
            lambda g, y, a, b: g.apply("absorb", b, g.apply("pow", a, g.add(g.number(-1), b))),
            lambda g, y, a, b: g.apply("absorb", y, g.apply("log", a)),
        ),
    ),
    "sin": Operation(np.sin, (lambda g, y, x: g.apply("cos", x),)),
    "cos": Operation(np.cos, (lambda g, y, x: g.scaled(-1, g.apply("sin", x)),)),
    "arctan2": Operation(
        np.arctan2, (lambda g, y, a, b: _over_norm(g, b, a, b), lambda g, y, a, b: g.scaled(-1, _over_norm(g, a, a, b)))
    ),
    "arcsinh": Operation(np.arcsinh, (lambda g, y, x: g.inverse(g.apply("sqrt", g.add(g.number(1), g.square(x)))),)),
    "gammaln": Operation(special.gammaln, (lambda g, y, x: g.apply("digamma", x),)),
    "digamma": Operation(special.digamma, (_trigamma,)),  # only ever a derivative
    "erf": Operation(
        special.erf, (lambda g, y, x: g.scaled(2 / math.sqrt(math.pi), g.apply("exp", g.scaled(-1, g.square(x)))),)
    ),
    "log_ndtr": Operation(special.log_ndtr, (_hazard,)),
    # The next two take the tail of their first argument, or of their first two's difference, and so share one exp.
    "tail": Operation(lambda x: np.nan_to_num(np.exp(-np.abs(x)))),
    "expit": Operation(lambda x, tail: special.expit(x), (_expit_slope,)),
    "logaddexp": Operation(
        lambda a, b, tail: np.logaddexp(a, b),
        (lambda g, y, *args: _share(g, *args), lambda g, y, *args: g.sub(g.number(1), _share(g, *args))),
    ),
    "abs": Operation(np.abs, (lambda g, y, x: g.add(g.number(1), g.scaled(-2, g.apply("less", x, g.number(0)))),)),
    "floor": Operation(np.floor),
    "finite": Operation(lambda x: np.nan_to_num(x, posinf=0, neginf=0)),  # only ever a derivative
    "held": Operation(np.positive),  # a value that cancels out later, and so needs no derivative
    # Conditions are 0 or 1.
    "less": Operation(np.less),
    "less_equal": Operation(np.less_equal),
    "equal": Operation(np.equal),
    "where": Operation(np.where),  # these three pass an adjoint on, or block it; see derivatives.py
    "maximum": Operation(np.maximum),
    "absorb": Operation(lambda a, b: a * np.where(a == 0, 0, b)),  # a product in which 0 * NaN is 0
}
DISCONTINUOUS = ("floor", "less", "less_equal", "equal")
