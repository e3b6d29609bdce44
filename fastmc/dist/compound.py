"""Distributions that are made from others."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmc.dist.base import Check, Distribution, read
from fastmc.dist.continuous import Continuous, ascending_limits
from fastmc.dist.discrete import Categorical
from fastmc.dist.special import LOG_2, log1m_exp
from fastmc.dist.supports import SIMPLEX, Circle, Counts, Interval, Shape, Support, is_certain, is_infinite
from fastmc.graph.array import Traced
from fastmc.graph.errors import ModelError


@dataclass(frozen=True, eq=False)
class _AnyOf(Support):
    mixture: "Mixture"
    requirement = "a value that some component can give"

    def contains(self, x: Any) -> Any:
        parts, x = self.mixture._parts, self.mixture._spread(x)
        inside = [part._support.contains(x) for part in parts]
        if any(map(is_certain, inside)):
            return True
        return functools.reduce(np.logical_or, inside) if len(parts) > 1 else np.any(np.atleast_1d(inside[0]), axis=-1)


class Mixture(Distribution):
    """One of several `components`, chosen with these `weights`, which sum to 1 along their last axis.

    The components are a list of distributions, or one distribution with a component on each place of its last axis.

    Parameters
    ----------
    weights : array
    components : Distribution, or a list of them
    """

    def __init__(self, weights: Any, components: Distribution | Sequence[Distribution]) -> None:
        self._parts = parts = list(components) if isinstance(components, Sequence) else [components]
        if not parts or not all(isinstance(part, Distribution) and part._is_proper for part in parts):
            raise ModelError(f"A Mixture's components must be proper distributions of fastmc.dist, not {components!r}.")
        if len({(part.event_shape, isinstance(part._range, Counts)) for part in parts}) > 1:
            raise ModelError("A Mixture's components must all be discrete or all continuous, and alike in shape.")
        weights = read("Mixture's weights", weights)
        counts = (len(parts),) if isinstance(components, Sequence) else parts[0].batch_shape[-1:]
        if weights.shape[-1:] != counts or counts < (2,):
            raise ModelError(f"A Mixture needs a weight for each of two or more components: {weights.shape}, {counts}.")
        batches = [part.batch_shape for part in parts] if len(parts) > 1 else [parts[0].batch_shape[:-1]]
        (self.weights,) = self._take(weights.shape[:-1], *batches, weights=(weights, SIMPLEX))
        self.components, self.event_shape, self._support = components, parts[0].event_shape, _AnyOf(self)

    def _spread(self, x: Any) -> Any:
        """With an axis for the components, if they are one distribution."""
        return x if len(self._parts) > 1 else np.expand_dims(x, -1 - len(self.event_shape))

    @property
    def _range(self) -> Support:
        ranges: list[Any] = [part._range for part in self._parts]
        if not isinstance(ranges[0], Interval) or all(isinstance(each, Circle) for each in ranges):
            return ranges[0]
        lows, highs = [each.low for each in ranges], [each.high for each in ranges]
        if len(ranges) == 1:
            lows, highs = ([*np.moveaxis(np.atleast_1d(ends[0]), -1, 0)] for ends in (lows, highs))
        low = -math.inf if any(map(is_infinite, lows)) else functools.reduce(np.minimum, lows)
        return Interval(low, math.inf if any(map(is_infinite, highs)) else functools.reduce(np.maximum, highs))

    def _checks(self) -> Iterator[Check]:
        yield from super()._checks()
        for part in self._parts:
            for what, values, valid, requirement in part._checks():
                is_by_component = len(self._parts) == 1 and np.ndim(valid)
                yield what, values, np.all(valid, axis=-1) if is_by_component else valid, requirement

    def _log_density(self, x: Any) -> Any:
        logs, terms = np.log(self.weights), [part.logpdf(self._spread(x)) for part in self._parts]
        if len(terms) == 1:
            return np.logaddexp.reduce(logs + terms[0], axis=-1)
        return functools.reduce(np.logaddexp, (logs[..., k] + term for k, term in enumerate(terms)))

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Any:
        chosen = np.reshape(Categorical(self.weights)._draw(shape, rng), shape + (1,) * (1 + len(self.event_shape)))
        if len(self._parts) == 1:
            draws = self._parts[0]._draw((*shape, self.weights.shape[-1]), rng)
        else:
            draws = np.stack([part._draw(shape, rng) for part in self._parts], axis=len(shape))
        return np.take_along_axis(draws, chosen, len(shape)).squeeze(len(shape))


class _Limited(Distribution):
    def __init__(self, base: Distribution, low: Any = None, high: Any = None) -> None:
        if not isinstance(base, Continuous):
            raise ModelError(f"{type(self).__name__} takes a distribution of one number on a line, not {base!r}.")
        self.base = base
        self.low, self._cuts_low = self._limit("low", low, base._support.low, np.maximum)
        self.high, self._cuts_high = self._limit("high", high, base._support.high, np.minimum)
        self._broadcast(base.batch_shape, np.shape(self.low), np.shape(self.high))
        self._support = Interval(self.low, self.high, is_closed=True)

    def _limit(self, name: str, given: Any, own: Any, tighter: Any) -> tuple[Any, bool]:
        """The limit in force, and whether it may be tighter than the base's own."""
        if given is None:
            return own, False
        given = read(f"{type(self).__name__}'s {name}", given)
        limit = given if is_infinite(own) else tighter(given, own)
        return limit, isinstance(limit, Traced) or not np.all(limit == own)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base!r}, low={self.low}, high={self.high})"

    def _checks(self) -> Iterator[Check]:
        yield from self.base._checks()
        yield ascending_limits(self)

    def _base_density(self, x: Any) -> Any:
        inside = self.base._support.contains(x)
        value = self.base._log_density(x)
        return value if is_certain(inside) else np.where(inside, value, -np.inf)

    def _tails(self) -> tuple[Any, Any, Any, Any]:
        """The log probabilities below and above the low limit, and the same for the high one."""
        at_low = self.base._log_tails(self.low) if self._cuts_low else (-math.inf, 0.0)
        return *at_low, *(self.base._log_tails(self.high) if self._cuts_high else (0.0, -math.inf))


