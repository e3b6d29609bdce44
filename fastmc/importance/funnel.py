"""A move along the funnel of a GLM that has a parameter of its own, such as sigma.

The coefficients' spread shrinks with the noise. When the data are fitted closely, tempering passes through a stage
that spans every noise level from the prior's down to the true one, and moves of one fixed shape never reach the neck.
"""

import numpy as np

from fastmc._common.types import FloatArray
from fastmc.importance.proposals import is_plain_glm
from fastmc.models import GLM, ContinuousModel
from fastmc.optimize import expand


class Funnel:
    """Rescales the noise, and the coefficients' offsets from their mode with it."""

    def __init__(self, model: GLM, threads: int) -> None:
        self.centre = expand(model, threads, merged=model.family != "gaussian").mode[:-1]
        self.power = 1.0 if model.family == "gaussian" else -0.5  # the spread goes as sigma, or 1 / sqrt(shape)

    @classmethod
    def of(cls, model: ContinuousModel, threads: int) -> "Funnel | None":
        return cls(model, threads) if is_plain_glm(model) and model.dim > model.design.n_coefficients else None

    def propose(self, points: FloatArray, sd: float, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
        """New points and the log Jacobians of their maps. `sd` is that of the last coordinate."""
        steps = 2 * sd * rng.standard_normal(len(points))
        coefficients = self.centre + np.exp(self.power * steps)[:, None] * (points[:, :-1] - self.centre)
        return np.column_stack([coefficients, points[:, -1] + steps]), len(self.centre) * self.power * steps
