"""Which estimate of the gradient a chain follows, and in which coordinates."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fastmc._common.types import FloatArray
from fastmc._core.models.density import Density
from fastmc._core.sgmcmc.gradient import BatchGradient, ControlledGradient, FullGradient, Gradient, WhitenedGradient
from fastmc.models import ContinuousModel, RowModel
from fastmc.sgmcmc.variates import ControlVariates


def whole_density(model: ContinuousModel) -> Density:
    """The model's density, by way of its rows if it has them, which spares a GLM a packed copy."""
    return model.row_density if isinstance(model, RowModel) else model.density


@dataclass(frozen=True)
class Estimator:
    """With a `whitening` of (centre, factor), chains move in the z of centre + factor z."""

    model: ContinuousModel
    batch_size: int | None = None  # None reads every row
    whitening: tuple[FloatArray, FloatArray] | None = None
    variates: ControlVariates | None = None

    @cached_property
    def gradient(self) -> Gradient:
        model, variates = self.model, self.variates
        gradient: Gradient
        if self.batch_size is None or not isinstance(model, RowModel):
            gradient = FullGradient(model.density)
        elif variates is None:
            gradient = BatchGradient(model.row_density, self.batch_size)
        else:
            gradient = ControlledGradient(
                model.row_density,
                self.batch_size,
                variates.centre,
                variates.gradient,
                variates.hessian,
                variates.sampler,
            )
        return gradient if self.whitening is None else WhitenedGradient(gradient, *self.whitening)

    def to_model(self, states: FloatArray) -> FloatArray:
        """The chains' coordinates as the model's unconstrained ones."""
        return states if self.whitening is None else self.whitening[0] + states @ self.whitening[1].T

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "gradient"}
