"""The maps between the unconstrained points that methods move and the values that users see."""

from contextlib import suppress
from typing import Any

import numpy as np

from fastmc._common.transport import Rebuilt, storable
from fastmc._common.types import FloatArray


@storable
class Space(Rebuilt):
    """By itself, the identity. Each map takes many points at once, on the last axis."""

    def constrain(self, points: FloatArray) -> FloatArray:
        """The values on the user's scale, then any that are derived from them."""
        return points

    def unconstrain(self, thetas: FloatArray) -> FloatArray:
        """The inverse of `constrain`. Raises ValueError for a point outside the bounds."""
        return thetas

    def log_jacobian(self, points: FloatArray) -> FloatArray:
        """log |d constrain / d point| at each row."""
        return np.zeros(len(points))

    def contains(self, thetas: FloatArray) -> np.ndarray:
        """Whether each row lies within the bounds."""
        return np.ones(len(thetas), bool)

    def mapping_problems(self, points: FloatArray) -> list[str]:
        """Whether these draws show mass that the map cannot reach, as when it lies within rounding of a bound."""
        return []


class OwnMaps(Space):
    """The space of a model that writes only its own `constrain`, `unconstrain` and `log_density`."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def constrain(self, points: FloatArray) -> FloatArray:
        return self.model.constrain(points)

    def unconstrain(self, thetas: FloatArray) -> FloatArray:
        return self.model.unconstrain(thetas)

    def log_jacobian(self, points: FloatArray) -> FloatArray:
        # It is the difference of the two densities. Where they are zero, nothing depends on it.
        own = [self.model.density.evaluate(point)[0] for point in points]
        users = [self.model.log_density(t)[0] if np.isfinite(t).all() else np.nan for t in self.constrain(points)]
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(np.subtract(own, users), nan=0, posinf=0, neginf=0)

    def contains(self, thetas: FloatArray) -> np.ndarray:
        inside = np.zeros(len(thetas), bool)
        for rows in [slice(None), *(slice(row, row + 1) for row in range(len(thetas)))]:
            with suppress(ValueError):
                self.unconstrain(thetas[rows])
                inside[rows] = True
            if inside.all():
                break
        return inside
