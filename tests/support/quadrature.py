"""Kernels written from their definitions, and test draws."""

import numpy as np
from scipy.signal import lfilter

from fastmc.quadrature import RBF, Matern
from fastmc.quadrature.kernels import CAUCHY, Cauchy

SMOOTHNESSES = [np.inf, 0.5, 1.5, 2.5]


def make_kernel(nu, lengthscale=None):
    if nu == CAUCHY:
        return Cauchy(lengthscale)
    return RBF(lengthscale) if nu == np.inf else Matern(nu, lengthscale)


def factor(nu, distance, exp=np.exp):
    """The one-dimensional kernel at a distance in length scales."""
    if nu == np.inf:
        return exp(-(distance**2) / 2)
    if nu == CAUCHY:
        return 1 / (1 + distance**2 / 2)
    u = (2 * nu) ** 0.5 * abs(distance)
    return exp(-u) * {0.5: 1, 1.5: 1 + u, 2.5: 1 + u + u * u / 3}[nu]


def gram(nu, lengthscale, x, y):
    return factor(nu, (x[:, None] - y[None]) / lengthscale).prod(axis=2)


def dense_mmd(nu, lengthscale, x, x_weights, y, y_weights):
    points, weights = np.concatenate([x, y]), np.concatenate([x_weights, -y_weights])
    return np.sqrt(weights @ gram(nu, lengthscale, points, points) @ weights)


def autoregressive(rng, chains, draws, dim, rho):
    """Stationary chains with standard normal marginals, of shape (chains, draws, dim)."""
    noise = rng.standard_normal((chains, draws, dim))
    noise[:, 1:] *= np.sqrt(1 - rho**2)
    return lfilter([1], [1, -rho], noise, axis=1)
