"""A GLM on some of another's rows."""

import copy

import numpy as np

from fastmc.models.design import take_rows
from fastmc.models.glm import GLM
from fastmc.models.priors import Priors


def with_rows(model: GLM, rows: np.ndarray, priors: Priors) -> GLM:
    """The model on a copy of these rows, with other priors, in the same unconstrained coordinates."""
    part = copy.copy(model)  # as in pickling, the compiled parts are left behind
    part.design, part.response = take_rows(model.design, model.response, rows)
    part.priors, part.n_rows, part._checksum = priors, len(rows), part.design.checksum()
    return part
