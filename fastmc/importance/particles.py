"""A population of real-valued particles for the tempering loop."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from fastmc._common.types import FloatArray
from fastmc.geometry.normal import Distribution, MultiNormal
from fastmc.importance.ceiling import ceiling_gains, has_heavy_top, next_ceiling
from fastmc.importance.evaluation import Job, evaluate, replace_nan
from fastmc.importance.mixing import MEMORY_TOLERATED, Memory
from fastmc.importance.mixture import Mixture, Sample
from fastmc.importance.moves import ANGLE, KICKS, Move, MoveSettings
from fastmc.importance.proposals import unconstrain_inside

MAX_MOVES = 200
_WALK_ACCEPTANCE = 0.25
_CEILING_PATIENCE = 10  # sweeps; a ceiling's stages are many, and the weights keep the modes' shares
_MOST_TRIAL_DIM, _KEPT_SWEEPS = 10, 30  # with more parameters, no trial lands near a spike by chance
_POOLED = 3  # sweeps of a stage that the next mixture is fitted to


@dataclass
class States:
    """Unconstrained points and what is known at them."""

    points: FloatArray
    target: FloatArray
    start: FloatArray
    gradients: FloatArray  # of the target: NaN until they are needed, and no columns if it has none

    @classmethod
    def join(cls, parts: list["States"]) -> "States":
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in vars(parts[0])))

    def __getitem__(self, rows: np.ndarray) -> "States":
        return States(*(values.take(rows, axis=0) for values in vars(self).values()))

    def accept(self, proposals: "States", accepted: np.ndarray) -> None:
        rows = np.flatnonzero(accepted)
        for name, values in vars(self).items():
            values[rows] = getattr(proposals, name).take(rows, axis=0)

    def tempered(self, beta: float, ceiling: float) -> FloatArray:
        heights = np.minimum(self.target, self.start + ceiling) if ceiling < np.inf else self.target
        return heights if beta == 1 else beta * heights + (1 - beta) * self.start


class Particles:
    """A `Population`. Each half moves by a mixture fitted to the other, since its own would bias the evidence.

    With no `start`, the tempered density is a power of the target.
    """

    def __init__(
        self, job: Job, start: Distribution | None, points: FloatArray, moves: int | None, rng: np.random.Generator
    ) -> None:
        n, self.dim = points.shape
        self.job, self.start, self.moves, self.rng = job, start, moves, rng
        self.halves, self.settings = (slice((n + 1) // 2), slice((n + 1) // 2, n)), MoveSettings(n, job, rng)
        # Quartiles, since the start may have no variance.
        lower, median, upper = np.quantile(points, [0.25, 0.5, 0.75], axis=0)
        spread = np.where(upper > lower, (upper - lower) / 1.35, 1.0)
        normal = start.lower() if isinstance(start, MultiNormal) else MultiNormal(median, spread)
        self.mixtures = [Mixture(np.ones(1), normal.mean[None], normal.matrix[None])] * 2
        # A start written in Python has no gradient. A normal stands in for it in the kicks, and nowhere else.
        self.guide = None if start is None else start.compile() or normal.compile()
        self.n_nan = 0
        self.states = self.states_at(points)
        self.beta, self.pool = 0.0, [self.states]  # the pool holds states from the last moves
        self.ceiling = self.pool_ceiling = np.inf
        self.stats: dict[str, list[float]] = {"moves": [], "acceptance": [], "angle": [], "gradient_share": []}
        self.memories: list[float] = []
        self.sightings = list[tuple[FloatArray, FloatArray]]()  # trial points that stood out, and the target there
        self.trials = deque[tuple[FloatArray, FloatArray]](maxlen=_KEPT_SWEEPS * (self.dim <= _MOST_TRIAL_DIM))
        self.is_confined = False  # to their modes, in the last moves
        self.walk_size = 0.05 / math.sqrt(self.dim)  # over the particles' spread

    @classmethod
    def drawn(cls, job: Job, start: Distribution, n: int, moves: int | None, rng: np.random.Generator) -> "Particles":
        points, log_start = start.draw(n, rng)
        particles = cls(job, start, points, moves, rng)
        particles.states.start = log_start  # +inf for a draw outside the bounds
        return particles

    @property
    def log_ratio(self) -> FloatArray:
        return self.states.target - self.states.start

    def lift(self, weights: FloatArray, beta: float, ess_fraction: float) -> float:
        # A start with lighter tails than the target's also gives the ratios a heavy top, but not the target.
        is_peaked = has_heavy_top(self.log_ratio) and has_heavy_top(self.states.target)
        self.ceiling = next_ceiling(self.log_ratio, weights, beta, self.ceiling, ess_fraction, is_peaked)
        return self.ceiling

    def heights_at(self, points: FloatArray) -> FloatArray:
        """The log target at points that may be wild, so that a NaN there is no problem."""
        heights = self.job.evaluate(points)
        is_high = heights > self.states.target.min()
        self.sightings.append((points[is_high], heights[is_high]))
        return heights

    def states_at(self, points: FloatArray, kicks: np.ndarray | bool = False) -> States:
        """Gradients are computed where a move kicks, or everywhere if they come free."""
        n, has_gradient = len(points), self.settings.has_gradient
        states = States(points, np.empty(n), np.zeros(n), np.full((n, self.dim * has_gradient), np.nan))
        wanted = np.full(n, has_gradient and self.settings.gradient_cost == 1) | kicks
        self._evaluate(states, ~wanted, with_gradients=False)
        self._evaluate(states, wanted, with_gradients=True)
        if self.start is not None and (possible := states.target > -np.inf).any():
            states.start[possible] = self.start.log_density(points if possible.all() else points[possible])
        return states

    def notice(self, trials: States, over_mixture: FloatArray) -> None:
        """A single trial may be all that a run sees of a narrow spike, and resampling soon loses it."""
        rows = [np.argmax(trials.target), np.argmax(np.fmax(over_mixture, -np.inf))]
        self.sightings.append((trials.points[rows], trials.target[rows]))
        self.trials.append((trials.points, trials.target))

    def _evaluate(self, states: States, rows: np.ndarray, *, with_gradients: bool) -> None:
        if len(rows := np.flatnonzero(rows)):
            points = states.points.take(rows, axis=0)
            gradients = np.zeros(points.shape) if with_gradients else None
            self.n_nan += replace_nan(values := self.job.raw_values(points, gradients))
            states.target[rows] = values
            if gradients is not None:
                states.gradients[rows] = np.where(np.isfinite(gradients), gradients, 0)

    def adapt(self, weights: FloatArray, beta: float) -> None:
        """Fit the mixtures to the last stage's states, weighted for this temperature."""
        points = np.stack([states.points for states in self.pool], axis=1)
        heights = np.column_stack([states.tempered(beta, self.ceiling) for states in self.pool])
        ratios = np.column_stack([states.target - states.start for states in self.pool])
        ratios = np.where(np.isfinite(ratios), ratios, -np.inf)
        capped = np.minimum(ratios, self.ceiling)
        gains = ceiling_gains(ratios, self.beta, self.pool_ceiling, self.ceiling)
        pooled = np.nan_to_num(np.exp((beta - self.beta) * (capped - capped.max()) + gains - gains.max()))
        samples = []
        for half in reversed(self.halves):
            half = half if pooled[half].any() else slice(None)
            kept = pooled[half] > 1e-4 * pooled[half].max()
            samples.append(
                Sample(points[half][kept], pooled[half][kept] / pooled[half][kept].sum(), heights[half][kept])
            )
        try:
            self.mixtures = [
                old.refit(sample, self.rng, roughly=beta != 1)
                for old, sample in zip(self.mixtures, samples, strict=True)
            ]
        except np.linalg.LinAlgError:
            raise ValueError(
                f"The particles collapsed or ran off to infinity at beta = {beta:.3g}. The target may be improper."
            ) from None
        self.beta, self.pool_ceiling = beta, self.ceiling

    def select(self, ancestors: np.ndarray) -> None:
        self.states = self.states[ancestors]

    def move(self, beta: float) -> None:
        """Sweep until the particles have forgotten where they were, or plainly never will."""
        self.job.bar.set_postfix(beta=beta, refresh=False)
        n, acceptances, self.pool, stride = len(self.log_ratio), [], [], 1
        memory = Memory(self._features(), MAX_MOVES if self.ceiling == np.inf else _CEILING_PATIENCE)
        places, is_confined = self.places(self.states.points), self.is_confined
        for sweep in range(1, (self.moves or MAX_MOVES) + 1):
            acceptances.append(self.sweep(places, self.settings.values).mean())
            if is_confined and self.job.model.n_free == self.dim:
                self._walk()
                places = self.places(self.states.points)
            self.settings.learn(memory.update(self._features()), acceptances[-1])
            is_confined = memory.is_confined and (self.is_confined or sweep >= _CEILING_PATIENCE)
            if self.moves is None and memory.is_gone:
                break
            if sweep % stride == 0:
                self.pool.append(self.states[np.arange(n)])
                if len(self.pool) == 2 * _POOLED:
                    self.pool, stride = self.pool[1::2], 2 * stride
        self.pool = [*self.pool[1 - _POOLED :], self.states]
        self.memories.append(memory.of_height if memory.is_gone else max(memory.of_place, memory.of_height))
        self.is_confined = bool(memory.of_place > MEMORY_TOLERATED)
        figures = sweep, np.mean(acceptances), *self.settings.values[:, [ANGLE, KICKS]].mean(axis=0)
        for history, figure in zip(self.stats.values(), figures, strict=True):
            history.append(figure)

    def _features(self) -> FloatArray:
        return np.column_stack([self.states.points, np.fmin(np.fmax(self.log_ratio, -1e300), 1e300)])

    def places(self, points: FloatArray) -> list[tuple[FloatArray, FloatArray]]:
        """`Mixture.split` for each half."""
        return [mixture.split(points[half]) for mixture, half in zip(self.mixtures, self.halves, strict=True)]

    def sweep(self, places: list[tuple[FloatArray, FloatArray]], settings: FloatArray) -> np.ndarray:
        """Move each particle once, and keep `places` current. Returns which moved."""
        states, kicks = self.states, settings[:, KICKS] > 0
        if kicks.any():
            self._evaluate(states, kicks & np.isnan(states.gradients[:, 0]), with_gradients=True)
        moves = [
            Move(mixture, states.points[half], shares, settings[half], self.rng)
            for mixture, half, (_, shares) in zip(self.mixtures, self.halves, places, strict=True)
        ]
        self._kick(moves, states, kicks)
        proposals = self.states_at(np.concatenate([move.rotate() for move in moves]), kicks)
        self._kick(moves, proposals, kicks)
        new_places = self.places(proposals.points)
        new, old = (
            own.tempered(self.beta, self.ceiling) - np.concatenate([place[0] for place in own_places])
            for own, own_places in ((proposals, new_places), (states, places))
        )
        self.notice(proposals, new)
        log_odds = new - old + np.concatenate([move.gain for move in moves])
        accepted = -log_odds < self.rng.standard_exponential(len(log_odds))  # NaN rejects
        states.accept(proposals, accepted)
        for half, place, new_place in zip(self.halves, places, new_places, strict=True):
            for kept, fresh in zip(place, new_place, strict=True):
                np.copyto(kept, fresh, where=accepted[half])
        return accepted

    def _walk(self) -> None:
        """A random step on the user's scale, for particles among more modes than the mixtures can hold.

        Unconstrained, a mode at a bound is far wider than the others, and no one size of step suits both.
        """
        space, states = self.job.model.space, self.states
        thetas = space.constrain(states.points)[:, : self.dim]
        spread = np.abs(thetas - np.median(thetas, axis=0)).mean(axis=0)
        steps = self.walk_size * spread * self.rng.standard_normal(thetas.shape)
        ends, inside = unconstrain_inside(space, thetas + steps, self.dim)
        # No step leads back to another copy of an angle, or to a point that rounds onto a bound.
        inside &= np.isclose(unconstrain_inside(space, thetas, self.dim)[0], states.points).all(axis=1)
        ends[~inside] = states.points[~inside]
        proposals = self.states_at(ends)
        log_odds = proposals.tempered(self.beta, self.ceiling) - states.tempered(self.beta, self.ceiling)
        log_odds += space.log_jacobian(states.points) - space.log_jacobian(ends)
        states.accept(proposals, accepted := inside & (-log_odds < self.rng.standard_exponential(len(ends))))
        self.walk_size *= math.exp(accepted.mean() - _WALK_ACCEPTANCE)

    def _kick(self, moves: list[Move], states: States, kicks: np.ndarray) -> None:
        if len(rows := np.flatnonzero(kicks)):
            powers = np.where((states.target - states.start)[rows, None] < self.ceiling, self.beta, 0)
            slopes = powers * states.gradients[rows]
            if self.guide is not None and (powers != 1).any():
                evaluate(self.guide, states.points[rows], of_start := np.zeros(slopes.shape))
                slopes += (1 - powers) * of_start
            moves[0].kick(slopes[: len(moves[0].kicked)])
            moves[1].kick(slopes[len(moves[0].kicked) :])
