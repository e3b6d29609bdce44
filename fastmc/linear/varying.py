"""The space of a GLM with terms whose effects share a prior."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastmc._common.transport import storable
from fastmc._common.types import FloatArray
from fastmc.linear.base import StandardisedSpace
from fastmc.linear.correlations import Correlated
from fastmc.linear.design import Design
from fastmc.linear.terms import Grouping, blocks_of, correlation_names, effect_spans

_STEP = 1e-5


@storable
@dataclass(frozen=True, eq=False)
class VaryingSpace(StandardisedSpace):
    """Between the scales and the effects are the angles of any correlated terms."""

    correlated: Sequence[Correlated]
    multipliers: FloatArray  # of the last effects, which are those with a fixed sd

    @classmethod
    def of(cls, design: Design, groups: Sequence[Grouping], names: Sequence[str], dim: int) -> "VaryingSpace":
        """`names` begins with those of the scalar parameters."""
        spans, correlated = effect_spans(groups, dim), []
        angle = stop = (spans[0].start if groups else dim) - len(correlation_names(groups))
        fixed = [term for term in groups if term.fixed_sd]
        for block in blocks_of(groups):
            if len(block) > 1:
                k, centres = block.start, np.array([groups[a].centre for a in block])
                first_sd = stop - (len(groups) - len(fixed)) + k
                correlated.append(Correlated(first_sd, angle, spans[k].start, len(groups[k].levels), centres))
                angle = correlated[-1].angles.stop
        each = [np.ones(len(term.levels)) if term.multipliers is None else term.multipliers for term in fixed]
        scales = list(names[design.n_coefficients : stop])
        return cls(design.intercept, design.centre, design.scale, scales, correlated, np.concatenate([[], *each]))

    @property
    def scales(self) -> slice:
        """The logs of the positive parameters, and the angles."""
        return slice(self.positive.start, self.correlated[-1].angles.stop if self.correlated else self.positive.stop)

    def _fixed(self, values: FloatArray) -> FloatArray:
        return values[..., values.shape[-1] - len(self.multipliers) :]

    def constrain(self, points: FloatArray) -> FloatArray:
        thetas = super().constrain(points)
        self._fixed(thetas)[:] *= self.multipliers
        for block in self.correlated:
            block.constrain(thetas)
        return thetas

    def unconstrain(self, thetas: FloatArray) -> FloatArray:
        super().unconstrain(thetas)  # which names an sd that is not positive
        thetas = thetas.copy()
        self._fixed(thetas)[:] /= self.multipliers
        for block in self.correlated:
            if not block.contains(thetas).all():
                raise ValueError("The correlations must be those of a positive definite matrix.")
            block.unconstrain(thetas)
        return super().unconstrain(thetas)

    def log_jacobian(self, points: FloatArray) -> FloatArray:
        own = np.log(self.multipliers).sum() + sum(block.log_jacobian(points) for block in self.correlated)
        return super().log_jacobian(points) + own

    def contains(self, thetas: FloatArray) -> np.ndarray:
        return np.all([super().contains(thetas), *(block.contains(thetas) for block in self.correlated)], axis=0)

    def users_gradient(self, point: FloatArray, gradient: FloatArray) -> FloatArray:
        given, gradient = gradient.copy(), super().users_gradient(point, gradient)
        self._fixed(gradient)[:] /= self.multipliers
        for block in self.correlated:
            for a in range(1, block.q):
                gradient[block.effects(a)] += block.centres[a] * gradient[block.effects(0)]
            # The few sds and angles go by central differences of the map.
            own = np.r_[block.sds, block.angles]
            steps = _STEP * (np.arange(len(point)) == own[:, None])
            jacobian = (self.constrain(point + steps) - self.constrain(point - steps))[:, own] / (2 * _STEP)
            slopes = (self.log_jacobian(point + steps) - self.log_jacobian(point - steps)) / (2 * _STEP)
            gradient[own] = np.linalg.solve(jacobian, given[own] - slopes)
        return gradient
