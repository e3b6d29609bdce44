"""Random integrands with exact integrals: Genz's (1984) six families and rough ones on the unit cube, and others
under the standard normal distribution.

Each family maps (dim, rng) to (f, integral).
"""

import itertools
import math

import numpy as np
from scipy.special import chndtr, erf, hyp1f1, ndtr, softmax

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


def faint_jump(dim, rng):
    """A smooth function hides it from all but the left-out errors."""
    rates, phases, size = rng.uniform(2, 9, dim), rng.uniform(0, 6, dim), 10 ** rng.uniform(-3, -1)
    step, mean = ball(dim, rng)
    exact = ((np.cos(phases) - np.cos(rates + phases)) / rates).sum() + size * mean
    return lambda x: np.sin(rates * x + phases).sum(axis=1) + size * step(x), exact


def roots(dim, rng):
    powers = rng.uniform(0.2, 0.8, dim)
    return lambda x: np.prod(x**powers, axis=1), np.prod(1 / (1 + powers))


def pole(dim, rng):
    u, power = rng.uniform(0.1, 0.9), rng.uniform(0.4, 0.7)
    return lambda x: np.abs(x[:, 0] - u) ** -power, (u ** (1 - power) + (1 - u) ** (1 - power)) / (1 - power)


def edge_pole(dim, rng):
    powers = rng.uniform(0.4, 0.8, dim) / dim**0.25
    return lambda x: np.prod(x**-powers, axis=1), np.prod(1 / (1 - powers))


SMOOTH = [oscillatory, product_peak, corner_peak, gaussian_peak]
GENZ = [*SMOOTH, kink, jump]
ROUGH = [cusp, ball, hinge, weierstrass, faint_jump, roots]
POLES = [pole, edge_pole]


_ROOTS, _WEIGHTS = np.polynomial.legendre.leggauss(100)
UNIT = (_ROOTS + 1) / 2, _WEIGHTS / 2


def product(factors, rule=UNIT):
    """A product of smooth functions of one axis each, whose integrals the rule's nodes and weights find to rounding."""
    return lambda x: factors(x).prod(axis=1), np.prod(rule[1] @ factors(rule[0][:, None]))


_STEP = 0.25
_TIMES = np.exp(np.arange(-70, 5, _STEP))


def of_sum(terms, power, rule):
    """(1 + a sum of positive terms of one axis each) ** -power, or its logarithm if `power` is zero.

    Both are mixtures of exponentials of the sum, whose means are products.
    """
    decays = np.expm1(-_TIMES[:, None, None] * terms(rule[0][:, None]))
    with np.errstate(divide="ignore"):
        logs = np.log1p(np.maximum(rule[1] @ decays, -1)).sum(axis=1)
    if power == 0:
        return lambda x: np.log1p(terms(x).sum(axis=1)), -_STEP * np.exp(-_TIMES) @ np.expm1(logs)
    exact = np.average(np.exp(logs), weights=_TIMES**power * np.exp(-_TIMES))
    return lambda x: (1 + terms(x).sum(axis=1)) ** -power, exact


def fronts(dim, rng):
    a, u = rng.uniform(4, 12, dim) / dim, rng.random(dim)
    return product(lambda x: 1.5 + np.tanh(a * (x - u)))


def ripples(dim, rng):
    a, u = rng.uniform(4, 12, dim) / dim, rng.uniform(0, 6, dim)
    return product(lambda x: np.exp(np.sin(a * x + u) / dim**0.5))


def logarithms(dim, rng):
    a = 10 ** rng.uniform(-0.5, 1, dim)
    return product(lambda x: 1 + np.log1p(a * x))


def two_peaks(dim, rng):
    (f, first), (g, second) = gaussian_peak(dim, rng), product_peak(dim, rng)
    return lambda x: f(x) - g(x), first - second


