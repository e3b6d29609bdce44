"""Variables for black-box inference. Each names the family that approximates its posterior.

A variable's parameters are an array with one row for each element. Draws have shape (draws, elements), and
scores, the gradients of the log density in the parameters, have shape (parameters, draws, elements).
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from fastmc._common.arrays import as_floats, check_each, check_finite
from fastmc._common.checks import check_count, check_memory
from fastmc._common.transport import storable
from fastmc._common.types import FloatArray
from fastmc._common.variables import Variable

Draws = tuple[np.ndarray, FloatArray, FloatArray]  # values, their log densities, and their scores


class Latent(ABC):
    """A named array of independent variables. Index it to say which elements each term of a `Factor` reads."""

    initial: FloatArray
    is_discrete = False

    def __init__(self, name: str, shape: int | tuple[int, ...], n_parameters: int) -> None:
        if not isinstance(name, str):
            raise TypeError(f"A variable's name must be text, not {name!r}.")
        sizes = shape if isinstance(shape, tuple | list) else [shape]
        self.name, self.shape = name, tuple(check_count(f"The shape of {name!r}", size) for size in sizes)
        self.size, self.variable = math.prod(self.shape), Variable(name, self.shape)
        check_memory(64.0 * self.size * n_parameters, f"The variable {name!r}", "Use a smaller shape.")

    def __getitem__(self, index: Any) -> "Indexed":
        if not self.shape:
            raise ValueError(f"{self.name!r} is a scalar, so it has no elements to index.")
        if isinstance(index, Indexed):
            labels = index.latent
            if not (isinstance(labels, Categorical) and index.labels is None and labels.n_categories == self.shape[0]):
                raise ValueError(
                    f"A variable that indexes {self.name!r} must be Categorical, with {self.shape[0]} categories."
                )
            return Indexed(self, index.elements, labels)
        if isinstance(index, Latent):
            return self[index[:]]
        if isinstance(index, tuple) or (not isinstance(index, slice) and np.ndim(index) == 0):
            raise TypeError(
                f"Index {self.name!r} along its first axis, by a slice or an array with one entry for each term. "
                "To read a fixed element, pass the whole variable."
            )
        try:
            elements = np.arange(self.size).reshape(self.shape)[
                index if isinstance(index, slice) else np.asarray(index)
            ]
        except IndexError as error:
            raise ValueError(f"The index does not fit {self.name!r}, of shape {self.shape}: {error}") from None
        return Indexed(self, elements, None)

    def _read(self, name: str, values: ArrayLike, *, positive: bool = False, extra: tuple[int, ...] = ()) -> FloatArray:
        """A starting value for each element."""
        name = f"{name} of {self.name!r}"
        array = check_finite(name, as_floats(name, values))
        if positive:
            check_each(name, np.atleast_1d(array), np.atleast_1d(array) > 0, "it must be positive")
        try:
            return np.broadcast_to(array, self.shape + extra).reshape(self.size, *extra)
        except ValueError:
            raise ValueError(f"{name} has shape {array.shape}, which does not fit {self.shape + extra}.") from None

    @abstractmethod
    def draw(self, parameters: FloatArray, n: int, rng: np.random.Generator) -> Draws:
        """`n` draws of each element, with their log densities and scores."""

    @abstractmethod
    def units(self, parameters: FloatArray) -> FloatArray:
        """The change in each parameter that counts as a large one."""

    @abstractmethod
    def distance(self, old: FloatArray, new: FloatArray) -> FloatArray:
        """About the symmetrised KL divergence, for each element."""

    @abstractmethod
    def describe(self, parameters: FloatArray) -> dict[str, FloatArray]:
        """The parameters as the constructor takes them, with elements on the first axis."""

    @abstractmethod
    def moments(self, parameters: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Means and sds."""

    @abstractmethod
    def quantile(self, parameters: FloatArray, level: float) -> FloatArray:
        """Each element's quantile at this probability."""


