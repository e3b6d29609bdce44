"""What follows the last temperature: a search for hidden mass, and the evidence by bridge sampling.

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
from fastmc.importance.tempering import MAX_EVIDENCE_SE, N_ISLANDS, Tempered, next_step
from fastmc.results.weighted import systematic_resample

_COLDEST, _COLD_STAGES, _COLD_ESS, _COLD_MOVES = 100.0, 16, 0.3, 3
_NEGLECTED, _NEGLIGIBLE = 10.0, 1e-3  # a weight over the mean, and the share of the evidence that such weights hold
_HIDDEN_SHARE = 0.2  # of the mixture
_LEAST_ROUNDS, _GROWING_ROUNDS, _MOST_ROUNDS = 3, 5, 40
_MAX_DRIFT = 3.0  # standard errors
_DRIFTING = (
    "The moves carried the particles to regions that the weights had missed, so the evidence is probably "
    "too low. Use a wider start or more particles, and check that the target is proper."
)


class Round(NamedTuple):
    """The particles, and as many fresh draws from their mixtures; each with log target - log mixture."""

    points: FloatArray
    ratios: FloatArray
    # The share of particles that the other half's fit all but misses. As in Good and Turing's estimate, it is also
    # about the share of the posterior that the particles miss.
    uncovered: float


def hidden_mass(particles: Particles, log_evidence: float) -> list[Mixture]:
    """Fits to regions that hold evidence, but that are too narrow for any temperature up to 1 to have shown.

    A few scouts go on to powers of the target. What they find, widened to a power of 1, is weighed by fresh draws.
    """
    job, rng, n = particles.job, particles.rng, len(particles.log_ratio)
    size = min(max(n // 4, 10 * particles.dim), n)
    scouts = Particles(job, None, particles.states.points[np.sort(rng.permutation(n)[:size])], _COLD_MOVES, rng)
    scouts.beta, scouts.mixtures, found = 1.0, particles.mixtures, list[Mixture]()
    is_finding = False
    for _ in range(_COLD_STAGES):
        heights = scouts.log_ratio - scouts.log_ratio.max()
        beta = scouts.beta + next_step(np.full(size, 1 / size), heights, _COLDEST, _COLD_ESS)
        weights = np.exp((beta - scouts.beta) * heights)
        before = scouts.beta
        try:
            scouts.adapt(weights, beta)
        except ValueError:  # they have shrunk to a point
            break
        # While they find mass, as down a funnel, selection alone leads them on, and their shape stays the target's.
        scouts.beta = beta = before if is_finding else beta
        scouts.select(rng.permutation(systematic_resample(weights, size, rng)))
        scouts.move(beta)
        widened = replace(scouts.mixtures[0], factors=math.sqrt(beta) * scouts.mixtures[0].factors)
        points, log_widened = widened.draw(size, rng)
        log_shares = scouts.states_at(points).target - log_evidence
        log_known = np.max([mixture.log_density(points) for mixture in [*particles.mixtures, *found]], axis=0)
        neglected = np.exp(log_shares - log_widened)[log_shares - log_known > math.log(_NEGLECTED)]
        if is_finding := neglected.sum() > _NEGLIGIBLE * size:
            found.append(widened)
        if beta >= _COLDEST:
            break
    particles.evaluations += scouts.evaluations
    return found


def settle(particles: Particles, run: Tempered) -> tuple[FloatArray, Tempered]:
    """Move at the last temperature until the particles have been at rest for as long as they took to get there.

    Returns points and their run: the bridge's, or tempering's own if the mixtures overlap the particles too little.
    """
    particles.adapt(run.weights, 1.0)
    hidden, rounds, n_dropped = hidden_mass(particles, run.log_evidence), list[Round](), 0
    origin, moved_far = particles.states.target.copy(), False
    while True:
        rounds.append(_round(particles, hidden))
        changes = np.bincount(run.islands, run.weights * (particles.states.target - origin))
        drift = abs(changes.mean()) / (changes.std(ddof=1) / math.sqrt(N_ISLANDS) + 1e-12)
        moved_far |= bool(drift > 2 * _MAX_DRIFT)
        points, bridged = bridge(rounds, run)
        is_hopeless = not moved_far and (particles.is_confined or not bridged.log_evidence_se < MAX_EVIDENCE_SE)
        is_growing = n_dropped < _GROWING_ROUNDS and rounds[-1].uncovered > bridged.log_evidence_se / 3
        if (never_rested := len(rounds) + n_dropped == _MOST_ROUNDS) or is_hopeless:
            break
        if drift > _MAX_DRIFT or is_growing:
            origin, rounds, n_dropped = particles.states.target.copy(), [], n_dropped + len(rounds)
        elif len(rounds) >= max(_LEAST_ROUNDS, min(n_dropped, _MOST_ROUNDS // 4)):
            break
        particles.adapt(run.weights, 1.0)

    # The bridge leaves out any modes that resampling has lost, and tempering's estimate does not.
    error, excess = bridged.log_evidence_se, bridged.log_evidence - run.log_evidence
    is_better = error < (MAX_EVIDENCE_SE if moved_far else min(run.log_evidence_se, MAX_EVIDENCE_SE))
    if is_better and not is_hopeless and excess > -4 * math.hypot(error, run.log_evidence_se):
        # Scouts that kept finding mass were in a neck with no end, whose rest the bridge's small error ignores.
        error = max(error, run.log_evidence_se * (len(hidden) > _COLD_STAGES / 2))
        return points, replace(bridged, log_evidence_se=error, problems=[_DRIFTING] * never_rested)
    return particles.states.points, replace(run, problems=run.problems + [_DRIFTING] * moved_far)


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
    if hidden:  # coverage is that of the fitted mixtures alone
        own = np.concatenate([place[0] for place in particles.places(states.points)])
    excess = states.target - own
    lower, median, upper = np.quantile(excess, [0.25, 0.5, 0.75])
    record = Round(
        np.stack([states.points, points]), ratios, float(np.mean(excess > median + 3 * max(upper - lower, 1)))
    )
    states.accept(fresh, ratios[0] - ratios[1] < rng.standard_exponential(len(points)))
    return record


def bridge(rounds: list[Round], run: Tempered) -> tuple[FloatArray, Tempered]:
    """Weigh every point against the even mixture of its two sources, the posterior and the fitted mixture."""
    points, ratios, uncovered = map(np.stack, zip(*rounds, strict=True))  # round, source, particle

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
    error = np.sqrt(errors @ errors * N_ISLANDS / (N_ISLANDS - 3)) / slope + uncovered.mean()
    weights, islands = (run.weights * chances).ravel(), np.tile(run.islands, 2 * len(rounds))
    kept = weights > 0
    result = Tempered(weights[kept] / weights.sum(), islands[kept], log_evidence, float(error), run.betas, [])
    return points.reshape(len(weights), -1)[kept], result
