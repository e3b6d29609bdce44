"""The parts of an error bar."""

import numpy as np
from scipy.special import ndtr

from fastmc._common.types import FloatArray
from fastmc.quadrature.gram import GramSystem
from fastmc.quadrature.measures import Measure
from fastmc.quadrature.trends import axial_powers, radial_powers, steepest_directions, trend_bias

_ROUGH, _SMOOTH, _GAP_RATIO = 0.4, 2.5, 2.5  # the range of p below, and the discount for each unit; by simulation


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


def error_shares(standard: FloatArray, columns: FloatArray, left_out: FloatArray) -> FloatArray:
    """For each column, how much of the jackknife's variance is real. The RBF rings, and earns no such discount.

    Leaving a node out widens the gap around it. If the left-out errors are the gap to the power p, they overstate
    the more as p rises. They are measured against f less its linear trend, which would make any f look smooth.
    """
    (n, dim), line = standard.shape, np.column_stack([standard, np.ones(len(standard))])
    curved = columns - line @ np.linalg.lstsq(line, columns)[0]
    ratios = ((left_out**2).sum(axis=0) + 1e-300) / ((curved**2).sum(axis=0) + 1e-300)
    return _GAP_RATIO ** (
        2 * (_ROUGH - np.clip(-dim * np.log(ratios) / (2 * np.log(n)), _ROUGH, _SMOOTH * min(dim / 2, 1)))
    )


def jackknife(values: FloatArray, weights: FloatArray, left_out: FloatArray, shares: FloatArray) -> tuple[float, float]:
    """The variance of the estimate between its nodes, and its degrees of freedom.

    Leaving a node out shifts the estimate by its weight times its left-out error. Where the nodes do not resolve f,
    this is plain Monte Carlo, whose error is known only from the few nodes that dominate the sum.
    """
    squares, n = (weights * left_out) ** 2, len(values)
    if not squares.any():
        return 0.0, n - 1
    unresolved = min(np.mean(left_out**2) / values.var(), 1)
    dominant_nodes = 1 / ((squares / squares.sum()) ** 2).sum()
    return shares @ squares, min(dominant_nodes / unresolved, n - 1)


def beyond_nodes(
    nodes: FloatArray, probes: FloatArray, misses: FloatArray, columns: FloatArray, left_out: FloatArray
) -> FloatArray:
    """How much of each integral may lie past the nodes, by the interpolant's misses at probes of a standard normal."""
    radii = np.linalg.norm(probes, axis=1)
    reach = np.maximum((nodes @ probes.T).max(axis=0) / radii, 1)
    # A polynomial outruns the interpolant too, so growth as a fourth power is no surprise.
    expected = np.minimum(np.outer((radii / reach) ** 4, np.ptp(columns, axis=0)), 100 * np.abs(left_out).max(axis=0))
    return ndtr(-reach) @ np.maximum(np.abs(misses) - expected, 0)
