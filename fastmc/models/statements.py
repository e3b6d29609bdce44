"""The `m` that a Program's function is given. Each kind gives its parameters their values in another way."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fastmc._common.arrays import as_floats, describe_place
from fastmc._common.variables import Variable
from fastmc.dist.base import Check, Distribution, as_shape
from fastmc.dist.supports import Circle, Counts, Interval, Ordered, Shape, Support, is_infinite
from fastmc.graph.array import Traced
from fastmc.graph.errors import ModelError
from fastmc.graph.sequences import as_array, trace_of
from fastmc.models.centring import Effect, as_effect

_MAX_TRIES = 10_000


def total(terms: Any) -> Any:
    return functools.reduce(lambda so_far, term: so_far + np.sum(term), terms, 0.0)


class Statements:
    """What a model's function can say. It records the values and the terms of the log density."""

    def __init__(self) -> None:
        self.variables: dict[str, Variable] = {}  # the parameters, then the quantities that are kept
        self.values: dict[str, Any] = {}
        self.kept: dict[str, Any] = {}
        self.observed: dict[str, Any] = {}
        self.priors: list[Any] = []
        self.added: list[Any] = []
        self.likelihoods: dict[str, Any] = {}
        self.is_normalised = True

    def param(
        self, name: str, prior: Distribution, *, shape: Any = None, ordered: bool = False, labels: Any = None
    ) -> Any:
        """Declare a parameter, and return its value. The prior's support sets its constraint.

        Parameters
        ----------
        name : str
        prior : distribution
        shape : int or tuple, optional
            By default that of the labels, or else of the prior.
        ordered : bool
            Whether it ascends along its last axis.
        labels : list, or a dict from each axis's name to its list, optional
            A list labels the first axis.
        """
        self._check_statement(name, prior)
        support, axes = prior._range, _axes(name, labels)
        given = tuple(map(len, axes.values())) if shape is None else as_shape(shape)
        shape = _full_shape(name, given, prior, is_leading=shape is None)
        if isinstance(support, Counts):
            raise ModelError(f"{name!r} has a discrete prior. Sum it out, with dist.Mixture or np.logaddexp.")
        if isinstance(support, Interval) and any(_is_partly_infinite(end) for end in (support.low, support.high)):
            raise ModelError(f"A limit of {name!r} is infinite for only some elements. Declare those apart.")
        if ordered:
            if not (shape and isinstance(support, Interval)) or _varies(support.low) or _varies(support.high):
                raise ModelError(f"To be ordered, {name!r} must be a vector of numbers within the same limits.")
            support = Ordered(support)
            self.is_normalised &= prior.batch_shape[-1:] in ((), (1,))
        self.is_normalised &= prior._is_proper
        self.variables[name] = _variable(name, shape, axes)
        self.values[name] = value = self._value(name, prior, support, shape)
        return value

    def observe(self, name: str, distribution: Distribution, data: Any) -> Any:
        """Say that data come from a distribution, and return them. Each element, or each event, is one row.

        Parameters
        ----------
        name : str
        distribution : distribution
        data : array
            It may be None in a table to predict.
        """
        self._check_statement(name, distribution)
        self.observed[name] = value = self._observation(name, distribution, data)
        return value

    def keep(self, name: str, value: Any, *, labels: Any = None) -> Any:
        """Report a derived quantity beside the parameters, and return it.

        Parameters
        ----------
        name : str
        value : number or array
        labels : optional
            As for `param`.
        """
        self._check_name(name)
        self.kept[name] = array = as_array(value).copy()
        self.variables[name] = _variable(name, array.shape, _axes(name, labels))
        return value

    def add(self, term: Any) -> None:
        """Add anything else to the log density.

        Parameters
        ----------
        term : number or array
            An array is summed.
        """
        self.added.append(np.sum(as_array(term)))

    def _check_name(self, name: Any) -> None:
        if not isinstance(name, str):
            raise ModelError(f"A name must be text, not {name!r}.")
        if name in self.variables or name in self.observed:
            raise ModelError(f"The name {name!r} is used twice. In a loop, declare or observe one array outside it.")

    def _check_statement(self, name: Any, distribution: Any) -> None:
        self._check_name(name)
        if not isinstance(distribution, Distribution):
            raise ModelError(f"{name!r} needs a distribution from fastmc.dist, not {distribution!r}.")

    def _value(self, name: str, prior: Distribution, support: Support, shape: Shape) -> Any:
        raise NotImplementedError

    def _observation(self, name: str, distribution: Distribution, data: Any) -> Any:
        raise NotImplementedError