def staircase(dim, rng):
    steps = rng.uniform(2, 9, dim)
    whole = np.floor(steps)
    return lambda x: np.floor(steps * x).sum(axis=1), (whole - whole * (whole + 1) / (2 * steps)).sum()


def least_axis(dim, rng):
    cap = rng.uniform(0.2, 0.9)
    return lambda x: np.minimum(x.min(axis=1), cap), (1 - (1 - cap) ** (dim + 1)) / (dim + 1)


def log_pole(dim, rng):
    u = rng.uniform(0.1, 0.9, dim)
    return lambda x: np.log(np.abs(x - u)).sum(axis=1), (u * np.log(u) + (1 - u) * np.log(1 - u) - 1).sum()


def faint_kink(dim, rng):
    (f, first), (g, second), size = oscillatory(dim, rng), hinge(dim, rng), 10 ** rng.uniform(-3, 0)
    return lambda x: f(x) + size * g(x), first + size * second


def bell_on_a_ridge(dim, rng):
    """sech^2 along an oblique line, written as a sum of cosines by its Fourier transform."""
    a, t = rng.uniform(0.3, 1, dim) * rng.uniform(3, 7) / dim**0.5, (np.arange(600) + 0.5) / 20
    centre, halves = a @ rng.uniform(0.2, 0.8, dim), np.outer(t, a) / 2
    cosines = np.cos(t * (a.sum() / 2 - centre)) * np.sinc(halves / np.pi).prod(axis=1)
    return lambda x: np.cosh(x @ a - centre) ** -2, (t / np.sinh(np.pi * t / 2)) @ cosines / 20


def soft_kinks(dim, rng):
    u, width = rng.random(dim), rng.uniform(0.1, 0.4, dim)
    return product(lambda x: np.hypot(x - u, width))


def damped_waves(dim, rng):
    decay, rate, phase = rng.uniform(1, 4, dim) / dim, rng.uniform(5, 14, dim) / dim, rng.uniform(0, 6, dim)
    return product(lambda x: 1 + np.exp(-decay * x) * np.cos(rate * x + phase))


def gompertz(dim, rng):
    a, u = rng.uniform(3, 8, dim) / dim**0.5, rng.uniform(0.1, 0.7, dim)
    return product(lambda x: np.exp(-np.exp(a * (u - x))))


def one_sided_pole(dim, rng):
    u, power = rng.uniform(0.1, 0.9), rng.uniform(0.3, 0.6)
    exact = 0.5 + (1 - u) ** (1 - power) / (1 - power)
    return lambda x: x[:, -1] + (x[:, 0] > u) * np.abs(x[:, 0] - u) ** -power, exact


def rectified(dim, rng):
    halves, phase = rng.integers(1, 4, dim), rng.uniform(0, 3, dim)
    return lambda x: np.abs(np.sin(np.pi * halves * x + phase)).prod(axis=1), (2 / np.pi) ** dim


def clipped(dim, rng):
    low, width = rng.uniform(0.1, 0.5, dim), rng.uniform(0.1, 0.4, dim)
    return lambda x: np.clip((x - low) / width, 0, 1).sum(axis=1), (1 - low - width / 2).sum()


MORE_SMOOTH = [fronts, ripples, logarithms, two_peaks]
MORE = [*MORE_SMOOTH, staircase, least_axis, log_pole, faint_kink]
FURTHER_SMOOTH = [bell_on_a_ridge, soft_kinks, damped_waves, gompertz]
FURTHER = [*FURTHER_SMOOTH, one_sided_pole, rectified, clipped]


def chirps(dim, rng):
    rate, phase = rng.uniform(4, 12, dim) / dim, rng.uniform(0, 6, dim)
    return product(lambda x: 1.2 + np.sin(rate * x**2 + phase))


def arrhenius(dim, rng):
    energy, base = rng.uniform(1, 4, dim) / dim**0.5, rng.uniform(0.3, 1, dim)
    return product(lambda x: np.exp(-energy / (base + x)))