@dataclass(frozen=True, eq=False)
class Indexed:
    """Term t reads the flat `elements[t]` of `latent`; or, given `labels`, the rows that those elements of it name."""

    latent: Latent
    elements: np.ndarray
    labels: "Categorical | None"


@storable
class Normal(Latent):
    """A real variable, approximated by a normal distribution.

    Parameters
    ----------
    name : str
    shape : int or tuple of int
    mean, sd : numbers or arrays
        Where the fit starts. They are not a prior: priors are factors.
    """

    def __init__(
        self, name: str, shape: int | tuple[int, ...] = (), *, mean: ArrayLike = 0.0, sd: ArrayLike = 1.0
    ) -> None:
        super().__init__(name, shape, 2)
        self.initial = np.column_stack([self._read("mean", mean), np.log(self._read("sd", sd, positive=True))])

    def draw(self, parameters: FloatArray, n: int, rng: np.random.Generator) -> Draws:
        (mean, log_sd), noise = parameters.T, rng.standard_normal((n, len(parameters)))
        sd, squares = np.exp(log_sd), noise * noise
        log_density = -0.5 * squares - (log_sd + 0.5 * math.log(2 * math.pi))
        return mean + sd * noise, log_density, np.array([noise / sd, squares - 1])

    def units(self, parameters: FloatArray) -> FloatArray:
        return np.column_stack([np.exp(parameters[:, 1]), np.ones(len(parameters))])

    def distance(self, old: FloatArray, new: FloatArray) -> FloatArray:
        return np.square((new - old) / self.units(new)) @ [1, 2]

    def describe(self, parameters: FloatArray) -> dict[str, FloatArray]:
        return dict(zip(["mean", "sd"], self.moments(parameters), strict=True))

    def moments(self, parameters: FloatArray) -> tuple[FloatArray, FloatArray]:
        return parameters[:, 0], np.exp(parameters[:, 1])

    def quantile(self, parameters: FloatArray, level: float) -> FloatArray:
        return parameters[:, 0] + np.exp(parameters[:, 1]) * special.ndtri(level)


@storable
class Gamma(Latent):
    """A positive variable, approximated by a gamma distribution.

    Parameters
    ----------
    name : str
    shape : int or tuple of int
        Of the array.
    concentration, rate : numbers or arrays
        Where the fit starts. They are not a prior: priors are factors.
    """

    def __init__(
        self, name: str, shape: int | tuple[int, ...] = (), *, concentration: ArrayLike = 4.0, rate: ArrayLike = 4.0
    ) -> None:
        super().__init__(name, shape, 2)
        a, b = self._read("concentration", concentration, positive=True), self._read("rate", rate, positive=True)
        # Log mean and log concentration are orthogonal. Log rate and log concentration form a narrow ridge.
        self.initial = np.log(np.column_stack([a / b, a]))

    def draw(self, parameters: FloatArray, n: int, rng: np.random.Generator) -> Draws:
        (log_mean, log_a), size = parameters.T, (n, len(parameters))
        a = np.exp(log_a)
        # In log space, because draws underflow to zero at small concentrations.
        log_unit = np.log(rng.standard_gamma(a + 1, size)) - rng.standard_exponential(size) / a
        unit, log_value = np.exp(log_unit), log_unit + (log_mean - log_a)
        log_density = a * log_unit - unit - special.gammaln(a) - log_value
        scores = np.array([unit - a, a * (log_unit - special.digamma(a)) + a - unit])
        return np.exp(np.maximum(log_value, -700)), log_density, scores

    def units(self, parameters: FloatArray) -> FloatArray:
        return np.column_stack([np.exp(-0.5 * np.maximum(parameters[:, 1], 0)), np.ones(len(parameters))])

    def distance(self, old: FloatArray, new: FloatArray) -> FloatArray:
        return np.exp(new[:, 1]) * np.square(new - old)[:, 0] + 0.6 * np.square(new - old)[:, 1]

    def describe(self, parameters: FloatArray) -> dict[str, FloatArray]:
        mean, a = np.exp(parameters.T)
        return {"concentration": a, "rate": a / mean}

    def moments(self, parameters: FloatArray) -> tuple[FloatArray, FloatArray]:
        mean, a = np.exp(parameters.T)
        return mean, mean / np.sqrt(a)

    def quantile(self, parameters: FloatArray, level: float) -> FloatArray:
        mean, a = np.exp(parameters.T)
        return special.gammaincinv(a, level) * mean / a


