"""Sampling weights: a posterior that fits the weighted rows, with the spread that the design gives its estimates.

The weighted likelihood finds the population's coefficients, but its curvature is not their precision. So its draws
are stretched about the mode to the sandwich covariance (Binder 1983; Williams and Savitsky 2021).
"""

from collections.abc import Callable

import numpy as np

from fastmc._common.threads import map_blocks, single_threaded_blas
from fastmc._common.types import FloatArray
from fastmc._core.models.grouped import row_curvatures
from fastmc.glm import GLM
from fastmc.linear.leverage import leverages
from fastmc.linear.model import Linear
from fastmc.results import Posterior
from fastmc.tall.common import whitened_gram, whitened_prior

_RESCALINGS = 2


class Sandwich:
    """Where the weighted posterior is white: the variance of the rows' scores, and the prior's share."""

    @single_threaded_blas()
    def __init__(self, model: Linear, threads: int) -> None:
        self.model, self.expansion = model, model.expand_at_mode(threads)
        design, response, rows, p = model.design, model.response, model.rows, model.design.n_coefficients
        point, factor = self.expansion.point, self.expansion.factor
        assert rows is not None

        def block_squares(start: int, stop: int) -> FloatArray:
            scores = rows.evaluate_each(point, np.arange(start, stop))[1] @ factor
            return scores.T @ scores

        self.scores = np.sum(list(map_blocks(block_squares, model.n_rows, design.block_rows, threads)), axis=0)
        # A row that the fit follows closely, as in a rare or empty level, has a score far smaller than its noise.
        eta, sds = leverages(design, response, self.expansion.whitening, threads)
        curvatures = row_curvatures(response.kind, point[-1], eta, response.y)
        curvatures *= 1 if response.weights is None else response.weights
        followed = np.minimum(sds**2 * np.maximum(curvatures, model.family.is_discrete), 1)
        self.scores[:p, :p] += whitened_gram(design, factor[:p, :p], followed * curvatures, threads)
        self.prior = whitened_prior(model, self.expansion)

    @property
    def design_effect(self) -> float:
        p = len(self.prior)
        return float(np.trace(self.scores[:p, :p]) / (p - np.trace(self.prior)))

    @single_threaded_blas()
    def correct(self, posterior: Posterior) -> Posterior:
        p, whitening = len(self.prior), self.expansion.whitening
        variances, axes = np.linalg.eigh(self.scores[:p, :p] + self.prior)
        stretch = np.diag(np.sqrt(np.maximum(self.scores.diagonal(), 1)))
        stretch[:p, :p] = axes * np.sqrt(variances) @ axes.T
        points = self.model.unconstrain(posterior.draws).reshape(-1, self.model.dim)
        points = whitening.place(whitening.whiten(points - whitening.mean) @ stretch)
        draws = self.model.constrain(points).reshape(posterior.draws.shape)
        method = f"{posterior.method} with sampling weights"
        own = {"stats": posterior.stats, "weights": posterior.weights, "problems": posterior.problems}
        return Posterior(draws, posterior.variables, method, exact=False, **own)  # type: ignore[arg-type]


def weigh(build: Callable[[FloatArray], GLM], weights: FloatArray, threads: int) -> tuple[GLM, FloatArray, Sandwich]:
    """The model, with the weights scaled so that it needs as little stretching as can be, and those weights."""
    model = build(weights)  # which refuses weights that are negative or all zero
    weights = weights / weights.max()
    weights *= weights.sum() / (weights @ weights)  # Kish's effective number of rows
    sandwich = Sandwich((model := build(weights)).prepare(threads).linear, threads)
    for _ in range(_RESCALINGS):
        weights = weights / sandwich.design_effect
        sandwich = Sandwich((model := build(weights)).prepare(threads).linear, threads)
    return model, weights, sandwich