def hill_curves(dim, rng):
    half = rng.uniform(0.3, 0.8, dim)
    return product(lambda x: 0.3 + x**2 / (x**2 + half**2))


def sincs(dim, rng):
    a, u = rng.uniform(2, 5, dim) / dim**0.5, rng.random(dim)
    return product(lambda x: np.sinc(a * (x - u)))


CURVES = [chirps, arrhenius, hill_curves, sincs]


def orbits(dim, rng):
    eccentricity, turns, phase = rng.uniform(0.2, 0.6, dim), rng.uniform(3, 8, dim) / dim, rng.uniform(0, 6, dim)
    return product(lambda x: 1 / (1 + eccentricity * np.cos(turns * x + phase)))


def planck_curves(dim, rng):
    top = rng.uniform(4, 12, dim) / dim**0.5
    return product(lambda x: 0.5 + (0.2 + top * x) ** 3 / np.expm1(0.2 + top * x))


def diffusion(dim, rng):
    """A sum of products: heat spreading from an edge and from a point."""
    a, u = rng.uniform(1.5, 5, dim) / dim**0.5, rng.random(dim)
    (f, first), (g, second) = product(lambda x: 1.2 - erf(a * x)), product(lambda x: 1 / np.cosh(a * (x - u)))
    return lambda x: f(x) + g(x), first + second


def cubic_ridge(dim, rng):
    a, (b, c) = rng.standard_normal(dim), rng.uniform(-2, 2, 2)
    return lambda x: np.polyval([1, b, c, 0], (x - 0.5) @ a), b * (a @ a) / 12


def tents(dim, rng):
    width = rng.uniform(0.2, 0.5, dim)
    centre = rng.uniform(width, 1 - width)
    return lambda x: np.maximum(1 - np.abs(x - centre) / width, 0).sum(axis=1), width.sum()


def semicircles(dim, rng):
    radius = rng.uniform(0.25, 0.5, dim)
    centre, exact = rng.uniform(radius, 1 - radius), np.prod(0.3 + np.pi * radius**2 / 2)
    return lambda x: (0.3 + np.sqrt(np.maximum(radius**2 - (x - centre) ** 2, 0))).prod(axis=1), exact


def pole_in_a_wave(dim, rng):
    (f, first), (g, second), size = oscillatory(dim, rng), pole(dim, rng), 10 ** rng.uniform(-1, 0)
    return lambda x: f(x) + size * g(x), first + size * second


CURVES += [orbits, planck_curves, diffusion, cubic_ridge]
SHAPES = [tents, semicircles, pole_in_a_wave]


def catenaries(dim, rng):
    a, u = rng.uniform(2, 5, dim) / dim**0.5, rng.random(dim)
    return product(lambda x: np.cosh(a * (x - u)))


def resonances(dim, rng):
    damping, top = rng.uniform(0.3, 0.8, dim), rng.uniform(1.5, 3, dim) / dim**0.5
    return product(lambda x: 1 / np.hypot(1 - (top * x) ** 2, damping * top * x))


def interference(dim, rng):
    (f, first), (g, second), (h, third) = oscillatory(dim, rng), oscillatory(dim, rng), logarithms(dim, rng)
    return lambda x: f(x) + g(x) / 2 - h(x) / third, first + second / 2 - 1


def compound_growth(dim, rng):
    rate, years = rng.uniform(0.02, 0.12, dim), rng.uniform(10, 30, dim) / dim**0.5
    return product(lambda x: (1 + rate * x) ** years)


def sawteeth(dim, rng):
    teeth, phase = rng.integers(1, 4, dim), rng.random(dim)
    return lambda x: ((teeth * x + phase) % 1).sum(axis=1), dim / 2


def greatest_power(dim, rng):
    power = rng.uniform(1, 5)
    return lambda x: x.max(axis=1) ** power, dim / (dim + power)


def well_on_a_slope(dim, rng):
    (f, first), (g, second), size = fronts(dim, rng), pole(dim, rng), 10 ** rng.uniform(-1, 0)
    return lambda x: f(x) / first - size * g(x), 1 - size * second


