"""Metropolis moves by a fitted mixture, and the choice of their settings.

A move picks the component of a fitted mixture that a particle belongs to, and in that component's whitened
coordinates z draws a momentum v and rotates (z, v) by an angle. A small angle gives a random walk, and a right angle a
fresh draw. It may then hop, keeping z, to a component drawn at random. All of this leaves the mixture invariant, so
the Metropolis ratio is that of the target over the mixture. A gradient move adds a kick before and after the rotation
(Beskos, Roberts, Stuart and Voss 2008).
"""

import math

import numpy as np

from fastmc._common.types import FloatArray
from fastmc.importance.evaluation import Job
from fastmc.importance.mixture import Mixture, choose, transform
from fastmc.results.weighted import systematic_resample

ANGLE, KICKS, HOPS = range(3)
_EXPLORED = 0.1  # the share of move settings that is drawn afresh at each sweep


class MoveSettings:
    """An angle and a kind of move for each particle, which evolve by how far they carry it for their cost.

    This is Fearnhead and Taylor's scheme. Settings are dealt at random, so none depends on its own particle.
    """

    def __init__(self, n: int, job: Job, rng: np.random.Generator) -> None:
        self.has_gradient, self.gradient_cost, self.rng = job.model.density.has_gradient, job.model.gradient_cost, rng
        self.values = self._fresh(n, 0.3, 0.5)

    def _fresh(self, n: int, smallest: float, gradient_share: float) -> FloatArray:
        angles = np.exp(self.rng.uniform(math.log(smallest), math.log(math.pi / 2), n))
        return np.column_stack([angles, self.rng.random((n, 2)) < [self.has_gradient * gradient_share, 0.5]])

    def learn(self, jumps: FloatArray, acceptance: float) -> None:
        n, n_fresh = len(jumps), math.ceil(_EXPLORED * len(jumps))
        scores = (jumps + (0.01 * jumps.mean() + 1e-300)) / (1 + (self.gradient_cost - 1) * self.values[:, KICKS])
        kept = self.values.take(systematic_resample(scores, n - n_fresh, self.rng), axis=0)
        kept[:, ANGLE] = np.minimum(kept[:, ANGLE] * self.rng.uniform(0.84, 1.18, len(kept)), math.pi / 2)
        # When little is accepted, the search reaches down to smaller angles.
        smallest = max(np.sort(kept[:, ANGLE])[len(kept) // 2] * max(acceptance, 0.01) / 3, 1e-12)
        fresh = self._fresh(n_fresh, smallest, min(max(kept[:, KICKS].mean(), 0.1), 0.9))
        self.values = np.concatenate([kept, fresh]).take(self.rng.permutation(n), axis=0)


class Move:
    """The particles of one half, partway through a move. `gain` is what kicks add to the log Metropolis ratio."""

    def __init__(
        self, mixture: Mixture, points: FloatArray, shares: FloatArray, settings: FloatArray, rng: np.random.Generator
    ) -> None:
        (n, dim), df = points.shape, mixture.df
        self.mixture, self.kicked = mixture, np.flatnonzero(settings[:, KICKS])
        self.cosines, self.sines = np.cos(settings[:, ANGLE, None]), np.sin(settings[:, ANGLE, None])
        self.labels = choose(shares, rng)
        self.ends = np.where(settings[:, HOPS], mixture.labels(n, rng), self.labels)
        z = transform(mixture.whiteners, self.labels, points - mixture.means.take(self.labels, axis=0))
        self.stretches = np.sqrt((df + np.einsum("ij,ij->i", z, z)) / rng.chisquare(df + dim, n))[:, None]
        # The stretch is renewed as far as z is, so that a right angle with a hop is an independent draw.
        renews = rng.random((n, 1)) < np.square(self.sines**2)
        self.end_stretches = np.where(renews, np.sqrt(df / rng.chisquare(df, (n, 1))), self.stretches)
        self.z, self.v, self.gain = z / self.stretches, rng.standard_normal((n, dim)), np.zeros(n)

    def kick(self, slopes: FloatArray) -> None:
        own = self.kicked
        forces = self.stretches[own] * transform(self.mixture.factors.transpose(0, 2, 1), self.labels[own], slopes)
        pushes = self.sines[own] / (1 + self.cosines[own]) * (forces + self.z[own])
        pushes[~np.isfinite(pushes.sum(axis=1))] = 0  # any force that depends on the point alone is valid
        self.gain[own] -= np.einsum("ij,ij->i", pushes, self.v[own] + pushes / 2)
        self.v[own] += pushes

    def rotate(self) -> FloatArray:
        z, own = self.z, self.kicked
        self.z = self.cosines * z + self.sines * self.v
        self.v[own] = self.cosines[own] * self.v[own] - self.sines[own] * z[own]  # only a kick reads it again
        self.labels, self.stretches = self.ends, self.end_stretches
        return self.mixture.means.take(self.ends, axis=0) + transform(
            self.mixture.factors, self.ends, self.stretches * self.z
        )
