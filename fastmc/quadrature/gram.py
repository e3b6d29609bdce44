"""A Gaussian process with an unknown constant mean, conditioned on nodes whose Gram matrix is C C'."""

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np
from scipy.linalg import blas, lapack

from fastmc._common.types import FloatArray
from fastmc.quadrature.kernels import CovarianceFunction
from fastmc.quadrature.trends import Trends

_JITTER_PER_NODE = 1e-14
LEAST_JITTER_PER_NODE = 1e-15  # just above the rounding of a factorisation
_MOST_STACKED = 1 << 19  # values, of which each noise needs a copy


def _gram(kernel: CovarianceFunction, nodes: FloatArray, trends: Trends | None) -> FloatArray:
    gram = kernel.bind(nodes).matrix(nodes)
    if trends is None:
        return gram
    values = trends.beside(kernel)
    return blas.dgemm(1, values, values, 1, gram.T, trans_b=True, overwrite_c=True).T


class GramSystem:
    """The Cholesky factor of the Gram matrix of some nodes, with `noise` on its diagonal, and what follows from it."""

    def __init__(
        self,
        kernel: CovarianceFunction,
        nodes: FloatArray,
        trends: Trends | None = None,
        noise: float = 0.0,
        jitter: float = _JITTER_PER_NODE,
    ) -> None:
        gram, self.jitter, failed = _gram(kernel, nodes, trends), jitter * len(nodes) / 100, True
        diagonal = gram.diagonal() + noise
        while failed:  # ends at the latest when the diagonal dominates
            self.jitter *= 100
            np.fill_diagonal(gram, diagonal + self.jitter)
            self.root, failed = lapack.dpotrf(gram.T, lower=True)
        self.ones = self.whiten(np.ones(len(nodes)))
        self.precision = self.ones @ self.ones  # of the constant mean

    def whiten(self, values: FloatArray) -> FloatArray:
        return lapack.dtrtrs(self.root, values, lower=True)[0]

    def _unwhiten(self, whitened: FloatArray) -> FloatArray:
        return lapack.dtrtrs(self.root, whitened, lower=True, trans=1)[0]

    def weights(self, means: FloatArray) -> FloatArray:
        """The weights of least MMD among those that sum to one."""
        whitened = self.whiten(means)
        weights = self._unwhiten(whitened + self.ones * (1 - self.ones @ whitened) / self.precision)
        return weights / weights.sum()

    def non_negative_weights(self, means: FloatArray) -> FloatArray:
        """The weights of least MMD among those that sum to one and are not negative."""
        from scipy.optimize import nnls

        best = self.weights(means)
        if best.min() >= 0:
            return best
        # On the simplex the excess MMD is |A w| with A = C'(I - best 1'). Adding the row 1'w = 1 to a least-squares
        # problem in A changes only the scale of its solution, which dividing by the sum restores.
        excess = self.root.T - (best @ self.root)[:, None]
        target = np.append(np.zeros(len(best)), 1.0)
        weights = nnls(np.vstack([excess, np.ones(len(best))]), target, maxiter=50 * len(best))[0]
        return weights / weights.sum()

    def least_squared_mmd(self, means: FloatArray, total: float, rounding: float = 1e-15) -> float:
        """The squared MMD of `weights(means)`. It is a difference of numbers near one, so rounding sets a floor."""
        whitened, weights = self.whiten(means), self.weights(means)
        squared = total - whitened @ whitened + (1 - self.ones @ whitened) ** 2 / self.precision
        return float(max(squared - self.jitter * weights @ weights, 0) + rounding * np.abs(weights).sum() ** 2)

    def squared_distance(self, weights: FloatArray, other_weights: FloatArray) -> float:
        """The squared MMD between two rules on these nodes."""
        return float((((weights - other_weights) @ self.root) ** 2).sum())

    def residuals(self, values: FloatArray) -> FloatArray:
        """Columns of values, less their fitted constants and whitened."""
        return self._remove_constant(self.whiten(values))

    def _remove_constant(self, whitened: FloatArray) -> FloatArray:
        return whitened - np.outer(self.ones, self.ones @ whitened / self.precision)

    def log_likelihoods(self, values: FloatArray) -> FloatArray:
        """The restricted log likelihood of each column at its best amplitude, up to a constant."""
        squares = (self.residuals(values) ** 2).sum(axis=0)
        log_determinant = 2 * np.log(np.diag(self.root)).sum() + np.log(self.precision)
        return -((len(values) - 1) * np.log(squares) + log_determinant) / 2

    def coefficients(self, values: FloatArray) -> FloatArray:
        """For each column, the a of its interpolant, a constant plus the sum of a[i] * k(x, nodes[i])."""
        return self._unwhiten(self.residuals(values))

    @cached_property
    def left_out_variances(self) -> FloatArray:
        """Of each value given the others, for an amplitude of one."""
        return 1 / (self._remove_constant(lapack.dtrtri(self.root, lower=True)[0]) ** 2).sum(axis=0)

    def left_out_errors(self, values: FloatArray) -> FloatArray:
        """Each value less its prediction from the other nodes."""
        return self.coefficients(values) * self.left_out_variances[:, None]


