"""Short experiments at draws from the Gaussian approximation, from which the step and the batch are chosen."""

from dataclasses import replace

import numpy as np

from fastmc._common.types import FloatArray
from fastmc.sgmcmc.estimator import Estimator

MIN_BATCH = 16
_NOISE_POINTS, _SHAPE_POINTS = 1000, 500


def row_noise(estimator: Estimator, rng: np.random.Generator) -> float:
    """The greatest variance of the whitened estimate in any direction, for a batch of one row."""
    points = rng.standard_normal((_NOISE_POINTS, estimator.model.dim))
    gradient = replace(estimator, batch_size=MIN_BATCH).gradient
    with np.errstate(all="ignore"):
        differences = _finite_rows(gradient.evaluate(points, rng) - gradient.evaluate(points, rng))
    return MIN_BATCH * np.linalg.norm(differences, 2) ** 2 / (2 * len(differences)) if len(differences) else np.inf


def nonlinearity(estimator: Estimator, rng: np.random.Generator) -> float:
    """The greatest variance of the gradient's departure from a standard normal's, over the coordinates."""
    points = rng.standard_normal((_SHAPE_POINTS, estimator.model.dim))
    with np.errstate(all="ignore"):
        departures = _finite_rows(estimator.gradient.evaluate(points, rng) + points)
    return departures.var(axis=0).max() if len(departures) else np.inf


def _finite_rows(values: FloatArray) -> FloatArray:
    return values[(np.abs(values) < 1e100).all(axis=1)]
