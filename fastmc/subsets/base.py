"""What all set functions share: evaluation, arithmetic and a fixed size."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmc._common.checks import check_count
from fastmc._common.threads import map_blocks
from fastmc._common.variables import make_variables
from fastmc._core.subsets.state import SetState, SumState
from fastmc.models.base import Model
from fastmc.subsets.inputs import is_number, read_masks

MAX_ITEMS = 10_000_000
_BLOCK_NANOSECONDS = 4e7


class SetModel(Model):
    """A function F of the subsets of n items, and the distribution with p(S) proportional to exp F(S).

    ``F(mask)`` evaluates it. Functions of the same items add and subtract, and scale by a number.

    Attributes
    ----------
    dim : int
        The number of items.
    size : int or None
        The size that `with_size` has fixed.
    """

    __array_ufunc__ = None  # so that a NumPy number times F is F's own product

    # F(S) = by_size[|S|] + the sum of utilities over S + the scaled cores of the terms.
    def __init__(self, n: int, names: Any) -> None:
        self.dim = check_count("The number of items", n, maximum=MAX_ITEMS)
        self.variables = make_variables(names, self.dim, "item")
        self.utilities, self.by_size = np.zeros(self.dim), np.zeros(self.dim + 1)
        self.size: int | None = None

    @property
    def terms(self) -> Sequence[tuple[float, "Term"]]:
        """Each compiled part of F, with its scale."""
        return ()

    @property
    def max_size(self) -> int:
        """No larger set has a finite F."""
        return min((term.rank for _, term in self.terms), default=self.dim)

    def state(self, *, only_grows: bool = False) -> SetState:
        """A compiled state at the empty set. It knows nothing of a fixed size."""
        cores = [term.growing_core() if only_grows else term.core() for _, term in self.terms]
        scales = [scale for scale, _ in self.terms]
        return SumState(self.utilities, self.by_size, cores, scales)

    def __call__(self, mask: Any) -> Any:
        """Evaluate F.

        Parameters
        ----------
        mask : array of shape (..., n), or a Python set of indices
            Bools that say which items are in. Several masks give an array of values.
        """
        masks = read_masks("mask", mask, self)
        rows, state = masks.reshape(-1, self.dim), self.state()
        values, sizes = np.full(len(rows), -np.inf), rows.sum(axis=1)
        allowed = sizes <= self.max_size if self.size is None else sizes == self.size
        if allowed.any():
            rows = np.ascontiguousarray(rows[allowed]).view(np.uint8)
            blocks = map_blocks(lambda a, b: state.values(rows[a:b]), len(rows), block_rows(state, sizes.max()), 1)
            values[allowed] = np.concatenate(list(blocks))
        return values.reshape(masks.shape[:-1])[()]

    def with_size(self, k: int) -> "SetModel":
        """The same distribution, given the size of the set.

        Parameters
        ----------
        k : int
            The number of items in every set.
        """
        k = check_count("k", k, minimum=0, maximum=self.dim)
        return Combination([(1.0, self)], k)

    def __add__(self, other: Any) -> "SetModel":
        if isinstance(other, SetModel):
            return Combination([(1.0, self), (1.0, other)])
        return Combination([(1.0, self)], constant=_finite(other)) if is_number(other) else NotImplemented

    def __mul__(self, scale: float) -> "SetModel":
        return Combination([(_finite(scale), self)]) if is_number(scale) else NotImplemented

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, divisor: float) -> "SetModel":
        return self * (1 / float(divisor)) if is_number(divisor) else NotImplemented

    def __neg__(self) -> "SetModel":
        return self * -1

    def __sub__(self, other: Any) -> "SetModel":
        return self + -other

    def __rsub__(self, other: Any) -> "SetModel":
        return -self + other

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dim} items)"

    def offers(self, need: str) -> bool:
        return need == "sets"

    def witness(self, draw: np.ndarray) -> float:
        return float(self(draw)) if self.calls_python else 0.0


class Term(SetModel, ABC):
    """A set function with a compiled core, which is all of F but the parts in `utilities` and `by_size`."""

    curvature = 0  # -1 if the core is known to be submodular, and 1 if supermodular
    spectrum: Any = None  # a determinantal core has this method, which gives exact draws

    @property
    def terms(self) -> Sequence[tuple[float, "Term"]]:
        return ((1.0, self),)

    @property
    def rank(self) -> int:
        """The core is -inf on all larger sets."""
        return self.dim

    @property
    def largest_start(self) -> int:
        """Chains that start at larger sets may be caught where there is almost no probability."""
        return self.dim

    @abstractmethod
    def core(self) -> SetState:
        """A compiled state of the core alone, at the empty set."""

    def growing_core(self) -> SetState:
        """As `core`, for a caller that removes no item and asks for the gains of outsiders alone."""
        return self.core()

    def interactions(self, start: int, stop: int) -> Any:
        """Rows r of a dense or sparse bound on how much item r can change item i's gain; None if unknown."""
        return None

    def distance_from_modular(self) -> float:
        """A bound on |F(A) + F(B) - F(A or B) - F(A and B)| for the core."""
        if self.curvature == 0:
            return math.inf
        state = self.core()
        empty, first_gains = state.assign(np.arange(0)), state.gains()
        rise = state.assign(np.arange(self.dim)) - empty
        if not math.isfinite(rise):
            return math.inf
        return float(min(abs(first_gains.sum() - rise), abs(state.gains().sum() - rise)))


