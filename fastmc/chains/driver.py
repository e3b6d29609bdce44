"""The one run loop: streams, blocks, progress, Ctrl-C and stopping rules."""

import math
import threading
from collections.abc import Iterator
from functools import partial

import numpy as np

from fastmc._common.checks import check_memory, check_rng
from fastmc._common.progress import progress_bar
from fastmc._common.threads import resolve_threads, single_threaded_blas
from fastmc._common.types import Seed
from fastmc.chains.blocks import run_blocks
from fastmc.chains.sampler import Plan
from fastmc.results import Posterior
from fastmc.results.problems import MIN_ESS, smallest_ess

MAX_GROWTH = 64  # a run may become this many times as long as was asked
_ENOUGH_DRAWS = 2000  # in all chains; a shorter run is a first look, and is not lengthened
# Statistics that count since the last draw, and so add up when draws are dropped.
_TOTALS = {"diverging", "reached_max_treedepth", "n_steps", "n_nan", "rows_read", "rows_drawn", "full_passes"}
_MAX_CHECKED_AFTER_INTERRUPT = 2_000_000  # values; about 0.2 s of diagnostics
_COPIES = 3  # the kernels' draws, the user's, and one in transit
_DIAGNOSTIC_BYTES = 160  # for each draw, since the diagnostics take one parameter at a time


def make_streams(rng: Seed, chains: int) -> tuple[np.random.Generator, list[np.random.Generator]]:
    """A stream for set-up, and one for each chain."""
    # Spawning from rng directly would ignore a Generator's state, and use only its first seed.
    parent = np.random.default_rng(check_rng(rng).integers(2**63, size=4))
    return parent, parent.spawn(chains)


def check_draws_fit(chains: int, draws: int, bytes_per_draw: int) -> None:
    check_memory(
        float(chains) * draws * (_COPIES * bytes_per_draw + _DIAGNOSTIC_BYTES),
        f"{chains:,} chains of {draws:,} draws",
        "Keep fewer draws; thin= runs longer in the same memory.",
    )


