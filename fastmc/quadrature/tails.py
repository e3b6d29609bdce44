"""How heavy the tail of f's values is, and how much that widens an error bar.

A tail has index k if the value that a share p of the mass exceeds grows as p**-k. From 1/2 its variance is infinite,
and from 1 its mean. Most samples miss its rare large values, so the estimate and its error bar are both too small.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv, stdtrit

from fastmc._common.types import FloatArray
from fastmc.diagnostics.pareto import MIN_TAIL, hill_indices, pareto_shape

_LEAST_VALUES, _TAIL_MASS = 10, 0.2
# These were found by simulation, on power laws, log-normals and poles. The fitted index overstates a light tail's.
_AT_NODES, _OF_SUMS = ((0.45, 0.7), (1.0, 3.5)), ((0.5, 1.0), (1.0, 3.0))  # two indices, and their factors
_UNTRUSTED_INDEX = 0.8  # an estimate from so few values cannot tell this from 1
_UNTRUSTED_SHAPE = 0.7  # as for importance weights
_BOUND_RISK = 0.002  # the chance that one of the upper bounds, taken alone, lies below a power law's index
_FOLLOWED = 0.2  # left-out errors below this share of the three most extreme values show that the nodes follow the tail


class Tail(NamedTuple):
    """The factor by which a tail widens a 95% interval, and whether even that may be far too little."""

    factor: float = 1.0
    is_wild: bool = False

    def widening(self, freedom: float) -> float:
        """The factor for an sd, less what a Student t with so few degrees of freedom already adds."""
        return max(self.factor * stdtrit(np.inf, 0.975) / stdtrit(freedom, 0.975), 1)


def tail_at_nodes(values: FloatArray, weights: FloatArray, left_out_errors: FloatArray) -> Tail:
    """Of the distance from the median, over the fifth of the rule's weight that is furthest."""
    if len(values) < 2 * _LEAST_VALUES:
        return Tail()
    masses = np.maximum(np.abs(weights) / np.abs(weights).sum(), 1e-30)
    sizes = np.abs(values - np.quantile(values, 0.5, weights=masses, method="inverted_cdf"))
    order = np.argsort(-sizes, kind="stable")
    far = order[: max(int(np.searchsorted(np.cumsum(masses[order]), _TAIL_MASS)) + 1, _LEAST_VALUES)]
    if (index := _fitted_index(sizes[far], masses[far])) <= _AT_NODES[0][0]:
        return Tail()
    surprise = min(np.linalg.norm(left_out_errors[far[:3]]) / np.linalg.norm(sizes[far[:3]]) / _FOLLOWED, 1)
    return Tail(float(1 + surprise * (np.interp(index, *_AT_NODES) - 1)), index > _UNTRUSTED_INDEX)


def tail_of_sum(terms: FloatArray) -> Tail:
    """Of the largest among the centred terms of a sum."""
    factor = float(np.interp(_index_of_equals(_largest(terms)), *_OF_SUMS))
    # The wildest tails drag the mean beyond most of their own values, which then look alike from there.
    sizes = _largest(terms - np.median(terms))
    return Tail(factor, _index_of_equals(sizes) > _UNTRUSTED_INDEX and _pareto_shape(sizes) > _UNTRUSTED_SHAPE)


def _largest(terms: FloatArray) -> FloatArray:
    """The positive sizes in the tail, descending."""
    count = int(min(_TAIL_MASS * len(terms), 3 * math.sqrt(len(terms))))
    sizes = -np.sort(np.partition(-np.abs(terms), count)[:count])
    return sizes[sizes > 0]


def _index_of_equals(descending: FloatArray) -> float:
    """The fitted index, but no more than the largest values allow: a rare event's rise steeply and then level off.

    Under a power law, the j-th gap between the logarithms is exponential with mean index / j (Hill, 1975).
    """
    ranks = np.arange(1, len(descending))
    bounds = ranks * hill_indices(np.log(descending)) / gammaincinv(ranks, _BOUND_RISK)
    return float(bounds.min(initial=_fitted_index(descending, np.ones(len(descending)))))


def _pareto_shape(descending: FloatArray) -> float:
    """Of a generalised Pareto distribution, which is noisier than the index but does not overstate a light tail.

    It is fitted to the values that stand out, since a crowd of tiny ones would pass for a heavy tail.
    """
    threshold = max(descending[MIN_TAIL - 1] / 10, descending[-1])
    return pareto_shape(descending[descending > threshold][::-1] / threshold - 1)


def _fitted_index(descending: FloatArray, masses: FloatArray) -> float:
    if (count := np.count_nonzero(descending)) < _LEAST_VALUES:
        return 0.0
    rarities = -np.log(np.cumsum(masses[:count]) - masses[:count] / 2)
    rarities -= rarities.mean()
    return float(rarities @ np.log(descending[:count]) / (rarities @ rarities))