class Combination(SetModel):
    """A weighted sum of set functions, perhaps at a fixed size."""

    def __init__(self, parts: Sequence[tuple[float, SetModel]], size: int | None = None, constant: float = 0) -> None:
        first, last = parts[0][1], parts[-1][1]
        if first.dim != last.dim:
            raise ValueError(f"Cannot add a function of {first.dim} items to one of {last.dim}.")
        super().__init__(first.dim, None)
        sizes = {size, first.size, last.size} - {None}
        if len(sizes) > 1:
            raise ValueError(f"A set cannot have two fixed sizes, {' and '.join(sorted(map(str, sizes)))}.")
        self.variables, self.size = shared_variables(first, last), next(iter(sizes), None)

        kept = [(scale, part) for scale, part in parts if scale != 0]
        self._terms = [(scale * own, term) for scale, part in kept for own, term in part.terms]
        with np.errstate(over="ignore", invalid="ignore"):  # evaluation refuses +inf and NaN
            self.utilities = sum((scale * part.utilities for scale, part in kept), self.utilities)
            self.by_size = sum((scale * part.by_size for scale, part in kept), self.by_size + constant)
        self.calls_python = any(term.calls_python for _, term in self._terms)
        if any(scale < 0 and term.rank < self.dim for scale, term in self._terms):
            raise ValueError("This function is -inf on some sets, so a negative multiple defines no distribution.")
        if self.size is not None and self.size > self.max_size:
            raise ValueError(
                f"No set of {self.size} items has positive probability, because the matrix has rank "
                f"{self.max_size}. Choose a size of at most that."
            )

    @property
    def terms(self) -> Sequence[tuple[float, Term]]:
        return self._terms

    def __repr__(self) -> str:
        parts = [f"{scale:g} * {term!r}" for scale, term in self.terms]
        text = " + ".join(parts or [f"Modular({self.dim} items)"])
        return f"<SetModel: {text}{'' if self.size is None else f', with size {self.size}'}>"


def shared_variables(first: SetModel, second: SetModel) -> Any:
    """The items' names, from whichever function has any."""
    unnamed = make_variables(None, first.dim, "item")
    named = [model for model in (first, second) if model.variables != unnamed]
    if len(named) == 2 and first.names != second.names:
        one, other = next(pair for pair in zip(first.names, second.names, strict=True) if pair[0] != pair[1])
        raise ValueError(f"The inputs name their items differently: {one!r} against {other!r}. Align them.")
    return named[0].variables if named else unnamed


def _finite(number: float) -> float:
    if not math.isfinite(number):
        raise ValueError(f"A set function can be combined only with a finite number, not {number}.")
    return float(number)


def block_rows(state: SetState, size: int) -> int:
    """How many sets of up to this size can take a step for every item before a look for Ctrl-C is due."""
    return int(np.clip(_BLOCK_NANOSECONDS / (state.cost_at(size) * state.n), 1, 1024))


def nan_problems(count: int) -> list[str]:
    return [f"f returned NaN {count:,} times; those sets were ruled out. Return -inf to mean that."] * (count > 0)
