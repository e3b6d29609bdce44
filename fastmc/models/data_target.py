"""A model given by a prior and the log likelihood of each row."""

from functools import cached_property
from typing import Any

import numpy as np

from fastmc._common.arrays import as_floats, check_finite
from fastmc._common.labels import align_rows, column_names
from fastmc._common.types import FloatArray
from fastmc._core.models.bounds import BoundedRows
from fastmc._core.models.callbacks import CompiledDensity, PythonDensity
from fastmc._core.models.density import Density, RowDensity
from fastmc._core.models.user_rows import CompiledRows, PythonRows
from fastmc.dist.supports import Interval
from fastmc.graph.replay import trial_points
from fastmc.models.callbacks import as_low_level
from fastmc.models.chunked import takes_dask
from fastmc.models.target import LOGP_SIGNATURE, UserModel
from fastmc.models.traced import Terms, TracedPosterior, trace_functions

LOGLIK_SIGNATURE = "int (intptr_t, double *, double *, double *, double *, void *)"
_ROWS_CHECKED = 256


@takes_dask(grad="auto")
class DataTarget(UserModel):
    """A posterior given by its prior and the log likelihood of each row of data.

    Stochastic-gradient samplers read it in batches, and every other method reads all rows.

    Parameters
    ----------
    loglik : callable, numba cfunc or scipy.LowLevelCallable
        ``loglik(theta, *rows)`` gets m rows of each array in `data`, and returns their log likelihoods, of
        shape (m,), and gradients, of shape (m, dim). A compiled function takes one row, runs without the GIL
        from several threads at once, and has the C signature ``int loglik(intptr_t dim, double *theta,
        double *row, double *value, double *gradient, void *user_data)``. `row` holds that row's entries from
        each array in turn, and `gradient` starts at zero. It returns 1 for success.
    data : tuple of arrays
        With equal first axes. float64 arrays are read in place. A Python `loglik` gets integers as int64, so
        that they can index, Booleans as they are, and all else as float64.
    dim : int
        The number of parameters.
    logprior : callable, numba cfunc or scipy.LowLevelCallable
        ``logprior(theta)`` returns ``(value, gradient)``. A compiled one is like the `logp` of a `Target`.
        Chains run in parallel by default only if both functions are compiled.
    grad : True or "auto"
        With "auto", both functions return values alone, and are traced as for `Target`. `loglik` then sees all rows,
        or a chunk at a time if they are Dask collections; see docs/dask.md.
    bounds, names : optional
        As for `Target`.
    """

    def __init__(
        self,
        loglik: Any,
        data: Any,
        dim: int,
        *,
        logprior: Any,
        grad: bool | str = True,
        bounds: Any = None,
        names: Any = None,
    ) -> None:
        super().__init__(dim, bounds, names)
        self._compiled_loglik = _is_compiled("loglik", loglik, LOGLIK_SIGNATURE)
        self._compiled_prior = _is_compiled("logprior", logprior, LOGP_SIGNATURE)
        self.loglik, self.logprior = loglik, logprior
        self.calls_python = not (self._compiled_loglik and self._compiled_prior)
        self.data = _read_data(data, keep_integers=not self._compiled_loglik)
        self.n_rows, self.grad = len(self.data[0]), grad
        if grad is not True and (not isinstance(grad, str) or grad != "auto" or not self.calls_python):
            raise ValueError(f"grad must be True, or 'auto' for functions written in NumPy, not {grad!r}.")
        self.calls_python &= self._traced is None

    @cached_property
    def _traced(self) -> TracedPosterior | None:
        points = self.bounds.constrain(trial_points(self.dim)) if self.grad == "auto" else None
        return None if points is None else trace_functions(self.logprior, self.loglik, self.data, points)

    def _prior(self) -> Density:
        if self._traced:
            return self._traced.prior
        if self._compiled_prior:
            return CompiledDensity(as_low_level("logprior", self.logprior, LOGP_SIGNATURE), True, self.dim)
        return PythonDensity(self.logprior, True, self.dim, "logprior")

    def user_density(self) -> Density:
        return self._traced.density if self._traced else self._users_rows()

    def _users_rows(self) -> RowDensity:
        if self._compiled_loglik:
            matrices = tuple(array.reshape(self.n_rows, -1) for array in self.data)
            return CompiledRows(as_low_level("loglik", self.loglik, LOGLIK_SIGNATURE), matrices, self._prior())
        return PythonRows(self.loglik, self.data, self._prior())

    @cached_property
    def rows(self) -> RowDensity | None:
        rows = self._traced.rows if self._traced else self._users_rows()
        return BoundedRows(rows, self._prior(), self.bounds.box()) if rows and self.bounds else rows

    def count_rows(self) -> int:
        return self.n_rows

    @cached_property
    def terms(self) -> Terms | None:
        return self._traced.terms(self._within_bounds if self.bounds else None) if self._traced else None

    def _within_bounds(self, point: Any) -> Any:
        """The bounds' own map, for a trace."""
        theta, low, high = point.copy(), self.bounds.low, self.bounds.high
        kinds = np.isfinite(low) + 2 * np.isfinite(high)  # an Interval's ends are all finite or all infinite
        for alike in (kinds == kind for kind in np.unique(kinds)):
            theta[alike] = Interval(low[alike], high[alike]).constrain(point[alike])[0]
        return theta

    def _checked_density(self) -> Density:
        # On a few rows, since a method that reads batches could not afford the hundreds of passes.
        chosen = np.random.default_rng(0).choice(self.n_rows, min(self.n_rows, _ROWS_CHECKED), replace=False)

        rows: Any = self.rows

        def on_some_rows(x: FloatArray) -> tuple[float, FloatArray]:
            value, gradient = rows.evaluate_prior(x)
            if not np.isfinite(value):
                return value, gradient
            values, rows_gradient, _ = rows.evaluate_batch(x, chosen)
            return value + values.sum(), gradient + rows_gradient

        return PythonDensity(on_some_rows, True, self.dim)

    def __repr__(self) -> str:
        return f"<DataTarget: {self.n_rows:,} rows, {self.dim} parameters>"


def _is_compiled(name: str, function: Any, signature: str) -> bool:
    compiled = as_low_level(name, function, signature) is not None
    if not (compiled or callable(function)):
        raise TypeError(f"{name} must be a function, not {function!r}.")
    return compiled


def _read_data(data: Any, keep_integers: bool) -> tuple[np.ndarray, ...]:
    if not isinstance(data, tuple | list):
        raise TypeError(f"data must be a tuple of arrays, such as (X, y) or (y,), not a {type(data).__name__}.")
    if not data:
        raise ValueError("data is empty. It needs at least one array.")
    aligned = align_rows(**{f"data[{k}]": values for k, values in enumerate(data)})
    arrays = tuple(_read_array(f"data[{k}]", values, keep_integers) for k, values in enumerate(aligned))
    for k, array in enumerate(arrays):
        if len(array) != len(arrays[0]):
            raise ValueError(f"data[{k}] has {len(array):,} rows, but data[0] has {len(arrays[0]):,}.")
    return arrays


def _read_array(name: str, values: Any, keep_integers: bool) -> np.ndarray:
    array = as_floats(name, values)
    if array.ndim == 0:
        raise ValueError(f"{name} is one number, not an array of rows. Pass data as a tuple of arrays, such as (y,).")
    if len(array) == 0:
        raise ValueError(f"{name} has no rows.")
    check_finite(name, array, column_names(values))
    if keep_integers and (original := np.asarray(values)).dtype.kind in "biu":
        return original if original.dtype.kind == "b" else original.astype(np.int64, copy=False)
    return array
