"""A model's density at many points, in parallel, on the chain driver's threads."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastmc._common.threads import resolve_threads, single_threaded_blas
from fastmc._common.types import FloatArray
from fastmc._core.chains.kernel import Kernel
from fastmc._core.importance.evaluation import Evaluator
from fastmc._core.models.density import Density
from fastmc.chains.blocks import run_blocks
from fastmc.models import GLM, ContinuousModel

_UNUSED_STREAM = np.random.default_rng(0)


@contextmanager
def working_on(model: Any, threads: int | None) -> Iterator[int]:
    """Check the model and its data, hold BLAS to one thread, and give the number of threads to use."""
    if not isinstance(model, ContinuousModel):
        hint = " Wrap a log density as fastmc.Target(logp, dim)." if callable(model) else ""
        raise TypeError(f"model must be a fastmc model with real parameters, not a {type(model).__name__}.{hint}")
    n_threads = resolve_threads(threads, calls_python=model.calls_python)
    with single_threaded_blas():
        model.check_data()
        yield n_threads


def require_gradient(model: ContinuousModel, method: str, instead: str) -> None:
    if not model.density.has_gradient:
        raise ValueError(f"{method} needs a gradient. Pass grad= to the Target, or use {instead}.")


def run_once(kernels: Sequence[Kernel], streams: Sequence[np.random.Generator], threads: int) -> None:
    """Run one iteration of each kernel, and record nothing. Ctrl-C takes effect between blocks."""
    n = len(kernels)
    iterations, draws, stats = np.zeros(n, np.int64), np.empty((n, 1, 1), np.uint8), np.empty((n, 1, 1))
    for _ in run_blocks(kernels, streams, iterations, draws, stats, warmup=2, last=1, threads=threads):
        pass


def evaluate(density: Density, points: FloatArray, threads: int, gradients: FloatArray | None = None) -> FloatArray:
    """The log density at each row, with NaN read as -inf. `gradients`, if given, is filled."""
    values = evaluate_raw(density, points, threads, gradients)
    replace_nan(values)
    return values


def evaluate_raw(density: Density, points: FloatArray, threads: int, gradients: FloatArray | None = None) -> FloatArray:
    points, values = np.ascontiguousarray(points), np.empty(len(points))
    size = max(-(-len(points) // threads), 1)
    parts = [slice(first, first + size) for first in range(0, len(points), size)]
    kernels = [Evaluator(density, points[p], values[p], None if gradients is None else gradients[p]) for p in parts]
    run_once(kernels, [_UNUSED_STREAM] * len(kernels), threads)
    return values


def replace_nan(values: FloatArray) -> int:
    """Make each NaN log density -inf, and count them. Refuses +inf."""
    if (values == np.inf).any():
        raise ValueError("The log density is +inf at a point. It must be finite, or -inf outside the support.")
    is_nan = np.isnan(values)
    values[is_nan] = -np.inf
    return int(is_nan.sum())


def nan_problems(model: ContinuousModel, n_nan: int) -> list[str]:
    problem = (
        f"The log density was NaN at {n_nan:,} points, which the evidence and the weights leave out. "
        "If they lie outside the support, return -inf there or declare bounds=."
    )
    return [problem] if n_nan and not isinstance(model, GLM) else []  # a GLM's is overflow, where it has no mass
