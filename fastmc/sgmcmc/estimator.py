"""Which estimate of the gradient a chain follows, and in which coordinates."""

from dataclasses import dataclass
from functools import cached_property

from fastmc._common.transport import Rebuilt
from fastmc._common.types import FloatArray
from fastmc._core.sgmcmc.gradient import BatchGradient, ControlledGradient, FullGradient, Gradient, WhitenedGradient
from fastmc.geometry.normal import MultiNormal
from fastmc.models.base import ContinuousModel
from fastmc.sgmcmc.variates import ControlVariates


@dataclass(frozen=True)
class Estimator(Rebuilt):
    """With a `whitening`, chains move in the z that it places."""

    model: ContinuousModel
    batch_size: int | None = None  # None reads every row
    whitening: MultiNormal | None = None
    variates: ControlVariates | None = None

    @cached_property
    def gradient(self) -> Gradient:
        model, variates = self.model, self.variates
        gradient: Gradient
        if self.batch_size is None or model.rows is None:
            gradient = FullGradient(model.density)
        elif variates is None:
            gradient = BatchGradient(model.rows, self.batch_size)
        else:
            expansion = variates.centre, variates.gradient, variates.hessian
            gradient = ControlledGradient(model.rows, self.batch_size, *expansion, variates.sampler)
        if self.whitening is None:
            return gradient
        return WhitenedGradient(gradient, self.whitening.mean, self.whitening.factor)

    def to_model(self, states: FloatArray) -> FloatArray:
        """The chains' coordinates as the model's unconstrained ones."""
        return states if self.whitening is None else self.whitening.place(states)
