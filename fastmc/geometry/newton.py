"""Newton's method, and the second-order expansion of a log density that it climbs by."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Protocol, TypeVar

import numpy as np
from scipy.linalg import solve_triangular

from fastmc._common.linalg import invert_upper
from fastmc._common.transport import Rebuilt
from fastmc._common.types import FloatArray
from fastmc.geometry.normal import MultiNormal

_MAX_TRIALS, _MAX_PLAIN_STEPS = 300, 8


class ModeNotFoundError(ValueError):
    """The log posterior has no usable mode."""


@dataclass(frozen=True)
class Expansion(Rebuilt):
    """The log posterior at `point`, in the model's unconstrained coordinates, all from one pass.

    Attributes
    ----------
    point, gradient : arrays of shape (dim,)
    value : float
    root : array of shape (dim, dim)
        Upper triangular, and root' root is minus the Hessian. A GLM family's own parameter, if any, gets its own
        curvature but no cross terms, which vanish at the mode in expectation.
    """

    point: FloatArray
    value: float
    gradient: FloatArray
    root: FloatArray

    @cached_property
    def factor(self) -> FloatArray:
        """W, such that point + W z is roughly the posterior for a standard normal z."""
        return invert_upper(self.root)

    @property
    def whitening(self) -> MultiNormal:
        """The normal distribution of point + W z."""
        return MultiNormal(self.point, self.factor)

    @cached_property
    def shift(self) -> FloatArray:
        """The z at which the quadratic peaks."""
        return solve_triangular(self.root, self.gradient, trans="T")

    @property
    def mode(self) -> FloatArray:
        """The point at which the quadratic peaks."""
        return self.point + solve_triangular(self.root, self.shift)

    @property
    def at_mode(self) -> MultiNormal:
        """The Laplace approximation."""
        return MultiNormal(self.mode, self.factor)

    @property
    def rounding(self) -> float:
        """The relative error that rounding leaves in a Hessian which is summed first, and whitened afterwards."""
        return np.finfo(float).eps * np.square(np.linalg.norm(self.root, axis=0)[:, None] * self.factor).sum()

    @property
    def shortfall(self) -> float:
        """The squared distance from `point` to `mode`, in sds."""
        return float(np.square(self.shift).sum())


def plain_steps(
    evaluate: Callable[[FloatArray], tuple[float, FloatArray]], point: FloatArray, root: FloatArray
) -> Iterator[tuple[Expansion, float]]:
    """Newton's steps with one rough curvature, for as long as each halves the shortfall.

    Each expansion comes with the share of the last shortfall that it has left. As in a power iteration, that tends to
    the square of the curvature's largest relative error.
    """
    last = np.inf
    for _ in range(_MAX_PLAIN_STEPS):
        value, gradient = evaluate(point)
        found = Expansion(point, value, gradient, root)
        if not (np.isfinite(value + gradient.sum()) and found.shortfall < last / 2):
            return
        yield found, found.shortfall / last
        point, last = found.mode, found.shortfall


class _Quadratic(Protocol):
    @property
    def point(self) -> FloatArray: ...
    @property
    def value(self) -> float: ...
    @property
    def mode(self) -> FloatArray: ...


Q = TypeVar("Q", bound=_Quadratic)


def newton(
    expand_at: Callable[[FloatArray, float], Q | None],
    start: Q | None,
    aim: Callable[[Q], FloatArray] = attrgetter("mode"),
) -> Iterator[Q]:
    """Yield the start and each higher expansion, for as long as the caller wants them. A step that fails is halved.

    `expand_at(point, at_least)` gives None if the value there is below `at_least`, or is not finite.
    `aim` gives the point to step to, if the caller knows better than the peak of the quadratic.
    """
    if start is None:
        raise ModeNotFoundError("The log posterior is not finite at the start. Check the scale of y and offset.")
    yield (current := start)
    length, target = 1.0, aim(current)
    for _ in range(_MAX_TRIALS):
        point = current.point + length * (target - current.point)
        if (trial := expand_at(point, current.value - 1e-13 * abs(current.value))) is None:
            length /= 2
        else:
            yield (current := trial)
            length, target = min(4 * length, 1.0), aim(current)
    raise ModeNotFoundError(
        f"The posterior mode was not found in {_MAX_TRIALS} Newton steps. Check the scale of y, offset and the priors."
    )
