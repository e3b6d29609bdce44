"""Gradient importance sampling: population Monte Carlo whose proposals drift uphill."""

import math
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from fastmc._common.checks import check_count, check_positive, check_rng
from fastmc._common.types import FloatArray, Seed
from fastmc.chains.starts import central_point, expand_near_mode
from fastmc.geometry.newton import ModeNotFoundError
from fastmc.geometry.normal import Distribution
from fastmc.importance.evaluation import nan_problems, working_on
from fastmc.importance.mixture import Mixture, Sample, choose, log_t_peak, transform
from fastmc.importance.particles import Particles, States
from fastmc.importance.plain import weighted_result
from fastmc.importance.proposals import check_points_fit, read_proposal
from fastmc.importance.sequential import MAX_DIM
from fastmc.importance.tempering import MIN_PARTICLES, temper
from fastmc.models.base import ContinuousModel
from fastmc.results.weighted import WeightedSample, systematic_resample

MAX_PARTICLES = 20_000
_METHOD = "gradient importance sampling"
_WARMUP, _ROUNDS_PER_FIT = 8, 4
_FITTED = 400  # resampled points for each parameter, up to ten of those
_WANDER = 1.3  # by default, the most that a drift leaves of a typical point's distance from the mean, in sds
_PAIRS_PER_BLOCK = 1 << 16


def gradient_sample(
    model: ContinuousModel,
    *,
    start: Any = None,
    particles: int = 500,
    rounds: int = 40,
    drift: float | None = None,
    scale: float = 1.1,
    threads: int | None = None,
    progress: bool | None = None,
    rng: Seed = None,
) -> WeightedSample:
    """Sample in rounds, each proposing around resampled points of earlier ones, moved along their gradients.

    Tempering gives the first points. A proposal has heavy tails, and the shape of the part of a fitted mixture that
    it lies in, so it follows bends. A point is weighted against the mixture of all of its round's proposals.

    Parameters
    ----------
    model : Target, GLM or another model with a gradient
        The method suits up to about a hundred parameters.
    start : object with ``rvs`` and ``logpdf``, optional
        Where tempering starts. By default the normal approximation at the mode.
    particles : int
        Points in a round, at most 20,000. A round costs their square.
    rounds : int
        Rounds that are kept. Eight more come first.
    drift : float, optional
        The step along the gradient, as a share of the Newton step for a normal target. By default 0.7, and nearer
        to 1 beyond 18 parameters.
    scale : float
        The proposals' covariance over that of their part of the mixture.
    threads, progress, rng
        As for `fastmc.sample`.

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
    drift, scale = drift if drift is None else check_positive("drift", drift, below=2), check_positive("scale", scale)
    generator = check_rng(rng)
    with working_on(model, _METHOD, threads, progress, "gradient") as job, np.errstate(all="ignore"):
        model = job.model
        if model.dim > min(MAX_DIM, n / 2):
            raise ValueError(f"gradient_sample needs two particles a parameter, and at most {MAX_DIM:,} parameters.")
        check_points_fit(n * rounds, model.dim)
        drift = drift or max(0.7, 1 - _WANDER / math.sqrt(model.dim))
        first = _first_proposal(model, start, job.threads, generator)
        population = Particles.drawn(job, first, max(n, MIN_PARTICLES), None, generator)
        tempered, mixture = temper(population, generator), population.mixtures[0]
        past, weights = [population.states_at(population.states.points, True)], [tempered.weights * n]
        log_weights = list[FloatArray]()
        for index in range(-_WARMUP, rounds):
            if index <= 0 or index % _ROUNDS_PER_FIT == 0:
                pool, sample = _pool(
                    States.join(past), np.concatenate(weights), _FITTED * min(model.dim, 10), generator
                )
                mixture = mixture.refit(sample, generator)
                odds = mixture.emphasise(sample).weights
            ancestors = pool[systematic_resample(odds, n, generator)]
            points, log_proposal = _propose(ancestors, mixture, drift, scale, generator)
            past.append(population.states_at(points, True))
            log_weights.append(past[-1].target - log_proposal)
            # Truncated, so that one lucky point cannot become the ancestor of all.
            weights.append(np.minimum(np.exp(log_weights[-1] - tempered.log_evidence), math.sqrt(n)))

        points, kept = States.join(past[-rounds:]).points, np.concatenate(log_weights[-rounds:])
        problems = nan_problems(model, population.n_nan) + model.check_gradient(points[[np.argmax(kept)]])
        return weighted_result(job, points, kept, _METHOD, problems, generator, evaluations=job.evaluations)


def _first_proposal(model: ContinuousModel, start: Any, threads: int, rng: np.random.Generator) -> Distribution:
    if start is not None:
        return read_proposal(model, start, "start")
    try:
        return expand_near_mode(model, central_point(model, None, threads, rng), threads, spacing=1.0).at_mode
    except ModeNotFoundError as error:
        raise ValueError(f"gradient_sample found no mode to start from, so pass start=. {error}") from error


def _pool(past: States, weights: FloatArray, size: int, rng: np.random.Generator) -> tuple[States, Sample]:
    """Points resampled for the proposal that best estimates the variances, which has more in the tails.

    A weight above the mean of 1 marks a place that proposals have neglected, and counts for more still.
    """
    squares = np.square(past.points - np.average(past.points, axis=0, weights=weights))
    errors = np.linalg.norm(squares / np.average(squares, axis=0, weights=weights) - 1, axis=1)
    counts = np.bincount(
        systematic_resample(np.nan_to_num(weights * (1 + errors) * np.sqrt(np.maximum(weights, 1))), size, rng)
    )
    pool = past[chosen := np.flatnonzero(counts)]
    return pool, Sample(pool.points, counts[chosen] / size, pool.target)


def _propose(
    ancestors: States, mixture: Mixture, drift: float, scale: float, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """One draw around each ancestor, and the log density of the equal mixture of those proposals."""
    (n, dim), df = ancestors.points.shape, 3 * mixture.df
    labels = choose(mixture.split(ancestors.points)[1], rng)
    slopes = transform(mixture.factors.transpose(0, 2, 1), labels, np.clip(ancestors.gradients, -1e100, 1e100))
    # On a normal, the Newton step is as long as the way to the mean. A steeper slope means a narrower ridge.
    z = transform(mixture.whiteners, labels, ancestors.points - mixture.means[labels])
    steepness = np.square(slopes).sum(axis=1) / np.maximum(np.square(z).sum(axis=1), dim)
    centres = z + drift * slopes / np.maximum(steepness, 1)[:, None]
    steps = rng.standard_normal((n, dim)) * np.sqrt(scale * df / rng.chisquare(df, (n, 1)))
    points = mixture.means[labels] + transform(mixture.factors, labels, centres + steps)

    log_total, block = np.full(n, -np.inf), max(_PAIRS_PER_BLOCK // n, 1)
    for label in np.unique(labels):
        z, own = (points - mixture.means[label]) @ mixture.whiteners[label].T, centres[labels == label]
        log_size = np.log(np.diag(mixture.factors[label])).sum()
        for first in range(0, len(own), block):
            terms = -(df + dim) / 2 * np.log1p(cdist(own[first : first + block], z, "sqeuclidean") / (scale * df))
            largest = terms.max(axis=0)
            log_total = np.logaddexp(log_total, largest + np.log(np.exp(terms - largest).sum(axis=0)) - log_size)
    return points, log_total + log_t_peak(df, dim) - dim / 2 * math.log(scale) - math.log(n)
