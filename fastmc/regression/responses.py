"""Each family's mean, log likelihood and random draws, for linear predictors shaped (row, draw).

`extra` holds each draw's shape or sigma. `y` and `trials` are columns, and a binomial `y` counts successes.
"""

import numpy as np
from scipy.special import betaln, expit, gammaln, log_ndtr, ndtr

from fastmc._common.types import FloatArray
from fastmc.models.families import BINOMIAL

_MAX_POISSON_MEAN = 1e15  # NumPy refuses means near 2**63; here the noise is below the eighth digit


def mean(family: str, eta: FloatArray) -> FloatArray:
    """For the binomial families, the probability of success in one trial."""
    if family in BINOMIAL:
        return expit(eta) if family == "logistic" else ndtr(eta)
    with np.errstate(over="ignore"):
        return eta if family == "gaussian" else np.exp(eta)


def _softplus(x: FloatArray) -> FloatArray:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def log_likelihood(family: str, eta: FloatArray, extra: FloatArray, y: FloatArray, trials: FloatArray) -> FloatArray:
    if family in BINOMIAL:
        ways = gammaln(trials + 1) - gammaln(y + 1) - gammaln(trials - y + 1)
        if family == "logistic":
            return ways + y * eta - trials * _softplus(eta)
        return ways + y * log_ndtr(eta) + (trials - y) * log_ndtr(-eta)
    if family == "poisson":
        return y * eta - np.exp(eta) - gammaln(y + 1)
    if family == "gaussian":
        return -0.5 * np.square((y - eta) / extra) - np.log(extra * np.sqrt(2 * np.pi))
    if family == "gamma":
        log_ratio = np.log(y) - eta
        return extra * (log_ratio - np.exp(log_ratio)) + (extra * np.log(extra) - gammaln(extra)) - np.log(y)
    # Unlike a difference of log gammas, betaln keeps its digits as the shape nears the Poisson limit.
    counts, inverse = np.unique(y.ravel(), return_inverse=True)
    ways = -betaln(counts[:, None] + 1, extra) - np.log(counts[:, None] + extra)
    log_odds = eta - np.log(extra)
    return ways[inverse] + y * log_odds - (y + extra) * _softplus(log_odds)


def simulate(
    family: str, eta: FloatArray, extra: FloatArray, trials: FloatArray, rng: np.random.Generator
) -> FloatArray:
    mu = mean(family, eta)
    if family in BINOMIAL:
        return rng.binomial(trials.astype(np.int64), mu).astype(np.float64)
    if family == "gaussian":
        return rng.normal(mu, extra)
    if family != "poisson":
        mu = mu * rng.gamma(extra, 1 / extra, mu.shape)
    if family == "gamma":
        return mu
    return np.where(mu < _MAX_POISSON_MEAN, rng.poisson(np.fmin(mu, _MAX_POISSON_MEAN)), np.round(mu))
