"""Checking a trace against the function itself, which shows whatever tracing could not see."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from fastmc._common.subsamples import scattered_rows
from fastmc._common.types import FloatArray
from fastmc._core.models.density import Density, RowDensity
from fastmc._core.models.subsample import Subsample
from fastmc.graph.compiled import Function
from fastmc.graph.errors import TraceError
from fastmc.graph.in_place import borrowed_matrices
from fastmc.graph.nodes import Node

_TOLERANCE = 1e-9
_FEW_ROWS, _BLOCK_ROWS = 4096, 2**17
_NUDGES = 10.0 ** np.arange(-15, -11)
_FIXED = (
    "It must be a fixed function of its parameters: with no random numbers, changing state or test of a type, no "
    "exception that it catches, and no missing values that pandas skips."
)

OnNumbers = Callable[[FloatArray], float]
OnRows = Callable[[FloatArray, slice | np.ndarray], float]


def trial_points(dim: int) -> FloatArray:
    """Near the origin, further out, and where every coordinate is positive."""
    near, far, other = np.random.default_rng(0).uniform(-1, 1, (3, dim))
    return np.array([0.3 * near, 2 * far, np.abs(other)])


class Excerpt:
    """`real` runs the function on some of its data's rows, and `rows` are the trace's. A `few` stand for them all."""

    def __init__(self, real: OnRows, rows: RowDensity) -> None:
        self.real, self.rows, self.few = real, rows, scattered_rows(rows.n_rows, _FEW_ROWS)
        self.density = Subsample(rows, self.few)

    def on_few(self, point: FloatArray) -> float:
        return self.real(point.copy(), self.few)

    def by_blocks(self, point: FloatArray) -> float:
        """The function on all rows. Its temporary arrays are then short, and fresh memory is slow."""
        starts = range(0, self.rows.n_rows, _BLOCK_ROWS)
        values = [self.real(point.copy(), slice(start, start + _BLOCK_ROWS)) for start in starts]
        return sum(values) - (len(values) - 1) * self.rows.evaluate_prior(point)[0]


class Replay:
    """`real` runs the function on numbers, `value` is its trace, and `density` is that, compiled.

    On tall data that is much of a fit. So if there is an `excerpt`, all rows are compared only by `check_data`, and at
    the first point given to `check`. Any other point is tried on the excerpt, and on all rows unless that settles it.
    """

    def __init__(
        self,
        real: OnNumbers,
        value: Node,
        density: Density,
        excerpt: Excerpt | None,
        points: FloatArray,
        slack: float = 0,
    ) -> None:
        """It is first checked at these points. The excerpt is dropped unless it agrees.

        `slack` is the relative error of the function itself, if it is more than rounding.
        """
        self.slack = slack
        self.real, self.value, self.density, self.excerpt = real, value, density, excerpt
        self.first: tuple[FloatArray, float] | None = None  # a finite value, which later calls must repeat
        self.is_first_real = True  # or else it is the trace's, and the function has yet to give it
        agreements = [self._agrees_on_excerpt(point) for point in points]
        self.excerpt = self.excerpt if any(agreements) else None
        for point, agrees in zip(points, agreements, strict=True):
            if agrees and self.first is None and math.isfinite(traced := density.evaluate(point)[0]):
                self.first, self.is_first_real = (point.copy(), traced), False
            elif not agrees or self.first is None:
                self._check_all_rows(point)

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
        self._check_matrices()
        for k, point in enumerate(points):
            if not (self._agrees_on_excerpt(point) if k else self._agrees_by_blocks(point)):
                self._check_all_rows(point)

    def _agrees_on_excerpt(self, point: FloatArray) -> bool:
        if self.excerpt is None or not math.isfinite(traced := self.excerpt.density.evaluate(point)[0]):
            return False
        if not _gives(self.excerpt.on_few, point, traced):
            self.excerpt = None
        return self.excerpt is not None

    def _agrees_by_blocks(self, point: FloatArray) -> bool:
        return self.excerpt is not None and _gives(self.excerpt.by_blocks, point, self.density.evaluate(point)[0])

    def _check_all_rows(self, point: FloatArray) -> None:
        real, traced = self._real(point), self.density.evaluate(point)[0]
        if (math.isfinite(real) or math.isfinite(traced)) and not self._agree(point, real, traced):
            if not self.is_first_real:
                self.check_data()  # which has the likelier cause
            raise TraceError(
                f"The function gives {real:.10g} at a point where its trace gives {traced:.10g}. {_FIXED} If its data "
                "have changed, build the model again."
            )
        if self.first is None and math.isfinite(real):
            self.first = point.copy(), real

    def _agree(self, point: FloatArray, real: float, traced: float) -> bool:
        return _is_close(real, traced) or self._is_rounding(point, real, traced)

    def _is_rounding(self, point: FloatArray, real: float, traced: float) -> bool:
        """Rewrites may keep digits, or stay finite, where the function does not. It may also be ill-conditioned."""
        written = self._as_written(point)[0]
        if not (math.isfinite(real) and math.isfinite(written)):
            return not (math.isfinite(real) or math.isfinite(written))
        if self._real(point) != real:
            return False
        nudged = self._as_written(point * (1 + _NUDGES[:, None] * np.random.default_rng(0).normal(size=len(point))))
        doubt = np.abs(np.append(nudged, traced) - written).max()
        return bool(abs(real - written) <= (_TOLERANCE + self.slack) * (1 + abs(real)) + 30 * doubt < math.inf)

    def _check_matrices(self) -> None:
        for matrix in borrowed_matrices(self.value):
            matrix.check()

    def check_data(self) -> None:
        self._check_matrices()
        if self.first is None:
            return
        point, value = self.first
        real = self._real(point)
        if not (math.isclose(real, value, rel_tol=1e-13) if self.is_first_real else self._agree(point, real, value)):
            raise ValueError(
                "The function no longer gives the value that it gave when it was traced. If its data have changed, "
                f"build the model again. {_FIXED}"
            )
        if math.isfinite(real):
            self.first, self.is_first_real = (point, real), True


def _gives(on_parts: OnNumbers, point: FloatArray, traced: float) -> bool:
    try:
        with np.errstate(all="ignore"):
            return _is_close(float(on_parts(point)), traced)
    except Exception:  # the function may need all its rows at once, and otherwise it will raise on those too
        return False


def _is_close(real: float, traced: float) -> bool:
    return abs(real - traced) <= _TOLERANCE * (1 + abs(traced)) < math.inf