@storable
class Categorical(Latent):
    """A variable that takes the values 0 to `n_categories` - 1. It can index another variable, as ``means[labels]``.

    Parameters
    ----------
    name : str
    n_categories : int
    shape : int or tuple of int
    probabilities : array, optional
        Where the fit starts, with categories on the last axis; equal by default. They are not a prior.
    """

    is_discrete = True

    def __init__(
        self, name: str, n_categories: int, shape: int | tuple[int, ...] = (), *, probabilities: ArrayLike = 1.0
    ) -> None:
        self.n_categories = check_count("n_categories", n_categories, minimum=2)
        super().__init__(name, shape, self.n_categories)
        self.initial = np.log(self._read("probabilities", probabilities, positive=True, extra=(self.n_categories,)))

    def draw(self, parameters: FloatArray, n: int, rng: np.random.Generator) -> Draws:
        log_probabilities = parameters - np.logaddexp.reduce(parameters, axis=1, keepdims=True)
        probabilities, uniforms = np.exp(log_probabilities), rng.random((n, len(parameters)))
        values = np.zeros(uniforms.shape, np.intp)
        for edge in np.cumsum(probabilities[:, :-1], axis=1).T:
            values += uniforms >= edge
        scores = np.subtract(values == np.arange(self.n_categories)[:, None, None], probabilities.T[:, None], order="C")
        return values, log_probabilities[np.arange(len(parameters)), values], scores

    def units(self, parameters: FloatArray) -> FloatArray:
        # A wrong label is corrected only when it is drawn, so each such chance must count for much.
        return np.full_like(parameters, 3.0)

    def distance(self, old: FloatArray, new: FloatArray) -> FloatArray:
        return 4 * np.square(np.sqrt(special.softmax(new, axis=1)) - np.sqrt(special.softmax(old, axis=1))).sum(axis=1)

    def describe(self, parameters: FloatArray) -> dict[str, FloatArray]:
        return {"probabilities": special.softmax(parameters, axis=1)}

    def moments(self, parameters: FloatArray) -> tuple[FloatArray, FloatArray]:
        probabilities, values = special.softmax(parameters, axis=1), np.arange(parameters.shape[1])
        mean = probabilities @ values
        return mean, np.sqrt((probabilities * np.square(values - mean[:, None])).sum(axis=1))

    def quantile(self, parameters: FloatArray, level: float) -> FloatArray:
        return (special.softmax(parameters, axis=1).cumsum(axis=1) < level).sum(axis=1).astype(float)


@storable
class Bernoulli(Categorical):
    """A variable that takes the values 0 and 1.

    Parameters
    ----------
    name : str
    shape : int or tuple of int
    probability : number or array
        Of a 1, where the fit starts. It is not a prior: priors are factors.
    """

    def __init__(self, name: str, shape: int | tuple[int, ...] = (), *, probability: ArrayLike = 0.5) -> None:
        super().__init__(name, 2, shape)
        ones = self._read("probability", probability, positive=True)
        check_each(f"probability of {name!r}", ones, ones < 1, "it must be below 1")
        self.initial = np.log(np.column_stack([1 - ones, ones]))

    def describe(self, parameters: FloatArray) -> dict[str, FloatArray]:
        return {"probability": self.moments(parameters)[0]}
