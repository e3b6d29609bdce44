"""How far the particles have forgotten where a stage found them."""

import math

import numpy as np

from fastmc._common.types import FloatArray

MEMORY_TOLERATED = 0.5
_MEMORY_WANTED = 0.1
_MEMORY_CONFINED = 0.25  # for the height of a particle, which depends in part on the mode that it cannot leave
_CENTRING = 200  # particles, which are enough to say where to squash
_STUCK_WANTED = 0.03  # the share of particles that have hardly moved, among which are those of any hard region


class Memory:
    """The correlations of the particles' features with their first values. The last feature is the height."""

    def __init__(self, features: FloatArray, patience: int) -> None:
        """Particles whose places would still be remembered after `patience` sweeps are confined to their modes."""
        self._centre = np.median(features[:: len(features) // _CENTRING + 1], axis=0)
        self._spread = np.abs(features - self._centre).mean(axis=0) + 1e-300
        self._now = self._squashed(features)
        self._first = self._now - self._now.mean(axis=0)
        self._sizes = np.einsum("ij,ij->j", self._first, self._first) + 1e-9
        self._noise = math.sqrt(2 * math.log(features.shape[1]) / len(features))  # of the largest correlation
        self._unspent = np.ones((2, len(features)))  # of each particle's way to a new place, and to a new height
        self._patience, self.n_sweeps, self.of_place, self.of_height = patience, 0, 1.0, 1.0

    def _squashed(self, features: FloatArray) -> FloatArray:
        return np.tanh((features - self._centre) / self._spread, dtype=np.float32)

    def update(self, features: FloatArray) -> FloatArray:
        """Take in one more sweep, and return how far it carried each particle.

        Those that have moved least count most, or the moves would be tuned only to those that move easily.
        """
        before, self._now = self._now, self._squashed(features)
        changes = np.square(self._now - before) * (len(features) / (2 * self._sizes))
        jumps = np.minimum([changes[:, :-1].mean(axis=1), changes[:, -1]], 1)
        progress = (self._unspent * jumps).sum(axis=0)
        self._unspent *= 1 - jumps
        correlations = np.einsum("ij,ij->j", self._first, self._now) / self._sizes - self._noise
        stuck = np.mean(self._unspent.min(axis=0) > 0.9)
        self.of_place = correlations[:-1].max()
        self.of_height = max(correlations[-1], _MEMORY_WANTED / _STUCK_WANTED * stuck)
        self.n_sweeps += 1
        return progress

    @property
    def is_confined(self) -> bool:
        return (
            self.of_place > 0 and (self.of_place + self._noise) ** (self._patience / self.n_sweeps) > MEMORY_TOLERATED
        )

    @property
    def is_gone(self) -> bool:
        # Modes that no move can leave keep the shares that their weights gave them.
        if self.is_confined:
            return self.of_height < _MEMORY_CONFINED
        return max(self.of_place, self.of_height) < _MEMORY_WANTED
