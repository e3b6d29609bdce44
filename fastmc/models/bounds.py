"""The `bounds=` argument."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastmc._common.labels import align_to_names
from fastmc._common.transport import storable
from fastmc._common.types import FloatArray
from fastmc._core.models.bounds import Box
from fastmc.models.space import Space


@storable
class Bounds(Space):
    """An open interval for each parameter, and the maps to and from the real line."""

    def __init__(self, bounds: Any, names: Sequence[str]) -> None:
        self.names = names
        self.low, self.high = np.full(len(names), -np.inf), np.full(len(names), np.inf)
        if bounds is None:
            return
        if not hasattr(bounds, "__len__"):
            raise TypeError(f"bounds must be a list of (low, high) pairs, not {bounds!r}.")
        if isinstance(bounds, Mapping):
            raise TypeError("bounds must be a list with one (low, high) pair for each parameter, not a dict.")
        bounds = align_to_names("bounds", bounds, names, "the model")
        if len(bounds) != len(names):
            raise ValueError(f"bounds needs one (low, high) pair for each of {len(names)} parameters.")
        for j, pair in enumerate(bounds):
            try:
                low, high = (None, None) if pair is None else pair
                self.low[j], self.high[j] = -np.inf if low is None else low, np.inf if high is None else high
            except (TypeError, ValueError) as error:
                raise ValueError(
                    f"The bounds of {names[j]!r} must be (low, high), with None for an open side, not {pair!r}."
                ) from error
            if not self.low[j] < self.high[j]:
                raise ValueError(f"The bounds of {names[j]!r} are {pair!r}, but low must be below high.")

    def read_periodic(self, periodic: Any) -> list[int]:
        """The `periodic=` argument, as distinct indices."""
        indices = np.atleast_1d([] if periodic is None else periodic)
        if indices.size and (indices.dtype.kind not in "iu" or indices.ndim > 1):
            raise TypeError(f"periodic must be a list of the parameters' indices, not {periodic!r}.")
        for j in indices.tolist():
            if not -len(self.names) <= j < len(self.names):
                raise ValueError(f"periodic has the index {j}, but there are {len(self.names)} parameters.")
            if not np.isfinite(self.high[j] - self.low[j]):
                raise ValueError(f"{self.names[j]!r} is periodic, so bounds= must give the two ends that meet.")
        return sorted({j % len(self.names) for j in indices.tolist()})

    def __bool__(self) -> bool:
        return bool(np.isfinite([self.low, self.high]).any())

    def box(self) -> Box:
        return Box(self.low, self.high)

    def _is_inside(self, thetas: FloatArray) -> np.ndarray:
        return (self.low < thetas) & (thetas < self.high)

    def contains(self, thetas: FloatArray) -> np.ndarray:
        return np.all(self._is_inside(thetas), axis=1)

    def log_jacobian(self, points: FloatArray) -> FloatArray:
        widths, one_sided = self.high - self.low, np.isinf(self.low) ^ np.isinf(self.high)
        sizes = np.abs(points[:, np.isfinite(widths)])
        two_sided = np.log(widths[np.isfinite(widths)]) - sizes - 2 * np.log1p(np.exp(-sizes))
        return points[:, one_sided].sum(axis=1) + two_sided.sum(axis=1)

    def mapping_problems(self, points: FloatArray) -> list[str]:
        rows = points.reshape(-1, len(self.low))
        ends = self.constrain(np.array([rows.min(axis=0), rows.max(axis=0)])) if self else np.nan
        is_near = np.minimum(ends - self.low, self.high - ends) < 10 * np.spacing(np.abs(ends))
        return [
            f"{self.names[j]!r} came within rounding of a bound, so mass that lies nearer still is missed. "
            "Make the log of its distance from that bound the parameter."
            for j in np.flatnonzero(np.atleast_2d(is_near).any(axis=0))[:1]
        ]

    def constrain(self, points: FloatArray) -> FloatArray:
        if not self:
            return points
        return self.box().constrain(np.ascontiguousarray(points).reshape(-1, len(self.low))).reshape(points.shape)

    def unconstrain(self, thetas: FloatArray) -> FloatArray:
        if not (inside := self._is_inside(thetas)).all():
            index = tuple(np.argwhere(~inside)[0])
            j = index[-1]
            raise ValueError(
                f"{self.names[j]!r} is {thetas[index]:g}, but must lie strictly between its bounds "
                f"{self.low[j]:g} and {self.high[j]:g}."
            )
        has_low, has_high = np.isfinite(self.low), np.isfinite(self.high)
        above = np.log(np.where(has_low, thetas - self.low, 1))
        below = np.log(np.where(has_high, self.high - thetas, 1))
        return np.select([has_low, has_high], [above - below, below], thetas)
