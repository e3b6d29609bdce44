"""Adaptive tempered sequential Monte Carlo for real parameters."""

import math
from typing import Any

import numpy as np
from scipy.linalg.lapack import dtrtri

from fastmc._common.checks import check_count, check_memory, check_positive
from fastmc._common.types import FloatArray, Seed
from fastmc._core.importance.moves import Proposer
from fastmc.chains.driver import make_streams
from fastmc.importance.evaluation import evaluate, evaluate_raw, nan_problems, replace_nan, run_once, working_on
from fastmc.importance.funnel import Funnel
from fastmc.importance.proposals import Gaussian, Proposal, read_proposal, uncovered
from fastmc.importance.tempering import MIN_PARTICLES, N_ISLANDS, island_slices, temper
from fastmc.models import ContinuousModel
from fastmc.results.problems import warn_of
from fastmc.results.weighted import WeightedSample, systematic_resample

MAX_DIM = 1000
MAX_MOVES = 200
_FAR_MOVES = 40
_MEMORY_WANTED, _MEMORY_TOLERATED = 0.05, 0.5  # the correlation of a particle with where the stage found it
_EXPLORED = 0.1  # the share of move settings that is drawn afresh at each sweep
_MAX_DRIFT = 6.0  # exceeded by chance at 1 stage in 100,000
_TARGET, _START = 0, 1  # columns of a particle's state


class MoveSettings:
    """An angle and a kind of move for each particle, which evolve by how far they carry it.

    This is Fearnhead and Taylor's scheme. Settings are dealt at random, so none depends on its own particle.
    """

    def __init__(self, n: int, has_gradient: bool, rng: np.random.Generator) -> None:
        self.has_gradient, self.rng = has_gradient, rng
        self.values = self._fresh(n, 0.1)

    def _fresh(self, n: int, smallest: float) -> FloatArray:
        angles = np.exp(self.rng.uniform(math.log(smallest), math.log(math.pi / 2), n))
        return np.column_stack([angles, self.has_gradient * self.rng.integers(2, size=n)])

    def learn(self, scores: FloatArray, acceptance: float) -> None:
        n, n_fresh = len(scores), math.ceil(_EXPLORED * len(scores))
        kept = self.values[systematic_resample(scores + 0.01 * scores.mean() + 1e-300, n - n_fresh, self.rng)]
        kept[:, 0] = np.minimum(kept[:, 0] * self.rng.lognormal(0, 0.1, len(kept)), math.pi / 2)
        # When little is accepted, the search reaches down to smaller angles.
        smallest = max(float(np.median(kept[:, 0])) * max(acceptance, 0.01) / 3, 1e-12)
        self.values[:] = np.concatenate([kept, self._fresh(n_fresh, smallest)])[self.rng.permutation(n)]


