"""Targets with known answers, and GLM data with an independent log density."""

import re

import numpy as np
from scipy import special, stats

import fastmc as mc

FAMILIES = ["logistic", "probit", "poisson", "negative_binomial", "gamma", "gaussian"]


def standard_normal(dim, **options):
    return mc.Target(lambda x: (-0.5 * x @ x, -x), dim, grad=True, **options)


def normal(mean, cov, grad=True):
    precision = np.linalg.inv(cov)

    def logp(x):
        gradient = precision @ (mean - x)
        value = 0.5 * gradient @ (x - mean)
        return (value, gradient) if grad else value

    return mc.Target(logp, len(mean), grad=grad or None)


def glm_data(family, n_rows, n_columns, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns))
    eta = 0.3 + X @ rng.normal(0, 0.7 / np.sqrt(max(n_columns, 1)), n_columns)
    responses = {
        "logistic": lambda: rng.random(n_rows) < special.expit(eta),
        "probit": lambda: rng.random(n_rows) < special.ndtr(eta),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "negative_binomial": lambda: rng.poisson(rng.gamma(2, np.exp(eta) / 2)),
        "gamma": lambda: rng.gamma(3, np.exp(eta) / 3),
        "gaussian": lambda: rng.normal(eta, 0.8),
    }
    return X, responses[family]().astype(float)


def row_log_likelihood(family, y, eta, extra=None, trials=1):
    """SciPy's log likelihood of each row."""
    if family in ("logistic", "probit"):
        log_cdf = special.log_expit if family == "logistic" else special.log_ndtr
        return np.log(special.comb(trials, y)) + y * log_cdf(eta) + (trials - y) * log_cdf(-eta)
    if family == "gaussian":
        return stats.norm.logpdf(y, eta, extra)
    if family == "poisson":
        return stats.poisson.logpmf(y, np.exp(eta))
    if family == "gamma":
        return stats.gamma.logpdf(y, extra, scale=np.exp(eta) / extra)
    return stats.nbinom.logpmf(y, extra, extra / (extra + np.exp(eta)))


def extra_log_prior(family, extra, scale):
    if family == "negative_binomial":
        return stats.halfnorm.logpdf(extra**-0.5, 0, scale) + np.log(0.5 * extra**-1.5)
    return stats.expon.logpdf(extra, scale=scale)


def printed_prior(model, name):
    """The numbers in the line that `repr` prints for this name."""
    (line,) = (line for line in repr(model).splitlines() if line.strip().startswith(f"{name} ~ "))
    return [float(number) for number in re.findall(r"-?[\d.]+(?:e[-+]?\d+)?", line.split(" ~ ")[1])]


def own_scale(model):
    """That of the printed prior on the family's own parameter."""
    name = {"gaussian": "sigma", "gamma": "shape", "negative_binomial": "1 / sqrt(shape)"}[model.family]
    return printed_prior(model, name)[-1]


def grid_moments(log_density, *axes):
    """Means and sds by summing a vectorised log density over a grid."""
    grid = np.meshgrid(*axes, indexing="ij")
    log_weights = log_density(*grid)
    weights = np.exp(log_weights - log_weights.max())
    mean = np.array([np.average(values, weights=weights) for values in grid])
    return mean, np.sqrt([np.average((v - m) ** 2, weights=weights) for v, m in zip(grid, mean, strict=True)])