class Evaluation(Statements):
    """Parameters come from `take(shape)`: unconstrained, or on the user's scale. Both may be traced."""

    def __init__(self, take: Callable[[Shape], Any], *, on_users_scale: bool = False, is_traced: bool = False) -> None:
        super().__init__()
        self.take, self.on_users_scale, self.is_traced = take, on_users_scale, is_traced
        self.log_jacobians: list[Any] = []
        self.free: list[Any] = []
        self.effects: list[Effect] = []
        self.periodic: dict[str, range] = {}  # each angle's coordinates
        self.dim = 0

    @property
    def log_density(self) -> Any:
        return total([*self.priors, *self.added, *self.likelihoods.values()])

    def _value(self, name: str, prior: Distribution, support: Support, shape: Shape) -> Any:
        self._refuse_invalid(name, prior._checks())
        if self.on_users_scale:
            value = self.take(shape)
            self.free.append(support.unconstrain(value))
        else:
            value, log_jacobian = support.constrain(free := self.take(support.free_shape(shape)))
            self.log_jacobians.append(np.sum(log_jacobian))
        term = np.sum(prior._within_support(as_array(value)))
        if isinstance(support, Ordered) and prior._is_proper and prior.batch_shape[-1:] in ((), (1,)):
            term = term + math.prod(shape[:-1]) * math.lgamma(shape[-1] + 1)
        if not self.on_users_scale:
            term, first, self.dim = term + self.log_jacobians[-1], self.dim, self.dim + free.size
            self.periodic |= {name: range(first, self.dim)} if isinstance(support, Circle) else {}
            if self.is_traced and isinstance(support, Interval) and (effect := as_effect(prior, free, first, term)):
                self.effects.append(effect)
        self.priors.append(term)
        return value.copy()  # the function may write to it

    def _observation(self, name: str, distribution: Distribution, data: Any) -> Any:
        if data is None:
            raise ModelError(f"The data of {name!r} are None.")
        values = as_array(data) if trace_of(data) else _numbers(name, data)
        events = values.shape[: values.ndim - len(distribution.event_shape)]
        if values.shape[len(events) :] != distribution.event_shape or not _broadcasts(distribution.batch_shape, events):
            raise ModelError(
                f"{name!r} has shape {values.shape}, but its distribution has "
                f"{distribution.batch_shape + distribution.event_shape}, so rows would be counted more than once."
            )
        support = distribution._support
        if self.is_traced:
            own = [("", values, np.isfinite(values), "a finite number: drop the rows that lack one")]
            own.append(("", values, support.contains(values), support.requirement))
            self._refuse_invalid(name, [*own, *distribution._checks()])
        self.likelihoods[name] = distribution.logpdf(values)
        return data

    def _refuse_invalid(self, name: str, checks: Any) -> None:
        """In a trace, whatever is not traced is data. On numbers, it could be a parameter, to be rejected."""
        check: Check
        for check in checks if self.is_traced else ():
            what, values, valid, requirement = check
            if not isinstance(valid, Traced) and not np.all(valid):
                index = np.unravel_index(np.argmin(valid), np.shape(valid))
                is_one = not isinstance(values, Traced) and np.ndim(values) <= len(index)
                shown = f"{np.broadcast_to(values, np.shape(valid))[index]:g}" if is_one else "invalid"
                place = f" at {describe_place([*map(int, index)])}" if index else ""
                subject = f"In {name!r}, {what}" if what else repr(name)
                raise ModelError(f"{subject} is {shown}{place}, but must be {requirement}.")


