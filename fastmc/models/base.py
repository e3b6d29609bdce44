"""What methods need from a model."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmc._common.labels import align_to_names, labels_on
from fastmc._common.source import Source
from fastmc._common.types import FloatArray
from fastmc._common.variables import Variable, flat_names
from fastmc._core.models.density import Density


class Model:
    """Anything that ``sample`` accepts.

    Models pickle. Keep compiled objects in cached properties, which are left out and rebuilt on use.
    """

    dim: int
    variables: tuple[Variable, ...]
    calls_python = False
    source: Source | None = None  # what a PyMC model's results carry beside their draws

    @property
    def names(self) -> list[str]:
        """One name for each value of a draw."""
        return flat_names(self.variables)

    def constrain(self, points: np.ndarray) -> np.ndarray:
        """Map points (..., dim) from the space that methods work in to the user's scale."""
        return points

    def match_names(self, thetas: Any) -> Any:
        """Labelled points in the order of this model's names. A PyMC model takes its free values alone, too."""
        if (labels := labels_on(thetas, -1)) is None:
            return thetas
        return align_to_names("The point", thetas, self.names[: max(len(labels), self.dim)], "the model")

    def default_sampler(self) -> Any:
        """The sampler for `method=None`, for a kind of model that `sample` itself does not know."""
        return None

    def check_data(self) -> None:
        """Raise ValueError if an array that the model reads in place has changed since it was built."""

    def check_sendable(self) -> None:
        """Raise ValueError, with the reason, if the model cannot work in another process."""

    def witness(self, draw: np.ndarray) -> float:
        """A number that changes if hidden data do, such as the value of a user's function at `draw`."""
        return 0.0

    def __getstate__(self) -> dict[str, Any]:
        cls = type(self)
        return {k: v for k, v in vars(self).items() if not isinstance(getattr(cls, k, None), cached_property)}


class ContinuousModel(Model, ABC):
    """A model with real parameters. Methods see it as `density`, on an unconstrained space."""

    @property
    @abstractmethod
    def density(self) -> Density:
        """The log density of the unconstrained parameters, Jacobian included."""

    @abstractmethod
    def unconstrain(self, thetas: FloatArray) -> FloatArray:
        """The inverse of `constrain`. Raises ValueError for a point outside the bounds."""

    @abstractmethod
    def log_density(self, theta: ArrayLike) -> tuple[float, FloatArray | None]:
        """The log density on the user's scale, and its gradient if the model has one."""

    def check_gradient(self, points: FloatArray) -> list[str]:
        """Problems with a gradient that the user wrote, found at these unconstrained points."""
        return []
