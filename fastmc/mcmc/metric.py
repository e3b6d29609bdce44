"""Learning a metric from a window of draws and their gradients.

A metric is a map A from whitened coordinates to the model's. The best one minimises the Fisher divergence
between the whitened posterior and a standard normal, E|A^-1 (x - mean) + A'g|^2, which makes A A' the
geometric mean of cov(x) and cov(g)^-1 (Seyboldt, Carlson and Carpenter's approach in nutpie). For a
Gaussian that is exact after dim + 1 points.
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from fastmc._common.types import FloatArray

DENSE_LIMIT = 256  # above this dimension, a learnt metric is diagonal plus low rank
MAX_RANK = 64
_LEADING, _FOREMOST = 48, 4  # directions of the points, and of the gradients, in which such a metric is sought
_NEAR_PERFECT = 0.02  # a divergence, for each coordinate of each point
_MIN_POINTS = 16  # for anything but a diagonal
_MIN_STRETCH = 1.3  # a low-rank direction must be at least this far from 1
_CLEAR_LEAD = 0.9
CHEAP_DIM = 40  # up to here, correlations add little to the cost of a step


class LowRank(NamedTuple):
    """A = diag(scale) (I + directions' diag(stretch - 1) directions), with orthonormal rows."""

    scale: FloatArray
    directions: FloatArray
    stretch: FloatArray


Metric: TypeAlias = LowRank | FloatArray


def diagonal(scale: FloatArray) -> LowRank:
    return LowRank(scale, np.empty((0, len(scale))), np.empty(0))


def is_diagonal(metric: Metric) -> bool:
    return isinstance(metric, tuple) and len(metric[2]) == 0


def lengths(metric: Metric) -> FloatArray:
    """Each coordinate's sd under the normal that the metric stands for."""
    if isinstance(metric, tuple):
        return metric[0] * np.sqrt(1 + (metric[2] ** 2 - 1) @ metric[1] ** 2)
    return np.sqrt(np.vecdot(metric, metric))


def compact(factor: FloatArray) -> Metric:
    """About the same metric, without the weak correlations, which would cost more in each step than they save."""
    if len(factor) > CHEAP_DIM:
        scale = sum_squares(np.linalg.inv(factor)) ** -0.5
        directions, stretch, _ = np.linalg.svd(factor / scale[:, None])
        if 3 * np.count_nonzero(kept := np.abs(np.log(stretch)) > np.log(_MIN_STRETCH)) <= len(factor):
            return LowRank(scale, directions[:, kept].T, stretch[kept])
    return np.ascontiguousarray(factor)


def learn_metric(points: FloatArray, gradients: FloatArray, current: Metric, form: str) -> Metric | None:
    """The metric for the next window, or None to keep the current one.

    With form "auto", candidates are fitted to the first half of the window and scored on the second, so
    correlations are used only where they generalise: not for noise, nor for the neck of a funnel.
    """
    current = LowRank(*current) if isinstance(current, tuple) else current
    n, dim = points.shape
    if not (points != points[0]).any():
        return None
    fallback = lengths(current)
    with np.errstate(all="ignore"):
        if form == "diagonal" or n < _MIN_POINTS or dim == 1:
            return _Window(points, gradients, fallback).fit(None)
        half = n // 2
        held_out = centred(points[half:]), centred(gradients[half:])
        present = _score(current, *held_out) if form == "auto" else math.inf
        if present < _NEAR_PERFECT * held_out[0].size:
            return None
        first = _Window(points[:half], gradients[:half], fallback)
        # Almost no shrinkage suits a nearly Gaussian posterior; much suits a noisy estimate.
        choices: list[tuple[float | None, int]] = [(None, 0)] if form == "auto" else []
        choices += [(1e-9, _LEADING), (min(dim / half, 1.0), _LEADING)]
        if dim > DENSE_LIMIT:  # the noise in many directions can hide the gain in a few very strong ones
            choices.append((1e-9, _FOREMOST))
        scores = {choice: _score(first.fit(*choice), *held_out) for choice in choices}
        best = min(scores, key=scores.__getitem__)
        # A fit to the whole window beats one to half of it, so the current metric needs a clear lead.
        if present < _CLEAR_LEAD * scores[best]:
            return None
        metric = _Window(points, gradients, fallback).fit(*best)
    if isinstance(metric, LowRank) and dim <= DENSE_LIMIT and 3 * len(metric.stretch) > dim:
        return np.ascontiguousarray(_stretched(np.eye(dim), metric.directions, metric.stretch) * metric.scale[:, None])
    return metric


def to_model(metric: Metric, rows: FloatArray) -> FloatArray:
    """Whitened steps, in the model's coordinates."""
    return _stretched(rows, *metric[1:]) * metric[0] if isinstance(metric, tuple) else rows @ metric.T


def to_whitened(metric: Metric, gradients: FloatArray) -> FloatArray:
    return _stretched(gradients * metric[0], *metric[1:]) if isinstance(metric, tuple) else gradients @ metric


def centred(values: FloatArray) -> FloatArray:
    return values - values.sum(axis=0) / len(values)


def sum_squares(rows: FloatArray) -> FloatArray:
    return np.einsum("ij,ij->j", rows, rows)


def spread(rows: FloatArray) -> FloatArray:
    return np.sqrt(sum_squares(centred(rows)) / len(rows))


def _stretched(rows: FloatArray, directions: FloatArray, stretch: FloatArray) -> FloatArray:
    return rows + (rows @ directions.T * (stretch - 1)) @ directions if len(stretch) else rows


def _score(metric: Metric, points: FloatArray, gradients: FloatArray) -> float:
    """The Fisher divergence, with a handicap for the time that correlations add to every step."""
    if isinstance(metric, LowRank):
        whitened = _stretched(points / metric.scale, metric.directions, 1 / metric.stretch)
    else:
        whitened = np.linalg.solve(metric, points.T).T
    handicap = 1.0 if is_diagonal(metric) else 1.1 if points.shape[1] <= CHEAP_DIM else 2.0
    divergence = float(np.vdot(gaps := whitened + to_whitened(metric, gradients), gaps))
    return math.inf if math.isnan(divergence) else handicap * divergence


class _Window:
    """Points and their gradients, centred, with the scale that suits each coordinate."""

    def __init__(self, points: FloatArray, gradients: FloatArray, fallback: FloatArray) -> None:
        self.x, self.g = x, g = centred(points - points[0]), centred(gradients)
        spread, gradient_spread = (np.sqrt(sum_squares(each) / len(x)) for each in (x, g))
        # Where the log density is linear the gradient says nothing about scale.
        scale = np.where(gradient_spread > 1e-10 * np.abs(gradients[0]), np.sqrt(spread / gradient_spread), spread)
        self.scale = np.where((scale > 0) & (scale < np.inf), scale, fallback)
        self._moments: dict[int, tuple[FloatArray, FloatArray, FloatArray | None]] = {}
        self.variance = spread @ gradient_spread / len(scale)

    def _find_moments(self, leading: int) -> tuple[FloatArray, FloatArray, FloatArray | None]:
        x, g, basis = self.x / self.scale, self.g * self.scale, None
        if x.shape[1] > DENSE_LIMIT and len(x) > leading:  # only the widest and the narrowest directions
            basis = np.linalg.qr(np.hstack([each.T @ np.linalg.qr(each @ each[:leading].T)[0] for each in (x, g)]))[0]
            x, g = x @ basis, g @ basis
        elif x.shape[1] > 2 * len(x):  # nothing is known outside the span of the window
            basis = np.linalg.qr(np.vstack([x, g]).T)[0]
            x, g = x @ basis, g @ basis
        return x.T @ x / len(x), g.T @ g / len(x), basis

    def fit(self, shrinkage: float | None, leading: int = _LEADING) -> Metric:
        """With the correlations that remain, unless shrinkage is None."""
        if shrinkage is None:
            return diagonal(self.scale)
        if leading not in self._moments:
            self._moments[leading] = self._find_moments(leading)
        of_points, of_gradients, basis = self._moments[leading]
        ridge = shrinkage * self.variance * np.eye(len(of_points))
        try:
            lower = np.linalg.cholesky(of_gradients + ridge)
            values, vectors = np.linalg.eigh(lower.T @ (of_points + ridge) @ lower)
            factor = np.linalg.solve(lower.T, vectors * values**0.25)
            if basis is None and len(factor) <= DENSE_LIMIT and values[0] > 0:
                return self.scale[:, None] * factor
            variances, directions = np.linalg.eigh(factor @ factor.T)
        except np.linalg.LinAlgError:  # the window spans too many orders of magnitude
            return diagonal(self.scale)
        if not variances[0] > 0:
            return diagonal(self.scale)
        scale, stretch = self.scale, np.sqrt(variances)
        if len(self.scale) > DENSE_LIMIT:
            # A very long axis inflates the scale of every coordinate, so take that from the other directions.
            others = [
                np.vdot(each, each) / len(each) - np.trace(within)
                for each, within in [(self.x / scale, of_points), (self.g * scale, of_gradients)]
            ]
            common = (others[0] / others[1]) ** 0.25 if min(others) > 0.01 * len(scale) else 1.0
            scale, stretch = scale * common, stretch / common
            strength = np.abs(np.log(stretch))
            kept = np.argsort(-strength)[: min(MAX_RANK, np.count_nonzero(strength > np.log(_MIN_STRETCH)))]
            stretch, directions = stretch[kept], directions[:, kept]
        return LowRank(scale, (directions if basis is None else basis @ directions).T, stretch)