CURVES += [catenaries, resonances, interference, compound_growth]
SHAPES += [sawteeth, greatest_power, well_on_a_slope]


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


def distances(dim, rng):
    u = rng.uniform(-1, 1, dim)
    return lambda z: np.abs(z - u).sum(axis=1), (np.sqrt(2 / np.pi) * np.exp(-(u**2) / 2) + u * erf(u / 2**0.5)).sum()


def normal_pole(dim, rng):
    u, power = rng.uniform(-1.5, 1.5), rng.uniform(0.3, 0.6)
    exact = math.gamma((1 - power) / 2) * hyp1f1(power / 2, 0.5, -(u**2) / 2) / np.sqrt(np.pi * 2**power)
    return lambda z: np.abs(z[:, 0] - u) ** -power, exact


def cauchy_wave(dim, rng):
    """The cosine of a Cauchy input, which outruns the nodes in the tails."""
    rate = rng.uniform(0.3, 2)
    return lambda z: np.cos(rate / np.tan(np.pi * ndtr(-np.abs(z[:, 0])))), np.exp(-rate)


GAUSSIAN = [lognormal, quadratic, quartic, maximum, half_space, normal_ball, distances, normal_pole, cauchy_wave]

# The trapezoid rule is exact to rounding for these, on the normal's own scale and on the logarithm of the gamma's.
_SCORES = np.linspace(-12, 12, 1201)
NORMAL = _SCORES, softmax(-(_SCORES**2) / 2)
GAMMA_SHAPE = 2
_LOGS = np.linspace(-20, 5, 1251)
GAMMA = np.exp(_LOGS), softmax(GAMMA_SHAPE * _LOGS - np.exp(_LOGS))


def ridge(dim, rng, profile):
    a = _direction(dim, rng)
    return lambda z: profile(z @ a), NORMAL[1] @ profile(NORMAL[0])


def probit(dim, rng):
    a, b = rng.uniform(1, 3), rng.uniform(-1, 1)
    return ridge(dim, rng, lambda t: ndtr(a * t + b))


def plane_wave(dim, rng):
    a, b = rng.uniform(0.5, 2), rng.uniform(0, 6)
    return ridge(dim, rng, lambda t: np.cos(a * t + b))


def lorentzians(dim, rng):
    a, u = rng.uniform(0.5, 1.5, dim) / dim**0.5, rng.uniform(-1, 1, dim)
    return product(lambda z: 1 / (1 + (a * (z - u)) ** 2), NORMAL)


def bump(dim, rng):
    a, u = rng.uniform(0.3, 1.5, dim) / dim, rng.uniform(-1, 1, dim)
    return product(lambda z: np.exp(-a * (z - u) ** 2), NORMAL)


def softplus(dim, rng):
    a, b = rng.uniform(1, 3), rng.uniform(-1, 1)
    return ridge(dim, rng, lambda t: np.logaddexp(0, a * t + b))


def discounts(dim, rng):
    a = rng.uniform(0.15, 0.5, dim)
    return product(lambda x: np.exp(-a * x), GAMMA)


def saturations(dim, rng):
    a = rng.uniform(0.5, 4, dim)
    return product(lambda x: x / (x + a), GAMMA)


def utilities(dim, rng):
    a = rng.uniform(0.3, 3, dim) / dim
    return product(lambda x: 1 + np.log1p(a * x), GAMMA)


def arctangent(dim, rng):
    a, b = rng.uniform(0.5, 2), rng.uniform(-1, 1)
    return ridge(dim, rng, lambda t: np.arctan(a * t + b))


def hyperbolas(dim, rng):
    width, u = rng.uniform(0.7, 2, dim) * dim**0.5, rng.uniform(-1, 1, dim)
    return product(lambda z: np.hypot(1, (z - u) / width), NORMAL)


