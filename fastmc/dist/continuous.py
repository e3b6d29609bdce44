"""Distributions of one real number."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special

from fastmc.dist.base import Check, Distribution, read
from fastmc.dist.special import LOG_2, LOG_2PI, log1m_exp, log_rising_excess, log_scaled_bessel
from fastmc.dist.supports import NOT_NEGATIVE, POSITIVE, REAL, UNIT, Circle, Interval, Shape

_TINY = np.finfo(float).tiny


class Continuous(Distribution):
    """One with tails that can be computed, so that it can be truncated or censored."""

    _support: Interval

    def _log_tails(self, x: Any) -> tuple[Any, Any]:
        """The log probabilities below x and above it, for x in the support."""
        raise NotImplementedError

    def _quantiles(self, log_p: Any) -> tuple[Any, Any]:
        """The values that have this log probability below them, and above them."""
        raise NotImplementedError

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Any:
        return self._quantiles(-rng.standard_exponential(shape))[1]


class Symmetric(Continuous):
    """loc + scale * z, for a standard z that is symmetric about 0."""

    def __init__(self, loc: Any = 0.0, scale: Any = 1.0) -> None:
        self.loc, self.scale = self._take(loc=(loc, REAL), scale=(scale, POSITIVE))

    def _conditionals(self, free: Any) -> list[tuple[Any, Any, Any]]:
        return [(..., self.loc, self.scale)]

    def _log_cdf(self, z: Any) -> Any:
        raise NotImplementedError

    def _quantile(self, log_p: Any) -> Any:
        raise NotImplementedError

    def _log_density(self, x: Any) -> Any:
        return self._standard((x - self.loc) / self.scale) - np.log(self.scale)

    def _log_tails(self, x: Any) -> tuple[Any, Any]:
        z = (x - self.loc) / self.scale
        return self._log_cdf(z), self._log_cdf(-z)

    def _quantiles(self, log_p: Any) -> tuple[Any, Any]:
        step = self.scale * self._quantile(log_p)
        return self.loc + step, self.loc - step


class Normal(Symmetric):
    """The normal distribution with mean `loc` and standard deviation `scale`.

    Parameters
    ----------
    loc, scale : number or array
    """

    def _standard(self, z: Any) -> Any:
        return -0.5 * (z * z) - 0.5 * LOG_2PI

    def _log_cdf(self, z: Any) -> Any:
        return special.log_ndtr(z)

    def _quantile(self, log_p: Any) -> Any:
        return special.ndtri_exp(log_p)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Any:
        return rng.normal(self.loc, self.scale, shape)


class StudentT(Symmetric):
    """Student's t with `df` degrees of freedom, centred on `loc` and stretched by `scale`.

    Parameters
    ----------
    df, loc, scale : number or array
    """

    def __init__(self, df: Any, loc: Any = 0.0, scale: Any = 1.0) -> None:
        self.df, self.loc, self.scale = self._take(df=(df, POSITIVE), loc=(loc, REAL), scale=(scale, POSITIVE))

    def _standard(self, z: Any) -> Any:
        return log_rising_excess(self.df / 2, 0.5) - 0.5 * LOG_2PI - (self.df + 1) / 2 * np.log1p(z * z / self.df)

    def _log_cdf(self, z: Any) -> Any:
        return np.log(special.stdtr(self.df, z))

    def _quantile(self, log_p: Any) -> Any:
        return special.stdtrit(self.df, np.exp(log_p))

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Any:
        return self.loc + self.scale * rng.standard_t(self.df, shape)


class Cauchy(Symmetric):
    """The Cauchy distribution with median `loc` and quartiles `scale` away from it.

    Parameters
    ----------
    loc, scale : number or array
    """

    def _standard(self, z: Any) -> Any:
        return -np.log1p(z * z) - math.log(math.pi)

    def _log_cdf(self, z: Any) -> Any:
        return np.log(np.arctan2(1.0, -z) / math.pi)

    def _quantile(self, log_p: Any) -> Any:
        return -1 / np.tan(math.pi * np.exp(log_p))


class Laplace(Symmetric):
    """The double exponential distribution, with median `loc` and mean absolute deviation `scale`.

    Parameters
    ----------
    loc, scale : number or array
    """

    def _standard(self, z: Any) -> Any:
        return -np.abs(z) - LOG_2

    def _log_cdf(self, z: Any) -> Any:
        return np.where(z < 0, z - LOG_2, np.log1p(-0.5 * np.exp(-np.abs(z))))

    def _quantile(self, log_p: Any) -> Any:
        return np.where(log_p < -LOG_2, log_p + LOG_2, -LOG_2 - log1m_exp(log_p))


class Logistic(Symmetric):
    """The distribution whose cumulative probability is expit((x - `loc`) / `scale`).

    Parameters
    ----------
    loc, scale : number or array
    """

    def _standard(self, z: Any) -> Any:
        return 2 * special.log_expit(z) - z

    def _log_cdf(self, z: Any) -> Any:
        return special.log_expit(z)

    def _quantile(self, log_p: Any) -> Any:
        return log_p - log1m_exp(log_p)


class _Half(Continuous):
    _support, _whole = NOT_NEGATIVE, Symmetric()

    def __init__(self, scale: Any = 1.0) -> None:
        (self.scale,) = self._take(scale=(scale, POSITIVE))

    def _log_density(self, x: Any) -> Any:
        return self._whole._standard(x / self.scale) + (LOG_2 - np.log(self.scale))

    def _log_tails(self, x: Any) -> tuple[Any, Any]:
        above = LOG_2 + self._whole._log_cdf(-x / self.scale)
        return log1m_exp(above), above

    def _quantiles(self, log_p: Any) -> tuple[Any, Any]:
        below, above = (-self.scale * self._whole._quantile(tail - LOG_2) for tail in (log1m_exp(log_p), log_p))
        return below, above


class HalfNormal(_Half):
    """The size of a normal with mean 0 and standard deviation `scale`.

    Parameters
    ----------
    scale : number or array
    """

    _whole = Normal()


class HalfCauchy(_Half):
    """The size of a Cauchy variable with median 0. Its own median is `scale`.

    Parameters
    ----------
    scale : number or array
    """

    _whole = Cauchy()


class LogNormal(Continuous):
    """The distribution whose log is normal, with mean `loc` and standard deviation `scale`.

    Parameters
    ----------
    loc, scale : number or array
    """

    _support = POSITIVE

    def __init__(self, loc: Any = 0.0, scale: Any = 1.0) -> None:
        self.loc, self.scale = self._take(loc=(loc, REAL), scale=(scale, POSITIVE))
        self._log = Normal(self.loc, self.scale)

    def _conditionals(self, free: Any) -> list[tuple[Any, Any, Any]]:
        return self._log._conditionals(free)

    def _standard(self, z: Any) -> Any:
        return self._log._standard(z)

    def _log_density(self, x: Any) -> Any:
        return self._log._log_density(np.log(x)) - np.log(x)

    def _log_tails(self, x: Any) -> tuple[Any, Any]:
        return self._log._log_tails(np.log(x))

    def _quantiles(self, log_p: Any) -> tuple[Any, Any]:
        below, above = np.exp(self._log._quantiles(log_p))
        return below, above


class Exponential(Continuous):
    """The exponential distribution, whose mean is 1 / `rate`.

    Parameters
    ----------
    rate : number or array
    """

    _support = NOT_NEGATIVE

    def __init__(self, rate: Any = 1.0) -> None:
        (self.rate,) = self._take(rate=(rate, POSITIVE))

    def _log_density(self, x: Any) -> Any:
        return np.log(self.rate) - self.rate * x

    def _log_tails(self, x: Any) -> tuple[Any, Any]:
        return log1m_exp(-self.rate * x), -self.rate * x

    def _quantiles(self, log_p: Any) -> tuple[Any, Any]:
        return -log1m_exp(log_p) / self.rate, -log_p / self.rate


class Weibull(Continuous):
    """The distribution that exceeds x with probability exp(-(x / `scale`) ** `concentration`).

    Parameters
    ----------
    scale, concentration : number or array
    """

    _support = POSITIVE

    def __init__(self, scale: Any, concentration: Any) -> None:
        self.scale, self.concentration = self._take(scale=(scale, POSITIVE), concentration=(concentration, POSITIVE))

    def _log_hazard(self, x: Any) -> Any:
        return self.concentration * (np.log(x) - np.log(self.scale))

    def _log_density(self, x: Any) -> Any:
        return np.log(self.concentration) - np.log(x) + (log_hazard := self._log_hazard(x)) - np.exp(log_hazard)

    def _log_tails(self, x: Any) -> tuple[Any, Any]:
        return log1m_exp(above := -np.exp(self._log_hazard(x))), above

    def _quantiles(self, log_p: Any) -> tuple[Any, Any]:
        below, above = (self.scale * (-tail) ** (1 / self.concentration) for tail in (log1m_exp(log_p), log_p))
        return below, above


class Gamma(Continuous):
    """The gamma distribution, whose mean is `shape` / `rate`.

    Parameters
    ----------
    shape, rate : number or array
    """

    _support = POSITIVE

    def __init__(self, shape: Any, rate: Any = 1.0) -> None:
        self.shape, self.rate = self._take(shape=(shape, POSITIVE), rate=(rate, POSITIVE))

    def _log_density(self, x: Any) -> Any:
        a = self.shape
        return a * np.log(self.rate) - special.gammaln(a) + (a - 1) * np.log(x) - self.rate * x

    def _log_tails(self, x: Any) -> tuple[Any, Any]:
        return np.log(special.gammainc(self.shape, self.rate * x)), np.log(special.gammaincc(self.shape, self.rate * x))

    def _quantiles(self, log_p: Any) -> tuple[Any, Any]:
        p = np.exp(log_p)
        return special.gammaincinv(self.shape, p) / self.rate, special.gammainccinv(self.shape, p) / self.rate

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Any:
        return np.maximum(rng.gamma(self.shape, 1 / self.rate, shape), _TINY)  # a small shape underflows


class InverseGamma(Gamma):
    """The reciprocal of a gamma variable with this `shape` and `rate`.

    Parameters
    ----------
    shape, rate : number or array
    """

    def _log_density(self, x: Any) -> Any:
        a = self.shape
        return a * np.log(self.rate) - special.gammaln(a) - (a + 1) * np.log(x) - self.rate / x

    def _log_tails(self, x: Any) -> tuple[Any, Any]:
        return super()._log_tails(1 / x)[::-1]

    def _quantiles(self, log_p: Any) -> tuple[Any, Any]:
        below, above = super()._quantiles(log_p)
        return 1 / above, 1 / below

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Any:
        return 1 / super()._draw(shape, rng)


class Beta(Continuous):
    """The beta distribution, whose mean is `a` / (`a` + `b`).

    Parameters
    ----------
    a, b : number or array
    """

    _support = UNIT

    def __init__(self, a: Any, b: Any) -> None:
        self.a, self.b = self._take(a=(a, POSITIVE), b=(b, POSITIVE))

    def _log_density(self, x: Any) -> Any:
        return (self.a - 1) * np.log(x) + (self.b - 1) * np.log1p(-x) - special.betaln(self.a, self.b)

    def _log_tails(self, x: Any) -> tuple[Any, Any]:
        return np.log(special.betainc(self.a, self.b, x)), np.log(special.betaincc(self.a, self.b, x))

    def _quantiles(self, log_p: Any) -> tuple[Any, Any]:
        return special.betaincinv(self.a, self.b, np.exp(log_p)), special.betainccinv(self.a, self.b, np.exp(log_p))

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Any:
        return np.clip(rng.beta(self.a, self.b, shape), _TINY, np.nextafter(1, 0))


def ascending_limits(distribution: Any) -> Check:
    low, high = distribution.low, distribution.high
    return f"{type(distribution).__name__}'s high", high, low < high, "above its low"


class Uniform(Continuous):
    """The uniform distribution from `low` to `high`.

    Parameters
    ----------
    low, high : number or array
    """

    def __init__(self, low: Any = 0.0, high: Any = 1.0) -> None:
        self.low, self.high = self._take(low=(low, REAL), high=(high, REAL))
        self._support = Interval(self.low, self.high, is_closed=True)

    def _checks(self) -> Iterator[Check]:
        yield from super()._checks()
        yield ascending_limits(self)

    def _log_density(self, x: Any) -> Any:
        return -np.log(self.high - self.low)

    def _log_tails(self, x: Any) -> tuple[Any, Any]:
        return np.log(x - self.low) + self._log_density(x), np.log(self.high - x) + self._log_density(x)

    def _quantiles(self, log_p: Any) -> tuple[Any, Any]:
        step = np.exp(log_p) * (self.high - self.low)
        return self.low + step, self.high - step


class Flat(Distribution):
    """A log density of 0 from `low` to `high`. It is not normalised, so it has no draws and gives no evidence.

    Parameters
    ----------
    low, high : number or array
    """

    _is_proper = False

    def __init__(self, low: Any = -math.inf, high: Any = math.inf) -> None:
        self.low, self.high = read("Flat's low", low), read("Flat's high", high)
        self._broadcast(self.low.shape, self.high.shape)
        self._support = Interval(self.low, self.high, is_closed=True)

    def _checks(self) -> Iterator[Check]:
        yield ascending_limits(self)

    def _log_density(self, x: Any) -> Any:
        return 0.0

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Any:
        raise ValueError("Flat is improper, so it has no draws. Use a proper prior, such as Uniform or Normal.")


class VonMises(Distribution):
    """An angle in radians, about the direction `loc` with this `concentration`. Its draws lie from -pi to pi.

    Parameters
    ----------
    loc, concentration : number or array
    """

    _range = Circle(-math.pi, math.pi)

    def __init__(self, loc: Any, concentration: Any) -> None:
        self.loc, self.concentration = self._take(loc=(loc, REAL), concentration=(concentration, NOT_NEGATIVE))

    def _log_density(self, x: Any) -> Any:
        half_chord = np.sin((x - self.loc) / 2)
        return -2 * self.concentration * half_chord**2 - (LOG_2PI + log_scaled_bessel(self.concentration))

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Any:
        return rng.vonmises(self.loc, self.concentration, shape)
