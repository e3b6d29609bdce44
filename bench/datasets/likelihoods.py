"""Five smooth likelihoods that no GLM family covers, as Programs on simulated rows."""

import numpy as np
from scipy import special

import fastmc as mc
from fastmc import dist


def _predictor(m, X):
    return X @ m.param("beta", dist.Normal(0, 2.5), shape=X.shape[1])


def student_t(m, X, y):
    m.observe("y", dist.StudentT(4, _predictor(m, X), m.param("scale", dist.LogNormal(0, 1))), y)


def negative_binomial(m, X, y):
    m.observe("y", dist.NegativeBinomial(np.exp(_predictor(m, X)), m.param("shape", dist.LogNormal(0, 1))), y)


def beta(m, X, y):
    mean, precision = special.expit(_predictor(m, X)), m.param("precision", dist.LogNormal(0, 1))
    m.observe("y", dist.Beta(mean * precision, (1 - mean) * precision), y)


def decay(m, t, y):
    height, rate, scale = (m.param(name, dist.LogNormal(0, 1)) for name in ("height", "rate", "scale"))
    m.observe("y", dist.Normal(height * np.exp(-rate * t), scale), y)


def mixture(m, y):
    share, centre = m.param("share", dist.Beta(2, 2)), m.param("centre", dist.Normal(0, 5))
    parts = [dist.Normal(centre, 1), dist.Normal(centre + m.param("gap", dist.LogNormal(1, 1)), 1)]
    m.observe("y", dist.Mixture(np.stack([share, 1 - share]), parts), y)


FUNCTIONS = {function.__name__: function for function in (student_t, negative_binomial, beta, decay, mixture)}


def simulate(name, n_rows, n_columns=10, seed=0):
    """The function's data. The regressions' first column is an intercept, and the others are correlated."""
    rng = np.random.default_rng(seed)
    if name == "decay":
        t = rng.uniform(0, 4, n_rows)
        return t, 2 * np.exp(-0.7 * t) + 0.3 * rng.standard_normal(n_rows)
    if name == "mixture":
        return (rng.standard_normal(n_rows) + np.where(rng.random(n_rows) < 0.3, -1, 2),)
    X = rng.standard_normal((n_rows, n_columns))
    X += 0.5 * rng.standard_normal((n_rows, 1))
    X[:, 0] = 1
    eta = X @ np.append(0.5, rng.normal(0, 0.2, n_columns - 1))
    if name == "student_t":
        return X, eta + 0.7 * rng.standard_t(4, n_rows)
    if name == "beta":
        return X, rng.beta(8 * special.expit(eta), 8 * special.expit(-eta)).clip(1e-12, 1 - 1e-12)
    return X, rng.negative_binomial(2, 2 / (2 + np.exp(eta))).astype(float)


def program(name, *sizes):
    return mc.Program(FUNCTIONS[name], *simulate(name, *sizes))
