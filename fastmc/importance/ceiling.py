"""A ceiling on log target - log start, which takes tempering through a sharp change of phase.

When the highest particles lie far above the rest, a small rise in temperature moves the mass to heights that none has
reached. A density cut off at a level that they have reached cannot run away from them. Raising that level by stages is
nested sampling with a soft edge (Skilling 2006).
"""

import numpy as np

from fastmc._common.types import FloatArray
from fastmc.results.weighted import kept_ess

_ABOVE = 0.05  # the share of the particles that a new ceiling leaves above it
_PRESSING = 0.4  # the share above it at which it rises, even though the temperature still could
_CLEAR = 3.0  # standard errors
_HALVINGS = 12


def has_heavy_top(values: FloatArray) -> bool:
    """Whether the top is clearly heavier than an exponential's, which is the heaviest that tempering can follow."""
    values = values[np.isfinite(values)]
    median, top = np.quantile(values, [0.5, 1 - _ABOVE])
    excess, spread = np.maximum(values - top, 0).mean() / _ABOVE, np.abs(values - median).mean()
    return bool(excess > spread / np.log(2) * (1 + _CLEAR / np.sqrt(_ABOVE * len(values))))


def next_ceiling(
    log_ratio: FloatArray, weights: FloatArray, beta: float, ceiling: float, ess_fraction: float, is_peaked: bool
) -> float:
    """The next stage's ceiling: the highest that keeps the ESS, and if `is_peaked` some particles above it."""

    def is_reachable(level: float) -> bool:
        return kept_ess(weights, ceiling_gains(log_ratio, beta, ceiling, level)) >= ess_fraction

    above = np.mean(log_ratio > ceiling)
    is_pressed = above > 2 * _ABOVE
    if is_peaked and beta < 1 and 0 < above < _PRESSING:  # a sharper edge first, which leaves the foot behind
        return ceiling
    if (beta == 1 or not (is_peaked or is_pressed)) and is_reachable(np.inf):
        return np.inf
    top = np.quantile(log_ratio[log_ratio > -np.inf], 1 - _ABOVE)
    low, high = min(ceiling, top), top if is_peaked and beta < 1 else log_ratio.max()
    for _ in range(0 if is_reachable(high) else _HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if is_reachable(middle) else (low, middle)
    return float(high)


def ceiling_gains(log_ratio: FloatArray, beta: float, old: float, new: float) -> FloatArray:
    """The log weights of a change of ceiling."""
    raised = np.maximum(log_ratio, min(old, new, log_ratio.max()))
    return beta * (np.minimum(raised, new) - np.minimum(raised, old))