class Run:
    """The chains of one call to `sample`. A result keeps it, to be extended."""

    def __init__(
        self, plan: Plan, streams: list[np.random.Generator], thin: int, threads: int, progress: bool | None
    ) -> None:
        self.plan, self.streams, self.thin, self.threads, self.progress = plan, streams, thin, threads, progress
        self.kernels = [plan.kernel(chain) for chain in range(len(streams))]
        self.iterations = np.zeros(len(streams), np.int64)
        kernel = self.kernels[0]
        self.draws = np.empty((len(streams), 0, kernel.width), kernel.draw_type)
        self.stats = np.empty((len(streams), 0, len(kernel.stat_types)))
        self.interrupted = self.misses_mass = False
        self.witnessed: tuple[np.ndarray, float] | None = None
        self.extending = threading.Lock()

    def sample(self, draws: int, min_ess: float | None = None) -> Posterior:
        """Run until every chain has `draws`, then double that until the effective sample size is reached."""
        posterior = self._run_to(draws)
        while min_ess is not None and not self.interrupted:
            reached = np.fmin.reduce(smallest_ess(posterior.summary()))
            if reached >= min_ess:
                break
            n_draws = posterior.draws.shape[1]
            try:
                if n_draws >= MAX_GROWTH * draws:
                    raise ValueError(f"The limit is {MAX_GROWTH} times draws=.")
                self._check_draws_fit(2 * n_draws)
            except ValueError as reason:
                posterior.problems.append(
                    f"The effective sample size is {reached:.0f} after {n_draws:,} draws a chain, short of "
                    f"min_ess={min_ess:g}. {reason}"
                )
                break
            posterior = self._run_to(2 * n_draws)
        return posterior

    def sample_until_mixed(self, draws: int) -> Posterior:
        """While the chains have not mixed, and a longer run could mend that, double the run and thin it to `draws`."""
        posterior = self._run_to(draws)
        try:
            while not self.interrupted and self._gains_by_doubling(posterior):
                self._drop_alternate_draws()
                posterior = self._run_to(draws)
        except KeyboardInterrupt:  # the last result stands
            posterior.problems.insert(0, "The run was interrupted before it could be lengthened.")
        return posterior

    def _gains_by_doubling(self, posterior: Posterior) -> bool:
        chains, draws, _ = posterior.draws.shape
        if chains * draws < _ENOUGH_DRAWS or self.thin == MAX_GROWTH:
            return False
        reached = np.fmin.reduce(smallest_ess(posterior.summary()))
        if not posterior.mixing_problems():
            return self.misses_mass or self.plan.wants_more(reached / (chains * draws))
        are_stuck = self.thin > 1 and reached < 2 * chains  # each such chain counts for a draw or two
        return reached * MAX_GROWTH / self.thin >= MIN_ESS and not are_stuck

    def _drop_alternate_draws(self) -> None:
        is_total = [name in _TOTALS for name in self.kernels[0].stat_types]
        stats = self.stats[:, 1::2] + np.where(is_total, self.stats[:, :-1:2], 0)
        self.draws, self.stats, self.thin = self.draws[:, 1::2], stats, 2 * self.thin

    def resume(self, posterior: Posterior, more: int) -> None:
        """Run every chain further, and make `posterior` the longer result."""
        if not self.extending.acquire(blocking=False):
            raise ValueError("This result is being extended already, by another thread. Wait for that to finish.")
        try:
            self.threads = resolve_threads(self.threads)  # this may now be a forked child
            with single_threaded_blas():
                model = self.plan.model
                model.check_data()
                if self.witnessed and not math.isclose(model.witness(self.witnessed[0]), self.witnessed[1]):
                    raise ValueError("The model's data have changed since these draws. Call sample() again.")
                posterior.__dict__ = vars(self.sample(posterior.draws.shape[1] + more))
        finally:
            self.extending.release()

    def _check_draws_fit(self, draws: int) -> None:
        chains, _, width = self.draws.shape
        check_draws_fit(chains, draws, width * self.draws.itemsize + 8 * self.stats.shape[2])
        if self.plan.warmup + draws * self.thin >= 2**62:
            raise ValueError(f"{draws:,} draws at thin={self.thin:,} could never finish.")

    def _run_to(self, draws: int) -> Posterior:
        self._check_draws_fit(draws)
        if (more := draws - self.draws.shape[1]) > 0:
            padding = ((0, 0), (0, more), (0, 0))
            self.draws, self.stats = np.pad(self.draws, padding), np.pad(self.stats, padding)
        self.interrupted = False
        try:
            self._advance_to(self.plan.warmup + draws * self.thin)
            return self._result(draws)
        except KeyboardInterrupt:
            self.interrupted = True
            finished = min(draws, int(self.iterations.min() - self.plan.warmup) // self.thin)
            if finished < 1:
                raise
        posterior = self._result(finished)
        posterior.problems.insert(
            0,
            f"The run was interrupted after {finished:,} of {draws:,} draws a chain. extend() continues it.",
        )
        return posterior

    def _advance_to(self, last: int) -> None:
        def done() -> int:
            return int(np.minimum(self.iterations, last).sum())

        shown = done()
        label = self.plan.method + f", thinned by {self.thin}" * (self.thin > 1)
        with progress_bar(last * len(self.kernels), label, self.progress, shown) as bar:
            for _ in self._work_towards(last):
                bar.update(done() - shown)
                shown = done()

    def _work_towards(self, last: int) -> Iterator[None]:
        """Bring every chain to iteration `last`, yielding after each block."""
        return run_blocks(
            self.kernels, self.streams, self.iterations, self.draws, self.stats, warmup=self.plan.warmup, last=last,
            thin=self.thin, threads=self.threads, serve=partial(self.plan.serve, threads=self.threads),
        )  # fmt: skip

    def _result(self, draws: int) -> Posterior:
        types = self.kernels[0].stat_types
        stats = {name: self.stats[:, :draws, k].astype(types[name]) for k, name in enumerate(types)}
        posterior = self.plan.result(self.draws[:, :draws], stats, self.kernels)
        if self.interrupted and posterior.draws.size > _MAX_CHECKED_AFTER_INTERRUPT:
            posterior.problems.append("Convergence was not checked, in order to stop quickly. See summary().")
        else:
            posterior.problems += posterior.mixing_problems()
        if not self.interrupted:
            self.misses_mass = bool(unvisited := self.plan.unvisited(self.draws[:, :draws]))
            posterior.problems += unvisited + self.plan.final_problems(self.draws[:, :draws], stats)
        posterior.resume, posterior.thin = self.resume, self.thin
        if self.witnessed is None and not self.interrupted:
            draw = posterior.draws[0, -1].copy()
            self.witnessed = draw, self.plan.model.witness(draw)
        return posterior
