"""The space of a grouped GLM in the coordinates of `conditionals`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastmc._common.transport import check_agreement, check_shapes, storable
from fastmc._common.types import FloatArray
from fastmc._core.models.conditional import ConditionalDensity
from fastmc._core.models.density import Density
from fastmc._core.models.grouped import Mapped
from fastmc.linear.grouped.conditionals import Conditional
from fastmc.linear.varying import VaryingSpace
from fastmc.models.space import Space
from fastmc.models.traced import trace_functions

_POINTS_PER_BLOCK = 64


@storable
@dataclass(frozen=True, eq=False)
class ConditionalSpace(Space):
    """A point is stretched along `directions`, which are orthonormal rows, and the blocks then place it in `base`."""

    base: VaryingSpace
    blocks: list[Conditional]
    reference: FloatArray  # the log scales at which the blocks' constants hold
    powers: FloatArray  # each scale's variance goes as this power of it
    directions: FloatArray
    stretches: FloatArray
    leans: list[FloatArray]  # for each of the base's correlated blocks; see `Correlated.lean`

    def _check_loaded(self) -> None:
        n_scales, first = len(self.reference), 0
        dim = n_scales + sum(len(block.pull) for block in self.blocks)
        check_shapes(self, True, reference=(n_scales,), powers=(n_scales,), directions=(len(self.stretches), dim))
        check_agreement(self, 0 <= self.scales.start <= dim - n_scales, np.ndim(self.stretches) == 1)
        for block in self.blocks:
            n, n_dense, links = len(block.pull), block.dense_coupling.shape[1], block.sparse_coupling
            check_shapes(
                block, origin=(n,), information=(n,), prior_precision=(n,), pull=(n,), shares=(1 + n_scales, n)
            )
            check_shapes(block, True, dense_coupling=(n, n_dense), **{} if block.basis is None else {"basis": (n, n)})
            check_agreement(block, 0 <= block.place <= dim - n, block.own_scale < n_scales, n_dense <= first)
            check_agreement(
                block, links is None or links.shape[0] == n, links is None or n_dense + links.shape[1] <= first
            )
            first += n

    @property
    def scales(self) -> slice:
        return self.base.scales

    @cached_property
    def log_volume(self) -> float:
        bases = [block.basis for block in self.blocks if block.basis is not None]
        return float(sum(np.linalg.slogdet(basis)[1] for basis in bases) + np.log(self.stretches).sum())

    @cached_property
    def _map(self) -> ConditionalDensity:
        return ConditionalDensity(None, self)

    def placed(self, density: Density) -> Density:
        """A density of the base's points, as one of these."""
        if self.leans:
            dim = density.dim

            def pairing(both: Any) -> Any:
                point, slopes = both[:dim], both[dim:]
                total = slopes @ point
                for block, leans in zip(self.base.correlated, self.leans, strict=True):
                    effects, log_jacobian = block.lean(point, leans)
                    for a in range(1, block.q):
                        total += slopes[block.effects(a)] @ (effects[a] - point[block.effects(a)])
                    total += log_jacobian
                return total

            density = Mapped(density, trace_functions(pairing, None, (), np.zeros((1, 2 * dim))).density)
        return ConditionalDensity(density, self)

    def to_base(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Rows as points of `base`, and the log Jacobian of that map."""
        points = np.ascontiguousarray(points).reshape(len(points), self.directions.shape[1])
        placed, log_jacobians = np.empty_like(points), np.empty(len(points))
        for start in range(0, len(points), _POINTS_PER_BLOCK):
            block = slice(start, start + _POINTS_PER_BLOCK)
            log_jacobians[block] = self._map.to_model(points[block], placed[block])
        for own, leans in zip(self.base.correlated, self.leans, strict=True):
            effects, log_jacobian = own.lean(placed, leans)
            placed[:, own.span], log_jacobians = np.hstack(effects), log_jacobians + log_jacobian
        return placed, log_jacobians

    def from_base(self, placed: FloatArray) -> FloatArray:
        placed, rotated = np.array(placed, order="C"), np.zeros(placed.shape)
        for own, leans in zip(self.base.correlated, self.leans, strict=True):
            placed[:, own.span] = np.hstack(own.lean(placed, leans, undo=True)[0])
        for block in self.blocks:
            rotated[:, block.span] = block.rotated(placed)
        points = np.array(list(map(self._map.from_model, placed, rotated))).reshape(placed.shape)
        return points + (points @ self.directions.T * (1 / self.stretches - 1)) @ self.directions

    def constrain(self, points: FloatArray) -> FloatArray:
        return self.base.constrain(self.to_base(points.reshape(-1, points.shape[-1]))[0]).reshape(points.shape)

    def unconstrain(self, thetas: FloatArray) -> FloatArray:
        return self.from_base(self.base.unconstrain(thetas).reshape(-1, thetas.shape[-1])).reshape(thetas.shape)

    def log_jacobian(self, points: FloatArray) -> FloatArray:
        placed, log_jacobians = self.to_base(points)
        return log_jacobians + self.base.log_jacobian(placed)

    def contains(self, thetas: FloatArray) -> np.ndarray:
        return self.base.contains(thetas)
