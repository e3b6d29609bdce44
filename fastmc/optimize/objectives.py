"""Users' noisy objectives: what they return, and the checks on it."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastmc._common.arrays import as_floats, as_vector
from fastmc._common.labels import align_rows
from fastmc._common.types import FloatArray
from fastmc._core.optimize.objective import PythonObjective

NoisyFunction: TypeAlias = Callable[[FloatArray, np.random.Generator], Any]
_ROUNDING = 1e-9  # of the squared estimate: how far below zero mean(a**2) - mean(a)**2 may fall


class Evaluation(NamedTuple):
    """Estimates of a loss and its gradient, and the variances of those estimates.

    Attributes
    ----------
    f, var_f : float
    g, var_g : array of shape (dim,)
    """

    f: float
    g: FloatArray
    var_f: float
    var_g: FloatArray


def batch_moments(losses: ArrayLike, gradients: ArrayLike) -> Evaluation:
    """What a noisy objective returns, from the losses and gradients of a batch of independent examples.

    The variances are those of the batch means: an example's variance over the batch size.

    Parameters
    ----------
    losses : array of shape (batch,)
    gradients : array of shape (batch, dim)

    Returns
    -------
    Evaluation
    """
    losses, gradients = align_rows(losses=losses, gradients=gradients)
    losses, gradients = as_floats("losses", losses), as_floats("gradients", gradients)
    if losses.ndim != 1 or gradients.ndim != 2 or len(gradients) != len(losses):
        raise ValueError(
            f"losses and gradients must have shapes (batch,) and (batch, dim), not {losses.shape} and "
            f"{gradients.shape}."
        )
    if (m := len(losses)) < 2:
        raise ValueError(f"A variance needs a batch of at least 2 examples, not {m}.")
    with np.errstate(over="ignore", invalid="ignore"):
        var_f, var_g = losses.var(ddof=1) / m, gradients.var(axis=0, ddof=1) / m
        return Evaluation(float(losses.mean()), gradients.mean(axis=0), float(var_f), var_g)


def read_point(name: str, values: ArrayLike) -> FloatArray:
    point = as_floats(name, values)
    if point.size == 0:
        raise ValueError(f"{name} is empty.")
    return as_vector(name, point, point.size)


def compile_function(function: NoisyFunction, dim: int, rng: np.random.Generator) -> PythonObjective:
    def evaluate(x: FloatArray) -> Evaluation:
        try:
            return _checked(function(x.copy(), rng), dim)
        except Exception as error:
            error.add_note(f"The objective was evaluated at x = {np.array2string(x, threshold=20)}.")
            raise

    return PythonObjective(evaluate, dim)


def _checked(returned: Any, dim: int) -> Evaluation:
    if not isinstance(returned, tuple | list) or len(returned) != 4:
        raise TypeError(
            "The objective must return (f, g, var_f, var_g), which batch_moments computes, "
            f"not {type(returned).__name__}" + (f" of {len(returned)}." if isinstance(returned, tuple | list) else ".")
        )
    f, g, var_f, var_g = (
        as_floats(f"The objective's {name}", part) for name, part in zip(Evaluation._fields, returned, strict=True)
    )
    _check_shape("f", f, (), (1,))
    _check_shape("g", np.atleast_1d(g), (dim,))
    _check_shape("var_f", var_f, (), (1,))
    _check_shape("var_g", var_g, (dim,), ())
    return Evaluation(f.item(), g, _clipped("var_f", var_f, f).item(), _clipped("var_g", var_g, g))


def _check_shape(name: str, part: FloatArray, *allowed: tuple[int, ...]) -> None:
    if part.shape not in allowed:
        raise ValueError(f"The objective's {name} has shape {part.shape}, but must have shape {allowed[0]}.")


def _clipped(name: str, variance: FloatArray, estimate: FloatArray) -> FloatArray:
    if not variance.min() < 0:
        return variance
    if (np.sqrt(np.maximum(-variance, 0) / _ROUNDING) > np.abs(estimate)).any():
        raise ValueError(f"The objective's {name} is {variance.min():g}, but a variance cannot be negative.")
    return np.maximum(variance, 0)


def check_start(evaluation: tuple[Any, ...], name: str) -> None:
    for field, part in zip(Evaluation._fields, evaluation, strict=True):
        if not (finite := np.isfinite(part)).all():
            index = int(np.argmin(finite))
            place = f"{field}[{index}]" if np.ndim(part) else field
            raise ValueError(
                f"The objective's {place} is {np.ravel(part)[index]} at the start. Pass an {name} where it is finite."
            )
