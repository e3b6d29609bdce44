"""What every distribution shares: its arguments, their checks, and the guard around its log density."""

import copy
import functools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastmc._common.arrays import as_floats
from fastmc._common.checks import check_rng
from fastmc._common.types import Seed
from fastmc.dist.supports import REAL, Shape, Support, both, is_certain
from fastmc.graph.array import Traced
from fastmc.graph.errors import ModelError
from fastmc.graph.sequences import as_array, trace_of

_BLOCK = 2**15  # values, whose temporary arrays stay in the cache

Check = tuple[str, Any, Any, str]  # what is checked, its values, which of them are valid, and what they must be


def as_shape(shape: Any) -> Shape:
    try:
        lengths = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    except TypeError:
        raise ModelError(f"shape must be a whole number or a tuple of them, not {shape!r}.") from None
    if min(lengths, default=0) < 0:
        raise ModelError(f"shape must not be negative, but is {shape!r}.")
    return lengths


def read(name: str, value: Any) -> Any:
    if type(value) is Traced or trace_of(value):
        return as_array(value)
    try:
        return np.float64(value) if isinstance(value, float | int) else as_floats(name, value)
    except (TypeError, ValueError) as error:
        raise ModelError(str(error)) from None


class Distribution:
    """A distribution of numbers, vectors or matrices. Its arguments broadcast, as in NumPy.

    Attributes
    ----------
    batch_shape : tuple
        That of its arguments, which give one distribution for each element.
    event_shape : tuple
        That of one value.
    """

    batch_shape: Shape = ()
    event_shape: Shape = ()
    _support: Support = REAL  # where data may lie
    _is_proper = True
    _arguments: tuple[tuple[str, Support], ...] = ()

    def _take(self, *batches: Shape, **arguments: tuple[Any, Support]) -> list[Any]:
        """Keep the arguments by name, each with what it must be. `batches` stands in for their shapes."""
        self._arguments = tuple((name, support) for name, (_, support) in arguments.items())
        values = [read(f"{type(self).__name__}'s {name}", value) for name, (value, _) in arguments.items()]
        vars(self).update(zip(arguments, values, strict=True))
        self._broadcast(*(batches or [value.shape for value in values]))
        return values

    def _broadcast(self, *shapes: Shape) -> None:
        try:
            self.batch_shape = np.broadcast_shapes(*shapes) if any(shapes) else ()
        except ValueError:
            raise ModelError(f"The arguments of {type(self).__name__} have shapes {shapes}, which differ.") from None

    def __repr__(self) -> str:
        parts = [(name, getattr(self, name)) for name, _ in self._arguments]
        shown = (f"{name}={x!r}" if isinstance(x, Traced) or x.ndim else f"{name}={x:g}" for name, x in parts)
        return f"{type(self).__name__}({', '.join(shown)})"

    @property
    def _range(self) -> Support:
        """Where a parameter with this prior moves."""
        return self._support

    def _checks(self) -> Iterator[Check]:
        for name, support in self._arguments:
            what, value = f"{type(self).__name__}'s {name}", getattr(self, name)
            if support is not REAL:
                yield what, value, support.contains(value), support.requirement
            elif not isinstance(value, Traced):  # a trace gives no finite density then, with no test to pay for
                yield what, value, np.isfinite(value), support.requirement

    def _log_density(self, x: Any) -> Any:
        """For valid arguments, and x in the support."""
        raise NotImplementedError

    def _conditionals(self, free: Any) -> list[tuple[Any, Any, Any]]:
        """If its unconstrained value is made of centre + scale * z: the index of each part, with those two.

        A part's may depend on the parts before it.
        """
        return []

    def _standard(self, z: Any) -> Any:
        """The log density of that z."""
        raise NotImplementedError

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Any:
        raise NotImplementedError

    def _within_support(self, x: Any, is_inside: Any = True) -> Any:
        valid = functools.reduce(both, (check[2] for check in self._checks()), is_inside)
        value = self._log_density(x)
        if not is_certain(valid):
            value = np.where(valid, value, -np.inf)
        shape = x.shape[: x.ndim - len(self.event_shape)]
        shape = np.broadcast_shapes(shape, self.batch_shape) if self.batch_shape else shape
        return value if np.shape(value) == shape else np.broadcast_to(value, shape).copy()

    def _blocks(self, x: Any) -> list[tuple["Distribution", Any]]:
        """Of itself and of a vector; or none, unless all that it holds is numbers, and arrays like that vector."""
        held = {name: value for name, value in vars(self).items() if name not in ("_arguments", "batch_shape")}
        is_plain = all(isinstance(v, np.ndarray | np.float64) and v.shape in ((), x.shape) for v in [x, *held.values()])
        parts = []
        for start in range(0, len(x) * is_plain, _BLOCK):
            rows, part = slice(start, start + _BLOCK), copy.copy(self)
            vars(part).update({name: v[rows] for name, v in held.items() if v.ndim}, batch_shape=x[rows].shape)
            parts.append((part, x[rows]))
        return parts

    def logpdf(self, x: Any) -> Any:
        """The log density, or log probability, with every constant. It is -inf for an invalid argument.

        Parameters
        ----------
        x : number or array
        """
        x = read("x", x)
        if x.shape[x.ndim - len(self.event_shape) :] != self.event_shape:
            raise ModelError(f"x has shape {x.shape}, but one value of {type(self).__name__} has {self.event_shape}.")
        if x.ndim == 1 and len(x) > _BLOCK and (parts := self._blocks(x)):
            result = np.empty(len(x))  # filled in turn, so that each block reuses the last one's memory
            for start, (part, values) in zip(range(0, len(x), _BLOCK), parts, strict=True):
                result[start : start + _BLOCK] = part.logpdf(values)
            return result
        with np.errstate(all="ignore"):
            is_finite = isinstance(x, Traced) or bool(self.event_shape) or ~np.isinf(x)
            value = self._within_support(x, both(is_finite, self._support.contains(x)))
        return value[()] if isinstance(value, np.ndarray) else value

    def sample(self, shape: Any = None, *, rng: Seed = None) -> Any:
        """Independent draws.

        Parameters
        ----------
        shape : int or tuple, optional
            Of the draws, less the axes of one value. It must end in `batch_shape`, which is its default.
        rng : int or numpy.random.Generator, optional
        """
        shape = self.batch_shape if shape is None else as_shape(shape)
        own = self.batch_shape[::-1]
        if len(own) > len(shape) or any(n not in (1, m) for n, m in zip(own, shape[::-1], strict=False)):
            raise ValueError(f"shape is {shape}, but must end in that of the arguments, {self.batch_shape}.")
        with np.errstate(all="ignore"):
            for what, _, valid, requirement in self._checks():
                if isinstance(valid, Traced):
                    valid.tracing.refuse("it draws random numbers", "Declare them with m.param.")
                if not np.all(valid):
                    raise ValueError(f"To draw from it, {what} must be {requirement}.")
            return np.asarray(self._draw(shape, check_rng(rng)))[()]
