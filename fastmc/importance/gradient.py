"""Gradient importance sampling: population Monte Carlo whose proposals drift uphill."""

import math
from typing import Any

import numpy as np

from fastmc._common.checks import check_count, check_positive, check_rng
from fastmc._common.types import FloatArray, Seed
from fastmc.chains.starts import central_point, expand_near_mode
from fastmc.diagnostics.pareto import check_log_weights
from fastmc.geometry.newton import ModeNotFoundError
from fastmc.geometry.normal import Distribution, MultiNormal
from fastmc.importance.evaluation import nan_problems, working_on
from fastmc.importance.plain import weighted_result
from fastmc.importance.proposals import check_points_fit, read_proposal
from fastmc.importance.sequential import MAX_DIM
from fastmc.importance.tempering import next_step
from fastmc.models.base import ContinuousModel
from fastmc.results.weighted import WeightedSample, systematic_resample

MAX_PARTICLES = 20_000
MAX_WARMUP = 100
_METHOD = "gradient importance sampling"
_WARMUP_ESS = 0.1  # warm-up flattens the weights to keep this share, and ends when it no longer has to
_SETTLED_ROUNDS = 3
_PAIRS_PER_BLOCK = 1 << 16


def gradient_sample(
    model: ContinuousModel,
    *,
    start: Any = None,
    particles: int = 500,
    rounds: int = 40,
    drift: float = 0.7,
    scale: float = 1.1,
    threads: int | None = None,
    progress: bool | None = None,
    rng: Seed = None,
) -> WeightedSample:
    """Sample in rounds, each proposing around resampled points of the last, moved along their gradients.

    A point is weighted against the mixture of all of its round's proposals. Against its own proposal alone,
    the weights of even a normal target have infinite variance unless `scale` is above 1.5.

    Parameters
    ----------
    model : Target, GLM or another model with a gradient
        The method suits up to a few dozen parameters.
    start : object with ``rvs`` and ``logpdf``, optional
        Where the first round is drawn from. By default the normal approximation at the mode.
    particles : int
        Points in a round, at most 20,000. A round costs their square.
    rounds : int
        Rounds that are kept. Up to 100 more come first, until the weights have settled.
    drift : float
        The step along the gradient, as a share of the Newton step for a normal target.
    scale : float
        The proposals' covariance over the running covariance of earlier rounds.
    threads : int, optional
        By default every available core, or one if the model calls Python. It never changes the result.
    progress : bool, optional
        Whether to show a progress bar. By default one appears after a second, on a terminal or in a notebook.
    rng : int or numpy.random.Generator, optional

    Returns
    -------
    WeightedSample
        As from `sample`, with the number of "evaluations" in ``stats``.

    References
    ----------
    Schuster (2015), Gradient importance sampling, arXiv:1507.05781. There the drift is not preconditioned and
    fades with time, and the weights are not the mixture's.
    """
    n, rounds = check_count("particles", particles, 10, MAX_PARTICLES), check_count("rounds", rounds)
    drift, scale = check_positive("drift", drift, below=2), check_positive("scale", scale)
    generator = check_rng(rng)
    with working_on(model, _METHOD, threads, progress, "gradient") as job:
        model = job.model
        if model.dim > min(MAX_DIM, n / 2):
            raise ValueError(f"gradient_sample needs two particles a parameter, and at most {MAX_DIM:,} parameters.")
        check_points_fit(n * rounds, model.dim)
        points, log_proposal = _first_proposal(model, start, job.threads, generator).draw(n, generator)
        fit = _RunningCovariance(points)
        kept: list[tuple[FloatArray, FloatArray]] = []
        n_warmup = n_settled = n_nan = 0
        while True:
            gradients = np.zeros(points.shape)
            values, own_nan = job.evaluate_counting_nan(points, gradients)
            n_nan += own_nan
            log_weights = values - log_proposal
            if log_weights.max() == -np.inf:
                raise ValueError(f"The target is zero at all {n:,} points of a round. Use a start that overlaps it.")
            power = next_step(np.full(n, 1 / n), shifted := check_log_weights(log_weights), 1.0, _WARMUP_ESS)
            if n_settled < _SETTLED_ROUNDS and n_warmup < MAX_WARMUP:
                n_warmup, n_settled = n_warmup + 1, (n_settled + 1) * (power == 1)
            else:
                kept.append((points, log_weights))
            if len(kept) == rounds:
                break
            weights = np.exp(power * (shifted))
            factor = fit.update(points, weights / weights.sum(), forget=not kept)
            ancestors = systematic_resample(weights, n, generator)
            points, log_proposal = _propose(points[ancestors], gradients[ancestors], factor, drift, scale, generator)

        points, log_weights = map(np.concatenate, zip(*kept, strict=True))
        problems = nan_problems(model, n_nan) + model.check_gradient(points[[np.argmax(log_weights)]])
        evaluations = n * (n_warmup + rounds)
        return weighted_result(job, points, log_weights, _METHOD, problems, generator, evaluations=evaluations)


