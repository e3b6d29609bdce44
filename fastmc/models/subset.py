"""A GLM on some of another's rows."""

import copy

import numpy as np

from fastmc.models.design import Design, take_rows
from fastmc.models.families import Response
from fastmc.models.glm import GLM
from fastmc.models.priors import Priors


def with_rows(model: GLM, rows: np.ndarray, priors: Priors) -> GLM:
    """The model on a copy of these rows, with other priors, in the same unconstrained coordinates."""
    return with_data(model, *take_rows(model.design, model.response, rows), priors)


def with_data(model: GLM, design: Design, response: Response, priors: Priors) -> GLM:
    """`with_rows` for rows that have been copied already."""
    part = copy.copy(model)  # as in pickling, the compiled parts are left behind
    part.design, part.totals, part.scan = design, response, None
    part.priors, part.n_rows, part._checksum = priors, len(design.X), design.checksum()
    return part
