"""Searches for mass that tempering has passed by: narrow peaks above or among the particles, and modes far away."""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastmc._common.linalg import triangular_root
from fastmc._common.types import FloatArray
from fastmc.importance.mixture import Mixture, transform
from fastmc.importance.particles import Particles
from fastmc.importance.tempering import next_step
from fastmc.results.weighted import systematic_resample

_NEGLECTED, _NEGLIGIBLE = 10.0, 1e-3  # a weight over the mean, and the share of the evidence that such weights hold
_COLDEST, _COLD_STAGES, _COLD_ESS, _COLD_MOVES = 100.0, 16, 0.3, 3
_STOPS, _STRIDE = 8, 1.4  # the points along a ray, and the ratio of their distances
_LEAST_BUMP = 0.1
_CLIMBERS, _MOST_COLONIES, _COLONY_STAGES, _COLONY_MOVES = 64, 8, 4, 6
_CLOSER_LOOKS, _ZOOMS, _ZOOM_SIZES = 4, 12, np.geomspace(0.3, 1e-5, 32)
_MOST_TERMS, _HIGHEST_DEGREE = 70, 4
_MOST_FITTED = 4096  # points at once, which are plenty for a fit and stay in the cache
_OUTSKIRTS = 0.01  # the share of the particles that lie too low for a polynomial to follow
_TRIALS_PER_GLANCE, _GLANCES, _GLANCE_SIZES = 500, 4, np.geomspace(0.15, 0.005, 6)
# A spike shows only at points that land on it. With fewer parameters the moves' own trials are dense enough, and with
# more no affordable number is.
_COMBED_DIMS, _COMB = range(3, 7), 250_000
_CHEAP_ROWS = 100  # a density with so many costs about as much as drawing a point and judging its height

Score = Callable[[FloatArray, FloatArray], FloatArray]  # of points and their heights