class Simulation(Statements):
    """Parameters are drawn from their priors, unless they are `given`. Observations are drawn, if they are wanted."""

    def __init__(
        self, rng: np.random.Generator, given: Mapping[str, tuple[Variable, Any]] | None, *, observes: bool = True
    ) -> None:
        super().__init__()
        self.rng, self.given, self.observes = rng, given, observes
        self.supports: list[Support] = []

    def _value(self, name: str, prior: Distribution, support: Support, shape: Shape) -> Any:
        self.supports.append(support)
        if self.given is not None:
            fitted, value = self.given.get(name, (None, np.empty(0)))
            for axis, labels in enumerate(self.variables[name].coords.values() if fitted else ()):
                value = np.take(value, _places(name, labels, fitted, axis), axis)
            if fitted is None or np.any(np.greater(shape, np.shape(value))):
                raise ValueError(
                    f"The new data need {name!r} to have shape {shape}, which the fit does not give. To predict a new "
                    "group, declare it in the fit, with no rows."
                )
            return value.copy()
        batch = shape[: len(shape) - len(prior.event_shape)]
        for _ in range(_MAX_TRIES):
            value = prior.sample(batch, rng=self.rng)
            if not isinstance(support, Ordered) or support.contains(value).all():
                return value
            if prior.batch_shape[-1:] in ((), (1,)):
                return np.sort(value)
        raise ValueError(f"The prior of {name!r} gave no ascending values in {_MAX_TRIES:,} tries.")

    def _observation(self, name: str, distribution: Distribution, data: Any) -> Any:
        if not self.observes:
            return data
        shape = np.shape(data)[: np.ndim(data) - len(distribution.event_shape)]
        return distribution.sample(np.broadcast_shapes(shape, distribution.batch_shape), rng=self.rng)


def _places(name: str, labels: Sequence[Any], fitted: Any, axis: int) -> list[int]:
    """Where these labels were in the fit."""
    known = {str(label): place for place, label in enumerate(fitted.coords.get(fitted.axis_names[axis], ()))}
    if new := [label for label in labels if str(label) not in known]:
        raise ValueError(f"{name!r} had no label {new[0]!r} in the fit. To predict it, declare it there, with no rows.")
    return [known[str(label)] for label in labels]


def _numbers(name: str, data: Any) -> np.ndarray:
    try:
        return as_floats(repr(name), data)
    except (TypeError, ValueError) as error:
        raise ModelError(str(error)) from None


def _is_partly_infinite(limit: Any) -> bool:
    return not (isinstance(limit, Traced) or is_infinite(limit)) and bool(np.isinf(limit).any())


def _varies(limit: Any) -> bool:
    return np.shape(limit)[-1:] not in ((), (1,))


def _broadcasts(shape: Shape, to: Shape) -> bool:
    return len(shape) <= len(to) and all(n in (1, m) for n, m in zip(shape[::-1], to[::-1], strict=False))


def _full_shape(name: str, given: Shape, prior: Distribution, *, is_leading: bool) -> Shape:
    """A shape that does not end in that of one value counts values. Labels need cover only the first axes."""
    event, own = prior.event_shape, prior.batch_shape + prior.event_shape
    if is_leading and own[: len(given)] == given:
        return own
    shape = given if given[len(given) - len(event) :] == event else given + event
    if 0 in shape:
        raise ModelError(f"{name!r} has shape {shape}, and so no elements.")
    if not _broadcasts(own, shape):
        raise ModelError(f"{name!r} is to have shape {shape}, but its prior has {own}.")
    return shape


def _axes(name: str, labels: Any) -> dict[str, Sequence[Any]]:
    if labels is None:
        return {}
    named = labels if isinstance(labels, Mapping) else {f"{name}_dim_0": labels}
    return {str(axis): values.tolist() if hasattr(values, "tolist") else list(values) for axis, values in named.items()}


def _variable(name: str, shape: Shape, axes: Mapping[str, Sequence[Any]]) -> Variable:
    lengths = tuple(map(len, axes.values()))
    if shape[: len(axes)] != lengths or any(len(set(map(str, each))) < len(each) for each in axes.values()):
        raise ModelError(f"{name!r} has shape {shape}, and needs distinct labels for that, not {lengths}.")
    dims = (*axes, *(f"{name}_dim_{axis}" for axis in range(len(axes), len(shape))))
    return Variable(name, shape, dims if axes else (), dict(axes))
