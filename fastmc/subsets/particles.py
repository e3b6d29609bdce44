"""Sequential Monte Carlo on sets."""

import queue
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.special import gammaln, logsumexp

from fastmc._common.checks import check_count, check_memory, check_positive
from fastmc._common.progress import progress_bar
from fastmc._common.threads import map_blocks, resolve_threads, single_threaded_blas
from fastmc._common.types import FloatArray, Seed
from fastmc._core.subsets.conditionals import TILE_SETS, Conditionals
from fastmc._core.subsets.state import SetState
from fastmc._core.subsets.sweeps import draw_sets, sweep
from fastmc.chains.driver import make_streams
from fastmc.importance.tempering import MIN_PARTICLES, temper
from fastmc.models.needs import require
from fastmc.results.problems import warn_of
from fastmc.results.weighted import WeightedSample, systematic_resample
from fastmc.subsets.base import SetModel, block_rows, nan_problems
from fastmc.subsets.proposal import ConditionalsFitter

MAX_FITTED_ITEMS = 2000
_MAX_FITTED_SETS = 4096
_ENOUGH_DISTINCT, _LEAST_PROGRESS = 0.95, 0.02
_MAX_VALUE = 1e13  # float64 holds a larger F only to 0.002 or worse


def smc(
    F: SetModel,
    *,
    particles: int = 10_000,
    ess_fraction: float = 0.9,
    sweep_below: float = 0.25,
    threads: int | None = None,
    progress: bool | None = None,
    rng: Seed = None,
) -> WeightedSample:
    """Sample sets by tempered sequential Monte Carlo, and estimate the normalising constant.

    Particles move by proposals of whole sets, from logistic regressions fitted to the other particles, so they
    cross between modes that single flips cannot. Where few proposals are accepted, or with more than 2,000
    items, they take Gibbs steps; at a fixed size they swap. The error vanishes as the particles grow in number,
    but a mode that none came near goes unnoticed: compare with `Gibbs`.

    Parameters
    ----------
    F : SetModel
    particles : int
        At least 40.
    ess_fraction : float
        The share of the effective sample size that each rise in temperature keeps.
    sweep_below : float
        A stage ends with a Gibbs update of every item if a smaller share of proposals than this is accepted.
        0 gives the published method, which is quicker but more likely to miss a small mode.
    threads : int, optional
        By default every available core, or one if F calls Python. It never changes the result.
    progress : bool, optional
        By default a bar appears after a second, on a terminal or in a notebook.
    rng : int or numpy.random.Generator, optional

    Returns
    -------
    WeightedSample
        ``points`` are masks, ``mean()`` gives the inclusion probabilities, and ``log_evidence`` is the log of
        the sum of exp F over all sets. ``stats`` has each stage's "beta", each move's "acceptance_rate" for
        whole sets, "n_evaluations" of F from scratch and "n_steps" of Gibbs or swaps.

    References
    ----------
    Schäfer and Chopin (2013), "Sequential Monte Carlo on large binary sampling spaces".
    """
    model = require(F, "smc", "sets")
    particles = check_count("particles", particles, minimum=MIN_PARTICLES)
    ess_fraction = check_positive("ess_fraction", ess_fraction, below=1)
    sweep_below = 0 if sweep_below == 0 else check_positive("sweep_below", sweep_below)
    threads = resolve_threads(threads, calls_python=model.calls_python)
    check_memory(particles * (3.0 * model.dim + 200), f"{particles:,} sets of {model.dim:,} items", "Use fewer.")
    generator, _ = make_streams(rng, 0)
    with single_threaded_blas(), progress_bar(0, "SMC, evaluations", progress) as bar:
        population = SetPopulation(model, particles, sweep_below, threads, generator, bar)
        run = temper(population, generator, ess_fraction=ess_fraction, final_move=False)
    stats = {
        "acceptance_rate": population.acceptance_rates,
        "n_evaluations": population.n_evaluations,
        "n_steps": population.n_steps,
    }
    problems = nan_problems(sum(state.n_nan for state in population.states))
    if abs(typical := population.values[run.weights.argmax()]) > _MAX_VALUE:
        problems.append(
            f"F is about {typical:.2g}, so rounding hides the differences between sets. Remove any huge constant; "
            "a utility 50 above the other gains is enough to force an item in."
        )
    result = run.result(population.masks.view(bool), model.variables, "SMC", stats, problems)
    warn_of(result.problems)
    return result


