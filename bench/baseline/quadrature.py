"""Bayesian quadrature with the RBF kernel, in NumPy. Points are already divided by the length scale."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import erf

JITTER = 1e-10


def lift(points):
    """Two arrays whose product is minus half the squared distance, so that a Gram block is a GEMM and an exp."""
    centred = points - points.mean(axis=0)
    half, ones = -0.5 * np.einsum("ij,ij->i", centred, centred), np.ones(len(points))
    return np.column_stack([centred, half, ones]), np.vstack([centred.T, ones, half])


def box_means(points, width):
    """The kernel means of the uniform distribution on [0, width] along every axis, and their own mean."""
    root = np.sqrt(2)
    means = (np.sqrt(np.pi / 2) / width * (erf((width - points) / root) + erf(points / root))).prod(axis=1)
    total = np.sqrt(2 * np.pi) / width * erf(width / root) + 2 * np.expm1(-(width**2) / 2) / width**2
    return means, total ** points.shape[1]


def sample_means(points, rows=128, columns=512):
    """The kernel means of equally weighted points, from the upper triangle in blocks that stay in cache."""
    left, right = lift(points)
    n = len(points)
    sums, buffer, ones = np.zeros(n), np.empty(rows * columns), np.ones(columns)
    for top in range(0, n, rows):
        bottom = min(top + rows, n)
        sums[top:bottom] += np.exp(left[top:bottom] @ right[:, top:bottom]).sum(axis=1)
        for start in range(bottom, n, columns):
            stop = min(start + columns, n)
            block = buffer[: (bottom - top) * (stop - start)].reshape(bottom - top, -1)
            np.exp(np.matmul(left[top:bottom], right[:, start:stop], out=block), out=block)
            sums[top:bottom] += block @ ones[: stop - start]
            sums[start:stop] += ones[: bottom - top] @ block
    return sums / n, sums.mean() / n


def frank_wolfe(points, means, n, line_search=False):
    """The index and the final weight of each step."""
    left, right = lift(points)
    chosen, weights = np.empty(n, int), np.zeros(n)
    witness, row = means.copy(), np.empty(len(points))  # the witness is means - K @ weights
    squared_norm = overlap = 0.0
    for t in range(n):
        best = chosen[t] = witness.argmax()
        fitted, step = means[best] - witness[best], 1 / (t + 1)
        if line_search and t:
            step = min(max((squared_norm - overlap + witness[best]) / (squared_norm - 2 * fitted + 1), 0), 1)
        squared_norm = (1 - step) ** 2 * squared_norm + 2 * step * (1 - step) * fitted + step**2
        overlap += step * (means[best] - overlap)
        weights *= 1 - step
        weights[t] = step
        np.exp(np.dot(left[best], right, out=row), out=row)
        np.subtract(means, row, out=row)
        row *= step
        witness *= 1 - step
        witness += row
    return chosen, weights


def sequential(points, means, n):
    """The indices chosen by a Cholesky factorisation that pivots on the fall in variance."""
    left, right = lift(points)
    factor, chosen = np.empty((n, len(points))), np.empty(n, int)
    residuals, variances, work = means.copy(), np.full(len(points), 1 + JITTER), np.empty(len(points))
    for t in range(n):
        np.divide(np.square(residuals, out=work), variances, out=work)
        work[chosen[:t]] = 0
        best = chosen[t] = work.argmax()
        root, row = np.sqrt(variances[best]), factor[t]
        np.exp(np.dot(left[best], right, out=row), out=row)
        row -= np.dot(factor[:t, best], factor[:t], out=work)
        row *= 1 / root
        residuals -= np.multiply(row, residuals[best] / root, out=work)
        variances -= np.square(row, out=work)
        np.maximum(variances, JITTER, out=variances)
    return chosen


def bayesian_weights(nodes, means, total):
    """The best weights that sum to one, and their MMD."""
    gram = np.exp(np.matmul(*lift(nodes)))
    factor = cho_factor(gram + JITTER * np.eye(len(nodes)), check_finite=False)
    free, constant = cho_solve(factor, np.column_stack([means, np.ones(len(nodes))]), check_finite=False).T
    weights = free + constant * (1 - free.sum()) / constant.sum()
    return weights, np.sqrt(max(total - 2 * weights @ means + weights @ gram @ weights, 0))
