"""Adaptive tempered SMC for logistic regression, with all particles moved in lockstep."""

import numpy as np
from scipy.optimize import brentq


def logistic_likelihood(X, y, block=32):
    """Returns particles -> log likelihoods. Blocks of particles keep the predictors in cache."""
    pull, columns = X.T @ (y - 0.5), np.ascontiguousarray(X.T)
    work = np.empty((block, len(X)))

    def loglik(particles):
        values = particles @ pull
        for first in range(0, len(particles), block):
            own = particles[first : first + block]
            eta = np.abs(np.matmul(own, columns, out=work[: len(own)]), out=work[: len(own)])
            values[first : first + block] -= 0.5 * eta.sum(axis=1)
            np.exp(np.negative(eta, out=eta), out=eta)
            eta += 1
            for start in range(0, len(X), 1000):  # one logarithm for as many factors as cannot overflow
                values[first : first + block] -= np.log(eta[:, start : start + 1000].prod(axis=1))
        return values

    return loglik


def smc(loglik, dim, prior_sd, n, moves, rng):
    """From N(0, prior_sd^2 I), by random-walk moves. Returns the particles, log evidence and evaluations."""
    x = prior_sd * rng.standard_normal((n, dim))
    values, beta, log_evidence, evaluations = loglik(x), 0.0, 0.0, n

    def excess_ess(step, centred):
        weights = np.exp(step * centred)
        return weights.sum() ** 2 / (weights @ weights) - n / 2

    while beta < 1:
        centred = values - values.max()
        is_last = excess_ess(1 - beta, centred) >= 0
        step = 1 - beta if is_last else brentq(excess_ess, 0, 1 - beta, args=(centred,))
        weights, beta = np.exp(step * centred), 1.0 if is_last else beta + step
        log_evidence += step * values.max() + np.log(weights.mean())
        factor = 2.38 / np.sqrt(dim) * np.linalg.cholesky(np.atleast_2d(np.cov(x.T, aweights=weights)))
        chosen = np.searchsorted(np.cumsum(weights) / weights.sum(), (np.arange(n) + rng.random()) / n)
        x, values = x[chosen], values[chosen]
        log_prior = -0.5 * np.einsum("ij,ij->i", x, x) / prior_sd**2
        for _ in range(moves):
            y = x + rng.standard_normal((n, dim)) @ factor.T
            new_values, new_prior = loglik(y), -0.5 * np.einsum("ij,ij->i", y, y) / prior_sd**2
            accept = beta * (values - new_values) + log_prior - new_prior < rng.standard_exponential(n)
            x[accept], values[accept], log_prior[accept] = y[accept], new_values[accept], new_prior[accept]
        evaluations += n * moves
    return x, log_evidence, evaluations
