"""The probabilistic line search as Mahsereci and Hennig published it, with no safeguards, in NumPy."""

import math

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtrs
from scipy.special import ndtr

C1, C2, THRESHOLD = 0.05, 0.5, 0.3
NODES, WEIGHTS = np.polynomial.legendre.leggauss(24)
NODES, WEIGHTS = (NODES + 1) / 2, WEIGHTS / 2


def covariance(a, b):
    """Between (values, slopes) at the points a and (values, slopes) at the points b."""
    n, m = len(a), len(b)
    a, b = a[:, None] + 10, b + 10
    least = np.minimum(a, b)
    matrix = np.empty((2 * n, 2 * m))
    matrix[:n, :m] = least * least * (least / 3 + np.abs(a - b) / 2)
    matrix[:n, m:] = least * (a - least / 2)
    matrix[n:, :m] = least * (b - least / 2)
    matrix[n:, m:] = least
    return matrix


class Process:
    """The posterior of a once-integrated Wiener process, with its moments at its own points."""

    def __init__(self, t, values, slopes, value_sd, slope_sd):
        self.t, n = np.array(t, float), len(t)
        prior = covariance(self.t, self.t)
        noise = np.diag([value_sd**2 + 1e-10] * n + [slope_sd**2 + 1e-10] * n)
        self.factor = dpotrf(prior + noise, lower=True)[0]
        self.whitened = dtrtrs(self.factor, np.array([*values, *slopes], float), lower=True)[0]
        self.mean, self.cov = self._condition(prior, prior)

    def _condition(self, cross, prior):
        solved = dtrtrs(self.factor, cross, lower=True)[0]
        return self.whitened @ solved, prior - solved.T @ solved

    def moments(self, t):
        return self._condition(covariance(self.t, t), covariance(t, t))

    def minima(self):
        """The minimum of the mean in each cell, from the left; None where there is none."""
        n = len(self.t)
        knots = sorted(zip(self.t.tolist(), self.mean[:n].tolist(), self.mean[n:].tolist(), strict=True))
        return [cubic_minimum(*knots[i], *knots[i + 1]) for i in range(n - 1)]

    def merits(self, candidates):
        """The mean, variance, Wolfe probability and expected improvement at each candidate."""
        t = np.array([0.0, *candidates])
        mean, cov = self.moments(t)
        lowest, rows = self.mean[: len(self.t)].min(), []
        for i in range(1, len(t)):
            sd, gain = math.sqrt(max(cov[i, i], 1e-300)), lowest - mean[i]
            improvement = gain * ndtr(gain / sd) + sd * math.exp(-0.5 * (gain / sd) ** 2) / math.sqrt(2 * math.pi)
            rows.append((mean[i], cov[i, i], wolfe_probability(t, mean, cov, i), improvement))
        return rows


def cubic_minimum(left, value, slope, right, next_value, next_slope):
    width = right - left
    chord = (next_value - value) / width
    p, q = (3 * chord - 2 * slope - next_slope) / width, (slope + next_slope - 2 * chord) / width**2
    discriminant = p * p - 3 * q * slope
    if not discriminant > 0 or (p <= 0 and q == 0):
        return None
    root = -slope / (p + math.sqrt(discriminant)) if p > 0 else (math.sqrt(discriminant) - p) / (3 * q)
    return left + root if 0 < root < width else None


def wolfe_probability(t, mean, cov, i):
    """At t[i], given the moments of the values and slopes at all of t, where t[0] is 0."""
    n = len(t)
    conditions = np.zeros((2, 2 * n))
    conditions[0, 0], conditions[0, n], conditions[0, i] = 1, C1 * t[i], -1
    conditions[1, n], conditions[1, n + i] = -C2, 1
    a, b = (conditions @ mean).tolist()
    (var_a, shared), (_, var_b) = (conditions @ cov @ conditions.T).tolist()
    if max(var_a, var_b) < 1e-9:
        return float(a >= 0 and b >= 0)
    if not min(var_a, var_b) > 0:
        return 0.0
    limit = 2 * C2 * (abs(mean[n]) + 2 * math.sqrt(max(cov[n, n], 0)))
    h, k = a / math.sqrt(var_a), np.array([[b], [b - limit]]) / math.sqrt(var_b)
    angle = math.asin(max(-1, min(shared / math.sqrt(var_a * var_b), 1)))
    sines = np.sin(angle * NODES)
    integrals = np.exp((h * h + k * k - 2 * h * k * sines) / (2 * sines * sines - 2)) @ WEIGHTS
    upper, lower = ndtr(h) * ndtr(k[:, 0]) + integrals * (angle / (2 * math.pi))
    return upper - lower


def search(objective, x, start, rate):
    """One search down the gradient. Returns the accepted rate, the evaluation there, and how many were made."""
    f0, g0, var_f0, var_g0 = start
    slope = g0 @ g0
    noise = math.sqrt(var_f0) / (rate * slope), math.sqrt((g0 * g0) @ var_g0) / slope
    t, values, slopes, evaluations = [0.0], [0.0], [-1.0], [start]
    trial, reach, uphill = 1.0, 1.0, False
    while True:
        evaluations.append(evaluation := objective(x - trial * rate * g0))
        t.append(trial)
        values.append((evaluation[0] - f0) / (rate * slope))
        slopes.append(-(g0 @ evaluation[1]) / slope)
        newest = len(t) - 1
        process = Process(t, values, slopes, *noise)
        mean, cov = process.mean, process.cov
        if uphill or wolfe_probability(t, mean, cov, newest) > THRESHOLD:
            return trial * rate, evaluation, newest
        minima = process.minima()
        if newest == 7:
            finalists = range(1, 8)
        elif uphill := minima[0] is None and mean[len(t)] > 0:
            trial = 0.01 * min(t[1:])
            continue
        else:
            finalists = [i for i in range(1, newest) if wolfe_probability(t, mean, cov, i) > THRESHOLD]
        if finalists:
            best = min(finalists, key=mean.__getitem__)
            return t[best] * rate, evaluations[best], newest
        candidates = [at for at in minima if at is not None] + [max(t) + reach]
        merits = [chance * improvement for _, _, chance, improvement in process.merits(candidates)]
        trial = candidates[merits.index(max(merits))]
        reach *= 2 if trial == candidates[-1] else 1


def minimize(objective, x, rate, evaluations):
    """Returns the last iterate and the evaluations made. It stops early if the loss or its slope overflows."""
    start, count, average = objective(x), 1, rate
    while count < evaluations and math.isfinite(start[0] + start[2] + start[1] @ start[1]):
        accepted, end, used = search(objective, x, start, rate)
        x, start, count = x - accepted * start[1], end, count + used
        average = 0.95 * average + 0.05 * accepted
        rate = 1.3 * accepted if average / 100 <= 1.3 * accepted <= 100 * average else average
    return x, count
