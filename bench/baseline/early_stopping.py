"""Entropy along gradient ascent for Bayesian logistic regression, in NumPy, with all runs at once."""

import numpy as np
from scipy.special import expit


def log_weights(X, y, prior_sd, starts, step_size, steps):
    """Each run's log importance weight after these steps from draws of the N(0, prior_sd^2) prior."""
    points, identity = starts.copy(), np.eye(X.shape[1])
    outer = (X[:, :, None] * X[:, None, :]).reshape(len(X), -1)
    log_volume = np.zeros(len(points))
    for _ in range(steps):
        p = expit(points @ X.T)
        hessians = ((p * (1 - p)) @ outer).reshape(-1, *identity.shape) + identity / prior_sd**2
        log_volume += np.linalg.slogdet(identity - step_size * hessians)[1]
        points += step_size * ((y - p) @ X - points / prior_sd**2)
    likelihood = -np.logaddexp(0, (1 - 2 * y) * (points @ X.T)).sum(axis=1)
    return likelihood + (starts**2 - points**2).sum(axis=1) / (2 * prior_sd**2) + log_volume