class Scouts:
    """`found` has fits to regions that have a share of the evidence, and that the particles' mixtures neglect."""

    def __init__(self, particles: Particles, log_evidence: float) -> None:
        self.particles, self.log_evidence, self.rng = particles, log_evidence, particles.rng
        self.n, self.dim = particles.states.points.shape
        self.found = list[Mixture]()
        linear = particles.job.model.linear  # a GLM has no narrow modes
        self._looks_left = _CLOSER_LOOKS if linear is None else 0
        if linear is None or linear.family.own:  # in its coefficients alone it is log-concave, and hides nothing
            self._look_above()
        if linear is None:
            self._colonise(self._bumps())
        if linear is None and self.dim in _COMBED_DIMS and not particles.job.model.calls_python:
            self._comb()

    def _log_known(self, points: FloatArray) -> FloatArray:
        return np.max([mixture.log_density(points) for mixture in [*self.particles.mixtures, *self.found]], axis=0)

    def _neglect(self, points: FloatArray, heights: FloatArray) -> FloatArray:
        """Positive where the posterior is far above every fit."""
        return heights - self.log_evidence - self._log_known(points) - math.log(_NEGLECTED)

    def _keep_if_neglected(self, fit: Mixture, n_draws: int) -> bool:
        points, log_fit = fit.draw(n_draws, self.rng)
        heights = self.particles.heights_at(points)
        neglected = np.exp(heights - self.log_evidence - log_fit)[self._neglect(points, heights) > 0]
        if is_kept := neglected.sum() > _NEGLIGIBLE * n_draws:
            self.found.append(fit)
        return is_kept

    def _look_above(self) -> None:
        """Carry some particles on to powers of the target, and widen what they find back to a power of 1."""
        rng, size = self.rng, min(max(self.n // 4, 10 * self.dim), self.n)
        points = self.particles.states.points[np.sort(rng.permutation(self.n)[:size])]
        party = Particles(self.particles.job, None, points, _COLD_MOVES, rng)
        party.beta, party.mixtures, is_finding = 1.0, self.particles.mixtures, False
        party.sightings = self.particles.sightings
        for _ in range(_COLD_STAGES):
            heights, before = party.log_ratio - party.log_ratio.max(), party.beta
            beta = before + next_step(np.full(size, 1 / size), heights, _COLDEST, _COLD_ESS)
            weights = np.exp((beta - before) * heights)
            try:
                party.adapt(weights, beta)
            except ValueError:  # they have shrunk to a point
                break
            # While they find mass, as down a funnel, selection alone leads them on, and their shape stays the target's.
            party.beta = beta = before if is_finding else beta
            party.select(rng.permutation(systematic_resample(weights, size, rng)))
            party.move(beta)
            fit = party.mixtures[0]
            is_finding = self._keep_if_neglected(replace(fit, factors=math.sqrt(beta) * fit.factors), size)
            if beta >= _COLDEST:
                break

    def look_closer(self) -> bool:
        """Whether the most neglected trial point since the last look leads to a new fit."""
        if self._looks_left and self.particles.trials:
            points, heights = map(np.concatenate, zip(*self.particles.trials, strict=True))
            # One polynomial suits a skewed mode, and one for each component suits many modes.
            labels = self.particles.mixtures[0].split(points)[1].argmax(axis=0)
            for own in [labels >= 0, *(labels == k for k in np.unique(labels) if labels.any())]:
                self._glance(points[own], heights[own])
        points, heights = map(np.concatenate, zip(*self.particles.sightings, strict=True))
        neglect, n_found = np.fmax(self._neglect(points, heights), -np.inf), len(self.found)
        if self._looks_left and neglect.max() > 0:
            self._looks_left -= 1
            self._colonise(self._zoom(points[[neglect.argmax()]], self._neglect, _ZOOM_SIZES, _ZOOMS))
        self.particles.sightings.clear()
        self.particles.trials.clear()
        return len(self.found) > n_found

    def _comb(self) -> None:
        """Glance at far more trials than the moves need, if the density is known to be cheap."""
        job, mixture = self.particles.job, self.particles.mixtures[0]
        # The size of a traced density is that of its longest array, which any bounds hide.
        traced = job.model.user_density() if hasattr(job.model, "user_density") else job.model.density
        if rows := max(job.model.count_rows(), getattr(traced, "longest", 0)):
            for k, share in enumerate(mixture.shares):
                component = Mixture(np.ones(1), mixture.means[[k]], mixture.factors[[k]])
                points = component.points(math.ceil(share * _COMB / (1 + rows / _CHEAP_ROWS)), self.rng)
                self._glance(points, job.evaluate(points))

    def _glance(self, points: FloatArray, heights: FloatArray) -> None:
        """Climb briefly from the trials that lie furthest above a smooth fit, as at the faint edge of a spike."""
        is_high = heights > np.quantile(self.particles.states.target, _OUTSKIRTS)
        points, heights = points[is_high], heights[is_high]
        if count := len(points) // _TRIALS_PER_GLANCE:
            n_parts = len(points) // _MOST_FITTED + 1
            excess = _excess_over_polynomial(points[::n_parts], heights[::n_parts])
            scores = np.concatenate([*map(excess, np.array_split(points, n_parts), np.array_split(heights, n_parts))])
            self._zoom(points[np.argpartition(-scores, count)[:count]], excess, _GLANCE_SIZES, _GLANCES)

    def _zoom(self, points: FloatArray, score: Score, sizes: FloatArray, n_rounds: int) -> FloatArray:
        """From the feet of spikes, which a random walk would wander off, up them by steps of all these sizes."""
        mixture, sizes = self.particles.mixtures[0], np.append(0, sizes)[:, None]
        turns = mixture.factors[mixture.split(points)[1].argmax(axis=0)].transpose(0, 2, 1)
        for _ in range(n_rounds):
            trials = points[:, None] + sizes * self.rng.standard_normal((len(points), len(sizes), self.dim)) @ turns
            scores = score(flat := trials.reshape(-1, self.dim), self.particles.heights_at(flat))
            points = trials[np.arange(len(points)), scores.reshape(len(points), -1).argmax(axis=1)]
        return points

    def _colonise(self, points: FloatArray) -> None:
        """Climb from these points, and fit the peaks that hold mass."""
        peaks, shapes, log_masses = self._climb(points)
        for _ in range(_MOST_COLONIES):
            if not len(peaks) or log_masses.max() < self.log_evidence + 2 * math.log(_NEGLIGIBLE):
                break
            best = int(log_masses.argmax())
            if (fit := self._colony(peaks[best], shapes[best])) is not None:
                self._keep_if_neglected(fit, self.n // 4)
                log_masses[fit.log_density(peaks) > self.particles.mixtures[0].log_density(peaks)] = -np.inf
            log_masses[best] = -np.inf

    def _bumps(self) -> FloatArray:
        """Points that stand above their neighbours, on rays from the particles through fresh draws of the start.

        A narrow mode has almost no share of a hot target, so it can lose every particle and still hold the mass.
        """
        particles, rng, dim = self.particles, self.rng, self.dim
        assert particles.start is not None
        # A mode a fifth as wide as the rest shows on about one ray in 8 * 5^(dim - 1). Beyond five parameters that is
        # too many, and fewer rays serve for wider modes.
        n_rays = math.ceil(min(2 ** (dim - 1), 400 / dim**2) * self.n)
        origins = particles.states.points[rng.integers(self.n, size=n_rays)]
        rays = particles.start.points(n_rays, rng) - origins
        # A ray's stops end a little beyond its draw, or nearer if the start is much wider than they can span.
        reach = np.median(np.abs(rays) / particles.states.points.std(axis=0), axis=0).max()
        lengths = _STRIDE ** rng.uniform(1.5, 2.5, n_rays) * max(reach / _STRIDE ** (_STOPS - 1), 1) ** -rng.random(
            n_rays
        )
        points = origins + (_STRIDE ** -np.arange(_STOPS)[:, None] * lengths)[:, :, None] * rays
        heights = particles.heights_at(points.reshape(-1, dim)).reshape(_STOPS, n_rays)
        particles.trials.append(particles.sightings[-1])
        # The log of the depth is nearly straight in the log of the distance, whatever power the tails fall by.
        depths = np.log(np.maximum(particles.states.target.max() - heights, 0) + dim)
        bumps = np.nan_to_num(np.minimum(np.diff(depths, 2, axis=0) / 2, depths[:-2] - depths[1:-1]), posinf=0)
        stops, ray = np.unravel_index(np.argsort(-bumps, axis=None)[: self.n], bumps.shape)
        triples = points[stops + np.arange(3)[:, None], ray]
        # Known modes make bumps too. Far out, a mixture's log density is -(dim + 2) times that log depth.
        known = -self._log_known(triples.reshape(-1, dim)).reshape(3, -1) / (dim + 2)
        news = np.nan_to_num(bumps[stops, ray] - np.maximum(np.diff(known, 2, axis=0)[0] / 2, 0))
        return triples[1, np.argsort(-news)[: min(_CLIMBERS, np.count_nonzero(news > _LEAST_BUMP))]]

    def _climb(self, points: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Self-tuning random walks. Returns the ends that are new, with rough factors and log masses of their peaks."""
        particles, rng, mixture = self.particles, self.rng, self.particles.mixtures[0]
        heights, steps = particles.heights_at(points), np.ones(len(points))
        labels = mixture.split(points)[1].argmax(axis=0)
        familiar = np.quantile(self._log_known(particles.states.points), 0.01)
        for _ in range(4 * min(self.dim, 10)):
            if not len(points):
                break
            for _ in range(10):
                trials = points + steps[:, None] * transform(mixture.factors, labels, rng.standard_normal(points.shape))
                reached = particles.heights_at(trials)
                moved = heights - reached < rng.standard_exponential(len(points))
                points[moved], heights[moved] = trials[moved], reached[moved]
                steps *= np.where(moved, 1.3, 0.9)
            is_new = (self._log_known(points) < familiar) | (self._neglect(points, heights) > 0)
            points, heights, steps, labels = points[is_new], heights[is_new], steps[is_new], labels[is_new]
        shapes = (steps * math.sqrt(self.dim) / 2)[:, None, None] * mixture.factors[labels]
        log_volumes = np.log(math.sqrt(2 * math.pi * math.e) * np.diagonal(shapes, 0, 1, 2)).sum(axis=1)
        return points, shapes, heights + log_volumes

    def _colony(self, peak: FloatArray, shape: FloatArray) -> Mixture | None:
        """The fit to a few particles that have spread out from a peak."""
        size = min(40 * self.dim, self.n)
        colony = Particles(self.particles.job, None, np.tile(peak, (size, 1)), _COLONY_MOVES, self.rng)
        colony.beta, colony.mixtures = 1.0, [Mixture(np.ones(1), peak[None], shape[None])] * 2
        try:
            for _ in range(_COLONY_STAGES):
                colony.move(1.0)
                colony.adapt(np.full(size, 1 / size), 1.0)
        except ValueError:  # they could not move
            return None
        return colony.mixtures[0]


def _excess_over_polynomial(points: FloatArray, heights: FloatArray) -> Score:
    """Heights above a fit to these, shrunk with the distance from their mean as a smooth density's remainder grows."""
    dim, centre, top = points.shape[1], points.mean(axis=0), heights.max()
    degree = sum(math.comb(dim + k, k) <= _MOST_TERMS for k in range(1, _HIGHEST_DEGREE + 1))
    whitener = np.linalg.pinv(triangular_root(points - centre).T) * math.sqrt(len(points))

    def design(points: FloatArray) -> FloatArray:
        z = whitener @ (points - centre).T
        terms = dict[tuple[int, ...], FloatArray]({(): (1 + np.square(z).mean(axis=0)) ** (-(degree + 1) / 2)})
        for k in range(1, degree + 1):
            terms |= {own: terms[own[1:]] * z[own[0]] for own in itertools.combinations_with_replacement(range(dim), k)}
        return np.array(list(terms.values()))

    def excess(points: FloatArray, heights: FloatArray) -> FloatArray:
        return (terms := design(points))[0] * (heights - top) - coefficients @ terms

    terms = design(points)
    coefficients = np.linalg.lstsq(terms @ terms.T, terms @ (terms[0] * (heights - top)))[0]
    return excess
