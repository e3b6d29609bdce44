"""Textbook SGLD and SGHMC for logistic regression, with random numbers drawn for many steps at once."""

import numpy as np
from scipy.special import expit

ROWS_AT_ONCE = 2048


def _batches(X, y, batch_size, n_steps, noise_sd, rng):
    """Each step's rows, responses and noise. One gather serves as many steps as fit in the cache."""
    block = max(ROWS_AT_ONCE // batch_size, 1)
    for start in range(0, n_steps, block):
        count = min(block, n_steps - start)
        rows = rng.integers(len(X), size=(count, batch_size))
        noises = noise_sd * rng.standard_normal((count, X.shape[1]))
        yield from zip(X.take(rows, axis=0), y.take(rows), noises, strict=True)


def sgld(X, y, prior_sd, start, h, batch_size, n_steps, rng):
    beta, draws = start.copy(), np.empty((n_steps, len(start)))
    scale, kept = h * len(X) / batch_size, 1 - h / prior_sd**2
    for step, (batch, response, noise) in enumerate(_batches(X, y, batch_size, n_steps, np.sqrt(2 * h), rng)):
        beta = draws[step] = kept * beta + scale * (response - expit(batch.dot(beta))).dot(batch) + noise
    return draws


def sghmc(X, y, prior_sd, start, h, friction, batch_size, n_steps, rng):
    """The velocity is h times the momentum, which saves a product."""
    beta, velocity, draws = start.copy(), np.zeros_like(start), np.empty((n_steps, len(start)))
    scale, shrink, kept = h * h * len(X) / batch_size, h * h / prior_sd**2, 1 - h * friction
    batches = _batches(X, y, batch_size, n_steps, h * np.sqrt(2 * h * friction), rng)
    for step, (batch, response, noise) in enumerate(batches):
        velocity = kept * velocity + scale * (response - expit(batch.dot(beta))).dot(batch) - shrink * beta + noise
        beta = np.add(beta, velocity, out=draws[step])
    return draws
