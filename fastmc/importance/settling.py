"""The evidence by bridge sampling, once the particles have come to rest at the last temperature.

Tempering's estimate adds up the errors of all its stages, and cannot recover from one that missed a region. The bridge
needs only particles that have come to rest, and a mixture that overlaps them (Meng and Wong 1996).
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, log_expit

from fastmc._common.types import FloatArray
from fastmc.importance.mixture import Mixture
from fastmc.importance.particles import Particles
from fastmc.importance.scouting import Scouts
from fastmc.importance.tempering import MAX_EVIDENCE_SE, N_ISLANDS, Tempered

_HIDDEN_SHARE = 0.2  # of the mixture
_LEAST_ROUNDS, _GROWING_ROUNDS, _MOST_ROUNDS = 3, 5, 40
_MAX_DRIFT, _MAX_EXCESS = 3.0, 4.0  # in standard errors: of the mean height, and of the bridge over tempering
_THIN = 2.0  # the log of the posterior over a mixture that all but misses a point
_DRIFTING = (
    "The moves carried the particles to regions that the weights had missed, so the evidence is probably "
    "too low. Use a wider start or more particles, and check that the target is proper."
)


class Round(NamedTuple):
    """The particles, and as many fresh draws from their mixtures; each with log target - log mixture."""

    points: FloatArray
    ratios: FloatArray


def settle(particles: Particles, run: Tempered) -> tuple[FloatArray, Tempered]:
    """Move at the last temperature until the particles have been at rest for as long as they took to get there.

    Returns points and their run: the bridge's, or tempering's own if the mixtures overlap the particles too little.
    """
    particles.adapt(run.weights, 1.0)
    scouts, rounds, n_dropped = Scouts(particles, run.log_evidence), list[Round](), 0
    origin, found_more = particles.states.target.copy(), False
    while True:
        rounds.append(_round(particles, scouts.found))
        has_news = scouts.look_closer()
        changes = np.bincount(run.islands, run.weights * (particles.states.target - origin))
        drift = abs(changes.mean()) / (changes.std(ddof=1) / math.sqrt(N_ISLANDS) + 1e-12)
        points, bridged = bridge(rounds, run)
        error = bridged.log_evidence_se
        excess = (bridged.log_evidence - run.log_evidence) / (math.hypot(error, run.log_evidence_se) + 1e-12)
        found_more |= bool(drift > 2 * _MAX_DRIFT or excess > _MAX_EXCESS)  # than tempering did
        is_hopeless = not (found_more or has_news) and (particles.is_confined or not error < MAX_EVIDENCE_SE)
        if (never_rested := len(rounds) + n_dropped == _MOST_ROUNDS) or is_hopeless:
            break
        is_growing = n_dropped < _GROWING_ROUNDS and _unseen_share(rounds[-1:], bridged.log_evidence) > error / 2
        if drift > _MAX_DRIFT or is_growing or has_news:
            origin, rounds, n_dropped = particles.states.target.copy(), [], n_dropped + len(rounds)
        elif len(rounds) >= max(_LEAST_ROUNDS, min(n_dropped, _MOST_ROUNDS // 4)):
            break
        particles.adapt(run.weights, 1.0)

    is_better = error < (MAX_EVIDENCE_SE if found_more else min(run.log_evidence_se, MAX_EVIDENCE_SE))
    # The bridge leaves out any modes that resampling has lost, and tempering's estimate does not.
    if is_hopeless or not is_better or excess < -_MAX_EXCESS:
        return particles.states.points, replace(run, problems=run.problems + [_DRIFTING] * found_more)
    error += _unseen_share(rounds, bridged.log_evidence)
    return points, replace(bridged, log_evidence_se=error, problems=[_DRIFTING] * never_rested)


def _unseen_share(rounds: list[Round], log_evidence: float) -> float:
    """A guess at the share of the posterior that no particle has reached, which the bridge leaves out.

    As in Good and Turing's estimate, it is the share of the particles that the other half's fit all but misses, and
    one particle more.
    """
    excess = np.array([own.ratios[0] for own in rounds]) - log_evidence
    lower, median, upper = np.quantile(excess, [0.25, 0.5, 0.75])
    return float(np.mean(excess > max(_THIN, median + _THIN * (upper - lower)))) + 1 / excess.shape[1]


def _round(particles: Particles, hidden: list[Mixture]) -> Round:
    """Ordinary moves, and then one to a fresh draw from the mixtures."""
    fitted, rng = particles.mixtures, particles.rng
    if hidden:
        shares = [1 - _HIDDEN_SHARE, *[_HIDDEN_SHARE / len(hidden)] * len(hidden)]
        particles.mixtures = [Mixture.join([mixture, *hidden], shares) for mixture in fitted]
    particles.move(1.0)
    states, sizes = particles.states, [half.stop - (half.start or 0) for half in particles.halves]
    draws = [mixture.draw(size, rng) for mixture, size in zip(particles.mixtures, sizes, strict=True)]
    points, log_mixture = map(np.concatenate, zip(*draws, strict=True))
    fresh, own = particles.states_at(points), np.concatenate([place[0] for place in particles.places(states.points)])
    ratios, particles.mixtures = np.stack([states.target - own, fresh.target - log_mixture]), fitted
    particles.notice(fresh, ratios[1])
    record = Round(np.stack([states.points, points]), ratios)
    states.accept(fresh, ratios[0] - ratios[1] < rng.standard_exponential(len(points)))
    return record


def bridge(rounds: list[Round], run: Tempered) -> tuple[FloatArray, Tempered]:
    """Weigh every point against the even mixture of its two sources, the posterior and the fitted mixture."""
    points, ratios = map(np.stack, zip(*rounds, strict=True))  # round, source, particle

    def log_excess(log_evidence: float) -> float:
        logs = log_expit([log_evidence - ratios[:, 0], ratios[:, 1] - log_evidence]) + np.log(run.weights)
        tops = logs.max(axis=(1, 2), keepdims=True)
        return float(np.diff(tops.ravel() + np.log(np.exp(logs - tops).sum(axis=(1, 2))))[0])

    finite = ratios[np.isfinite(ratios)]
    if not log_excess(low := finite.min() - 50) > 0 > log_excess(high := finite.max() + 50):
        return points, replace(run, log_evidence_se=math.inf)
    log_evidence = brentq(log_excess, low, high, xtol=1e-6, maxiter=2000)
    chances = expit(ratios - log_evidence)  # that a point came from the posterior
    errors = np.bincount(run.islands, run.weights * (chances[:, 1] - expit(log_evidence - ratios[:, 0])).sum(axis=0))
    slope = (run.weights * chances * expit(log_evidence - ratios)).sum()
    # Less 3 and not 1: the variance of Student's t, so that 1.96 standard errors cover 95%.
    error = np.sqrt(errors @ errors * N_ISLANDS / (N_ISLANDS - 3)) / slope
    weights, islands = (run.weights * chances).ravel(), np.tile(run.islands, 2 * len(rounds))
    kept = weights > 0
    result = Tempered(weights[kept] / weights.sum(), islands[kept], log_evidence, float(error), run.betas, [])
    return points.reshape(len(weights), -1)[kept], result
