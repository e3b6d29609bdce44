"""The variance of a rule's error, from f's values at its nodes.

Leaving a node out shifts an estimate by its weight times its left-out error, and the jackknife sums the squares. That
finds the error where it is, but overstates it many times if f is smooth, because the errors between good nodes then
cancel. How much they cancel depends on what f is, so Gaussian processes of three kinds are fitted to it. Each is a
smooth function plus white noise, which stands for jumps and kinks and does not cancel.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from fastmc._common.types import FloatArray
from fastmc.quadrature.gram import LEAST_JITTER_PER_NODE, GramSystem, best_on_grid, noisy_log_likelihoods
from fastmc.quadrature.kernels import RBF, Cauchy, CovarianceFunction, Matern
from fastmc.quadrature.measures import Measure, Uniform

_NOISES = np.append(0, 10.0 ** np.arange(-10, 1))  # variances, as shares of the smooth part's
_LOCAL_NODES = 8  # one kink or pole spoils up to this many left-out errors
_FEW_NODES = 40  # so few flatter the process that was chosen to fit them, and double its variance
_ROUNDING = 2e-16  # of a squared MMD, as it typically is
# No process is exactly right, least of all beyond the nodes. bench/quadrature_coverage.py shows the effect of a change.
_BOX_MARGIN, _TAIL_MARGIN = 1.4, 2.0


def jackknife(weights: FloatArray, left_out_errors: FloatArray) -> FloatArray:
    """The variance for each column, if the errors at different nodes were independent."""
    return weights**2 @ left_out_errors**2


def effective_count(sizes: FloatArray) -> FloatArray:
    """How many equal terms each column's sum is worth."""
    shares = (sizes + 1e-300) / (sizes + 1e-300).sum(axis=0)
    return 1 / (shares**2).sum(axis=0)


def unresolved_share(values: FloatArray, left_out_errors: FloatArray) -> FloatArray:
    """The share of each column's variance that the other nodes do not predict."""
    return np.minimum(np.mean(left_out_errors**2, axis=0) / (values.var(axis=0) + 1e-300), 1)


def degrees_of_freedom(values: FloatArray, weights: FloatArray, left_out_errors: FloatArray) -> float:
    """Where nodes do not predict each other, this is plain Monte Carlo, and only those that dominate it count."""
    if (unresolved := unresolved_share(values, left_out_errors)) == 0:
        return len(values) - 1
    return min(float(effective_count((weights * left_out_errors) ** 2)) / float(unresolved), len(values) - 1)


def rival_kernels(measure: Measure) -> list[list[CovarianceFunction]]:
    """A grid of each kind, the roughest last. A smoother kind's likelihood has a sharper peak, and a finer grid."""
    lengths = measure.resolve(None).lengthscale
    kinds = [(RBF(), np.arange(-4, 3.5, 0.5)), (Cauchy(), np.arange(-2.5, 3.5, 0.5)), (Matern(2.5), np.arange(-5.0, 6))]
    kinds = kinds if measure.allows_matern else kinds[:1]
    return [[kind.with_lengthscale(lengths * 2**power) for power in powers] for kind, powers in kinds]


def second_opinions(
    measure: Measure, grids: list[list[CovarianceFunction]], nodes: FloatArray, columns: FloatArray, tick: Callable
) -> FloatArray:
    """Two estimates of each column's integral, and their variances: shaped (estimate or variance, 2, column).

    One is the likeliest kind's. That may fit the middle best yet extrapolate badly, so the other is the roughest's.
    """
    fits = np.stack([_fit(measure, grid, nodes, columns, tick) for grid in grids], axis=1)
    (scores, estimates, variances, jackknives, counts, unresolved), is_box = fits, isinstance(measure, Uniform)
    leads = (scores - scores.max(axis=0)) / len(nodes)
    # Errors do not cancel if they sit at a few nodes, by any plausible kind, and a little by a process's own.
    crowding = np.minimum(_LOCAL_NODES / counts, 1) ** 8
    shares = np.maximum((np.exp(5 * leads) * crowding).max(axis=0), crowding / 10)
    # Nor do they if the nodes do not predict each other, or if f is too rough for the smoother kinds.
    shares += (0.7 * unresolved**2 if is_box else 0.4 * unresolved) + 0.3 * np.minimum(-leads[:2].max(axis=0), 1) ** 2
    variances = variances * (1 + min(_FEW_NODES / len(nodes), 2) ** 3) + np.minimum(shares, 1) * jackknives
    # A smooth kind can pass off a pole midway between two nodes as a dip, and predict both of them well.
    variances = np.maximum(variances, np.exp(10 * leads[-1]) * crowding[-1] * jackknives[-1])
    variances *= _BOX_MARGIN if is_box else _TAIL_MARGIN
    likeliest = scores.argmax(axis=0)
    roughest = np.where(is_box & (leads[-1] < -1), likeliest, -1)  # so poor a fit would overlook a faint kink
    return np.take_along_axis(np.array([estimates, variances]), np.array([[likeliest, roughest]]), 1)


def _fit(
    measure: Measure, grid: list[CovarianceFunction], nodes: FloatArray, columns: FloatArray, tick: Callable
) -> FloatArray:
    """The likeliest process for each column, as the rows that `second_opinions` names."""
    scores = cache(lambda index: noisy_log_likelihoods(grid[index], nodes, columns, _NOISES))
    best = best_on_grid(lambda index: scores(index).max(axis=0), len(grid), columns.shape[1], tick)
    by_noise = np.array([scores(index)[:, column] for column, index in enumerate(best.tolist())])
    levels, result = by_noise.argmax(axis=1), np.empty((6, len(best)))
    for index, level in set(zip(best.tolist(), levels.tolist(), strict=True)):
        own, kernel = (best == index) & (levels == level), grid[index]
        system = GramSystem(kernel, nodes, _NOISES[level], LEAST_JITTER_PER_NODE)
        means, total = measure.means(kernel, nodes, 1), measure.total(kernel, 1)
        weights, errors = system.weights(means), system.left_out_errors(columns[:, own])
        plain, expected = jackknife(weights, errors), system.left_out_variances
        # The process's own variance, scaled by how the jackknife compares with the one that it expects.
        variance = system.least_squared_mmd(means, total, _ROUNDING) * plain / (weights**2 @ expected)
        surprises = np.abs(errors) / np.sqrt(expected)[:, None]  # large errors at the edges are none
        count, unresolved = effective_count(surprises), unresolved_share(columns[:, own], errors)
        result[:, own] = by_noise[own, level], weights @ columns[:, own], variance, plain, count, unresolved
    return result
