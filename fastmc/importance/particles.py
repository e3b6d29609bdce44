"""A population of real-valued particles for the tempering loop, and the tuning of their moves."""

import math

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from fastmc._common.types import FloatArray, Seed
from fastmc._core.importance.evaluation import points_in_a_step
from fastmc._core.importance.moves import KNOWN, POINT, START, TARGET, Proposer, accept
from fastmc.chains.driver import make_streams
from fastmc.geometry.normal import Distribution, MultiNormal
from fastmc.importance.evaluation import Job, evaluate, nan_problems, replace_nan
from fastmc.importance.funnel import Slides
from fastmc.importance.proposals import uncovered
from fastmc.importance.tempering import N_ISLANDS, island_slices
from fastmc.models.base import ContinuousModel
from fastmc.results.weighted import systematic_resample

MAX_MOVES = 200
_FAR_MOVES = 40
_MEMORY_WANTED, _MEMORY_TOLERATED = 0.05, 0.5  # the correlation of a particle with where the stage found it
_EXPLORED = 0.1  # the share of move settings that is drawn afresh at each sweep
_MAX_DRIFT = 6.0  # exceeded by chance at 1 stage in 100,000


class MoveSettings:
    """An angle and a kind of move for each particle, which evolve by how far they carry it for their cost.

    This is Fearnhead and Taylor's scheme. Settings are dealt at random, so none depends on its own particle.
    """

    def __init__(self, n: int, model: ContinuousModel, rng: np.random.Generator) -> None:
        self.has_gradient, self.gradient_cost, self.rng = model.density.has_gradient, model.gradient_cost, rng
        self.values = self._fresh(n, 0.1, 0.5)

    def _fresh(self, n: int, smallest: float, gradient_share: float) -> FloatArray:
        angles = np.exp(self.rng.uniform(math.log(smallest), math.log(math.pi / 2), n))
        return np.column_stack([angles, self.rng.random(n) < self.has_gradient * gradient_share])

    def learn(self, jumps: FloatArray, acceptance: float) -> None:
        n, n_fresh = len(jumps), math.ceil(_EXPLORED * len(jumps))
        scores = (jumps + (0.01 * jumps.mean() + 1e-300)) / (1 + (self.gradient_cost - 1) * self.values[:, 1])
        kept = self.values.take(systematic_resample(scores, n - n_fresh, self.rng), axis=0)
        kept[:, 0] = np.minimum(kept[:, 0] * self.rng.uniform(0.84, 1.18, len(kept)), math.pi / 2)
        # When little is accepted, the search reaches down to smaller angles.
        smallest = max(np.partition(kept[:, 0], len(kept) // 2)[len(kept) // 2] * max(acceptance, 0.01) / 3, 1e-12)
        fresh = self._fresh(n_fresh, smallest, min(max(kept[:, 1].mean(), 0.1), 0.9))
        self.values[:] = np.concatenate([kept, fresh]).take(self.rng.permutation(n), axis=0)


class Particles:
    """A `Population` of unconstrained points. `_core.importance.moves` describes the rows of `states`."""

    def __init__(self, job: Job, start: Distribution, n: int, moves: int | None, rng: Seed) -> None:
        self.rng, self.streams = make_streams(rng, N_ISLANDS)
        self.job, self.dim, self.moves, self.islands = job, job.model.dim, moves, island_slices(n)
        points, log_start = start.draw(n, self.rng)
        self.start_tail = np.quantile(log_start, 0.01, method="lower")
        # Quartiles, since the start may have no variance.
        lower, median, upper = np.quantile(points, [0.25, 0.5, 0.75], axis=0)
        spread = np.where(upper > lower, (upper - lower) / 1.35, 1.0)
        self.covariance = np.diag(spread**2)
        # A start written in Python has no gradient. A normal stands in for it in the kicks, and nowhere else.
        compiled = start.compile()
        self.uncompiled_start = start if compiled is None else None
        self.guide = compiled or MultiNormal(median, spread).compile()

        density, self.settings = job.model.density, MoveSettings(n, job.model, self.rng)
        self.is_lazy = self.settings.gradient_cost > 1
        self.states, self.n_nan = np.zeros((n, POINT + (3 if density.has_gradient else 1) * self.dim)), 0
        self._fill(self.states, points)
        self.states[:, START], self.evaluations = log_start, n
        self.proposals, self.outcomes = np.zeros_like(self.states), np.empty((n, 2))
        arrays, batch = (self.states, self.settings.values, self.proposals, self.outcomes), points_in_a_step(density)
        self.kernels = [
            Proposer(density, self.guide, batch, self.is_lazy, *(array[own] for array in arrays))
            for own in self.islands
        ]
        self.slides = Slides(job.model, self.islands[N_ISLANDS // 2].start)
        self.stats: dict[str, list[float]] = {"moves": [], "acceptance": [], "angle": [], "gradient_share": []}
        self.memory, self.unmoved = 1.0, np.ones(n, bool)  # in the present stage
        self.worst_memory, self.worst_drift, self.left_start = 0.0, 0.0, False

    def _fill(self, rows: FloatArray, points: FloatArray) -> None:
        """Write the states at these points."""
        known = self.job.model.density.has_gradient and not self.is_lazy
        gradients = [np.zeros(points.shape) for _ in range(2 * known)]
        rows[:, TARGET], n_nan = self.job.evaluate_counting_nan(points, *gradients[:1])
        rows[:, START], rows[:, KNOWN] = evaluate(self.guide, points, *gradients[1:]), known
        rows[:, POINT : POINT + (1 + len(gradients)) * self.dim] = np.hstack([points, *gradients])
        self.n_nan += n_nan

    @property
    def points(self) -> FloatArray:
        return self.states[:, POINT : POINT + self.dim]

    @property
    def log_ratio(self) -> FloatArray:
        return self.states[:, TARGET] - self.states[:, START]

    def adapt(self, weights: FloatArray, beta: float) -> None:
        """Fit each island's normal to the other islands. A fit to its own particles would bias the evidence."""
        centre, roots = weights @ self.points, np.sqrt(weights)
        scaled = (self.points - centre) * roots[:, None]
        shares = np.array([weights[own].sum() for own in self.islands])
        firsts = np.array([roots[own] @ scaled[own] for own in self.islands])
        covariances = np.array([scaled[own].T @ scaled[own] for own in self.islands])
        whole, left_out = covariances.sum(axis=0), shares < 0.5
        rest = (1 - left_out * shares)[:, None]
        shifts = -firsts * left_out[:, None] / rest
        covariances *= left_out[:, None, None]
        covariances = (whole - covariances) / rest[:, None] - shifts[:, None] * shifts[:, :, None]
        # The last stage's covariance fills in the directions that few particles cannot span.
        old_share = (self.dim / (self.dim + 1 / (weights @ weights))) ** 2
        covariances *= (1 - old_share) * (1 + 1e-13 * np.eye(self.dim))
        covariances += old_share * self.covariance
        self.covariance = (1 - old_share) * whole + old_share * self.covariance
        for kernel, mean, covariance in zip(self.kernels, centre + shifts, covariances, strict=True):
            factor, failed = dpotrf(covariance.T, lower=True, overwrite_a=True)
            if failed or not math.isfinite(factor[-1, -1]):
                raise ValueError(
                    f"The particles collapsed or ran off to infinity at beta = {beta:.3g}. The target may be improper."
                )
            kernel.aim(beta, mean, factor.T, dtrtri(factor, lower=True)[0].T)

    def select(self, ancestors: np.ndarray) -> None:
        width = self.states.shape[1] if self.states[:, KNOWN].any() else POINT + self.dim
        self.states[:, :width] = self.states[ancestors, :width]

    def move(self, beta: float) -> None:
        """Sweep until the particles have forgotten where they were, by their jumps and by how many never moved."""
        self.job.bar.set_postfix(beta=beta, refresh=False)
        self.memory, acceptances = 1.0, []
        self.unmoved[:] = True
        before = self.log_ratio
        # Particles that end far out in the start's tail may have lagged behind the target. Longer moves show it.
        is_far = beta == 1 and np.median(self.states[:, START]) < self.start_tail
        self.slides.begin_stage(self.points)
        for sweep in range(self.moves or MAX_MOVES):
            for index in self.slides.prepare(self.points, sweep):
                points, self.outcomes[:] = self.slides.propose(index, self.points, self.rng)
                with np.errstate(all="ignore"):  # the user's function may overflow far along a funnel
                    self._fill(self.proposals, points)
                self.slides.learn(index, self._accept(beta)[0][self.outcomes[:, 1] == 0].mean())
            self.job.run_once(self.kernels, self.streams)
            accepted, jumps = self._accept(beta)
            acceptances.append(accepted.mean())
            self.settings.learn(jumps, acceptances[-1])
            # A neck fills last, and the next stage's weights lean on it.
            wanted = _MEMORY_WANTED ** (2 if self.slides.has_deep_neck and self.slides.funnels else 1)
            wanted /= 2 if self.is_lazy else 1  # moves that spare the gradient are slower to free the tails
            has_forgotten = max(self.memory, self.unmoved.mean()) < wanted and sweep + 1 >= is_far * _FAR_MOVES
            if self.moves is None and has_forgotten and self.slides.memory(self.points) < _MEMORY_WANTED:
                break
        self.worst_memory = max(self.worst_memory, self.memory, self.slides.memory(self.points))
        self.worst_drift = max(self.worst_drift, self._drift(before))
        figures = len(acceptances), np.mean(acceptances), *(column.mean() for column in self.settings.values.T)
        for history, figure in zip(self.stats.values(), figures, strict=True):
            history.append(figure)

    def _drift(self, before: FloatArray) -> float:
        """A t statistic, over islands, of the moves' shift of the population. Right weights leave none."""
        median, edges = np.median(before), [own.start for own in self.islands]
        crossings = (self.log_ratio > median).astype(float) - (before > median)
        shifts = np.add.reduceat(crossings, edges) / np.diff(edges, append=len(before))
        return float(abs(shifts.mean()) / max(shifts.std(ddof=1) / math.sqrt(N_ISLANDS), 1 / len(before)))

    def _accept(self, beta: float) -> tuple[np.ndarray, FloatArray]:
        """Accept or reject each particle's proposal. Returns which moved, and their expected squared jumps."""
        self.evaluations += len(self.states)
        self.n_nan += replace_nan(self.proposals[:, TARGET])
        if self.uncompiled_start is not None and (possible := self.proposals[:, TARGET] > -np.inf).any():
            with np.errstate(all="ignore"):
                points = self.proposals[possible, POINT : POINT + self.dim]
                self.proposals[possible, START] = self.uncompiled_start.log_density(points)
        uniforms = self.rng.random(len(self.states))
        chances = accept(self.states, self.proposals, self.outcomes, self.dim, beta, uniforms)
        self.left_start |= beta == 1 and bool((self.states[:, START] == -np.inf).any())
        accepted, jumps = uniforms < chances, chances * np.fmin(self.outcomes[:, 1], 10 * self.dim + 20)
        self.unmoved &= ~accepted | (jumps == 0)
        self.memory *= max(1 - jumps.mean() / (2 * self.dim), 0)
        return accepted, jumps

    def problems(self) -> list[str]:
        problems = nan_problems(self.job.model, self.n_nan)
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
