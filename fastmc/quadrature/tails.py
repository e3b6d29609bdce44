"""How heavy the tail of f's values is, and how much that widens an error bar.

A tail has index k if the value that a share p of the mass exceeds grows as p**-k. From 1/2 its variance is infinite,
and from 1 its mean. Most samples miss its rare large values, so the estimate and its error bar are both too small.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv, ndtr, stdtrit

from fastmc._common.types import FloatArray
from fastmc.diagnostics.pareto import MIN_TAIL, hill_indices, pareto_shape

_LEAST_VALUES, _TAIL_MASS = 10, 0.2
_UNTRUSTED_INDEX = 0.8  # an estimate from so few values cannot tell this from 1
_UNTRUSTED_AT_NODES = 0.65  # an index fitted at nodes is too low, as they stop short
_UNTRUSTED_SHAPE = 0.7  # as for importance weights
_BOUND_RISK = 0.002  # the chance that one of the upper bounds, taken alone, lies below a power law's index
# These were chosen by bench/quadrature_coverage.py, without its untuned families.
_HARMLESS, _MOST_HARMLESS = 1.25, 0.5  # `missed`, in node spacings and at most; a pole is mispredicted at any spacing
_HEAVY_INDICES = (0.4, 0.7)  # over which a tail earns the widening, however well its nodes are predicted
_DOUBTFUL = 0.1  # how much more than a harmless error earns it for a pole
_POLE_INDEX, _CROWDED_POLE_INDEX = 0.2, 0.6  # and how much of an index; crowded nodes would show a pole's true one
_FOR_CORNER = 0.3  # the `missed` with which a box's corners count as a tail; less, and the nodes have reached them
_ONE_SIDED = 0.75  # the share of the third absolute moment with which a side gets all of it
_WIDENING, _FOR_EXTREMES = 3.0, 0.5  # in sds, and as a share of the summed errors at the most extreme values


class Tail(NamedTuple):
    """The factor by which a tail widens a 95% interval, and whether even that may be far too little."""

    factor: float = 1.0
    is_wild: bool = False

    def widening(self, freedom: float) -> float:
        """The factor for an sd, less what a Student t with so few degrees of freedom already adds."""
        return max(self.factor * stdtrit(np.inf, 0.975) / stdtrit(freedom, 0.975), 1)


class Layout(NamedTuple):
    """Where the nodes lie."""

    radii: FloatArray  # from the centre
    spacing: float  # as a share of their range, or zero if they crowd where f is rough
    is_box: bool


def tail_at_nodes(
    values: FloatArray, weights: FloatArray, errors: FloatArray, missed: float, variance: float, layout: Layout
) -> tuple[FloatArray, bool]:
    """What to add to the variance below and above the estimate, and whether even that may be far too little.

    Nodes miss rare extreme values, so the integral tends to lie on the side that has them. `errors` are the left-out
    ones, and `missed` is their RMS over f's sd.
    """
    radii, spacing, is_box = layout
    masses, offsets, order = _ranked(values, weights)
    if len(values) < _LEAST_VALUES or not offsets.any():
        return np.zeros(2), False
    least, top = min(_LEAST_VALUES, len(values) // 2), order[:_LEAST_VALUES]
    far = order[: max(int(np.searchsorted(np.cumsum(masses[order]), _TAIL_MASS)) + 1, least)]
    index = _fitted_index(np.abs(offsets[far]), masses[far], least)
    as_pole = np.interp(missed - min(_HARMLESS * spacing, _MOST_HARMLESS), [0, _DOUBTFUL], [0, 1])
    as_pole *= np.interp(index, [0, _POLE_INDEX if spacing else _CROWDED_POLE_INDEX], [0, 1])
    is_outward = np.average(radii[top], weights=offsets[top] ** 2) > masses @ radii  # or it is a peak, with no tail
    as_tail = is_outward * np.interp(index, _HEAVY_INDICES, [0, min(missed / _FOR_CORNER, 1) if is_box else 1])
    # The errors at extreme values share a sign, and so add up.
    at_extremes, sides = masses[top] @ np.abs(errors[top]), masses @ np.maximum(np.outer(offsets, [-1, 1]), 0) ** 3
    added = np.minimum(sides / sides.sum() / _ONE_SIDED, 1) * max(as_pole, as_tail) ** 2
    added *= _WIDENING**2 * variance + (_FOR_EXTREMES * at_extremes) ** 2
    # A bounded peak levels off as nodes crowd to it. While values still double, much lies nearer a pole than any node.
    if spacing == 0 and abs(offsets[top[0]]) > 2 * abs(offsets[top[-1]]):
        added += (4 * at_extremes) ** 2
    return added, index > _UNTRUSTED_AT_NODES and ((is_outward and not is_box) or missed >= min(5 * spacing, 0.5))


def unresolved(values: FloatArray, weights: FloatArray, errors: FloatArray) -> float:
    """The share of f's variance that the nodes fail to predict of each other, where the mass is."""
    masses = np.abs(weights) / np.abs(weights).sum()
    return float(np.clip(masses @ errors**2 / (masses @ (values - masses @ values) ** 2 + 1e-300), 1e-300, 1))


def _ranked(values: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray, np.ndarray]:
    """Each node's share of the weight, its value less the median, and the order with the furthest first."""
    masses = np.maximum(np.abs(weights) / np.abs(weights).sum(), 1e-30)
    offsets = values - np.quantile(values, 0.5, weights=masses, method="inverted_cdf")
    return masses, offsets, np.argsort(-np.abs(offsets), kind="stable")


def _excess(index: float) -> float:
    """The mean excess of a power law over a value, as a multiple of that value; at least one."""
    index = min(max(index, 0.5), _UNTRUSTED_INDEX)
    return index / (1 - index)


def tail_of_sum(terms: FloatArray) -> Tail:
    """Of the largest among the centred terms of a sum."""
    factor = _excess(_index_of_equals(_largest(terms)))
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


def _fitted_index(descending: FloatArray, masses: FloatArray, least: int = _LEAST_VALUES) -> float:
    if (count := np.count_nonzero(descending)) < least:
        return 0.0
    rarities = -np.log(np.cumsum(masses[:count]) - masses[:count] / 2)
    rarities -= rarities.mean()
    return float(rarities @ np.log(descending[:count]) / (rarities @ rarities))


def beyond_nodes(
    nodes: FloatArray, probes: FloatArray, misses: FloatArray, columns: FloatArray, left_out: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """What lies past the nodes, by the interpolant's misses at probes of a standard normal.

    First, how far below and above each estimate the integral lies if f is smooth: the interpolant has f's value and
    slope at the last node, so its miss grows as a square from there. Then, how much a surprise may add.
    """
    radii = np.linalg.norm(probes, axis=1)
    reach = np.maximum((nodes @ probes.T).max(axis=0) / radii, 1)
    # A polynomial outruns the interpolant too, so growth as a fourth power is no surprise.
    expected = np.minimum(np.outer((radii / reach) ** 4, np.ptp(columns, axis=0)), 100 * np.abs(left_out).max(axis=0))
    squares = (1 + reach**2) * ndtr(-reach) - reach * np.exp(-(reach**2) / 2) / math.sqrt(2 * math.pi)
    shifts = squares / np.maximum(radii - reach, 1) ** 2 @ np.maximum([-misses, misses], 0)
    return shifts, ndtr(-reach) @ np.maximum(np.abs(misses) - expected, 0)