def wave_packets(dim, rng):
    rate, phase = rng.uniform(1, 3, dim) / dim, rng.uniform(0, 6, dim)
    return product(lambda z: 1 + np.cos(rate * z + phase) / np.cosh(z / 2), NORMAL)


def cobb_douglas(dim, rng):
    powers = rng.uniform(0.3, 1.2, dim) / dim**0.5
    return product(lambda x: x**powers, GAMMA)


def doses(dim, rng):
    a = rng.uniform(0.3, 1.2, dim) / dim**0.5
    return product(lambda x: 0.2 + a * x * np.exp(-a * x), GAMMA)


def thresholds(dim, rng):
    a, u = rng.uniform(0.4, 1.2, dim) / dim**0.5, rng.uniform(1, 3, dim)
    return product(lambda x: 1.5 + np.tanh(a * (x - u)), GAMMA)


def logistic_choices(dim, rng):
    a, u = rng.uniform(0.7, 2, dim) / dim**0.5, rng.uniform(-1.5, 0.5, dim)
    return product(lambda z: 1 / (1 + np.exp(a * (u - z))), NORMAL)


def log_cosh(dim, rng):
    a, b = rng.uniform(0.5, 1.5), rng.uniform(-1, 1)
    return ridge(dim, rng, lambda t: np.log(np.cosh(a * t + b)))


def pendulums(dim, rng):
    a, u = rng.uniform(0.4, 1.2, dim) / dim**0.5, rng.uniform(0, 6, dim)
    return product(lambda z: np.sqrt(2 + np.sin(a * z + u)), NORMAL)


def annuities(dim, rng):
    rate = rng.uniform(0.1, 0.6, dim)
    return product(lambda x: 1 - np.expm1(-rate * x) / (rate * dim), GAMMA)


def seasons(dim, rng):
    rate, phase = rng.uniform(0.4, 1.2, dim) / dim**0.5, rng.uniform(0, 6, dim)
    return product(lambda x: 2 + np.sin(rate * x + phase), GAMMA)


def attenuations(dim, rng):
    a = rng.uniform(0.2, 0.8, dim) / dim**0.5
    return product(lambda x: (1 + (a * x) ** 2) ** -0.5, GAMMA)


def cloglog(dim, rng):
    a, b = rng.uniform(0.5, 1.5), rng.uniform(-1.5, 0.5)
    return ridge(dim, rng, lambda t: -np.expm1(-np.exp(a * t + b)))


def asinh_squares(dim, rng):
    a, u = rng.uniform(0.5, 1.5, dim) / dim**0.5, rng.uniform(-1, 1, dim)
    return product(lambda z: 1 + np.arcsinh(a * (z - u)) ** 2, NORMAL)


def two_neurons(dim, rng):
    (a, b), (c, d) = rng.uniform(0.5, 1.5, 2), rng.uniform(-1, 1, 2)
    (f, first), (g, second) = ridge(dim, rng, lambda t: np.tanh(a * t + c)), ridge(dim, rng, lambda t: erf(b * t + d))
    return lambda z: f(z) - g(z), first - second


def student_density(dim, rng):
    a, u = rng.uniform(0.2, 1, dim) / dim**0.5, rng.uniform(-1, 1, dim)
    return of_sum(lambda z: a * (z - u) ** 2, rng.uniform(1, 3), NORMAL)


def survivals(dim, rng):
    scale, shape = rng.uniform(2, 5, dim) * dim**0.5, rng.uniform(1, 2, dim)
    return product(lambda x: np.exp(-((x / scale) ** shape)), GAMMA)


def queues(dim, rng):
    load = rng.uniform(0.4, 0.8, dim) / dim**0.25
    return product(lambda x: 1 / (1 - load * x / (1 + x)), GAMMA)


def entropies(dim, rng):
    a = rng.uniform(0.1, 0.4, dim) / dim**0.5
    return product(lambda x: 1 + a * x * np.log(x), GAMMA)


