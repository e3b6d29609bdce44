"""The variance of a rule's error, from f's values at its nodes.

Three rival Gaussian processes, from very smooth to rough, are fitted to f, and each integrates it. The rule's error is
its distance from a rival's integral, which is known, plus that rival's own error, which cross-validation measures.
The three accounts are averaged, with most weight on the rival whose own error is least.

The constants were chosen together, by bench/quadrature_coverage.py without its untuned families.
"""

from functools import cache

import numpy as np

from fastmc._common.types import FloatArray
from fastmc.quadrature.gram import LEAST_JITTER_PER_NODE, GramSystem, best_on_grid, noisy_log_likelihoods
from fastmc.quadrature.kernels import RBF, Cauchy, CovarianceFunction, Matern
from fastmc.quadrature.measures import Measure, Uniform
from fastmc.quadrature.trends import Trends

# Each kind, and the steps in which its length scale climbs from the last kind's. The roughest has the flattest peak.
_KINDS = ((Cauchy(), (2, 1)), (RBF(), (2, 1)), (Matern(2.5), (2,)))
_STRETCHES = 2.0 ** np.arange(-5, 5.5, 0.5)  # of the default length scales
_NOISES = np.append(0, 10.0 ** np.arange(-10, 1))  # variances beside the smooth part's; they stand for jumps and kinks
_ROUNDING = 2e-16  # of a squared MMD, as it typically is

_MARGIN = 1.25  # on a variance, since no process is exactly right, and all of them miss what the nodes miss
_FEW_NODES = 9  # for each term of a plane; so few flatter the process that was fitted to them, and double its variance
_LOCAL_NODES = 12  # one kink or pole spoils up to this many left-out errors
_CLEAR_LEAD = 0.75  # in log likelihood a node, by which a smooth kind shows that f has no kink or pole
_UNCANCELLED = 0.7  # the share of the jackknife that a rough f's error keeps


def jackknife(weights: FloatArray, left_out_errors: FloatArray) -> FloatArray:
    """The variance for each column, if the errors at different nodes were independent.

    It finds the error where it is, but overstates it many times if f is smooth, because the errors then cancel.
    """
    return weights**2 @ left_out_errors**2


def effective_count(sizes: FloatArray) -> FloatArray:
    """How many equal terms each column's sum is worth."""
    shares = (sizes + 1e-300) / (sizes + 1e-300).sum(axis=0)
    return 1 / (shares**2).sum(axis=0)


def variance_alone(jackknives: FloatArray, gaps: FloatArray) -> FloatArray:
    """With no rivals to show that errors cancel."""
    return _MARGIN * (jackknives + gaps**2)


def variance_by_rivals(estimates: FloatArray, rivals: FloatArray) -> FloatArray:
    """For each of the rule's estimates, from the result of `fit_rivals`."""
    gaps, variances = estimates - rivals[0], rivals[1] + 1e-300
    weights = (variances.min(axis=0) / variances) ** 3  # steep, or each useless rival would add as much as the best
    return _MARGIN * np.average(gaps**2 + variances, axis=0, weights=weights)


def fit_rivals(measure: Measure, nodes: FloatArray, columns: FloatArray) -> FloatArray:
    """Each rival's integral of each column, and its variance: shaped (integral or variance, rival, column)."""
    n, lengths, fits = len(nodes), measure.resolve(None).lengthscale, []
    trends, best = Trends(measure, nodes, with_waves=True), np.full(columns.shape[1], len(_STRETCHES) // 2)
    for kind, steps in _KINDS if measure.allows_matern else _KINDS[1:2]:
        grid: list[CovarianceFunction] = [kind.with_lengthscale(lengths * stretch) for stretch in _STRETCHES]
        best, fit = _fit(measure, grid, best, steps, nodes, trends, columns)
        fits.append(fit)
    scores, estimates, variances, jackknives, counts = np.stack(fits, axis=1)
    variances *= 1 + min((_FEW_NODES * (measure.dim + 1) / n) ** 4, 2)
    return np.array([estimates, variances + _uncancelled(measure, scores / n, jackknives, counts[-1])])


def _uncancelled(measure: Measure, scores: FloatArray, jackknives: FloatArray, counts: FloatArray) -> FloatArray:
    """For each kind, the variance that stays because errors cancel less than any process expects.

    f is rough if the roughest kind's errors sit at few nodes (`counts`), or if no smooth kind has as high a log
    likelihood for a node (`scores`). Then that kind's jackknife counts for all, since a smooth one can pass off a pole
    midway between two nodes as a dip. The powers make each sign fade quickly: a smooth f's jackknife is far too large.
    """
    lead, crowding = scores[-1] - scores[:2].max(axis=0), np.minimum(_LOCAL_NODES / counts, 1) ** 4
    roughness = np.minimum(np.interp(lead, [-_CLEAR_LEAD, 0], [0, 1]) * crowding + np.maximum(lead, 0) ** 3, 1)
    # No lead excuses a kind that fits the crowded place no better. Under tails that place is just the outer nodes.
    unexcused = crowding * np.minimum(jackknives / (jackknives[-1] + 1e-300), 1) ** 2 * isinstance(measure, Uniform)
    return _UNCANCELLED * np.maximum(roughness, unexcused) * jackknives[-1]


def _fit(
    measure: Measure,
    grid: list[CovarianceFunction],
    starts: np.ndarray,
    steps: tuple[int, ...],
    nodes: FloatArray,
    trends: Trends,
    columns: FloatArray,
) -> tuple[np.ndarray, FloatArray]:
    """For each column, its likeliest kernel; and that process's figures, as the rows that `fit_rivals` names."""
    scores = cache(lambda index: noisy_log_likelihoods(grid[index], nodes, trends, columns, _NOISES))
    best = best_on_grid(lambda index: scores(index).max(axis=0), len(grid), starts[:, None], steps)
    by_noise = np.array([scores(index)[:, column] for column, index in enumerate(best.tolist())])
    levels, result = by_noise.argmax(axis=1), np.empty((5, len(best)))
    for index, level in set(zip(best.tolist(), levels.tolist(), strict=True)):
        own, kernel = (best == index) & (levels == level), grid[index]
        system = GramSystem(kernel, nodes, trends, _NOISES[level], LEAST_JITTER_PER_NODE)
        means, total = measure.means(kernel, nodes, 1), measure.total(kernel, 1)
        weights, errors = system.weights(means), system.left_out_errors(columns[:, own])
        estimates = weights @ columns[:, own]
        plain, expected = jackknife(weights, errors), system.left_out_variances
        # The process's own variance, scaled by how the errors where the mass is compare with those that it expects.
        masses = np.abs(weights) ** 1.75  # squares would rest on too few nodes, and plain sizes on the outer ones
        variance = system.least_squared_mmd(means, total, _ROUNDING) * (masses @ errors**2) / (masses @ expected)
        surprises = np.abs(errors) / np.sqrt(expected)[:, None]  # large errors at the edges are none
        result[:, own] = by_noise[own, level], estimates, variance, plain, effective_count(surprises)
    return best, result
