"""Families of integrands that had no part in choosing the quadrature's method or constants.

As in `integrands`, each maps (dim, rng) to (f, integral). Few are products, and many favour some axes.
"""

import numpy as np
from scipy.special import erf, ndtr

from bench.baseline.integrands import GAMMA, NORMAL, UNIT, of_sum, product, ridge


def _of_neighbours(dim, term, rule):
    """The sum over the axes of a term of each and the next. On one axis, the next is itself."""
    (points, masses), axes = rule, np.arange(dim)
    if dim == 1:
        exact = masses @ term(points, points, 0)
    else:
        exact = sum(masses @ term(points[:, None], points, axis) @ masses for axis in axes)
    return lambda x: term(x, np.roll(x, -1, axis=1), axes).sum(axis=1), exact


def _importances(dim, rng):
    return rng.permutation(rng.uniform(0.4, 0.9) ** np.arange(dim))


def potential(dim, rng):
    a, u = rng.uniform(2, 10, dim), rng.random(dim)
    return of_sum(lambda x: a * (x - u) ** 2, 0.5, UNIT)


def soft_maximum(dim, rng):
    a = rng.uniform(-4, 4, dim)
    return of_sum(lambda x: np.exp(a * (x - 0.5)), 0, UNIT)


def friedman(dim, rng):
    a, b = rng.uniform(2, 4, dim), 5 * _importances(dim, rng)
    return _of_neighbours(dim, lambda x, y, k: b[k] * np.sin(a[k] * x * y) + (x - 0.5) ** 2, UNIT)


def ishigami(dim, rng):
    a, b = rng.uniform(2, 6, dim), _importances(dim, rng)
    return _of_neighbours(dim, lambda x, y, k: b[k] * np.sin(a[k] * x) * (1 + 3 * (2 * y - 1) ** 4), UNIT)


def power_law(dim, rng):
    """As in engineering formulas: powers of quantities that each range over a factor of up to four."""
    span, power = rng.uniform(0.5, 3, dim), rng.uniform(-2, 2, dim) * _importances(dim, rng)
    return product(lambda x: (1 + span * x) ** power)


def two_boxes(dim, rng):
    tops = rng.uniform(0.3, 0.9, (2, dim)) ** (1 / dim)
    return lambda x: 1.0 * (x < tops[0]).all(axis=1) - (x > 1 - tops[1]).all(axis=1), -np.diff(tops.prod(axis=1))[0]


def saturating(dim, rng):
    a = rng.uniform(1.2, 4, dim)
    return lambda x: np.minimum(a * x, 1).prod(axis=1), np.prod(1 - 1 / (2 * a))


def waiting_times(dim, rng):
    a = _importances(dim, rng)
    return lambda x: -np.log(x) @ a, a.sum()


UNTUNED_SMOOTH = [potential, soft_maximum, friedman, ishigami, power_law]
UNTUNED_ROUGH = [two_boxes, saturating, waiting_times]


def likelihood(dim, rng):
    """Of a few binary outcomes on each axis."""
    heads, tails = rng.uniform(1, 6, (2, dim)) / dim**0.5
    return product(lambda z: np.exp(-heads * np.logaddexp(0, -z) - tails * np.logaddexp(0, z)), NORMAL)


def detuning(dim, rng):
    a, u = rng.uniform(0.3, 0.8, dim), rng.uniform(-1, 1, dim)
    return of_sum(lambda z: np.cosh(a * (z - u)) - 1, 1, NORMAL)


def log_partition(dim, rng):
    a, b = rng.uniform(0.4, 1.2, dim), rng.uniform(-1, 1, dim)
    return of_sum(lambda z: np.exp(a * z + b), 0, NORMAL)


def gelu(dim, rng):
    a, b = rng.uniform(0.5, 1.5), rng.uniform(-1, 1)
    return ridge(dim, rng, lambda t: (a * t + b) * ndtr(a * t + b))


def gates(dim, rng):
    a, b, rule = rng.uniform(0.5, 1.2, dim), _importances(dim, rng), (NORMAL[0][::5], NORMAL[1][::5] * 5)
    return _of_neighbours(dim, lambda x, y, k: b[k] * (1 + x) * erf(a[k] * y - x / 2), rule)


def option_price(dim, rng):
    """Black and Scholes's formula, for a spot price that is log-normal."""
    spread, sd = rng.uniform(0.15, 0.4), rng.uniform(0.2, 0.5)
    return ridge(
        dim, rng, lambda t: np.exp(spread * t) * ndtr(spread * t / sd + sd / 2) - ndtr(spread * t / sd - sd / 2)
    )


def conductance(dim, rng):
    a = rng.uniform(0.3, 1.5, dim)
    return of_sum(lambda x: a * x, 1, GAMMA)


def capacity(dim, rng):
    a = 2 * _importances(dim, rng)
    return of_sum(lambda x: a * x**2, 0, GAMMA)


def yields(dim, rng):
    a, b = rng.uniform(0.3, 1, dim), _importances(dim, rng)
    return product(lambda x: 1 + b * np.sqrt(x) * np.exp(-a * x / 2), GAMMA)


UNTUNED_GAUSSIAN = [likelihood, detuning, log_partition, gelu, gates, option_price]
UNTUNED_GAMMA = [conductance, capacity, yields]
