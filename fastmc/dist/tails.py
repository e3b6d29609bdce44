"""Tail probabilities that can be traced, for censored rows. SciPy's incomplete gamma and beta functions cannot be."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from fastmc import dist
from fastmc.dist.special import LOG_2, log1m_exp

# A double exponential rule for integrals from 0 to infinity, good here to five digits (Takahasi and Mori 1974).
_STEP = 0.2
_PLACES = np.arange(-3, 5.5, _STEP)
_NODES = np.exp(_PLACES - np.exp(-_PLACES))
_WEIGHTS = _STEP * _NODES * (1 + np.exp(-_PLACES))


def log_tails(base: Any, y: Any) -> tuple[Any, Any]:
    """The log probabilities below y and above it."""
    if isinstance(base, dist.Gamma):
        a, x = base.shape, base.rate * y
        peak = a * np.log(x) - x - special.gammaln(a)
        return _by_quadrature(peak, lambda t: a * t - x * np.expm1(np.minimum(t, 100)), a - x, x)
    if isinstance(base, dist.Beta):
        return _beta_tails(base.a, base.b, y, 1 - y)
    if isinstance(base, dist.StudentT):
        z = (y - base.loc) / base.scale
        total = base.df + (square := z * z + 1e-30)
        outer = _beta_tails(base.df / 2, 0.5, base.df / total, square / total)[0] - LOG_2
        return np.where(z < 0, outer, inner := log1m_exp(outer)), np.where(z < 0, inner, outer)
    return tuple(base._log_tails(y))


def _beta_tails(a: Any, b: Any, x: Any, rest: Any) -> tuple[Any, Any]:
    def change(t: Any) -> Any:
        return a * t - (a + b) * np.log(rest + x * np.exp(t))

    peak = a * np.log(x) + b * np.log(rest) - special.betaln(a, b)
    return _by_quadrature(peak, lambda t: change(np.minimum(t, 600)), a * rest - b * x, (a + b) * x * rest)


def _by_quadrature(value: Any, change: Callable[[Any], Any], slope: Any, curvature: Any) -> tuple[Any, Any]:
    """For a concave log density, given its value and its change over a step. The side that falls is integrated."""
    width, is_rising = 1 / np.sqrt(slope * slope + curvature), slope > 0
    step = np.where(is_rising, -width, width)
    area = sum(weight * np.exp(change(step * node)) for node, weight in zip(_NODES, _WEIGHTS, strict=True))
    other = log1m_exp(falling := value + np.log(width * area))
    return np.where(is_rising, falling, other), np.where(is_rising, other, falling)
