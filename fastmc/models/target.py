"""A model given by its log density."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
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
from fastmc.graph.replay import trial_points
from fastmc.models.base import ContinuousModel
from fastmc.models.bounds import Bounds
from fastmc.models.callbacks import as_low_level, is_compiled
from fastmc.models.charts import Circles
from fastmc.models.gradient_check import gradient_problems
from fastmc.models.traced import TracedPosterior, trace_functions

MAX_DIM = 10_000_000
LOGP_SIGNATURE = "int (intptr_t, double *, double *, double *, void *)"


class UserModel(ContinuousModel):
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

    @cached_property
    def _traced(self) -> TracedPosterior | None:
        """Its functions' trace, if the gradient is automatic."""
        return None

    def check_data(self) -> None:
        if self._traced:
            self._traced.replay.check_data()

    def check_draws(self, points: FloatArray) -> None:
        if self._traced:
            self._traced.replay.check(self.bounds.constrain(points))

    def check_gradient(self, points: FloatArray) -> list[str]:
        self.check_draws(points[:2])
        return [] if self._traced else gradient_problems(self._checked_density(), points, self.names)

    def _checked_density(self) -> Density:
        return self.density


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
    grad : "auto", True, callable or None
        "auto" traces a NumPy function, which then runs without Python, or raises `graph.TraceError` to say why not.
        True if `logp` returns ``(value, gradient)``, or writes the gradient if it is compiled;
        a function that returns the gradient; or None if there is none.
    bounds : list of (low, high), optional
        One pair a parameter, with None for an open side. `logp` sees only the user's scale: fastmc
        transforms the parameters and adds the Jacobian.
    names : list of str, or dict from name to shape, optional
        By default there is one variable, "x".
    periodic : list of int, optional
        The indices of bounded parameters whose two ends meet, as an angle's do.
    """

    periodic: Sequence[int] = ()

    def __init__(
        self,
        logp: Any,
        dim: int,
        *,
        grad: Callable[[FloatArray], ArrayLike] | bool | str | None = None,
        bounds: Any = None,
        names: Any = None,
        periodic: Any = None,
    ) -> None:
        super().__init__(dim, bounds, names)
        self.periodic = self.bounds.read_periodic(periodic)
        self.angles = {j: (float(self.bounds.low[j]), float(self.bounds.high[j])) for j in self.periodic}
        self.calls_python = as_low_level("logp", logp, LOGP_SIGNATURE) is None
        if self.calls_python and not callable(logp):
            raise TypeError(f"logp must be a function, not {logp!r}.")
        is_traced = isinstance(grad, str) and grad == "auto"
        if not (grad is None or isinstance(grad, bool) or callable(grad) or is_traced):
            raise TypeError(f"grad must be 'auto', True, a function or None, not {grad!r}.")
        if (callable(grad) or is_traced) and not self.calls_python:
            raise TypeError("A compiled logp writes its own gradient: pass grad=True.")
        self.logp = logp
        self.grad: Any = None if grad is False else grad
        self.calls_python &= self._traced is None

    @cached_property
    def _traced(self) -> TracedPosterior | None:
        points = self.bounds.constrain(trial_points(self.dim)) if self.grad == "auto" else None
        return None if points is None else trace_functions(self.logp, None, (), points)

    def user_density(self) -> Density:
        if self._traced:
            return self._traced.density
        if self.calls_python:
            return PythonDensity(self.logp, self.grad, self.dim)
        return CompiledDensity(as_low_level("logp", self.logp, LOGP_SIGNATURE), self.grad is True, self.dim)

    def prepare(self, threads: int, *, for_chains: bool = False) -> ContinuousModel:
        return Circles(self, self.periodic, for_chains=for_chains) if self.periodic else self

    @property
    def gradient_cost(self) -> float:
        return 2.0 if callable(self.grad) else 1.0

    def __repr__(self) -> str:
        return f"<Target: {self.dim} parameters, {'no' if self.grad is None else 'with'} gradient>"