def noisy_log_likelihoods(
    kernel: CovarianceFunction, nodes: FloatArray, trends: Trends, columns: FloatArray, noises: FloatArray
) -> FloatArray:
    """`GramSystem.log_likelihoods` at each noise, in ascending order, with the least jitter.

    One rotation makes all their matrices tridiagonal, and then they are solved as the blocks of one.
    """
    if columns.size > _MOST_STACKED and columns.shape[1] > 1:
        halves = np.array_split(columns, 2, axis=1)
        return np.hstack([noisy_log_likelihoods(kernel, nodes, trends, half, noises) for half in halves])
    n, sides = len(nodes), np.column_stack([np.ones(len(nodes)), columns])
    gram = _gram(kernel, nodes, trends).T
    rotation, diagonal, beside, scales, _ = lapack.dsytrd(gram, lower=True, lwork=16 * n, overwrite_a=True)
    sides[1:] = lapack.dormqr("L", "T", rotation[1:, :-1], scales, sides[1:], sides.shape[1])[0]
    scores = np.full((len(noises), columns.shape[1]), -np.inf)
    for first in range(len(noises)):  # the least noises may leave a matrix indefinite
        diagonals = diagonal + (noises[first:, None] + LEAST_JITTER_PER_NODE * n)
        count = len(diagonals)
        besides = np.concatenate([beside, [0]] * count)[:-1]
        pivots, _, solved, failed = lapack.dptsv(diagonals.ravel(), besides, np.concatenate([sides] * count))
        if not failed:
            solved = solved.reshape(count, n, -1)
            with_ones = sides[:, 0] @ solved
            squares = np.einsum("ij,kij->kj", sides, solved)[:, 1:] - with_ones[:, 1:] ** 2 / with_ones[:, :1]
            log_determinants = np.log(pivots).reshape(count, n).sum(axis=1, keepdims=True) + np.log(with_ones[:, :1])
            scores[first:] = -((n - 1) * np.log(squares) + log_determinants) / 2
            break
    return scores


def best_on_grid(
    score: Callable[[int], FloatArray], size: int, starts: np.ndarray, steps: tuple = (2, 1)
) -> np.ndarray:
    """For each column, the index at which its score peaks. It climbs by each step from the best of its starts."""
    scores, best = cache(score), []
    for column, choices in enumerate(starts.tolist()):
        index = max(choices, key=lambda choice: scores(choice)[column])
        for step in steps:
            last = None
            while index != last:
                last, choices = index, [choice for choice in (index, index - step, index + step) if 0 <= choice < size]
                index = max(choices, key=lambda choice: scores(choice)[column])
        best.append(index)
    return np.array(best)
