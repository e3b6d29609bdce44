"""Transforms that suit samplers better than PyMC's own. The variables and their posterior stay the same."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import transforms


class _RelativeCholesky(transforms.Transform):
    """A packed factor, with each row over its diagonal element. In PyMC's a row narrows to a funnel as its sd falls."""

    name = "relative-cholesky"

    def __init__(self, diagonal: np.ndarray) -> None:
        self.of_row = np.repeat(diagonal, np.arange(len(diagonal)) + 1)
        self.is_diagonal = self.of_row == np.arange(len(self.of_row))

    def backward(self, value: Any, *inputs: Any) -> Any:
        return pt.where(self.is_diagonal, 1, value) * pt.exp(value[..., self.of_row])

    def forward(self, value: Any, *inputs: Any) -> Any:
        return pt.where(self.is_diagonal, pt.log(value[..., self.of_row]), value / value[..., self.of_row])

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.sum(value[..., self.of_row], axis=-1)


def is_angle(transform: Any) -> bool:
    return isinstance(transform, transforms.CircularTransform)


def for_sampling(model: Any) -> Any:
    """A view of the model with these transforms. PyMC's own copies would not share its data, or keep `initval`."""
    view = object.__new__(type(model))
    vars(view).update(vars(model), rvs_to_transforms={rv: _better(t) for rv, t in model.rvs_to_transforms.items()})
    return view


def _better(transform: Any) -> Any:
    if isinstance(transform, transforms.CholeskyCovPacked):
        return _RelativeCholesky(transform.diag_idxs.eval(mode="FAST_COMPILE"))
    # PyMC repeats an angle along the whole line, where it has no finite mass.
    return transforms.Interval(-np.pi, np.pi) if is_angle(transform) else transform