class Particles:
    """A `Population` of unconstrained points. `Proposer` describes the rows of `states`."""

    def __init__(
        self, model: ContinuousModel, start: Proposal, n: int, moves: int | None, threads: int, rng: Seed
    ) -> None:
        self.rng, self.streams = make_streams(rng, N_ISLANDS)
        self.dim, self.moves, self.threads, self.islands = model.dim, moves, threads, island_slices(n)
        density = model.density
        points, log_start = start.draw(n, self.rng)
        self.start_tail = np.quantile(log_start, 0.01, method="lower")
        # Quartiles, since the start may have no variance.
        lower, median, upper = np.quantile(points, [0.25, 0.5, 0.75], axis=0)
        spread = np.where(upper > lower, (upper - lower) / 1.35, 1.0)
        self.covariance = np.diag(spread**2)
        # A start written in Python has no gradient. A normal stands in for it in the kicks, and nowhere else.
        compiled = start.compile()
        self.uncompiled_start = start if compiled is None else None
        guide = compiled or Gaussian(median, spread).compile()

        gradients = [np.zeros(points.shape), np.zeros(points.shape)] if density.has_gradient else []
        log_target = evaluate_raw(density, points, threads, *gradients[:1])
        self.n_nan = replace_nan(log_target)
        evaluate(guide, points, 1, *gradients[1:])
        self.states = np.ascontiguousarray(np.column_stack([log_target, log_start, points, *gradients]))
        self.density, self.guide, self.funnel = density, guide, Funnel.of(model, threads)
        self.evaluations = n
        self.proposals, self.outcomes = np.zeros_like(self.states), np.empty((n, 2))
        self.settings = MoveSettings(n, density.has_gradient, self.rng)
        arrays = self.states, self.settings.values, self.proposals, self.outcomes
        self.kernels = [Proposer(density, guide, *(array[own] for array in arrays)) for own in self.islands]
        self.stats: dict[str, list[float]] = {"moves": [], "acceptance": [], "angle": [], "gradient_share": []}
        self.worst_memory, self.worst_drift, self.left_start = 0.0, 0.0, False

    @property
    def points(self) -> FloatArray:
        return self.states[:, 2 : 2 + self.dim]

    @property
    def log_ratio(self) -> FloatArray:
        return self.states[:, _TARGET] - self.states[:, _START]

    def adapt(self, weights: FloatArray, beta: float) -> None:
        """Fit each island's normal to the other islands. A fit to its own particles would bias the evidence."""
        centre = weights @ self.points
        offsets = self.points - centre
        weighted = offsets * weights[:, None]
        parts = [
            (weights[own].sum(), weighted[own].sum(axis=0), weighted[own].T @ offsets[own]) for own in self.islands
        ]
        whole = sum(second for _, _, second in parts)
        # The last stage's covariance fills in the directions that few particles cannot span.
        old_share = (self.dim / (self.dim + 1 / (weights @ weights))) ** 2
        for kernel, (share, first, second) in zip(self.kernels, parts, strict=True):
            shift, covariance = np.zeros(self.dim), whole
            if share < 0.5:
                shift = -first / (1 - share)
                covariance = (whole - second) / (1 - share) - np.outer(shift, shift)
            covariance = (1 - old_share) * covariance + old_share * self.covariance
            try:
                factor = np.linalg.cholesky(covariance + np.diag(1e-13 * np.diag(covariance)))
            except np.linalg.LinAlgError as error:
                raise ValueError(
                    f"The particles collapsed or ran off to infinity at beta = {beta:.3g}. The target may be improper."
                ) from error
            kernel.aim(beta, centre + shift, factor, np.ascontiguousarray(dtrtri(factor, lower=True)[0]))
        self.covariance = (1 - old_share) * whole + old_share * self.covariance

    def select(self, ancestors: np.ndarray) -> None:
        self.states[:] = self.states[ancestors]

    def move(self, beta: float) -> None:
        """Sweep until the particles have forgotten where they were, by their jumps and by how many never moved."""
        memory, unmoved, acceptances = 1.0, np.ones(len(self.states), bool), []
        before = self.log_ratio
        # Particles that end far out in the start's tail may have lagged behind the target. Longer moves show it.
        is_far = beta == 1 and np.median(self.states[:, _START]) < self.start_tail
        for _ in range(self.moves or MAX_MOVES):
            if self.funnel is not None:
                self._slide(self.funnel, beta)
            run_once(self.kernels, self.streams, self.threads)
            accepted, scores = self._accept(beta)
            unmoved &= ~accepted
            memory *= max(1 - scores.mean() / (2 * self.dim), 0)
            acceptances.append(accepted.mean())
            self.settings.learn(scores, acceptances[-1])
            has_forgotten = max(memory, unmoved.mean()) < _MEMORY_WANTED
            if self.moves is None and has_forgotten and len(acceptances) >= is_far * _FAR_MOVES:
                break
        self.worst_memory = max(self.worst_memory, memory)
        self.worst_drift = max(self.worst_drift, self._drift(before))
        figures = len(acceptances), np.mean(acceptances), *self.settings.values.mean(axis=0)
        for history, figure in zip(self.stats.values(), figures, strict=True):
            history.append(figure)

    def _drift(self, before: FloatArray) -> float:
        """A t statistic, over islands, of the moves' shift of the population. Right weights leave none."""
        median = np.median(before)
        crossings = (self.log_ratio > median).astype(float) - (before > median)
        shifts = np.array([crossings[own].mean() for own in self.islands])
        return float(abs(shifts.mean()) / max(shifts.std(ddof=1) / math.sqrt(N_ISLANDS), 1 / len(before)))

    def _slide(self, funnel: Funnel, beta: float) -> None:
        """One Metropolis step along the funnel for each particle."""
        points, self.outcomes[:, 0] = funnel.propose(self.points, math.sqrt(self.covariance[-1, -1]), self.rng)
        gradients = np.zeros((2, *points.shape))
        log_target = evaluate(self.density, points, self.threads, gradients[0])
        log_start = evaluate(self.guide, points, 1, gradients[1])
        self.proposals[:] = np.column_stack([log_target, log_start, points, *gradients])
        self._accept(beta)

    def _accept(self, beta: float) -> tuple[np.ndarray, FloatArray]:
        """Accept or reject each particle's proposal. Returns which moved, and their expected squared jumps."""
        self.evaluations += len(self.states)
        states, proposals = self.states, self.proposals
        self.n_nan += replace_nan(proposals[:, _TARGET])
        possible = proposals[:, _TARGET] > -np.inf
        with np.errstate(all="ignore"):
            if self.uncompiled_start is not None and possible.any():
                proposals[possible, _START] = self.uncompiled_start.log_density(proposals[possible, 2 : 2 + self.dim])
            log_odds = beta * (proposals[:, _TARGET] - states[:, _TARGET]) + self.outcomes[:, 0]
            if beta < 1:
                log_odds += (1 - beta) * (proposals[:, _START] - states[:, _START])
            chances = np.nan_to_num(np.exp(np.minimum(log_odds, 0)))
            scores = np.where(chances > 0, chances * np.minimum(self.outcomes[:, 1], 10 * self.dim + 20), 0)
        accepted = self.rng.random(len(states)) < chances
        np.copyto(states, proposals, where=accepted[:, None])
        self.left_start |= bool((states[:, _START] == -np.inf).any())
        return accepted, scores

    def problems(self) -> list[str]:
        problems = []
        if self.worst_memory > _MEMORY_TOLERATED:
            problems.append(
                f"The moves mixed poorly: at one stage the particles kept a correlation of {self.worst_memory:.2f} "
                "with where they began it, so the results may be far off. Raise moves=, or reparameterise the model."
            )
        if self.worst_drift > _MAX_DRIFT:
            problems.append(
                "The moves carried the particles to regions that the weights had missed, so the evidence is probably "
                "too low. Use a wider start or more particles, and check that the target is proper."
            )
        if self.left_start:
            problems.append(uncovered("start"))
        return problems


