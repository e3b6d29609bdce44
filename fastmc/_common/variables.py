"""How the flat vector of a model's parameters divides into named, shaped variables."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastmc._common.checks import check_count, check_memory, suggest


@dataclass(frozen=True)
class Variable:
    """A parameter, or an array of them. `dims` names the axes, and `coords` labels them by those names."""

    name: str
    shape: tuple[int, ...] = ()
    dims: tuple[str, ...] = ()
    coords: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def axis_names(self) -> tuple[str, ...]:
        return self.dims or tuple(f"{self.name}_dim_{axis}" for axis in range(len(self.shape)))

    @property
    def flat_names(self) -> list[str]:
        if not self.shape:
            return [self.name]
        if self.size > 10**6:
            check_memory(100.0 * self.size, f"Naming the {self.size:,} elements of {self.name!r}", "Check its shape.")
        labels = [self.coords.get(dim, range(n)) for dim, n in zip(self.axis_names, self.shape, strict=True)]
        return [f"{self.name}[{', '.join(map(str, index))}]" for index in itertools.product(*labels)]


def flat_names(variables: Iterable[Variable]) -> list[str]:
    return [name for variable in variables for name in variable.flat_names]


def make_variables(names: Any, dim: int, default: str = "x") -> tuple[Variable, ...]:
    """Variables from a user's `names`: None, one name per parameter, or a mapping from name to shape."""
    if names is None:
        return (Variable(default, (dim,)),)
    if isinstance(names, Mapping):
        variables = tuple(Variable(str(name), _as_shape(name, shape)) for name, shape in names.items())
    elif isinstance(names, Iterable) and not isinstance(names, str | set):
        variables = tuple(name if isinstance(name, Variable) else Variable(str(name)) for name in names)
    else:
        raise TypeError(f"names must be a list of names, or a dict from name to shape, not {names!r}.")
    flat = flat_names(variables)
    if len(flat) != dim:
        raise ValueError(f"names covers {len(flat)} parameters, but there are {dim}.")
    counts = Counter(flat + [variable.name for variable in variables if variable.shape])
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise ValueError(f"The name {repeated[0]!r} is used twice. Give each parameter its own name.")
    return variables


def _as_shape(name: str, shape: Any) -> tuple[int, ...]:
    sizes = shape if isinstance(shape, Iterable) else [shape]
    return tuple(check_count(f"The shape of {name!r}", size) for size in sizes)


def select(variables: Sequence[Variable], values: np.ndarray, name: str) -> np.ndarray:
    """A variable, or one element of one such as "beta[2]", from the last axis of `values`."""
    start = 0
    for variable in variables:
        if variable.name == name:
            return values[..., start : start + variable.size].reshape(values.shape[:-1] + variable.shape)
        start += variable.size
    flat = flat_names(variables)
    if name not in flat:
        known = [variable.name for variable in variables] + flat
        raise KeyError(f"There is no variable {name!r}.{suggest(name, known)}")
    return values[..., flat.index(name)]