def _first_proposal(model: ContinuousModel, start: Any, threads: int, rng: np.random.Generator) -> Distribution:
    if start is not None:
        return read_proposal(model, start, "start")
    try:
        return expand_near_mode(model, central_point(model, None, threads, rng), threads, spacing=1.0).at_mode
    except ModeNotFoundError as error:
        raise ValueError(f"gradient_sample found no mode to start from, so pass start=. {error}") from error


class _RunningCovariance:
    """The covariance of the rounds so far, each counted by its effective sample size."""

    def __init__(self, points: FloatArray) -> None:
        self.mean, self.count = points.mean(axis=0), 0.0
        self.covariance = np.atleast_2d(np.cov(points.T)) + np.diag(np.ptp(points, axis=0) == 0)

    def update(self, points: FloatArray, weights: FloatArray, *, forget: bool) -> FloatArray:
        """Add a round, and return the Cholesky factor. `forget` keeps just enough of the past for stability."""
        size = 1 / (weights @ weights)
        self.count = (4 * len(self.mean) if forget else self.count) + size
        gain, shift = size / self.count, weights @ points - self.mean
        offsets = points - (self.mean + shift)
        own = (offsets.T * weights) @ offsets
        self.covariance = (1 - gain) * (self.covariance + gain * np.outer(shift, shift)) + gain * own
        self.mean = self.mean + gain * shift
        if not np.abs(self.covariance).max() < 1e250:
            raise ValueError("The points ran off to infinity. The target may be improper.")
        return np.linalg.cholesky(self.covariance + np.diag(1e-13 * np.diag(self.covariance)))


def _propose(
    ancestors: FloatArray,
    gradients: FloatArray,
    factor: FloatArray,
    drift: float,
    scale: float,
    rng: np.random.Generator,
) -> tuple[FloatArray, FloatArray]:
    """One draw around each ancestor, and the log density of the equal mixture of those proposals."""
    n, kernel = len(ancestors), MultiNormal(ancestors.mean(axis=0), math.sqrt(scale) * factor)
    slopes = np.where(np.abs(gradients) < 1e100, gradients, 0) @ factor
    # Whitened slopes have a mean square of 1 for a normal, and more where the modes are narrower than the whole.
    steps = drift * slopes / np.maximum(np.square(slopes).mean(axis=0), 1)
    centres = kernel.whiten(ancestors - kernel.mean) + steps / math.sqrt(scale)
    z = centres + rng.standard_normal(centres.shape)

    log_mixture, block = np.empty(n), max(_PAIRS_PER_BLOCK // n, 1)
    half_squares = 0.5 * np.square(centres).sum(axis=1)
    for first in range(0, n, block):
        own = z[first : first + block]
        exponents = own @ centres.T - half_squares
        exponents -= 0.5 * np.square(own).sum(axis=1)[:, None]
        # The term of a point's own proposal is about exp(-dim / 2), so the sum cannot underflow.
        log_mixture[first : first + block] = np.log(np.exp(exponents, out=exponents).mean(axis=1))
    return kernel.place(z), kernel.log_peak + log_mixture