def smc(
    model: ContinuousModel,
    *,
    start: Any = None,
    particles: int | None = None,
    moves: int | None = None,
    ess_fraction: float = 0.5,
    threads: int | None = None,
    rng: Seed = None,
) -> WeightedSample:
    """Carry particles from a start to the model by tempering, and estimate the evidence on the way.

    Parameters
    ----------
    model : Target, GLM or another model with real parameters
        At most 1,000 parameters. The moves use its gradient if it has one.
    start : object with ``rvs`` and ``logpdf``, optional
        On the user's scale, such as a ``scipy.stats`` distribution or an `Approximation`. Only modes that it
        covers can be found. By default the prior of a GLM without groups; other models need one.
    particles : int, optional
        By default 2,000, or 40 for each parameter if that is more.
    moves : int, optional
        Metropolis steps for each particle at each temperature. By default as many as it takes them to forget
        where they were, up to 200.
    ess_fraction : float
        The least share of the effective sample size that each rise in temperature keeps.
    threads : int, optional
        By default every available core, or one if the model calls Python. It never changes the result.
    rng : int or numpy.random.Generator, optional

    Returns
    -------
    WeightedSample
        ``log_evidence`` is the log of the integral of exp(log density). ``stats`` has the temperatures "beta",
        the total of "evaluations", and for each stage "moves", "acceptance", "angle" and "gradient_share".

    References
    ----------
    Del Moral, Doucet and Jasra (2006), Sequential Monte Carlo samplers, JRSS B 68.
    Fearnhead and Taylor (2013), An adaptive sequential Monte Carlo sampler, Bayesian Analysis 8.
    """
    moves = None if moves is None else check_count("moves", moves)
    ess_fraction = check_positive("ess_fraction", ess_fraction, below=1)
    with working_on(model, threads) as threads:
        if model.dim > MAX_DIM:
            raise ValueError(f"smc takes at most {MAX_DIM:,} parameters, and this model has {model.dim:,}.")
        n = max(2000, 40 * model.dim) if particles is None else particles
        n = check_count("particles", n, minimum=max(MIN_PARTICLES, 4 * model.dim))
        check_memory(8.0 * n * (14 * model.dim + 20), f"{n:,} particles", "Use fewer.")
        population = Particles(model, read_proposal(model, start, "start"), n, moves, threads, rng)
        run = temper(population, population.rng, ess_fraction=ess_fraction)
        points = np.ascontiguousarray(population.points)
        problems = nan_problems(model, population.n_nan) + population.problems()
        problems += model.check_gradient(points[:1]) if model.density.has_gradient else []
        stats = population.stats | {"evaluations": population.evaluations}
        result = run.result(model.constrain(points), model.variables, "SMC", stats, problems)
    warn_of(result.problems)
    return result
