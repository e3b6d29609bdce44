"""A direct check of a normal's means and sds against a model's, with some draws placed far out in the tails.

Pareto k has no scale. When the weights barely vary, a faint skew and a wide component that holds half of the
variance both put it near 2, and the same weights cannot tell the two apart. Draws from further out can.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastmc._common.types import FloatArray
from fastmc.geometry.normal import MultiNormal
from fastmc.importance.evaluation import Job

VALUES_PER_BLOCK = 1 << 21
NEARLY_EQUAL = 0.95  # the ESS, as a share of the draws, above which this check may overrule Pareto k
_FAR_SHARE = 0.125  # far draws of each kind for each plain one
_WIDEST = 40.0  # the most that a far draw stretches all coordinates together
_REACH = 4.0  # in sds: the scale of the Laplace distribution that a far draw gives to one coordinate
_NOISE = 5.0  # standard errors


class Misfit(NamedTuple):
    """The largest errors of a normal's marginals, and the effective sample size behind them."""

    mean: float  # in its sds
    log_sd: float
    ess: float

    def exceeds(self, tolerance: float) -> bool:
        """Whether a log sd errs by more than `tolerance`, or a mean by twice that, and by more than noise."""
        noise = _NOISE / math.sqrt(self.ess)
        return self.log_sd > max(tolerance, noise / math.sqrt(2)) or self.mean > max(2 * tolerance, noise)


def block_sizes(n: int, width: int) -> Iterator[int]:
    block = max(VALUES_PER_BLOCK // width, 1)
    return (min(block, n - first) for first in range(0, n, block))


class Probe:
    """The log weights of `n` draws from a normal, and its misfit as judged from those and from far draws."""

    def __init__(self, job: Job, gaussian: MultiNormal, n: int, rng: np.random.Generator) -> None:
        self.job, self.gaussian, self.rng = job, gaussian, rng
        self.log_weights = np.empty(0)  # of the plain draws
        self._standard = MultiNormal(np.zeros(len(gaussian.mean)), (gaussian.factor.T / gaussian.sd).T)
        # Sums of 1, t and t^2, weighted for the model and then for the normal itself. The second row's errors are
        # known, and nearly those of the first, so it serves as a control variate.
        self._sums = np.zeros((2, 1 + 2 * len(gaussian.mean)))
        self._largest, self._squares = -math.inf, 0.0
        for size in block_sizes(n, len(gaussian.mean)):
            n_far = math.ceil(_FAR_SHARE * size)
            z = rng.standard_normal((size + 2 * n_far, len(gaussian.mean)))
            self._make_far(z[size:-n_far])
            radii = math.sqrt(z.shape[1]) * _WIDEST ** ((np.arange(n_far) + rng.random()) / n_far)
            z[-n_far:] *= (radii / np.linalg.norm(z[-n_far:], axis=1))[:, None]
            self._add(z, size)

    def _make_far(self, z: FloatArray) -> None:
        """In each, one coordinate has a wide Laplace distribution, and the others follow it as the normal says."""
        chosen, places = self.rng.integers(z.shape[1], size=len(z)), self.rng.laplace(0, _REACH, len(z))
        if self._standard.factor.ndim == 1:
            z[np.arange(len(z)), chosen] = places
        else:
            directions = self._standard.factor[chosen]
            z += (places - np.einsum("ij,ij->i", directions, z))[:, None] * directions

    def _add(self, z: FloatArray, n_plain: int) -> None:
        t = self._standard.place(z)  # in marginal sds
        points = t * self.gaussian.sd
        points += self.gaussian.mean
        plain = self.job.evaluate(points[:n_plain])
        with np.errstate(all="ignore"):  # the user's function may overflow out there
            log_weights = np.append(plain, self.job.evaluate(points[n_plain:]))
        squares = np.einsum("ij,ij->i", z, z)
        log_weights -= self.gaussian.log_peak - 0.5 * squares
        self.log_weights = np.append(self.log_weights, log_weights[:n_plain])
        # Every draw is weighted against the mixture of all three kinds, so no weight is much above its plain value.
        share, far = n_plain / len(t), np.logaddexp(_log_far_over_normal(t), _log_wide_over_normal(squares, z.shape[1]))
        log_mixture = np.logaddexp(math.log(share), math.log((1 - share) / 2) + far)
        log_weights -= log_mixture
        if (top := max(self._largest, log_weights.max())) > -np.inf:
            weights, fade = np.exp([log_weights - top, -log_mixture]), math.exp(self._largest - top)
            self._sums[0] *= fade
            self._sums += np.column_stack([weights.sum(axis=1), weights @ t, weights @ np.square(t)])
            self._largest, self._squares = top, fade**2 * self._squares + weights[0] @ weights[0]

    @property
    def misfit(self) -> Misfit:
        if not self._squares:
            return Misfit(math.inf, math.inf, 1.0)
        mean, second = np.hsplit(self._sums[:, 1:] / self._sums[:, :1], 2)
        log_sd = 0.5 * np.log(np.maximum(second - mean**2, 1e-300))
        ess = self._sums[0, 0] ** 2 / self._squares
        return Misfit(np.abs(mean[0] - mean[1]).max(), np.abs(log_sd[0] - log_sd[1]).max(), ess)


def _log_wide_over_normal(squares: FloatArray, dim: int) -> FloatArray:
    """The same for the draws whose log radius is uniform, at these squared radii."""
    of_log_radius = math.log(2) + dim / 2 * np.log(squares / 2) - squares / 2 - math.lgamma(dim / 2)
    return np.where(
        (dim <= squares) & (squares <= dim * _WIDEST**2), -math.log(math.log(_WIDEST)) - of_log_radius, -np.inf
    )


def _log_far_over_normal(t: FloatArray) -> FloatArray:
    """The log density of the far draws less the normal's, at points that lie t marginal sds from its mean."""
    logs = np.abs(t, dtype=np.float32)  # ample for a weight, and twice as quick
    logs *= 0.5 * logs - 1 / _REACH
    largest = logs.max(axis=1).astype(float)
    logs -= largest[:, None].astype(np.float32)
    return largest + np.log(
        np.exp(logs.clip(-60, out=logs), out=logs).mean(axis=1) * math.sqrt(2 * math.pi) / (2 * _REACH)
    )
