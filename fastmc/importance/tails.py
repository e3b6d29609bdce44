"""A direct check of a normal's means and sds against a model's, with some draws placed far out in the tails.

Pareto k has no scale. When the weights barely vary, a faint skew and a wide component that holds half of the
variance both put it near 2, and the same weights cannot tell the two apart. Draws from further out can.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastmc._common.types import FloatArray
from fastmc.importance.evaluation import evaluate
from fastmc.importance.proposals import Gaussian
from fastmc.models import ContinuousModel

VALUES_PER_BLOCK = 1 << 21
NEARLY_EQUAL = 0.95  # the ESS, as a share of the draws, above which this check may overrule Pareto k
_FAR_SHARE = 0.125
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


def probe(
    model: ContinuousModel, gaussian: Gaussian, n: int, threads: int, rng: np.random.Generator
) -> tuple[FloatArray, Misfit]:
    """The log weights of `n` draws from the normal, and its misfit as judged from those and an eighth more."""
    sd, plain = gaussian.sd, []
    largest, squares, sums = -np.inf, 0.0, np.zeros(1 + 2 * model.dim)
    for size in block_sizes(n, model.dim):
        points, log_normal = gaussian.draw(size, rng)
        far = _far_draws(gaussian, math.ceil(_FAR_SHARE * size), rng)
        plain.append(evaluate(model.density, points, threads) - log_normal)
        with np.errstate(all="ignore"):  # the user's function may overflow out there
            log_weights = np.append(plain[-1], evaluate(model.density, far, threads) - gaussian.log_density(far))
        t = (np.concatenate([points, far]) - gaussian.mean) / sd
        # Every draw is weighted against the mixture of both kinds, so no weight is much above its plain value.
        share = len(far) / len(t)
        log_weights -= np.logaddexp(math.log1p(-share), math.log(share) + _log_far_over_normal(t))
        if (top := max(largest, log_weights.max())) > -np.inf:
            weights, fade, largest = np.exp(log_weights - top), math.exp(largest - top), top
            sums = fade * sums + np.concatenate([[weights.sum()], weights @ t, weights @ np.square(t)])
            squares = fade**2 * squares + weights @ weights
    if not squares:
        return np.concatenate(plain), Misfit(math.inf, math.inf, 1.0)
    mean, second = sums[1:].reshape(2, -1) / sums[0]
    log_sd = 0.5 * np.log(np.maximum(second - mean**2, 1e-300))
    return np.concatenate(plain), Misfit(np.abs(mean).max(), np.abs(log_sd).max(), sums[0] ** 2 / squares)


def _far_draws(gaussian: Gaussian, n: int, rng: np.random.Generator) -> FloatArray:
    """In each, one coordinate has a wide Laplace distribution, and the others follow it as the normal says."""
    z, chosen = rng.standard_normal((n, len(gaussian.mean))), rng.integers(len(gaussian.mean), size=n)
    places = rng.laplace(0, _REACH, n)
    if gaussian.factor.ndim == 1:
        z[np.arange(n), chosen] = places
    else:
        directions = gaussian.factor[chosen] / gaussian.sd[chosen, None]
        z += (places - (directions * z).sum(axis=1))[:, None] * directions
    return gaussian.place(z)


def _log_far_over_normal(t: FloatArray) -> FloatArray:
    """The log density of the far draws less the normal's, at points that lie t marginal sds from its mean."""
    logs = np.abs(t)
    logs *= 0.5 * logs - 1 / _REACH
    largest = logs.max(axis=1)
    logs -= largest[:, None]
    return largest + np.log(np.exp(logs, out=logs).mean(axis=1) * math.sqrt(2 * math.pi) / (2 * _REACH))
