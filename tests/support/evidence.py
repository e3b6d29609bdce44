"""Targets whose evidence and moments are known."""

import warnings

import numpy as np
from scipy import stats
from scipy.special import digamma, polygamma

import fastmc as mc


class Regression:
    """Linear regression with unit noise and a standard normal prior, on 40 rows and 10 correlated columns."""

    def __init__(self):
        i, j = np.arange(1, 41)[:, None], np.arange(1, 11)
        self.X = np.cos(0.37 * i * j) + np.cos(0.11 * i)
        self.y = self.X @ np.linspace(-1, 1, 10) + np.sin(i[:, 0] ** 2)
        self.precision = np.eye(10) + self.X.T @ self.X
        self.cov = np.linalg.inv(self.precision)
        self.mean, self.sd = self.cov @ self.X.T @ self.y, np.sqrt(np.diag(self.cov))
        self.log_evidence = stats.multivariate_normal(np.zeros(40), np.eye(40) + self.X @ self.X.T).logpdf(self.y)
        self.prior = stats.multivariate_normal(np.zeros(10))

    def logp(self, x):
        residual = self.y - self.X.dot(x)
        return -0.5 * (residual.dot(residual) + x.dot(x)) - 25 * np.log(2 * np.pi), residual.dot(self.X) - x

    def model(self, grad=True):
        return mc.Target(self.logp if grad else lambda x: self.logp(x)[0], 10, grad=grad)

    def compiled(self, grad=True):
        import numba
        from numba import types

        mean, precision = self.mean, self.precision
        peak = self.logp(mean)[0]
        pointer = types.CPointer(types.float64)

        @numba.cfunc(types.intc(types.intp, pointer, pointer, pointer, types.voidptr))
        def logp(dim, x, value, gradient, _):
            value[0] = peak
            for i in range(dim):
                gradient[i] = 0.0
                for j in range(dim):
                    gradient[i] -= precision[i, j] * (x[j] - mean[j])
                value[0] += 0.5 * gradient[i] * (x[i] - mean[i])
            return 1

        return mc.Target(logp, 10, grad=grad)


def two_modes(share=0.5):
    """share N(0, 1) + (1 - share) N(12, 1), normalised."""

    def logp(x):
        near, far = np.log(share) - x[0] ** 2 / 2, np.log1p(-share) - (x[0] - 12) ** 2 / 2
        total = np.logaddexp(near, far)
        return total - 0.5 * np.log(2 * np.pi), 12 * np.exp(far - total) - x

    return mc.Target(logp, 1, grad=True)


def bounded():
    """Gamma(3) on (0, inf), Beta(2, 4) stretched over (1, 3), and minus Gamma(5); with means, sds and log evidence."""

    def logp(x):
        value = 2 * np.log(x[0]) - x[0] + np.log(x[1] - 1) + 3 * np.log(3 - x[1]) + 4 * np.log(-x[2]) + x[2]
        return value, np.array([2 / x[0] - 1, 1 / (x[1] - 1) - 3 / (3 - x[1]), 4 / x[2] + 1])

    model = mc.Target(logp, 3, grad=True, bounds=[(0, None), (1, 3), (None, 0)], names=["a", "b", "c"])
    return model, np.array([3, 5 / 3, -5]), np.sqrt([3, 4 * 8 / 252, 5]), np.log(2 * (32 / 20) * 24)


def quietly(function, *args, **kwargs):
    """Call without ConvergenceWarnings, which elsewhere fail the test."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", mc.ConvergenceWarning)
        return function(*args, **kwargs)


def grouped_glm():
    """A Gaussian GLM with five well-measured groups."""
    rng = np.random.default_rng(0)
    x, group = rng.standard_normal(100), np.arange(100) % 5
    return mc.GLM(x, x + (group - 2) + rng.standard_normal(100), "gaussian", groups=group)


def log_gamma(shape, dim):
    """Independent logarithms of Gamma(shape) variables, unnormalised; with their mean and sd."""
    model = mc.Target(lambda x: ((shape * x - np.exp(x)).sum(), shape - np.exp(x)), dim, grad=True)
    return model, digamma(shape), np.sqrt(polygamma(1, shape))


def small_glm(family, n=60, seed=0):
    """A GLM of three parameters, with an uncentred column, weights and an offset."""
    rng = np.random.default_rng(seed)
    has_extra = family in ("gaussian", "gamma", "negative_binomial")
    X = 3 + 2 * rng.standard_normal((n, 1 if has_extra else 2))
    offset = 0.2 * rng.standard_normal(n)
    eta = 0.3 * X[:, 0] - 1 + offset
    y = {
        "logistic": eta + rng.logistic(size=n) > 0,
        "probit": eta + rng.standard_normal(n) > 0,
        "poisson": rng.poisson(np.exp(eta)),
        "negative_binomial": rng.poisson(np.exp(eta + 1) * rng.exponential(size=n)),
        "gamma": rng.gamma(3, np.exp(eta) / 3),
        "gaussian": eta + rng.standard_normal(n),
    }[family]
    return mc.GLM(X, y, family, offset=offset, weights=rng.integers(1, 3, n))


def by_quadrature(model, nodes=11):
    """Log evidence, means and sds of a small GLM, by a Gauss-Hermite grid over its density on the user's scale."""
    centre = mc.optimize.expand(model)
    points = centre.mode + np.random.default_rng(0).standard_normal((2000, model.dim)) @ centre.factor.T
    logged = np.array([name in ("sigma", "shape") for name in model.names])
    rough = np.where(logged, points, model.constrain(points))
    factor = 1.1 * np.linalg.cholesky(np.atleast_2d(np.cov(rough.T)))
    z, weights = (
        np.stack(np.meshgrid(*[a] * model.dim), -1).reshape(-1, model.dim)
        for a in np.polynomial.hermite_e.hermegauss(nodes)
    )
    grid = rough.mean(axis=0) + z @ factor.T
    thetas = grid.copy()
    thetas[:, logged] = np.exp(grid[:, logged])
    logs = [model.log_density(theta)[0] for theta in thetas] + grid[:, logged].sum(axis=1)
    logs += np.log(weights).sum(axis=1) + (z**2).sum(axis=1) / 2 + np.linalg.slogdet(factor)[1]
    total = np.logaddexp.reduce(logs)
    mean = np.exp(logs - total) @ thetas
    return total, mean, np.sqrt(np.exp(logs - total) @ (thetas - mean) ** 2)
