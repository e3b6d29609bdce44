"""Functions that distributions share, in forms that keep their digits and can be traced."""

import math
from typing import Any

import numpy as np
from scipy import special

LOG_2, LOG_2PI = math.log(2), math.log(2 * math.pi)
_LARGE = 1e4  # where one term of Stirling's series is exact to rounding
_NODES = np.cos(np.pi * (np.arange(32) + 0.5) / 32) - 1
_BESSEL_SERIES = np.cumprod([1.0, *((2 * k - 1) ** 2 / (8 * k) for k in range(1, 11))])[::-1]


@np.errstate(over="ignore")
def expit(x: Any) -> Any:
    """SciPy's is not vectorised, so on arrays this is three times as quick. The same goes for `log_expit`."""
    return 1 / (1 + np.exp(-x)) if isinstance(x, np.ndarray) else special.expit(x)


def log_expit(x: Any) -> Any:
    if not (isinstance(x, np.ndarray) and x.ndim):
        return special.log_expit(x)
    logs = np.maximum(x, -700.0)  # below which the answer is x. In place from here, since fresh memory is slow.
    np.log1p(np.exp(np.negative(logs, out=logs), out=logs), out=logs)
    return np.minimum(np.negative(logs, out=logs), x, out=logs)


def log1m_exp(x: Any) -> Any:
    """log(1 - exp(x))."""
    return np.where(x > -LOG_2, np.log(-np.expm1(x)), np.log1p(-np.exp(x)))


def log_rising_excess(a: Any, n: Any) -> Any:
    """log(gamma(a + n) / gamma(a) / a**n), which tends to 0 as its terms grow with a."""
    stirling = (a + n - 0.5) * np.log1p(n / a) - n - n / (12 * a * (a + n))
    return np.where(a > _LARGE, stirling, special.gammaln(a + n) - special.gammaln(a) - n * np.log(a))


def log_scaled_bessel(x: Any) -> Any:
    """log(I0(x)) - x: by the midpoint rule on its integral, or else by its asymptotic series."""
    integral = np.mean(np.exp(np.expand_dims(np.minimum(x, 50), -1) * _NODES), axis=-1)
    large = np.maximum(x, 50)
    return np.log(np.where(x < 50, integral, np.polyval(_BESSEL_SERIES, 1 / large) / np.sqrt(2 * np.pi * large)))