class Truncated(_Limited):
    """`base`, given that it lies between `low` and `high`. Either limit may be left out.

    Parameters
    ----------
    base : Distribution
    low, high : number or array, optional
    """

    def _log_mass(self) -> Any:
        below_low, above_low, below_high, above_high = self._tails()
        if not (self._cuts_low and self._cuts_high):
            return above_low if self._cuts_low else below_high
        is_high = below_low > -LOG_2  # a difference keeps its digits in the smaller tail
        outer, inner = np.where(is_high, above_low, below_high), np.where(is_high, above_high, below_low)
        return outer + log1m_exp(inner - outer)

    def _checks(self) -> Iterator[Check]:
        yield from super()._checks()
        with np.errstate(all="ignore"):
            if not isinstance(mass := self._log_mass(), Traced):
                yield "Truncated's mass", np.exp(mass), np.isfinite(mass), "large enough to compute"

    def _log_density(self, x: Any) -> Any:
        return self._base_density(x) - self._log_mass()

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Any:
        below_low, _, _, above_high = self._tails()
        share, mass = rng.random(shape), self._log_mass()
        below, above = np.logaddexp(below_low, np.log(share) + mass), np.logaddexp(above_high, np.log1p(-share) + mass)
        quantiles = self.base._quantiles(np.minimum(below, above))
        return np.clip(np.where(below < above, *quantiles), self.low, self.high)


class Censored(_Limited):
    """`base`, recorded as `low` if it is less, and as `high` if it is more. Either limit may be left out.

    Parameters
    ----------
    base : Distribution
    low, high : number or array, optional
    """

    _range = Counts()  # it has atoms, so it cannot be a prior

    def _log_density(self, x: Any) -> Any:
        below_low, _, _, above_high = self._tails()
        value = self._base_density(x)
        value = np.where(x <= self.low, below_low, value) if self._cuts_low else value
        return np.where(x >= self.high, above_high, value) if self._cuts_high else value

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Any:
        return np.clip(self.base._draw(shape, rng), self.low, self.high)
