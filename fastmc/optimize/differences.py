"""A gradient by central differences, for the search for a mode."""

import numpy as np

from fastmc._common.types import FloatArray
from fastmc._core.models.density import Density

MAX_DIM = 200
_BEND = 1e-5  # the second difference over a step of 0.003 sds
_TRIES = 12


class Differenced:
    """Each coordinate keeps a step that suits its curvature, so units do not matter."""

    def __init__(self, density: Density) -> None:
        if density.dim > MAX_DIM:
            raise ValueError(
                f"Without a gradient, a mode is sought in at most {MAX_DIM} parameters, not {density.dim:,}. "
                "Give the Target a grad=, such as grad='auto'."
            )
        self.density, self.dim, self.steps = density, density.dim, np.full(density.dim, 1e-4)

    def evaluate(self, point: FloatArray) -> tuple[float, FloatArray]:
        value = self.density.evaluate(point)[0]
        return value, np.array([self._slope(point, value, j) if np.isfinite(value) else 0 for j in range(self.dim)])

    def _slope(self, point: FloatArray, value: float, j: int) -> float:
        wanted, axis = max(_BEND, 1e-10 * abs(value)), np.arange(self.dim) == j
        for _ in range(_TRIES):
            step = (point[j] + max(self.steps[j], 4 * np.spacing(abs(point[j])))) - point[j]  # exactly representable
            ahead, behind = (self.density.evaluate(point + sign * step * axis)[0] - value for sign in (1, -1))
            if not abs(ahead + behind) < 20 * wanted:
                self.steps[j] = step / 4
            elif abs(ahead + behind) < wanted / 20 and abs(ahead) < 100 * wanted and step < 1e100:
                self.steps[j] = step * 4
            else:
                break
        return (ahead - behind) / (2 * step)
