"""The variance of a rule's error, from f's values at its nodes.

Leaving a node out shifts an estimate by its weight times its left-out error, and the jackknife sums the squares. That
finds the error where it is, but overstates it many times if f is smooth, because the errors between good nodes then
cancel. How much they cancel depends on what f is, so many Gaussian processes are asked, in proportion to their
likelihood. Each is a smooth function plus white noise, which stands for jumps and kinks and does not cancel.
"""

import itertools
from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from fastmc._common.types import FloatArray
from fastmc.quadrature.gram import GramSystem, noisy_log_likelihoods
from fastmc.quadrature.kernels import RBF, Cauchy, CovarianceFunction, Matern
from fastmc.quadrature.measures import Measure

_NOISES = np.append(0, 10.0 ** np.arange(-10, 1))  # variances, as shares of the smooth part's
_NEGLIGIBLE = 0.01  # of the best likelihood
_LOCAL_NODES = 4.0  # about one kink spoils this many left-out errors


def jackknife(weights: FloatArray, left_out_errors: FloatArray) -> FloatArray:
    """The variance for each column, if the errors at different nodes were independent."""
    return weights**2 @ left_out_errors**2


def effective_count(sizes: FloatArray) -> FloatArray:
    """How many equal terms each column's sum is worth."""
    shares = (sizes + 1e-300) / (sizes + 1e-300).sum(axis=0)
    return 1 / (shares**2).sum(axis=0)


def unresolved_share(values: FloatArray, left_out_errors: FloatArray) -> float:
    """The share of the values' variance that the other nodes do not predict."""
    return min(np.mean(left_out_errors**2) / values.var(), 1) if left_out_errors.any() else 0.0


def degrees_of_freedom(values: FloatArray, weights: FloatArray, left_out_errors: FloatArray) -> float:
    """Where nodes do not predict each other, this is plain Monte Carlo, and only those that dominate it count."""
    if (unresolved := unresolved_share(values, left_out_errors)) == 0:
        return len(values) - 1
    return min(float(effective_count((weights * left_out_errors) ** 2)) / unresolved, len(values) - 1)


def rival_kernels(measure: Measure) -> list[CovarianceFunction]:
    """The smooth parts to try. The smoother a kernel, the sharper its likelihood's peak, and the finer its grid."""
    lengths = measure.resolve(None).lengthscale
    kernels: list[CovarianceFunction] = [RBF(lengths * 2**power) for power in np.arange(-4, 3.5, 0.5)]
    if measure.allows_matern:
        kernels += [Cauchy(lengths * 2**power) for power in np.arange(-2.5, 3.5, 0.5)]
        kernels += [Matern(2.5, lengths * 2.0**power) for power in range(-5, 6)]
    return kernels


def consensus(
    measure: Measure,
    kernels: list[CovarianceFunction],
    nodes: FloatArray,
    columns: FloatArray,
    threads: int,
    tick: Callable,
) -> tuple[FloatArray, FloatArray]:
    """The mean and variance of each column's integral, over all the processes."""
    scores = []
    for kernel in kernels:
        scores.append(noisy_log_likelihoods(kernel, nodes, columns, _NOISES))
        tick(1)
    shares = softmax(np.concatenate(scores), axis=0)
    shares[shares < _NEGLIGIBLE * shares.max(axis=0)] = 0
    shares /= shares.sum(axis=0)
    estimates, variances = np.zeros((2, *shares.shape))
    for index, (kernel, noise) in enumerate(itertools.product(kernels, _NOISES)):
        if not shares[index].any():
            continue
        system, means = GramSystem(kernel, nodes, noise), measure.means(kernel, nodes, threads)
        weights = system.weights(means)
        errors = system.left_out_errors(columns)
        # The process's own variance, as a share of the jackknife that it expects.
        share = system.least_squared_mmd(means, measure.total(kernel, threads))
        share /= weights**2 @ system.left_out_variances
        # Surprises that sit at a few nodes have nothing to cancel against. Large errors at the edges are no surprise.
        surprises = np.abs(errors) / np.sqrt(system.left_out_variances)[:, None]
        share += np.minimum(_LOCAL_NODES / effective_count(surprises), 1) ** 3
        estimates[index], variances[index] = weights @ columns, share * jackknife(weights, errors)
    mean = (shares * estimates).sum(axis=0)
    return mean, (shares * (variances + (estimates - mean) ** 2)).sum(axis=0)