GAUSSIAN_SMOOTH = [lognormal, quadratic, probit, plane_wave, lorentzians, bump, softplus]
GAUSSIAN_SMOOTH += [arctangent, hyperbolas, wave_packets, logistic_choices, log_cosh, pendulums]
GAMMA_SMOOTH = [discounts, saturations, utilities, cobb_douglas, doses, thresholds, annuities, seasons, attenuations]
GAUSSIAN_SMOOTH += [cloglog, asinh_squares, two_neurons, student_density]
GAMMA_SMOOTH += [survivals, queues, entropies]


def steep_lognormal(dim, rng, log_sds=(2, 3)):
    a = _direction(dim, rng) * rng.uniform(*log_sds)
    return lambda z: np.exp(z @ a), np.exp(a @ a / 2)


def exp_square(dim, rng, rates=(0.25, 0.4)):
    """Like an importance weight whose proposal is too narrow on one axis. Its variance is infinite."""
    a, rate = _direction(dim, rng), rng.uniform(*rates)
    return lambda z: np.exp(rate * (z @ a) ** 2), (1 - 2 * rate) ** -0.5


def exp_radius(dim, rng):
    rate = rng.uniform(0.25, 0.4) / dim**0.25
    return lambda z: np.exp(rate * (z**2).sum(axis=1)), (1 - 2 * rate) ** (-dim / 2)


def basket(dim, rng):
    """Three log-normals, of which one is subtracted."""
    a, shares = np.array([_direction(dim, rng) * rng.uniform(1.5, 2.5) for _ in range(3)]), np.array([1, 1, -1])
    return lambda z: np.exp(z @ a.T) @ shares, np.exp((a**2).sum(axis=1) / 2) @ shares


def call_option(dim, rng):
    a, sd, edge = _direction(dim, rng), rng.uniform(1.5, 2.5), rng.uniform(-1, 1)
    exact = np.exp(sd**2 / 2) * ndtr(sd - edge) - np.exp(sd * edge) * ndtr(-edge)
    return lambda z: np.maximum(np.exp(sd * z @ a) - np.exp(sd * edge), 0), exact


def high_power(dim, rng):
    a, power = _direction(dim, rng), rng.uniform(6, 10)
    return lambda z: np.abs(z @ a) ** power, 2 ** (power / 2) * math.gamma((power + 1) / 2) / np.sqrt(np.pi)


def skewed_sum(dim, rng):
    """Of log-normal and Pareto inputs in turn, with random signs."""
    signs, shape, is_even = rng.choice([-1, 1], dim), rng.uniform(2.5, 4), np.arange(dim) % 2 == 0
    exact = np.where(is_even, np.exp(0.5), shape / (shape - 1)) @ signs
    return lambda z: np.where(is_even, np.exp(z), ndtr(-z) ** (-1 / shape)) @ signs, exact


HEAVY = [steep_lognormal, exp_square, exp_radius, basket, call_option, high_power, skewed_sum]


def extreme_lognormal(dim, rng):
    return steep_lognormal(dim, rng, (3.5, 5))


def extreme_exp_square(dim, rng):
    """At a rate of 1/2 the mean is infinite."""
    return exp_square(dim, rng, (0.43, 0.5))


EXTREME = [extreme_lognormal, extreme_exp_square]

# For heavy-tailed measures: how to draw an array of some shape, a function of its first column, and that one's mean.
HEAVY_DRAWS = {
    "square under t(3)": (lambda rng, shape: rng.standard_t(3, shape), np.square, 3),
    "root under Cauchy": (lambda rng, shape: rng.standard_cauchy(shape), lambda x: np.abs(x) ** 0.5, 2**0.5),
    "mean of a log-normal, log sd 2": (lambda rng, shape: rng.lognormal(0, 2, shape), np.positive, np.exp(2)),
    "mean of a Pareto(1.5)": (lambda rng, shape: rng.pareto(1.5, shape), np.positive, 2),
}
