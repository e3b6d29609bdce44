"""Random integrands with exact integrals: Genz's (1984) six families and rough ones on the unit cube, and others
under the standard normal distribution.

Each family maps (dim, rng) to (f, integral).
"""

import itertools
import math

import numpy as np
from scipy.special import chndtr, erf, ndtr

# The sums of the coefficients that set each Genz family's difficulty, as in Novak and Ritter (1996).
DIFFICULTY = {"oscillatory": 9.0, "product": 7.25, "corner": 1.85, "gaussian": 7.03, "kink": 20.4, "jump": 4.3}


def _coefficients(name, dim, rng):
    a = rng.uniform(0.1, 1, dim)
    return a * DIFFICULTY[name] / a.sum(), rng.uniform(0.05, 0.95, dim)


def oscillatory(dim, rng):
    a, u = _coefficients("oscillatory", dim, rng)
    phase = 2 * np.pi * u[0]
    return lambda x: np.cos(phase + x @ a), np.cos(phase + a.sum() / 2) * np.prod(2 * np.sin(a / 2) / a)


def product_peak(dim, rng):
    a, u = _coefficients("product", dim, rng)
    exact = np.prod((np.arctan(a * (1 - u)) + np.arctan(a * u)) / a)
    return lambda x: np.prod(1 / (1 + (a * (x - u)) ** 2), axis=1), exact


def corner_peak(dim, rng):
    a = _coefficients("corner", dim, rng)[0] * rng.uniform(0.5, 2)  # or one dimension would have one integrand
    corners = np.array(list(itertools.product([0, 1], repeat=dim)))
    exact = ((-1.0) ** corners.sum(axis=1) / (1 + corners @ a)).sum() / (math.factorial(dim) * a.prod())
    return lambda x: (1 + x @ a) ** -(dim + 1.0), exact


def gaussian_peak(dim, rng):
    a, u = _coefficients("gaussian", dim, rng)
    exact = np.prod(np.sqrt(np.pi) / (2 * a) * (erf(a * (1 - u)) + erf(a * u)))
    return lambda x: np.exp(-(((a * (x - u)) ** 2).sum(axis=1))), exact


def kink(dim, rng):
    a, u = _coefficients("kink", dim, rng)
    return lambda x: np.exp(-np.abs(x - u) @ a), np.prod((2 - np.exp(-a * u) - np.exp(-a * (1 - u))) / a)


def jump(dim, rng):
    a, u = _coefficients("jump", dim, rng)
    u[2:] = 1
    return lambda x: np.exp(x @ a) * (x <= u).all(axis=1), np.prod(np.expm1(a * u) / a)


def cusp(dim, rng):
    u, power = rng.uniform(0.1, 0.9, dim), rng.uniform(0.2, 0.8)
    return lambda x: (np.abs(x - u) ** power).sum(axis=1), (
        (u ** (power + 1) + (1 - u) ** (power + 1)) / (power + 1)
    ).sum()


def ball(dim, rng):
    radius = rng.uniform(0.35, 0.49)
    centre = rng.uniform(radius, 1 - radius, dim)
    volume = np.pi ** (dim / 2) / math.gamma(dim / 2 + 1) * radius**dim
    return lambda x: 1.0 * (np.linalg.norm(x - centre, axis=1) < radius), volume


def hinge(dim, rng):
    a = rng.uniform(0.5, 1.5, dim)
    strike = a.sum() * rng.uniform(0.3, 0.7)
    corners = np.array(list(itertools.product([0, 1], repeat=dim)))
    terms = (-1.0) ** (dim - corners.sum(axis=1)) * np.maximum(corners @ a - strike, 0) ** (dim + 1)
    return lambda x: np.maximum(x @ a - strike, 0), terms.sum() / (math.factorial(dim + 1) * a.prod())


def weierstrass(dim, rng):
    frequencies = rng.uniform(1, 3, (10, dim)) * 2.0 ** np.arange(10)[:, None]
    phases, amplitudes = rng.uniform(0, 2 * np.pi, 10), 0.6 ** np.arange(10)
    means = np.cos(phases + frequencies.sum(axis=1) / 2) * np.prod(2 * np.sin(frequencies / 2) / frequencies, axis=1)
    return lambda x: np.cos(phases + x @ frequencies.T) @ amplitudes, means @ amplitudes


SMOOTH = [oscillatory, product_peak, corner_peak, gaussian_peak]
GENZ = [*SMOOTH, kink, jump]
ROUGH = [cusp, ball, hinge, weierstrass]


def _direction(dim, rng):
    a = rng.standard_normal(dim)
    return a / np.linalg.norm(a)


def lognormal(dim, rng):
    a = _direction(dim, rng) * rng.uniform(0.5, 1.5)
    return lambda z: np.exp(z @ a), np.exp(a @ a / 2)


def quadratic(dim, rng):
    root = rng.standard_normal((dim, dim))
    return lambda z: ((z @ root) ** 2).sum(axis=1), (root**2).sum()


def quartic(dim, rng):
    a = rng.random(dim)
    return lambda z: z**4 @ a, 3 * a.sum()


def maximum(dim, rng):
    signs, t = rng.choice([-1, 1], dim), np.linspace(-10, 10, 401)
    masses = np.exp(-(t**2) / 2) * ndtr(t) ** (dim - 1)
    return lambda z: (z * signs).max(axis=1), np.average(t, weights=masses)


def half_space(dim, rng):
    a, edge = _direction(dim, rng), rng.uniform(-1.3, 1.3)
    return lambda z: 1.0 * (z @ a < edge), ndtr(edge)


def normal_ball(dim, rng):
    centre, square = 0.3 * rng.standard_normal(dim), dim + rng.uniform(-0.7, 0.7) * np.sqrt(2 * dim)
    return lambda z: 1.0 * (((z - centre) ** 2).sum(axis=1) < square), chndtr(square, dim, centre @ centre)


GAUSSIAN = [lognormal, quadratic, quartic, maximum, half_space, normal_ball]
