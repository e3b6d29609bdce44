"""The parts of an error bar."""

import numpy as np
from scipy.special import ndtr

from fastmc._common.types import FloatArray
from fastmc.quadrature.gram import GramSystem
from fastmc.quadrature.kernels import RBF
from fastmc.quadrature.measures import Measure
from fastmc.quadrature.trends import axial_powers, radial_powers, steepest_directions, trend_bias

_SMOOTH_STRETCHES = 2.0 ** np.arange(-4, 3.5, 0.5)


def squared_biases(
    measure: Measure,
    nodes: FloatArray,
    system: GramSystem,
    weights: FloatArray,
    columns: FloatArray,
    residuals: FloatArray,
) -> FloatArray:
    """For each column, from its trends away from the centre and along the line on which it is steepest."""
    standard = measure.standardise(nodes)
    radial = trend_bias(system, weights, radial_powers(standard) - measure.radial_means(), residuals)
    axial = [
        trend_bias(system, weights, axial_powers(standard @ direction) - measure.axial_means(direction), column)
        for direction, column in zip(steepest_directions(standard, columns), residuals.T, strict=True)
    ]
    return radial**2 + np.square(axial)


def jackknife(values: FloatArray, weights: FloatArray, left_out: FloatArray, in_full: bool) -> tuple[float, float]:
    """The variance that a stationary model misses at kinks, jumps and peaks, and its degrees of freedom.

    Leaving a node out shifts the estimate by its weight times its left-out error. Where the nodes resolve f, the wider
    gap overstates the error, so half counts. No less is safe: a faint jump on a smooth f looks smooth too. Where they
    do not, this is plain Monte Carlo, whose error is known only from the few nodes that dominate the sum.
    """
    squares, n = (weights * left_out) ** 2, len(values)
    if not squares.any():
        return 0.0, n - 1
    unresolved = min(np.mean(left_out**2) / values.var(), 1)
    dominant_nodes = 1 / ((squares / squares.sum()) ** 2).sum()
    return (1 if in_full else (1 + unresolved) / 2) * squares.sum(), min(dominant_nodes / unresolved, n - 1)


def smooth_fits(measure: Measure, nodes: FloatArray, columns: FloatArray, threads: int) -> FloatArray:
    """For each column, under its likeliest RBF kernel: the log likelihood, the estimate and the jackknife in full."""
    kernels = [RBF(measure.resolve(None).lengthscale * stretch) for stretch in _SMOOTH_STRETCHES]
    scores = np.array([GramSystem(kernel, nodes).log_likelihoods(columns) for kernel in kernels])
    best, fits = scores.argmax(axis=0), np.tile(scores.max(axis=0), (3, 1))
    for index in np.unique(best):
        system, values = GramSystem(kernels[index], nodes), columns[:, best == index]
        weights = system.weights(measure.means(kernels[index], nodes, threads))
        fits[1:, best == index] = weights @ values, weights**2 @ system.left_out_errors(values) ** 2
    return fits


def beyond_nodes(
    nodes: FloatArray, probes: FloatArray, misses: FloatArray, columns: FloatArray, left_out: FloatArray
) -> FloatArray:
    """How much of each integral may lie past the nodes, by the interpolant's misses at probes of a standard normal."""
    radii = np.linalg.norm(probes, axis=1)
    reach = np.maximum((nodes @ probes.T).max(axis=0) / radii, 1)
    # A polynomial outruns the interpolant too, so growth as a fourth power is no surprise.
    expected = np.minimum(np.outer((radii / reach) ** 4, np.ptp(columns, axis=0)), 100 * np.abs(left_out).max(axis=0))
    return ndtr(-reach) @ np.maximum(np.abs(misses) - expected, 0)
