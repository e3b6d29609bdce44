"""A model's density at many points, in parallel, on the chain driver's threads."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fastmc._common.progress import progress_bar
from fastmc._common.threads import resolve_threads, single_threaded_blas
from fastmc._common.types import FloatArray
from fastmc._core.importance.evaluation import Evaluator, slopes_at, values_at
from fastmc._core.models.density import Density
from fastmc.chains.blocks import BLOCK_SECONDS, run_blocks
from fastmc.chains.remote import check_executor
from fastmc.models.base import ContinuousModel
from fastmc.models.needs import require

_UNUSED_STREAM = np.random.default_rng(0)
_TASKS = 64


@dataclass
class Job:
    """One call's model, its threads, and the progress bar that counts its evaluations."""

    given: ContinuousModel
    model: ContinuousModel  # the same, in its good coordinates
    threads: int
    bar: Any
    executor: Executor | None = None
    evaluations: int = 0  # by `evaluate`

    def evaluate(self, points: FloatArray, gradients: FloatArray | None = None) -> FloatArray:
        """The log density at each row, with NaN read as -inf. `gradients`, if given, is filled."""
        replace_nan(values := self.raw_values(points, gradients))
        return values

    def raw_values(self, points: FloatArray, gradients: FloatArray | None = None) -> FloatArray:
        """The same as the model gives them, which may be NaN or +inf."""
        points, values = np.ascontiguousarray(points), np.empty(len(points))
        self.evaluations += len(points)
        size = max(-(-len(points) // (_TASKS if self.executor else self.threads)), 1)
        parts = [slice(first, first + size) for first in range(0, len(points), size)]
        if self.executor is not None:
            task = partial(_evaluate_remotely, self.model, gradients is not None)
            for part, found in zip(parts, self.executor.map(task, [points[p] for p in parts]), strict=True):
                values[part] = found[0]
                if gradients is not None:
                    gradients[part] = found[1]
                self.bar.update(len(found[0]))
            return values
        density = self.model.density
        kernels = [Evaluator(density, points[p], values[p], None if gradients is None else gradients[p]) for p in parts]
        if len(kernels) != 1:
            self.run_once(kernels, [_UNUSED_STREAM] * len(kernels))
        while len(kernels) == 1 and kernels[0].evaluations < len(points):  # the driver costs more than a small batch
            self.bar.update(kernels[0].advance(BLOCK_SECONDS))
        return values

    def run(
        self,
        kernels: Sequence[Any],
        streams: Sequence[np.random.Generator],
        iterations: np.ndarray,
        draws: FloatArray,
        warmup: int,
        last: int,
    ) -> None:
        """`run_blocks` to its end, for kernels that have no statistics and count their ``evaluations``."""
        stats, counted = np.empty((*draws.shape[:2], 0)), sum(kernel.evaluations for kernel in kernels)
        for _ in run_blocks(kernels, streams, iterations, draws, stats, warmup=warmup, last=last, threads=self.threads):
            before, counted = counted, sum(kernel.evaluations for kernel in kernels)
            self.bar.update(counted - before)

    def run_once(self, kernels: Sequence[Any], streams: Sequence[np.random.Generator]) -> None:
        """Run one iteration of each kernel, and record nothing."""
        self.run(kernels, streams, np.zeros(len(kernels), np.int64), np.empty((len(kernels), 1, 1)), 2, 1)


@contextmanager
def working_on(
    model: Any, method: str, threads: int | None, progress: bool | None, *needs: str, executor: Executor | None = None
) -> Iterator[Job]:
    """Check the model and its data, prepare it, and hold BLAS to one thread."""
    require(model, method, "real", "density", *needs)
    if executor is not None:
        check_executor(executor, model)
    n_threads = resolve_threads(threads, calls_python=model.calls_python)
    with single_threaded_blas(), progress_bar(0, f"{method}, evaluations", progress) as bar:
        model.check_data()
        yield Job(model, model.prepare(n_threads), n_threads, bar, executor)


def _evaluate_remotely(model: ContinuousModel, with_gradients: bool, points: FloatArray) -> tuple[FloatArray, Any]:
    with single_threaded_blas(), np.errstate(all="ignore"):
        return slopes_at(model.density, points) if with_gradients else (values_at(model.density, points), None)


def evaluate(density: Density, points: FloatArray, gradients: FloatArray | None = None) -> FloatArray:
    """`Job.evaluate` for a cheap density, such as a prior: on one thread, and not counted."""
    replace_nan(values := values_at(density, points, gradients))
    return values


def replace_nan(values: FloatArray) -> int:
    """Make each NaN log density -inf, and count them. Refuses +inf."""
    if values.max(initial=0) < np.inf:
        return 0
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
    return [problem] if n_nan and model.is_users_code else []  # in ours it is overflow, where it has no mass
