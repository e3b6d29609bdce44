"""A model given by its log density."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmc._common.arrays import as_vector
from fastmc._common.checks import check_count
from fastmc._common.types import FloatArray
from fastmc._common.variables import make_variables
from fastmc._core.models.bounds import BoundedDensity
from fastmc._core.models.callbacks import CompiledDensity, PythonDensity
from fastmc._core.models.density import Density
from fastmc.models.base import SpacedModel
from fastmc.models.bounds import Bounds
from fastmc.models.callbacks import as_low_level, is_compiled
from fastmc.models.gradient_check import gradient_problems

MAX_DIM = 10_000_000
LOGP_SIGNATURE = "int (intptr_t, double *, double *, double *, void *)"


class UserModel(SpacedModel):
    """A model whose density the user wrote on their own scale, within optional bounds."""

    def __init__(self, dim: int, bounds: Any, names: Any) -> None:
        self.dim = check_count("dim", dim, maximum=MAX_DIM)
        self.variables = make_variables(names, self.dim)
        self.bounds = Bounds(bounds, self.names)

    @abstractmethod
    def user_density(self) -> Density:
        """The density on the user's scale, without bounds or Jacobian."""

    @cached_property
    def density(self) -> Density:
        return BoundedDensity(self.user_density(), self.bounds.box()) if self.bounds else self.user_density()

    @property
    def space(self) -> Bounds:
        return self.bounds

    def log_density(self, theta: ArrayLike) -> tuple[float, FloatArray | None]:
        theta, density = as_vector("theta", self.match_names(theta), self.dim), self.user_density()
        if not ((self.bounds.low <= theta) & (theta <= self.bounds.high)).all():
            return -np.inf, np.zeros(self.dim) if density.has_gradient else None
        return density.evaluate(theta)

    def check_sendable(self) -> None:
        for name, value in vars(self).items():
            if is_compiled(value):
                raise ValueError(
                    f"This model cannot be sent to an executor: {name} is a C function pointer, which means nothing "
                    "in another process. Leave out executor=; its chains then run on this machine's cores."
                )

    def witness(self, draw: FloatArray) -> float:
        return self.log_density(draw)[0]

    def check_gradient(self, points: FloatArray) -> list[str]:
        return gradient_problems(self.density, points, self.names)


class Target(UserModel):
    """A distribution given by its log density, known up to a constant.

    Parameters
    ----------
    logp : callable, numba cfunc or scipy.LowLevelCallable
        ``logp(x)`` for an array of length `dim`; -inf outside the support. A compiled function runs
        without the GIL, from several threads at once, and has the C signature
        ``int logp(intptr_t dim, double *x, double *value, double *gradient, void *user_data)``.
        It returns 1 for success; anything else stops the run.
    dim : int
        The number of parameters.
    grad : True, callable or None
        True if `logp` returns ``(value, gradient)``, or writes the gradient if it is compiled;
        a function that returns the gradient; or None if there is none.
    bounds : list of (low, high), optional
        One pair a parameter, with None for an open side. `logp` sees only the user's scale: fastmc
        transforms the parameters and adds the Jacobian.
    names : list of str, or dict from name to shape, optional
        By default there is one variable, "x".
    """

    def __init__(
        self,
        logp: Any,
        dim: int,
        *,
        grad: Callable[[FloatArray], ArrayLike] | bool | None = None,
        bounds: Any = None,
        names: Any = None,
    ) -> None:
        super().__init__(dim, bounds, names)
        self.calls_python = as_low_level("logp", logp, LOGP_SIGNATURE) is None
        if self.calls_python and not callable(logp):
            raise TypeError(f"logp must be a function, not {logp!r}.")
        if not (grad is None or isinstance(grad, bool) or callable(grad)):
            raise TypeError(f"grad must be True, a function or None, not {grad!r}.")
        if callable(grad) and not self.calls_python:
            raise TypeError("A compiled logp writes its own gradient: pass grad=True.")
        self.logp, self.grad = logp, None if grad is False else grad

    def user_density(self) -> Density:
        if self.calls_python:
            return PythonDensity(self.logp, self.grad, self.dim)
        return CompiledDensity(as_low_level("logp", self.logp, LOGP_SIGNATURE), self.grad is True, self.dim)

    @property
    def gradient_cost(self) -> float:
        return 2.0 if callable(self.grad) else 1.0

    def __repr__(self) -> str:
        return f"<Target: {self.dim} parameters, {'no' if self.grad is None else 'with'} gradient>"
