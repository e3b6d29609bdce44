"""A Gaussian process with an unknown constant mean, conditioned on nodes whose Gram matrix is C C'."""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from fastmc._common.types import FloatArray
from fastmc.quadrature.kernels import CovarianceFunction

_JITTER_PER_NODE = 1e-14
_ROUNDING = 1e-15


class GramSystem:
    """The Cholesky factor of the Gram matrix of some nodes, with `noise` on its diagonal, and what follows from it."""

    def __init__(self, kernel: CovarianceFunction, nodes: FloatArray, noise: float = 0.0) -> None:
        gram, jitter, failed = kernel.bind(nodes).matrix(nodes), _JITTER_PER_NODE * len(nodes), True
        while failed:  # ends at the latest when the diagonal dominates
            np.fill_diagonal(gram, 1 + noise + jitter)
            self.root, failed = lapack.dpotrf(gram.T, lower=True)
            jitter *= 100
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

    def least_squared_mmd(self, means: FloatArray, total: float) -> float:
        """The squared MMD of `weights(means)`. It is a difference of numbers near one, so rounding sets a floor."""
        whitened = self.whiten(means)
        squared = total - whitened @ whitened + (1 - self.ones @ whitened) ** 2 / self.precision
        return float(max(squared, 0) + _ROUNDING * np.abs(self.weights(means)).sum() ** 2)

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
    kernel: CovarianceFunction, nodes: FloatArray, columns: FloatArray, noises: FloatArray
) -> FloatArray:
    """`GramSystem.log_likelihoods` at each noise. One rotation makes all their matrices tridiagonal."""
    n, sides = len(nodes), np.column_stack([np.ones(len(nodes)), columns])
    rotation, diagonal, beside, scales, _ = lapack.dsytrd(kernel(nodes, nodes).T, lower=True, lwork=64 * n)
    sides[1:] = lapack.dormqr("L", "T", rotation[1:, :-1], scales, sides[1:], 64 * sides.shape[1])[0]
    scores = np.full((len(noises), columns.shape[1]), -np.inf)
    for row, noise in zip(scores, noises, strict=True):
        pivots, _, solved, failed = lapack.dptsv(diagonal + (noise + _JITTER_PER_NODE * n), beside, sides)
        if not failed:
            with_ones = sides[:, 0] @ solved
            squares = np.einsum("ij,ij->j", sides, solved)[1:] - with_ones[1:] ** 2 / with_ones[0]
            row[:] = -((n - 1) * np.log(squares) + np.log(pivots).sum() + np.log(with_ones[0])) / 2
    return scores
