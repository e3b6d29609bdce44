"""Exact subsampling for logistic regression: a Laplace surrogate, exact rows, and a Poisson correction."""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import expit

BLOCK = 4096  # rows that stay in cache between one product and the next


def merge(X, y, rng):
    """Distinct rows, their counts and their successes, if a sample shows repeats."""
    direction = rng.standard_normal(X.shape[1])
    sample = X[:: max(1, len(X) // 10_000)]
    if len(np.unique(sample @ direction)) > 0.99 * len(sample):
        return X, np.ones(len(X)), y
    _, first, group = np.unique(X @ direction, return_index=True, return_inverse=True)
    return X[first], np.bincount(group).astype(float), np.bincount(group, y)


def newton(X, counts, successes, precision, beta):
    """A point near the mode, the predictors and Cholesky factor there, and the whitened step to the mode."""
    eta = np.empty(len(X))
    while True:
        gradient, hessian = -precision * beta, np.diag(precision)
        for start in range(0, len(X), BLOCK):
            rows = slice(start, start + BLOCK)
            eta[rows] = X[rows] @ beta
            p = 0.5 + 0.5 * np.tanh(0.5 * eta[rows])
            gradient += (successes[rows] - counts[rows] * p) @ X[rows]
            scaled = X[rows] * np.sqrt(counts[rows] * p * (1 - p))[:, None]
            hessian += scaled.T @ scaled
        lower = np.linalg.cholesky(hessian)
        step = solve_triangular(lower, gradient, lower=True)
        if step @ step < 0.1:
            return beta, eta, lower, step
        beta = beta + solve_triangular(lower.T, step)


def remainder(eta, p, t):
    return np.logaddexp(0, eta + t) - np.logaddexp(0, eta) - t * (p + 0.5 * t * p * (1 - p))


def sample(X, y, prior_sd, n_draws, rng, steps_per_draw=2, max_rate=0.1):
    """One chain, for independent N(0, prior_sd) priors. Any intercept is a column of X."""
    X, counts, successes = merge(X, y, rng)
    d = X.shape[1]
    precision, beta = np.full(d, prior_sd**-2.0), np.zeros(d)
    if len(X) > 100_000:
        beta = newton(X[::32], counts[::32], successes[::32], precision, beta)[0]
    beta, eta, lower, peak = newton(X, counts, successes, precision, beta)
    W = solve_triangular(lower, np.eye(d), lower=True).T
    blocks = (X[start : start + BLOCK] @ W for start in range(0, len(X), BLOCK))
    squares = np.concatenate([np.einsum("ij,ij->i", block, block) for block in blocks])
    norms, p, radius = np.sqrt(squares), expit(eta), np.sqrt(d) + 2
    c = counts * np.minimum(0.0962251, np.exp(radius * norms - np.abs(eta))) * squares * norms / 6
    exact = (1.5 * d**1.5 * c > max_rate) | (norms > 1)
    A, eta_exact, p_exact, counts_exact = X[exact] @ W, eta[exact], p[exact], counts[exact]
    c[exact] = squares[exact] = 0
    cumulative, growth = np.cumsum(c), np.sqrt(squares.max())
    shift = -0.5 * (counts * p * (1 - p) * (1 - 2 * p) * squares) @ X @ W
    centre = peak + shift

    def potential(z):
        return counts_exact @ remainder(eta_exact, p_exact, A @ z)

    def force(z):
        t = A @ z
        return (counts_exact * (p_exact * (1 + t * (1 - p_exact)) - expit(eta_exact + t))) @ A

    def split_hmc(z, momentum):
        angle = np.pi / 4 * rng.uniform(0.8, 1.2)
        u = z - centre
        energy = 0.5 * (u @ u + momentum @ momentum) + potential(z)
        for kick in (0.5, 1):
            momentum = momentum + kick * angle * force(centre + u)
            u, momentum = u * np.cos(angle) + momentum * np.sin(angle), momentum * np.cos(angle) - u * np.sin(angle)
        momentum += 0.5 * angle * force(centre + u)
        error = 0.5 * (u @ u + momentum @ momentum) + potential(centre + u) - energy
        return centre + u if error < rng.standard_exponential() else None

    def correction(z, new):
        a, b, s = z @ z, new @ new, z @ new
        longer = max(a, b) ** 0.5
        bound = min(longer * ((a + b) / 2 + ((a - b) ** 2 / 4 + s * s) ** 0.5), (a + b - 2 * s) ** 0.5 * (a + b + s))
        bound *= np.exp(growth * max(0, longer - radius))
        log_ratio = shift @ (z - new)
        if count := rng.poisson(cumulative[-1] * bound):
            i = cumulative.searchsorted(rng.random(count) * cumulative[-1], "right")
            before, after = remainder(eta[i], p[i], np.array([z, new]) @ W.T @ X[i].T)
            change, limit = counts[i] * (after - before), c[i] * bound
            forward = limit + np.minimum(change, 0)
            log_ratio += np.log1p(-change / forward) @ (rng.random(count) * limit < forward)
        return log_ratio

    z, n_steps = centre, n_draws * steps_per_draw
    chain = rng.standard_normal((n_steps, d))
    for noise, threshold in zip(chain, rng.standard_exponential(n_steps), strict=True):
        new = split_hmc(z, noise) if len(A) else centre + noise
        if new is not None and -correction(z, new) < threshold:
            z = new
        noise[:] = z
    return beta + chain[::steps_per_draw] @ W.T
