"""The sets that values lie in, and a smooth map onto each from unconstrained numbers."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from fastmc.graph.array import Traced

Shape = tuple[int, ...]
_ROUNDING = 1e-6  # in a total that should be one, as float32 leaves it


def is_infinite(limit: Any) -> bool:
    return math.isinf(limit) if isinstance(limit, float) else not isinstance(limit, Traced) and np.isinf(limit).all()


def is_certain(condition: Any) -> bool:
    """Whether it holds everywhere, and is not traced."""
    return bool(condition.all() if isinstance(condition, np.ndarray) else not isinstance(condition, Traced) and condition)


def both(a: Any, b: Any) -> Any:
    """a & b, which leaves out a constant that holds everywhere, so that a trace need not carry it."""
    return b if is_certain(a) else a if is_certain(b) else a & b


class Support:
    requirement: str  # ends "... but must be"

    def contains(self, x: Any) -> Any:
        """For each value, or each vector or matrix."""
        raise NotImplementedError

    def free_shape(self, shape: Shape) -> Shape:
        return shape

    def constrain(self, free: Any) -> tuple[Any, Any]:
        """The values, and terms that sum to the log Jacobian."""
        raise NotImplementedError

    def unconstrain(self, x: Any) -> Any:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Interval(Support):
    low: Any = -math.inf
    high: Any = math.inf
    is_closed: bool = False

    @cached_property
    def requirement(self) -> str:  # type: ignore[override]
        words = ("at least", "at most") if self.is_closed else ("above", "below")
        limits = [(word, end) for word, end in zip(words, (self.low, self.high), strict=True) if not is_infinite(end)]
        if any(isinstance(end, Traced) or np.ndim(end) for _, end in limits):
            return "within its limits"
        return " and ".join(f"{word} {end:g}" for word, end in limits) or "a finite number"

    def contains(self, x: Any) -> Any:
        precedes = np.less_equal if self.is_closed else np.less
        above = is_infinite(self.low) or precedes(self.low, x)
        return both(above, is_infinite(self.high) or precedes(x, self.high))

    def constrain(self, free: Any) -> tuple[Any, Any]:
        if is_infinite(self.high):
            return (free, 0.0) if is_infinite(self.low) else (_plus(self.low, np.exp(free)), free)
        if is_infinite(self.low):
            return self.high - np.exp(free), free
        width = self.high - self.low
        share = special.expit(free)
        value = share if _is_all(width, 1) else width * share
        return _plus(self.low, value), np.log(width) + 2 * special.log_expit(free) - free

    def unconstrain(self, x: Any) -> Any:
        if is_infinite(self.low) and is_infinite(self.high):
            return x
        if is_infinite(self.low):
            return np.log(self.high - x)
        return np.log(x - self.low) - (0.0 if is_infinite(self.high) else np.log(self.high - x))


class Circle(Interval):
    """An interval whose two ends meet."""


def _is_all(value: Any, number: float) -> bool:
    return not isinstance(value, Traced) and is_certain(value == number)


def _plus(low: Any, x: Any) -> Any:
    """Without adding a zero, so that a trace still knows the form of x, and takes its log exactly."""
    return x if _is_all(low, 0) else low + x


@dataclass(frozen=True, eq=False)
class Counts(Support):
    most: Any = math.inf

    @property
    def requirement(self) -> str:  # type: ignore[override]
        if is_infinite(self.most):
            return "a whole number that is not negative"
        return "a whole number from 0 to " + ("its n" if np.ndim(self.most) else f"{self.most:g}")

    def contains(self, x: Any) -> Any:
        return both((x >= 0) & (np.floor(x) == x), is_infinite(self.most) or x <= self.most)


@dataclass(frozen=True, eq=False)
class Ordered(Support):
    within: Interval
    requirement = "ascending"

    def contains(self, x: Any) -> Any:
        return np.all(x[..., :-1] < x[..., 1:], axis=-1)

    def constrain(self, free: Any) -> tuple[Any, Any]:
        if is_infinite(self.within.high) and not is_infinite(self.within.low):
            return _plus(self.within.low, np.cumsum(np.exp(free), axis=-1)), free
        ascending = np.cumsum(np.concatenate([free[..., :1], np.exp(free[..., 1:])], axis=-1), axis=-1)
        value, log_jacobian = self.within.constrain(self._sign * ascending)
        return value, np.sum(log_jacobian) + np.sum(free[..., 1:])

    def unconstrain(self, x: Any) -> Any:
        if is_infinite(self.within.high) and not is_infinite(self.within.low):
            return np.log(np.diff(x - self.within.low, prepend=0.0))
        ascending = self._sign * self.within.unconstrain(x)
        return np.concatenate([ascending[..., :1], np.log(np.diff(ascending))], axis=-1)

    @property
    def _sign(self) -> float:
        """The map to values below a limit alone is a falling one."""
        return -1.0 if is_infinite(self.within.low) and not is_infinite(self.within.high) else 1.0


class Simplex(Support):
    """Through logs that sum to zero, in an orthonormal basis, so that no share is special."""

    requirement = "shares that are not negative and sum to 1"

    def contains(self, x: Any) -> Any:
        return np.all(x >= 0, axis=-1) & (np.abs(np.sum(x, axis=-1) - 1) < _ROUNDING)

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)

    def constrain(self, free: Any) -> tuple[Any, Any]:
        n, total = free.shape[-1] + 1, np.sum(free, axis=-1, keepdims=True)
        logs = np.concatenate([free - total / (n + n**0.5), -total / n**0.5], axis=-1)
        logs = logs - np.logaddexp.reduce(logs, axis=-1, keepdims=True)
        return np.exp(logs), logs + math.log(n) / (2 * n)

    def unconstrain(self, x: Any) -> Any:
        logs = np.log(x) - np.mean(np.log(x), axis=-1, keepdims=True)
        return logs[..., :-1] - logs[..., -1:] / (1 + x.shape[-1] ** 0.5)


class CorrelationFactor(Support):
    """Through the inverse tanh of each partial correlation."""

    requirement = "lower triangular, with a positive diagonal and rows of length 1"

    def contains(self, x: Any) -> Any:
        rows = (np.abs(np.sum(x * x, axis=-1) - 1) < _ROUNDING) & (np.diagonal(x, axis1=-2, axis2=-1) > 0)
        return np.all(rows & np.all(np.triu(x, 1) == 0, axis=-1), axis=-1)

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], shape[-1] * (shape[-1] - 1) // 2)

    def constrain(self, free: Any) -> tuple[Any, Any]:
        n, batch = math.isqrt(2 * free.shape[-1]) + 1, free.shape[:-1]
        below, places = np.tril_indices(n, -1), np.zeros((n, n), int)
        places[below] = 1 + np.arange(free.shape[-1])

        def spread(values: Any, elsewhere: float) -> Any:
            return np.concatenate([np.full((*batch, 1), elsewhere), values], axis=-1)[..., places]

        log_sech = math.log(2) - np.logaddexp(free, -free)
        left = np.cumsum(np.roll(spread(log_sech, 0), 1, axis=-1), axis=-1)  # the log length that each row has left
        return np.tril(spread(np.tanh(free), 1) * np.exp(left)), 2 * log_sech + left[..., *below]

    def unconstrain(self, x: Any) -> Any:
        below = np.tril_indices(x.shape[-1], -1)
        left = np.flip(np.cumsum(np.flip(x * x, axis=-1), axis=-1), axis=-1)
        return np.arcsinh(x[..., *below] / np.sqrt(left[..., below[0], below[1] + 1]))


REAL, POSITIVE, NOT_NEGATIVE = Interval(), Interval(0.0), Interval(0.0, is_closed=True)
UNIT, PROBABILITY, SIMPLEX = Interval(0.0, 1.0), Interval(0.0, 1.0, is_closed=True), Simplex()
