"""The tempering loop: carry particles from a start to a target through start * (target / start)**beta.

The particles are split into islands. All share the temperatures and the tuning of the moves, but each
resamples only from itself and keeps its own estimate of the evidence. The spread of these estimates gives
the standard error, which therefore grows when the moves mix badly. If a few islands come to hold most of
the weight, their variance so far is banked and all are refilled from the whole population.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy.optimize import brentq

from fastmc._common.types import FloatArray
from fastmc._common.variables import Variable
from fastmc.diagnostics.pareto import check_log_weights, hill_indices
from fastmc.importance.ceiling import ceiling_gains
from fastmc.results.weighted import WeightedSample, kept_ess, systematic_resample

N_ISLANDS = 20
MIN_PARTICLES = 2 * N_ISLANDS
MAX_STAGES = 10_000
MAX_EVIDENCE_SE = 0.5
_MIN_ISLAND_ESS = 0.6 * N_ISLANDS
_MAX_TAIL_INDEX = 0.25


class Population(Protocol):
    """At least MIN_PARTICLES particles, first drawn independently from the start, and their moves."""

    @property
    def log_ratio(self) -> FloatArray:
        """log target - log start at each particle as it now is: finite or -inf. The start is normalised."""

    def adapt(self, weights: FloatArray, beta: float) -> None:
        """Tune the moves to the particles, which with these normalised weights represent temperature beta."""

    def select(self, ancestors: np.ndarray) -> None:
        """Make particle i a copy of particle ancestors[i]."""

    def move(self, beta: float) -> None:
        """Move the particles, in their places, by a kernel that leaves temperature beta invariant."""


# lift(weights, beta, ess_fraction) sets and returns a ceiling on the log ratio, which the population's moves then obey.
Lift = Callable[[FloatArray, float, float], float]


@dataclass(frozen=True)
class Tempered:
    """The final weights of the population's particles, and what was learnt on the way."""

    weights: FloatArray
    islands: np.ndarray
    log_evidence: float
    log_evidence_se: float
    betas: FloatArray
    problems: list[str]

    def result(
        self,
        points: np.ndarray,
        variables: Sequence[Variable],
        method: str,
        stats: Mapping[str, Any],
        problems: Sequence[str],
    ) -> WeightedSample:
        """The result for the user. The caller passes its problems to `warn_of`."""
        return WeightedSample(
            points,
            self.weights,
            variables,
            method,
            log_evidence=self.log_evidence,
            log_evidence_se=self.log_evidence_se,
            islands=self.islands,
            stats={"beta": self.betas, **stats},
            problems=[*problems, *self.problems],
        )