class SetPopulation:
    """Particles for `temper`. Under the start, sets of one size are equally likely."""

    def __init__(
        self, model: SetModel, count: int, sweep_below: float, threads: int, rng: np.random.Generator, bar: Any
    ) -> None:
        self.bar = bar
        self.model, self.sweep_below, self.threads, self.rng = model, sweep_below, min(threads, count), rng
        self.states = [model.state() for _ in range(self.threads)]
        self.acceptance_rates: list[float] = []
        self.n_evaluations = self.n_steps = 0
        self.masks, self.values = np.zeros((count, model.dim), np.uint8), np.empty(count)
        self.halves = [slice(0, count // 2), slice(count // 2, count)]
        is_fitted = model.size is None and model.dim <= MAX_FITTED_ITEMS
        self.fitters = [ConditionalsFitter(model.dim) for _ in self.halves if is_fitted]
        self.proposals: list[Conditionals] = []

        sizes = np.arange(model.dim + 1)
        log_counts = gammaln(model.dim + 1) - gammaln(sizes + 1) - gammaln(model.dim - sizes + 1)
        allowed = sizes <= model.max_size if model.size is None else sizes == model.size
        self._start(np.where(allowed, model.by_size, -np.inf), log_counts)
        if model.size is None and np.isfinite(self.values).mean() < 0.5:
            # Constraints mostly leave the small sets or the large ones, so try all sizes alike.
            self._start(np.where(allowed, -log_counts, -np.inf), log_counts)
        if not np.isfinite(self.values).any():
            raise ValueError(f"F is -inf or NaN at all {count:,} random sets. Use more particles, or Gibbs with init=.")

    def _start(self, log_weights: FloatArray, log_counts: FloatArray) -> None:
        self.log_start = log_weights - logsumexp(log_weights + log_counts)  # of one set of each size
        self.sizes = self.rng.choice(len(log_counts), len(self.masks), p=np.exp(self.log_start + log_counts))

        def work(state: SetState, rows: slice, rng: np.random.Generator) -> None:
            draw_sets(self.sizes[rows], self.masks[rows], rng)
            self.values[rows] = state.values(self.masks[rows])

        self._in_blocks(slice(0, len(self.masks)), work)

    def _in_blocks(
        self, rows: slice, work: Callable[[SetState, slice, np.random.Generator], None], evaluates: bool = True
    ) -> None:
        """Each block has a stream of its own, and borrows a state, so threads change nothing."""
        seed, idle = int(self.rng.integers(2**63)), queue.SimpleQueue[SetState]()
        for state in self.states:
            idle.put(state)

        def run(start: int, stop: int) -> int:
            state = idle.get()
            try:
                work(state, slice(rows.start + start, rows.start + stop), np.random.default_rng([seed, start]))
            finally:
                idle.put(state)
            return stop - start if evaluates else 0

        block = block_rows(self.states[0], int(self.sizes.max()))
        block -= block % TILE_SETS if block > TILE_SETS else 0
        for count in map_blocks(run, rows.stop - rows.start, block, self.threads):
            self.n_evaluations += count
            self.bar.update(count)

    @property
    def log_ratio(self) -> FloatArray:
        return self.values - self.log_start[self.sizes]

    def adapt(self, weights: FloatArray, beta: float) -> None:
        # Each half learns from the other. A proposal fitted to the very particles that it moves favours them,
        # which biases the evidence.
        self.proposals = []
        for fitter, other in zip(self.fitters, self.halves[::-1], strict=False):
            rows = other if weights[other].any() else slice(None)
            count = min(-(-len(weights[rows]) // TILE_SETS) * TILE_SETS, _MAX_FITTED_SETS)
            sample = self.masks[rows][systematic_resample(weights[rows], count, self.rng)]
            self.proposals.append(fitter.fit(sample, self.threads))

    def select(self, ancestors: np.ndarray) -> None:
        self.masks, self.values, self.sizes = self.masks[ancestors], self.values[ancestors], self.sizes[ancestors]

    def move(self, beta: float) -> None:
        self.bar.set_postfix(beta=beta, refresh=False)
        if not self.proposals or self._jump_until_diverse(beta) < self.sweep_below:
            self._sweep(beta)

    def _jump_until_diverse(self, beta: float) -> float:
        """Independence Metropolis steps, while they add distinct particles. Returns the acceptance rate."""
        count = len(self.masks)
        log_q, new_log_q, values = np.empty((3, count))
        masks, sizes = np.empty_like(self.masks), np.empty_like(self.sizes)

        def log_target(values: FloatArray, sizes: np.ndarray) -> FloatArray:
            return beta * values + (1 - beta) * self.log_start[sizes]

        def score(proposal: Conditionals, state: SetState, rows: slice, rng: np.random.Generator) -> None:
            log_q[rows] = proposal.log_probabilities(self.masks[rows])

        def propose(proposal: Conditionals, state: SetState, rows: slice, rng: np.random.Generator) -> None:
            masks[rows], sizes[rows], new_log_q[rows] = proposal.draw(rows.stop - rows.start, rng)
            values[rows] = state.values(masks[rows])

        def distinct() -> float:
            return len(np.unique(log_q + self.values)) / count

        for proposal, half in zip(self.proposals, self.halves, strict=True):
            self._in_blocks(half, partial(score, proposal), evaluates=False)
        before, now = -1.0, distinct()
        while before < 0 or (now < _ENOUGH_DISTINCT and now - before > _LEAST_PROGRESS):
            for proposal, half in zip(self.proposals, self.halves, strict=True):
                self._in_blocks(half, partial(propose, proposal))
            log_odds = log_target(values, sizes) - log_target(self.values, self.sizes) + log_q - new_log_q
            moved = np.flatnonzero(log_odds > -self.rng.standard_exponential(count))
            for own, new in ((self.masks, masks), (self.values, values), (self.sizes, sizes), (log_q, new_log_q)):
                own[moved] = new.take(moved, axis=0)
            self.acceptance_rates.append(len(moved) / count)
            before, now = now, distinct()
        return self.acceptance_rates[-1]

    def _sweep(self, beta: float) -> None:
        swaps = self.model.size is not None

        def work(state: SetState, rows: slice, rng: np.random.Generator) -> None:
            sweep(state, self.masks[rows], self.values[rows], self.sizes[rows], self.log_start, beta, swaps, rng)

        self._in_blocks(slice(0, len(self.masks)), work)
        self.n_steps += self.masks.size
