"""Full-rank Gaussian variational inference for logistic regression: reparameterised gradients and Adam."""

import numpy as np


def logistic_elbo(X, y, prior_sd, mean, factor):
    """The ELBO of N(mean, factor factor'), with each row's expectation by Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    centre, spread = X @ mean, np.linalg.norm(X @ factor, axis=1)
    softplus = np.logaddexp(0, centre[:, None] + spread[:, None] * nodes) @ weights / weights.sum()
    divergence = 0.5 * ((mean @ mean + (factor**2).sum()) / prior_sd**2 - len(mean))
    return y @ centre - softplus.sum() - divergence + np.log(np.abs(np.diag(factor)) / prior_sd).sum()


def best_gaussian(X, y, prior_sd):
    """The mean and Cholesky factor that maximise `logistic_elbo`, by its fixed point. No randomness."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    weights, dim = weights / weights.sum(), X.shape[1]
    mean, factor = np.zeros(dim), np.zeros((dim, dim))
    for _ in range(40):
        chances = 1 / (1 + np.exp(-(X @ mean)[:, None] - np.linalg.norm(X @ factor, axis=1)[:, None] * nodes))
        cov = np.linalg.inv((X.T * ((chances * (1 - chances)) @ weights)) @ X + np.eye(dim) / prior_sd**2)
        mean = mean + cov @ (X.T @ (y - chances @ weights) - mean / prior_sd**2)
        factor = np.linalg.cholesky(cov)
    return mean, factor


def adam_fit(X, y, prior_sd, steps, rate, draws, rng):
    """The mean and factor, averaged over the second half of the steps."""
    dim, pull, columns = X.shape[1], X.T @ (y - 0.5), np.ascontiguousarray(X.T)
    # Row 0 is the mean, and the rest the transposed factor.
    parameters = np.vstack([np.zeros(dim), 0.1 * np.eye(dim)])
    free = np.vstack([np.ones(dim), np.triu(np.ones((dim, dim)))]) / draws
    first, second, total = (np.zeros_like(parameters) for _ in range(3))
    noise, diagonal = np.ones((draws, dim + 1)), (np.arange(dim) + 1, np.arange(dim))
    for step in range(1, steps + 1):
        noise[:, 1:] = rng.standard_normal((draws, dim))
        points = noise @ parameters
        slopes = pull - 0.5 * np.tanh(0.5 * points @ columns) @ X - points / prior_sd**2
        gradient = (noise.T @ slopes) * free
        gradient[diagonal] += 1 / parameters[diagonal]
        first += 0.1 * (gradient - first)
        second += 0.01 * (gradient**2 - second)
        parameters += rate * np.sqrt(1 - 0.99**step) / (1 - 0.9**step) * first / (np.sqrt(second) + 1e-8)
        if 2 * step > steps:
            total += parameters
    total /= steps - steps // 2
    return total[0], total[1:].T
