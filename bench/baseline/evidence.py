"""Hard likelihoods under uniform priors on a cube, with their log evidence by quadrature."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import signal, special, stats


class Problem(NamedTuple):
    loglik: Callable
    low: float
    high: float
    log_integral: float  # of the likelihood over the cube


def eggbox(dim):
    # Each cosine is that of a uniform angle, so minus the log of their product's size is a sum: convolve its law.
    step, n = 2e-6, 100_000
    one = total = np.diff(np.arccos(np.exp(-step * np.arange(n + 1)))) * 2 / np.pi
    for _ in range(dim - 1):
        total = signal.fftconvolve(total, one)[:n]
    heights = (2 + np.exp(-step * (np.arange(n) + dim / 2))) ** 5
    truth = special.logsumexp(heights, b=total / 2) + dim * np.log(10 * np.pi)
    return Problem(lambda x: (2 + np.prod(np.cos(x / 2))) ** 5, 0, 10 * np.pi, truth)


def shells(dim):
    centre = 3.5 * np.eye(dim)[0]

    def loglik(x):
        left, right = np.sqrt(np.sum((x + centre) ** 2)), np.sqrt(np.sum((x - centre) ** 2))
        return np.logaddexp(-50 * (left - 2) ** 2, -50 * (right - 2) ** 2) - np.log(0.1 * np.sqrt(2 * np.pi))

    sphere = 2 * np.pi ** (dim / 2) / special.gamma(dim / 2)
    return Problem(loglik, -6, 6, np.log(2 * sphere * stats.norm(2, 0.1).moment(dim - 1)))


def rosenbrock(dim):
    grid, step = np.linspace(-5, 5, 2001, retstep=True)
    link, message = step * np.exp(-100 * (grid - grid[:, None] ** 2) ** 2 - (1 - grid[:, None]) ** 2), np.ones(2001)
    for _ in range(dim - 1):
        message = link @ message
    truth = np.log(step * message.sum())
    return Problem(lambda x: -np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2), -5, 5, truth)


def log_gamma(dim):
    half = dim // 2 + 1

    def skewed(z):
        return z - np.exp(z)

    def normal(z):
        return -(z**2 + np.log(2 * np.pi)) / 2

    def loglik(x):
        pairs = np.logaddexp(skewed(x[0] - 10), skewed(x[0] + 10)) + np.logaddexp(normal(x[1] - 10), normal(x[1] + 10))
        return pairs - np.log(4) + (np.sum(skewed(x[2:half] - 10)) + np.sum(normal(x[half:] - 10)) if dim > 2 else 0)

    return Problem(loglik, -30, 30, 0.0)


def spike_and_slab(dim):
    def loglik(x):
        squares = np.sum(x**2)
        slab, spike = -squares / 0.02 - dim * np.log(0.1), np.log(100) - squares / 0.0002 - dim * np.log(0.01)
        return np.logaddexp(slab, spike) - dim * np.log(2 * np.pi) / 2

    return Problem(loglik, -0.5, 0.5, np.log(101))


PROBLEMS = {problem.__name__: problem for problem in (eggbox, shells, rosenbrock, log_gamma, spike_and_slab)}


def _normal(x, mean, sd):
    return -np.sum(((x - mean) / sd) ** 2) / 2 - len(x) * np.log(sd * np.sqrt(2 * np.pi))


def _funnel(x):
    return _normal(x[:1], 0, 2) - np.sum(x[1:] ** 2) * np.exp(-x[0]) / 2 - (len(x) - 1) * (x[0] + np.log(2 * np.pi)) / 2


def _three_modes(x):
    wide = np.logaddexp(_normal(x, -4, 1.5), _normal(x, np.array([5, -5, 5, 0]), 0.8))
    return np.logaddexp(wide, _normal(x, 3, 0.2)) - np.log(3)


def _joint_t(x):
    return -5 * np.log1p(np.sum(x**2) / 2) + np.log(24) - 4 * np.log(2 * np.pi)


# Name -> (a log density that integrates to 1, its dimension, the sd of a normal start).
NORMALISED = {
    "funnel": (_funnel, 7, 4),
    "three modes": (_three_modes, 4, 8),
    "t with 2 degrees": (_joint_t, 8, 30),
    "Cauchy": (lambda x: -np.sum(np.log(np.pi * (1 + x**2))), 2, 1000),
    "Laplace": (lambda x: -np.sum(np.abs(x) + np.log(2)), 12, 5),
    "Gumbel": (lambda x: np.sum(x - np.exp(x)), 6, 3),
    "sine ridge": (lambda x: _normal(x[:1], 0, 3) + _normal(x[1:], 2 * np.sin(x[0]), 0.2), 3, 6),
}
