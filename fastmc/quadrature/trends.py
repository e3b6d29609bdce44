"""The bias that all nodes share, which leaving one out cannot show.

Nodes seldom reach as far into the tails as the mass does, least of all in many dimensions. The rule's error on a
polynomial is known exactly, so the polynomial trends in f say how much that matters.
"""

import numpy as np

from fastmc._common.types import FloatArray
from fastmc.quadrature.gram import GramSystem
from fastmc.quadrature.measures import Measure

_NODES_PER_FUNCTION = 4  # with fewer, the fit is noise, and so the higher powers are left out


def radial_powers(standard: FloatArray) -> FloatArray:
    """For each row: its squared length, the square of that, and the sum of its fourth powers."""
    squares = standard**2
    radii = squares.sum(axis=1)
    return np.column_stack([radii, radii**2, (squares**2).sum(axis=1)])


def axial_powers(positions: FloatArray) -> FloatArray:
    """The first four powers of each position along a line."""
    return np.vander(positions, 5, increasing=True)[:, 1:]


def steepest_directions(standard: FloatArray, columns: FloatArray) -> FloatArray:
    """For each column of values, a row with the unit gradient of its linear fit, or zeros."""
    slopes = np.linalg.lstsq(standard - standard.mean(axis=0), columns - columns.mean(axis=0), rcond=1e-9)[0].T
    lengths = np.linalg.norm(slopes, axis=1, keepdims=True)
    return slopes / np.where(lengths > 1e-9, lengths, np.inf)


def _squared_bias(system: GramSystem, weights: FloatArray, excesses: FloatArray, columns: FloatArray) -> FloatArray:
    """How far the estimates would move if the process's mean were a fitted sum of some functions, not a constant.

    `excesses` has a column for each function: its values at the nodes, less its mean under the measure. The usual fit
    takes a bump in the middle for a trend, and a fit to the left-out errors a wiggle at the edge. A true one shows in
    both.
    """
    excesses = excesses[:, : max(len(weights) // _NODES_PER_FUNCTION, 1)]
    scaled = excesses / np.maximum(np.abs(excesses).max(axis=0), np.finfo(float).tiny)
    both, count = np.column_stack([scaled, columns]), scaled.shape[1]
    # On few axes, or on draws with few values, some of the functions coincide.
    fits = [
        np.linalg.lstsq(errors[:, :count], errors[:, count:], rcond=1e-9)[0]
        for errors in (system.residuals(both), system.left_out_errors(both))
    ]
    return np.square(weights @ scaled @ np.array(fits)).min(axis=0)


def squared_biases(
    measure: Measure, nodes: FloatArray, system: GramSystem, weights: FloatArray, columns: FloatArray
) -> FloatArray:
    """For each column, from its trends away from the centre and along the line on which it is steepest."""
    standard = measure.standardise(nodes)
    radial = _squared_bias(system, weights, radial_powers(standard) - measure.radial_means(), columns)
    axial = [
        _squared_bias(system, weights, axial_powers(standard @ direction) - measure.axial_means(direction), column)
        for direction, column in zip(steepest_directions(standard, columns), columns.T, strict=True)
    ]
    return radial + np.concatenate(axial)
