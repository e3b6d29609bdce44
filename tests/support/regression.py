"""Simulated regressions, and their likelihoods from SciPy."""

import numpy as np
from scipy import stats
from scipy.special import expit, ndtr

FAMILIES = ["logistic", "probit", "poisson", "negative_binomial", "gamma", "gaussian"]


def response_law(family, eta, extra=None, trials=1):
    match family:
        case "logistic" | "probit":
            return stats.binom(trials, expit(eta) if family == "logistic" else ndtr(eta))
        case "poisson":
            return stats.poisson(np.exp(eta))
        case "negative_binomial":
            return stats.nbinom(extra, extra / (extra + np.exp(eta)))
        case "gamma":
            return stats.gamma(extra, scale=np.exp(eta) / extra)
    return stats.norm(eta, extra)


def log_likelihood(family, y, eta, extra=None, trials=1):
    law = response_law(family, eta, extra, trials)
    return law.logpdf(y) if family in ("gamma", "gaussian") else law.logpmf(y)


def grouped_data(family, sizes, n_rows, sds=None, extra=2.0, nested=False, trials=1):
    """X, y and groups. Every level occurs."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, 2))
    codes = [rng.permutation(n_rows) % size for size in sizes]
    if nested:
        codes[0] = codes[1] % sizes[0]
    eta = 0.3 + X @ [0.5, -0.3]
    for size, sd, code in zip(sizes, sds or [0.7] * len(sizes), codes, strict=True):
        eta += sd * rng.standard_normal(size)[code]
    y = response_law(family, eta, extra, trials).rvs(random_state=rng)
    return X, y, {f"g{k}": code for k, code in enumerate(codes)}
