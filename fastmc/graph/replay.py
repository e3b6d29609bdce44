"""Checking a trace against the function itself, which shows whatever tracing could not see."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.models.density import Density
from fastmc.graph.compiled import Function
from fastmc.graph.errors import TraceError
from fastmc.graph.in_place import borrowed_matrices
from fastmc.graph.nodes import Node

_TOLERANCE = 1e-9
_NUDGES = 10.0 ** np.arange(-15, -11)


def trial_points(dim: int) -> FloatArray:
    """Near the origin, further out, and where every coordinate is positive."""
    near, far, other = np.random.default_rng(0).uniform(-1, 1, (3, dim))
    return np.array([0.3 * near, 2 * far, np.abs(other)])


class Replay:
    """`real` runs the function on numbers, `value` is its trace, and `density` is that, compiled."""

    def __init__(self, real: Callable[[FloatArray], float], value: Node, density: Density) -> None:
        self.real, self.value, self.density = real, value, density
        self.first: tuple[FloatArray, float] | None = None  # a finite value, which later calls must repeat

    @cached_property
    def _as_written(self) -> Function:
        return Function([self.value], self.density.dim, as_written=True)

    def _real(self, point: FloatArray) -> float:
        try:
            with np.errstate(all="ignore"):
                return float(self.real(point.copy()))
        except (ArithmeticError, AssertionError, np.linalg.LinAlgError):
            return math.nan
        except ValueError:
            if np.isfinite(self.density.evaluate(point)[0]):
                raise
            return math.nan

    def check(self, points: FloatArray) -> None:
        for point in points:
            real, traced = self._real(point), self.density.evaluate(point)[0]
            if not (math.isfinite(real) or math.isfinite(traced)):
                continue
            if not abs(real - traced) <= _TOLERANCE * (1 + abs(traced)) < math.inf and not self._is_rounding(
                point, real, traced
            ):
                raise TraceError(
                    f"The function gives {real:.10g} at a point where its trace gives {traced:.10g}. It must be a "
                    "fixed function of its parameters: with no random numbers, changing state or test of a type, no "
                    "exception that it catches, and no missing values that pandas skips. If its data have changed, "
                    "build the model again."
                )
            if self.first is None and math.isfinite(real):
                self.first = point.copy(), real

    def _is_rounding(self, point: FloatArray, real: float, traced: float) -> bool:
        """Rewrites may keep digits, or stay finite, where the function does not. It may also be ill-conditioned."""
        written = self._as_written(point)[0]
        if not (math.isfinite(real) and math.isfinite(written)):
            return not (math.isfinite(real) or math.isfinite(written))
        if self._real(point) != real:
            return False
        nudged = self._as_written(point * (1 + _NUDGES[:, None] * np.random.default_rng(0).normal(size=len(point))))
        doubt = np.abs(np.append(nudged, traced) - written).max()
        return bool(abs(real - written) <= _TOLERANCE * (1 + abs(real)) + 30 * doubt < math.inf)

    def check_data(self) -> None:
        for matrix in borrowed_matrices(self.value):
            matrix.check()
        if self.first and not math.isclose(self._real(self.first[0]), self.first[1], rel_tol=1e-13):
            raise ValueError(
                "The function no longer gives the value that it gave when it was traced, so its data have changed. "
                "Build the model again."
            )
