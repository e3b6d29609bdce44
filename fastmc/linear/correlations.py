"""Correlated effects. Methods move the inverse tanhs of their partial correlations, here called angles.

Angles and correlations are listed by the rows of a lower triangle. The angles are independent under the LKJ prior
(Lewandowski, Kurowicka and Joe 2009).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betaln

from fastmc._common.transport import storable
from fastmc._common.types import FloatArray
from fastmc.dist.supports import CorrelationFactor

LKJ = 2  # as in _core/multilevel/sweeps.pyx


def _log_sech(angles: Any) -> Any:
    return np.log(2) - np.logaddexp(angles, -angles)


def _factor_rows(angles: Any, q: int) -> list[list[Any]]:
    """The Cholesky factor of the correlation matrix, entry by entry, so that it can be traced."""
    rows = []
    for a in range(q):
        row, left = [], 1.0
        for b in range(a):
            angle = angles[..., a * (a - 1) // 2 + b]
            row.append(left * np.tanh(angle))
            left = left / np.cosh(angle)
        rows.append([*row, left])
    return rows


def correlation_factor(correlations: FloatArray, q: int) -> FloatArray:
    """Each draw's Cholesky factor, from correlations shaped (..., pair). It is NaN if they are impossible."""
    factor = np.zeros((*correlations.shape[:-1], q, q))
    with np.errstate(invalid="ignore", divide="ignore"):
        for a in range(q):
            for b in range(a):
                known = (factor[..., a, :b] * factor[..., b, :b]).sum(axis=-1)
                factor[..., a, b] = (correlations[..., a * (a - 1) // 2 + b] - known) / factor[..., b, b]
            factor[..., a, a] = np.sqrt(1 - np.square(factor[..., a, :a]).sum(axis=-1))
    return factor


@storable
@dataclass(frozen=True)
class Correlated:
    """Where one block's parameters are. Users see the first term's effects less `centres` times the others."""

    first_sd: int
    first_angle: int
    first_effect: int
    n_levels: int
    centres: FloatArray

    @property
    def q(self) -> int:
        return len(self.centres)

    @property
    def sds(self) -> slice:
        return slice(self.first_sd, self.first_sd + self.q)

    @property
    def angles(self) -> slice:
        return slice(self.first_angle, self.first_angle + self.q * (self.q - 1) // 2)

    def effects(self, a: int) -> slice:
        return slice(self.first_effect + a * self.n_levels, self.first_effect + (a + 1) * self.n_levels)

    @property
    def span(self) -> slice:
        return slice(self.first_effect, self.effects(self.q - 1).stop)

    @property
    def _shapes(self) -> FloatArray:
        """Of the symmetric beta prior of each partial correlation."""
        return LKJ + (self.q - 2 - np.tril_indices(self.q, -1)[1]) / 2

    def factor(self, points: FloatArray) -> FloatArray:
        """Of the correlation matrix."""
        factor = np.zeros((*points.shape[:-1], self.q, self.q))
        for a, row in enumerate(_factor_rows(points[..., self.angles], self.q)):
            for b, entry in enumerate(row):
                factor[..., a, b] = entry
        return factor

    def log_prior_ratio(self, point: Any) -> Any:
        """The prior of the angles and the effects, over that of independent effects."""
        angles, shapes = point[self.angles], self._shapes
        total = np.sum(2 * shapes * _log_sech(angles) - (2 * shapes - 1) * np.log(2) - betaln(shapes, shapes))
        total -= self.n_levels * np.sum(_log_sech(angles))
        whites: list[Any] = []
        for a, row in enumerate(_factor_rows(angles, self.q)):
            scores = point[self.effects(a)] * np.exp(-point[self.first_sd + a])
            whites.append((scores - sum(row[b] * whites[b] for b in range(a))) / row[a])
            total += 0.5 * np.sum(scores**2 - whites[a] ** 2) if a else 0
        return total

    def lean(self, points: Any, leans: FloatArray, undo: bool = False) -> tuple[list[Any], Any]:
        """Each term's effects, made to follow the correlations; and the log Jacobian. One point may be traced.

        `leans`, shaped (term, level), is the prior's share of each effect's precision. At 1 the effect is non-centred
        in the correlations, and at 0 it is left as it is.
        """
        angles = points[..., self.angles] if points.ndim == 1 else points[..., None, self.angles]
        results, whites, log_jacobian = [], list[Any](), 0.0
        for a, row in enumerate(_factor_rows(angles, self.q)):
            given, sd = points[..., self.effects(a)], np.exp(points[..., self.first_sd + a : self.first_sd + a + 1])
            mean, logs = sd * sum(row[b] * whites[b] for b in range(a)), leans[a] * np.log(row[a])
            results.append(
                (given - leans[a] * mean) * np.exp(-logs) if undo else leans[a] * mean + given * np.exp(logs)
            )
            whites.append(((given if undo else results[a]) - mean) / (sd * row[a]))
            log_jacobian = log_jacobian + np.sum(logs, axis=-1)
        return results, log_jacobian

    def correlate(self, points: FloatArray, rng: np.random.Generator) -> None:
        """Turn draws of independent effects into draws from the prior."""
        points[:, self.angles] = np.arctanh(2 * rng.beta(self._shapes, self._shapes, points[:, self.angles].shape) - 1)
        sds, span = np.exp(points[:, self.sds, None]), self.span
        scores = points[:, span].reshape(len(points), self.q, -1) / sds
        points[:, span] = (sds * (self.factor(points) @ scores)).reshape(len(points), -1)

    def _sheared(self, factor: FloatArray, values: FloatArray, sign: int) -> FloatArray:
        """Move the origin of the sds and effects in `values`, and return the correlations."""
        root = factor * values[..., self.sds, None]
        for a in range(1, self.q):
            root[..., 0, :] += sign * self.centres[a] * root[..., a, :]
            values[..., self.effects(0)] += sign * self.centres[a] * values[..., self.effects(a)]
        values[..., self.sds] = np.linalg.norm(root, axis=-1)
        root /= values[..., self.sds, None]
        first, second = np.tril_indices(self.q, -1)
        return np.asarray((root[..., first, :] * root[..., second, :]).sum(axis=-1))

    def constrain(self, values: FloatArray) -> None:
        """In place, given the sds and the angles."""
        values[..., self.angles] = self._sheared(self.factor(values), values, -1)

    def unconstrain(self, values: FloatArray) -> None:
        """The inverse of `constrain`."""
        correlations = self._sheared(correlation_factor(values[..., self.angles], self.q), values, 1)
        values[..., self.angles] = CorrelationFactor().unconstrain(correlation_factor(correlations, self.q))

    def contains(self, thetas: FloatArray) -> np.ndarray:
        return np.asarray(correlation_factor(thetas[..., self.angles], self.q)[..., -1, -1] > 0)

    def log_jacobian(self, points: FloatArray) -> FloatArray:
        """Of `constrain`. The change of origin keeps the volume of covariance matrices."""
        root = self.factor(points) * np.exp(points[:, self.sds, None])
        first_sd = np.linalg.norm(root[:, 0] - self.centres[1:] @ root[:, 1:], axis=-1)
        by_angles = _log_sech(points[:, self.angles]) @ (2 * (self._shapes - LKJ + 1))
        return np.asarray(by_angles + self.q * (points[:, self.first_sd] - np.log(first_sd)))
