"""The bias that all nodes share, which leaving one out cannot show.

Nodes seldom reach as far into the tails as the mass does, least of all in many dimensions. The rule's error on a
polynomial is known exactly, so f's trend away from the centre says how much that matters.
"""

import numpy as np

from fastmc._common.types import FloatArray
from fastmc.quadrature.gram import GramSystem
from fastmc.quadrature.measures import Measure

_NODES_PER_FUNCTION = 4  # with fewer, the fit is noise, and so the higher powers are left out
_FAINT = 0.1  # a trend that explains a smaller share of f's residuals is discounted


def radial_powers(standard: FloatArray) -> FloatArray:
    """For each row: its squared length, the square of that, and the sum of its fourth powers."""
    squares = standard**2
    radii = squares.sum(axis=1)
    return np.column_stack([radii, radii**2, (squares**2).sum(axis=1)])


def trends_at(measure: Measure, nodes: FloatArray) -> FloatArray:
    """The radial powers at the nodes, less their means under the measure, and scaled to at most one."""
    excesses = radial_powers(measure.standardise(nodes)) - measure.radial_means()
    excesses = excesses[:, : max(len(nodes) // _NODES_PER_FUNCTION, 1)]
    return excesses / np.maximum(np.abs(excesses).max(axis=0), np.finfo(float).tiny)


def biases(system: GramSystem, weights: FloatArray, trends: FloatArray, columns: FloatArray) -> FloatArray:
    """How far each estimate would fall if the process's mean were a fitted sum of the trends, and not a constant.

    The usual fit takes a bump in the middle for a trend, and a fit to the left-out errors a wiggle at the edge. A true
    one shows in both, so this is as much as they agree on.
    """
    both, count = np.column_stack([trends, columns]), trends.shape[1]
    residuals = system.residuals(both)
    # On few axes, or on draws with few values, some of the functions coincide.
    usual, other = (
        np.linalg.lstsq(errors[:, :count], errors[:, count:], rcond=1e-9)[0]
        for errors in (residuals, system.left_out_errors(both))
    )
    explained = ((residuals[:, :count] @ usual) ** 2).sum(axis=0) / ((residuals[:, count:] ** 2).sum(axis=0) + 1e-300)
    first, second = weights @ trends @ usual, weights @ trends @ other
    return np.minimum(explained / _FAINT, 1) * np.clip(first, np.minimum(second, 0), np.maximum(second, 0))
