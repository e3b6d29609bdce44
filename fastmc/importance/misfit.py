"""A direct check of a normal's means and sds against a model's, with some draws placed far out in the tails.

Pareto k has no scale. When the weights barely vary, a faint skew and a wide component that holds half of the
variance both put it near 2, and the same weights cannot tell the two apart. Draws from further out can.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from fastmc._common.types import FloatArray
from fastmc.geometry.normal import MultiNormal
from fastmc.importance.evaluation import Job

VALUES_PER_BLOCK = 1 << 21
_CACHED_VALUES = 1 << 17
NEARLY_EQUAL = 0.95  # the ESS, as a share of the draws, above which this check may overrule Pareto k
_FAR_SHARE = 0.125  # far draws of each kind for each plain one
_MOST_TAILS, _IN_EACH_TAIL = 500, 12  # far draws; a few in a tail would pass a mode out there by
_WIDEST = 40.0  # the most that a far draw stretches all coordinates together
_NEAREST, _REACH = 3.0, 3.0  # in sds: a far draw puts one coordinate beyond the first, by an exponential with this mean
_EDGE = 10.0  # sds, beyond which a density of zero may be mere overflow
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
    """The log weights of draws from a normal, and its misfit as judged from those and from far draws."""

    def __init__(self, job: Job, gaussian: MultiNormal, rng: np.random.Generator) -> None:
        self.job, self.gaussian, self.rng = job, gaussian, rng
        self.log_weights = np.empty(0)  # of the plain draws
        self._standard = MultiNormal(np.zeros(len(gaussian.mean)), (gaussian.factor.T / gaussian.sd).T)
        # Sums of 1, t and t^2, weighted for the model and then for the normal itself. The second row's errors are
        # known, and nearly those of the first, so it serves as a control variate.
        self._sums = np.zeros((2, 1 + 2 * len(gaussian.mean)))
        self._largest, self._squares = -math.inf, 0.0
        self._tails = rng.permutation(2 * len(gaussian.mean))  # each coordinate's two, in the order of their turns
        self.meets_an_edge = False  # beyond which the model's density is zero

    def draw(self, n: int) -> Self:
        """Add n plain draws, and far ones: up to a limit, several in each tail of each coordinate."""
        dim, rng = len(self.gaussian.mean), self.rng
        n_blocks = math.ceil(n / max(_CACHED_VALUES // dim, min(dim, VALUES_PER_BLOCK // dim), 1))
        n_wide = math.ceil(_FAR_SHARE * n / n_blocks)
        n_tail = max(n_wide, math.ceil(min(2 * dim * _IN_EACH_TAIL, _MOST_TAILS) / n_blocks))
        for size in np.diff(np.arange(n_blocks + 1) * n // n_blocks):
            z = rng.standard_normal((size + n_tail + n_wide, dim))
            self._put_in_tails(z[size:-n_wide])
            radii = math.sqrt(dim) * _WIDEST ** ((np.arange(n_wide) + rng.random()) / n_wide)
            z[-n_wide:] *= (radii / np.linalg.norm(z[-n_wide:], axis=1))[:, None]
            self._add(z, size, n_tail)
        return self

    def _put_in_tails(self, z: FloatArray) -> None:
        """In each, one coordinate lies far out, and the others follow it as the normal says."""
        chosen, is_upper = np.divmod(np.resize(self._tails, len(z)), 2)
        places = (2 * is_upper - 1) * (_NEAREST + self.rng.exponential(_REACH, len(z)))
        self._tails = np.roll(self._tails, -len(z))
        if self._standard.factor.ndim == 1:
            z[np.arange(len(z)), chosen] = places
        else:
            directions = self._standard.factor[chosen]
            z += (places - np.einsum("ij,ij->i", directions, z))[:, None] * directions

    def _add(self, z: FloatArray, n_plain: int, n_tail: int) -> None:
        t = self._standard.place(z)  # in marginal sds
        points = t * self.gaussian.sd
        points += self.gaussian.mean
        plain = self.job.evaluate(points[:n_plain])
        with np.errstate(all="ignore"):  # the user's function may overflow out there
            log_weights = np.append(plain, self.job.evaluate(points[n_plain:]))
        self.meets_an_edge |= bool((np.abs(t[log_weights == -np.inf]) < _EDGE).all(axis=1).any())
        squares = np.einsum("ij,ij->i", z, z)
        log_weights -= self.gaussian.log_peak - 0.5 * squares
        self.log_weights = np.append(self.log_weights, log_weights[:n_plain])
        # Every draw is weighted against the mixture of all three kinds, so no weight is much above its plain value.
        kinds = [np.zeros(len(t)), _log_tail_over_normal(t), _log_wide_over_normal(squares, z.shape[1])]
        shares = np.array([[n_plain], [n_tail], [len(t) - n_plain - n_tail]]) / len(t)
        log_mixture = np.logaddexp.reduce(kinds + np.log(shares))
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
    """The log density of the draws whose log radius is uniform, less the normal's, at these squared radii."""
    of_log_radius = math.log(2) + dim / 2 * np.log(squares / 2) - squares / 2 - math.lgamma(dim / 2)
    return np.where(
        (dim <= squares) & (squares <= dim * _WIDEST**2), -math.log(math.log(_WIDEST)) - of_log_radius, -np.inf
    )


def _log_tail_over_normal(t: FloatArray) -> FloatArray:
    """The same for the draws with one coordinate in a tail, at points that lie t marginal sds from the mean."""
    sizes = np.abs(t).ravel()
    far = np.flatnonzero(sizes > _NEAREST)
    rows, logs = far // t.shape[1], sizes[far] ** 2 / 2 - (sizes[far] - _NEAREST) / _REACH
    np.maximum.at(largest := np.full(len(t), -np.inf), rows, logs)
    totals = np.maximum(np.bincount(rows, np.exp(logs - largest[rows]), len(t)), 1)
    return largest + np.log(totals * math.sqrt(2 * math.pi) / (2 * _REACH * t.shape[1]))