def island_slices(n: int) -> list[slice]:
    """The places of each island's particles."""
    return [slice(-(-k * n // N_ISLANDS), -(-(k + 1) * n // N_ISLANDS)) for k in range(N_ISLANDS)]


def temper(
    population: Population,
    rng: np.random.Generator,
    *,
    ess_fraction: float = 0.5,
    final_move: bool = True,
    lift: Lift | None = None,
) -> Tempered:
    """Raise beta from 0 to 1 in steps that each keep at least `ess_fraction` of the effective sample size.

    Without `final_move` the particles are left weighted when beta reaches 1, not resampled and moved.
    """
    n = len(population.log_ratio)
    members = island_slices(n)
    sizes = np.array([own.stop - own.start for own in members])
    islands = np.repeat(np.arange(N_ISLANDS), sizes)
    weights = np.full(n, 1 / n)
    betas, log_evidence, banked_variance = [0.0], 0.0, 0.0
    ceiling = np.inf
    while betas[-1] < 1 or ceiling < np.inf:
        if len(betas) > MAX_STAGES:
            raise ValueError(
                f"Tempering reached only beta = {betas[-1]:.3g} in {MAX_STAGES:,} stages. "
                "The target may be improper, or the start very far from it."
            )
        if 0 < 1 - betas[-1] < 1e-13:  # the start's last trace is all that holds the particles in
            raise ValueError("The particles keep spreading. The target is improper, or far wider than the start.")
        if (log_ratio := population.log_ratio).max() == -np.inf:
            raise ValueError(f"The target is zero at all {n:,} particles. Use a start that overlaps it.")
        old, ceiling = ceiling, lift(weights, betas[-1], ess_fraction) if lift else np.inf
        gains, capped = ceiling_gains(log_ratio, betas[-1], old, ceiling), np.minimum(log_ratio, ceiling)
        fraction_left, step = ess_fraction / kept_ess(weights, gains), 0.0
        weights, log_evidence = _reweigh(weights, log_evidence, gains)
        if betas[-1] < 1 and fraction_left < 1:
            shifted = check_log_weights(capped)
            step = next_step(weights, shifted, min(1 - betas[-1], _light_tailed_step(shifted)), fraction_left)
            weights, log_evidence = _reweigh(weights, log_evidence + step * capped.max(), step * shifted)
        betas.append(1.0 if step == 1 - betas[-1] else betas[-1] + step)
        if betas[-1] == 1 and not final_move:
            break

        population.adapt(weights, betas[-1])
        shares = np.bincount(islands, weights)
        if shares.min() == 0 or 1 / (shares @ shares) < _MIN_ISLAND_ESS:
            banked_variance += _relative_variance(shares, sizes)
            # The ancestors ascend, so relatives stay together and islands stay nearly independent.
            ancestors, weights = systematic_resample(weights, n, rng), np.full(n, 1 / n)
        else:
            ancestors = np.concatenate(
                [own.start + systematic_resample(weights[own], own.stop - own.start, rng) for own in members]
            )
            weights = (shares / sizes)[islands]
        population.select(ancestors)
        population.move(betas[-1])

    error = float(np.sqrt(banked_variance + _relative_variance(np.bincount(islands, weights), sizes)))
    problems = []
    if error > MAX_EVIDENCE_SE:
        problems.append(
            f"The log evidence has a standard error of {error:.2f}, and one this large understates the error. "
            "Use more particles."
        )
    return Tempered(weights, islands, float(log_evidence), error, np.array(betas), problems)


def _reweigh(weights: FloatArray, log_evidence: float, gains: FloatArray) -> tuple[FloatArray, float]:
    weights = weights * np.exp(gains - gains.max())
    return weights / weights.sum(), log_evidence + gains.max() + np.log(weights.sum())


def _light_tailed_step(log_ratio: FloatArray) -> float:
    """The largest step whose weights have, by Hill's estimate of their tail, a fourth moment.

    When the start is narrower than the target, the ESS alone allows steps whose weights have no variance.
    """
    finite = np.sort(log_ratio[log_ratio > -np.inf])
    index = hill_indices(finite[::-1][: len(finite) // 20 + 1])[-1:].sum()
    return float(_MAX_TAIL_INDEX / index) if index > 0 else np.inf


def next_step(weights: FloatArray, log_ratio: FloatArray, most: float, ess_fraction: float) -> float:
    """The rise in beta at which `kept_ess` falls to the fraction."""
    alive = log_ratio > -np.inf  # the others are lost at any step, however small
    weights, log_ratio = weights[alive], log_ratio[alive]

    def excess(log_step: float) -> float:
        return kept_ess(weights, np.exp(log_step) * log_ratio) - ess_fraction

    if excess(np.log(most)) >= 0:
        return most
    # On the log scale, because a wide start can need a first step of 1e-100.
    safe = np.log1p(-ess_fraction) - 1 - np.log(-log_ratio.min())
    return min(most, float(np.exp(brentq(excess, safe, np.log(most), xtol=1e-3))))


def _relative_variance(shares: FloatArray, sizes: np.ndarray) -> float:
    """The variance of the log evidence that the islands' shares of it imply."""
    # Less 3 and not 1: the variance of Student's t, so that 1.96 standard errors cover 95%.
    return float(((shares - sizes / sizes.sum()) ** 2).sum() * N_ISLANDS / (N_ISLANDS - 3))
