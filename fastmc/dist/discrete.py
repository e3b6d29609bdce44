"""Distributions of counts and categories."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special

from fastmc.dist.base import Check, Distribution, read
from fastmc.dist.special import LOG_2PI, log1m_exp, log_expit, log_rising_excess
from fastmc.dist.supports import NOT_NEGATIVE, POSITIVE, PROBABILITY, REAL, SIMPLEX, Counts, Ordered, Shape
from fastmc.graph.array import SHORT_AXIS, Traced
from fastmc.graph.errors import ModelError

_HUGE_COUNT = 1e6  # beyond which the usual terms cancel, and leave rounding that a sampler would notice


def _check_one_given(name: str, probs: Any, logits: Any) -> None:
    if (probs is None) == (logits is None):
        raise ModelError(f"{name} takes either probs or logits=.")


def _vectors(name: str, value: Any) -> Any:
    if (value := read(name, value)).ndim == 0 or value.shape[-1] == 0:
        raise ModelError(f"{name} must have the categories on its last axis, but has shape {value.shape}.")
    return value


def pick(values: Any, index: Any) -> Any:
    """From the last axis. An index that is out of range gives any element, as it is rejected elsewhere."""
    n = values.shape[-1]
    index = np.clip(np.nan_to_num(index), 0, n - 1).astype(int)
    if values.ndim == 1:
        return values[index]
    if n <= SHORT_AXIS:  # a trace holds these as columns
        return sum(np.where(index == k, values[..., k], 0.0) for k in range(n))
    shape = np.broadcast_shapes(index.shape, values.shape[:-1])
    spread = np.broadcast_to(values, (*shape, n))
    return np.take_along_axis(spread, np.broadcast_to(index, shape)[..., None], -1)[..., 0]


class Binomial(Distribution):
    """The successes in `n` trials, each with probability `probs`, or with log odds `logits`.

    Parameters
    ----------
    n, probs, logits : number or array
    """

    def __init__(self, n: Any, probs: Any = None, *, logits: Any = None) -> None:
        _check_one_given(type(self).__name__, probs, logits)
        self.probs, self.logits = probs, logits
        chance = {"probs": (probs, PROBABILITY)} if logits is None else {"logits": (logits, REAL)}
        self.n = self._take(n=(n, Counts()), **chance)[0]
        self._support = Counts(self.n)

    def _log_density(self, x: Any) -> Any:
        n, is_binary = self.n, not isinstance(self.n, Traced) and np.all(self.n == 1)
        ways = 0.0 if is_binary else -np.log1p(n) - special.betaln(x + 1, n - x + 1)
        if self.logits is None:
            return ways + special.xlogy(x, self.probs) + special.xlog1py(n - x, -self.probs)
        if is_binary:
            return log_expit((2 * x - 1) * self.logits)
        return ways + x * log_expit(self.logits) + (n - x) * log_expit(-self.logits)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Any:
        return rng.binomial(self.n.astype(int), self.probs if self.logits is None else special.expit(self.logits), shape)


class Bernoulli(Binomial):
    """1 with probability `probs`, or with log odds `logits`, and otherwise 0.

    Parameters
    ----------
    probs, logits : number or array
    """

    def __init__(self, probs: Any = None, *, logits: Any = None) -> None:
        super().__init__(1, probs, logits=logits)
        self._arguments = self._arguments[1:]


class Poisson(Distribution):
    """The Poisson distribution with mean `rate`.

    Parameters
    ----------
    rate : number or array
    """

    _support = Counts()

    def __init__(self, rate: Any) -> None:
        (self.rate,) = self._take(rate=(rate, NOT_NEGATIVE))

    def _log_density(self, x: Any) -> Any:
        usual = special.xlogy(x, self.rate) - self.rate - special.gammaln(x + 1)
        if isinstance(x, Traced) or not np.any(is_huge := x > _HUGE_COUNT):
            return usual
        count = np.where(is_huge, x, 1)
        ratio = self.rate / count
        peak = -0.5 * (LOG_2PI + np.log(count)) - 1 / (12 * count)
        return np.where(is_huge, peak + count * (np.log(ratio) - (ratio - 1)), usual)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Any:
        return rng.poisson(self.rate, shape)


class NegativeBinomial(Distribution):
    """Counts with this `mean`, and a variance of mean + mean**2 / `shape`.

    Parameters
    ----------
    mean, shape : number or array
    """

    _support = Counts()

    def __init__(self, mean: Any, shape: Any) -> None:
        self.mean, self.shape = self._take(mean=(mean, NOT_NEGATIVE), shape=(shape, POSITIVE))

    def _log_density(self, x: Any) -> Any:
        if self.shape.ndim == 0 and isinstance(self.shape, Traced) and not isinstance(x, Traced):
            distinct = np.unique(x)  # counts repeat, and gammaln is dear
            rising = log_rising_excess(self.shape, distinct)[np.searchsorted(distinct, x)]
        else:
            rising = log_rising_excess(self.shape, x)
        kernel = special.xlogy(x, self.mean) - (x + self.shape) * np.log1p(self.mean / self.shape)
        usual, r = rising + kernel - special.gammaln(x + 1), self.shape
        if isinstance(x, Traced) or not np.any(is_huge := x > _HUGE_COUNT):
            return usual
        ways = log_rising_excess(x + 1, r - 1) + (r - 1) * np.log1p(x) - special.gammaln(r)
        return np.where(is_huge, ways - x * np.log1p(r / self.mean) - r * np.log1p(self.mean / r), usual)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Any:
        return rng.poisson(rng.gamma(self.shape, self.mean / self.shape, shape))


class Categorical(Distribution):
    """A category from 0 to k - 1, with the k `probs` on the last axis, or with the softmax of `logits`.

    Parameters
    ----------
    probs, logits : array
    """

    def __init__(self, probs: Any = None, *, logits: Any = None) -> None:
        _check_one_given("Categorical", probs, logits)
        self.probs, self.logits = probs, logits
        name, given = ("probs", probs) if logits is None else ("logits", logits)
        values = _vectors(f"Categorical's {name}", given)
        self._take(values.shape[:-1], **{name: (values, SIMPLEX if logits is None else REAL)})
        self._support = Counts(values.shape[-1] - 1)

    def _checks(self) -> Iterator[Check]:
        if self.logits is None:
            yield from super()._checks()
        elif not isinstance(self.logits, Traced):  # -inf rules a category out
            yield "Categorical's logits", self.logits, np.isfinite(self.logits.max(axis=-1)), "finite at their largest"

    def _log_density(self, x: Any) -> Any:
        if self.logits is None:
            return np.log(pick(self.probs, x))
        return pick(self.logits, x) - np.logaddexp.reduce(self.logits, axis=-1)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Any:
        logits = np.log(self.probs) if self.logits is None else self.logits
        return np.argmax(logits + rng.gumbel(size=(*shape, logits.shape[-1])), axis=-1)


class OrderedLogistic(Distribution):
    """A category from 0 to k, for k ascending `cutpoints`: P(x <= j) = expit(cutpoints[j] - `predictor`).

    Parameters
    ----------
    predictor, cutpoints : array
    """

    def __init__(self, predictor: Any, cutpoints: Any) -> None:
        predictor = read("OrderedLogistic's predictor", predictor)
        cuts = _vectors("OrderedLogistic's cutpoints", cutpoints)
        self.predictor, self.cutpoints = self._take(
            predictor.shape, cuts.shape[:-1], predictor=(predictor, REAL), cutpoints=(cuts, Ordered(REAL))
        )
        self._support = Counts(cuts.shape[-1])

    def _log_density(self, x: Any) -> Any:
        # A difference of two expits is a product of three factors, each of which keeps its digits.
        cuts, none = self.cutpoints, np.zeros((*self.cutpoints.shape[:-1], 1))
        gaps = np.concatenate([none, log1m_exp(cuts[..., :-1] - cuts[..., 1:]), none], axis=-1)
        below = (x < cuts.shape[-1]) * log_expit(pick(cuts, x) - self.predictor)
        return below + (x > 0) * log_expit(self.predictor - pick(cuts, x - 1)) + pick(gaps, x)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Any:
        return np.sum(rng.logistic(self.predictor, size=shape)[..., None] > self.cutpoints, axis=-1)
