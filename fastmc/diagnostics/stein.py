"""Checks that draws follow a density, from its gradient alone. They see the bias that R-hat cannot.

A score is the gradient of the log density at a draw. Unbiased estimates will do, if their errors are independent.
The density must be smooth on the whole real line, and no check here can see a missed mode.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from fastmc._common.arrays import as_floats, as_vector, check_each, check_finite
from fastmc._common.checks import check_count, check_rng
from fastmc._common.labels import align_rows, align_to_names, labels_on
from fastmc._common.threads import single_threaded_blas
from fastmc._common.types import FloatArray, Seed

MAX_POINTS = 100_000
MAX_BLOCKS = 1000
MAX_MAGNITUDE = 1e60  # the standard errors hold fourth powers
_PAIRS_AT_ONCE = 1 << 16
_FLIPS = 9999


def kernel_stein_discrepancy(points: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None) -> float:
    """The kernel Stein discrepancy, which tends to zero only if the points converge to the density.

    The kernel is ``(1 + |x - y|**2) ** -0.5``, so the density should have a scale near one.

    Parameters
    ----------
    points, scores : arrays of shape (n, dim)
        Draws, and the gradient of the log density at each. The cost is ``n**2 * dim``, and n is at most 100,000.
    weights : array of shape (n,), optional
        They need not sum to one.

    Returns
    -------
    float

    References
    ----------
    Gorham and Mackey (2017), Measuring sample quality with kernels, ICML.
    """
    points, scores, weights = align_rows(points=points, scores=scores, weights=weights)
    x, s = _read_pair(points, scores)
    w = np.ones(len(x)) if weights is None else as_vector("weights", weights, len(x))
    check_each("weights", w, w >= 0, "a weight cannot be negative")
    if not w.any():
        raise ValueError("Every weight is zero.")
    w = w / w.max()  # so that the sum cannot overflow
    w /= w.sum()
    with single_threaded_blas():
        return float(np.sqrt(max(sum(w[rows] @ gram @ w for rows, gram in _stein_kernel(x, s)), 0)))


def kernel_stein_test(points: ArrayLike, scores: ArrayLike, *, blocks: int = 50, rng: Seed = None) -> float:
    """The p-value, at least 0.0001, of the hypothesis that the points come from the density.

    Parameters
    ----------
    points, scores : arrays of shape (n, dim)
        As for `kernel_stein_discrepancy`, in the order in which they were drawn.
    blocks : int
        The points are cut into this many runs, which must be nearly independent of each other. Pairs within
        a run are left out, and the null distribution comes from flipping the signs of whole runs.
    rng : int or numpy.random.Generator, optional

    Returns
    -------
    float

    References
    ----------
    Liu, Lee and Jordan (2016); Chwialkowski, Strathmann and Gretton (2016).
    """
    x, s = _read_pair(points, scores)
    blocks = min(check_count("blocks", blocks, minimum=2, maximum=MAX_BLOCKS), len(x))
    block_of, starts = _cut(len(x), blocks)
    sums = np.zeros((blocks, blocks))
    signs = check_rng(rng).choice([-1.0, 1.0], (_FLIPS, blocks))
    with single_threaded_blas():
        for rows, gram in _stein_kernel(x, s):
            np.add.at(sums, block_of[rows], np.add.reduceat(gram, starts, axis=1))
        np.fill_diagonal(sums, 0)
        flipped = np.einsum("ij,ij->i", signs @ sums, signs)
    return (1 + np.count_nonzero(flipped >= sums.sum() - 1e-12 * np.abs(sums).sum())) / (1 + _FLIPS)


def stein_identities(points: ArrayLike, scores: ArrayLike, *, blocks: int = 50) -> dict[str, FloatArray]:
    """How far the draws are shifted and spread, by the identities E[s] = 0 and E[-(x - mean) s] = 1.

    Parameters
    ----------
    points, scores, blocks
        As for `kernel_stein_test`, but n has no limit. The errors come from the means of the blocks.

    Returns
    -------
    dict
        "shift" and "spread" for each coordinate, "mean_spread" over all, and the standard error of each under
        its name with "_se". For a Gaussian with independent coordinates, the shift is the error of the mean
        in sds, and the spread is the variance of the draws over the true one.

    References
    ----------
    Stein (1981), Estimation of the mean of a multivariate normal distribution, Annals of Statistics.
    """
    x, s = _read_pair(points, scores, limited=False)
    blocks = min(check_count("blocks", blocks, minimum=2), len(x))
    block_of, starts = _cut(len(x), blocks)
    spread = -x * s
    terms = {"shift": -s * x.std(axis=0), "spread": spread, "mean_spread": spread.mean(axis=1)}
    table = {}
    for name, values in terms.items():
        means = np.add.reduceat(values, starts).T / np.bincount(block_of)
        table[name], table[f"{name}_se"] = values.mean(axis=0), means.std(axis=-1, ddof=1) / np.sqrt(blocks)
    return table


def _cut(n: int, blocks: int) -> tuple[np.ndarray, np.ndarray]:
    """The block of each point, and the first point of each block."""
    block_of = np.arange(n) * blocks // n
    return block_of, np.searchsorted(block_of, np.arange(blocks))


def _read_pair(points: ArrayLike, scores: ArrayLike, limited: bool = True) -> tuple[FloatArray, FloatArray]:
    """Matrices, with the points centred."""
    points, scores = align_rows(points=points, scores=scores)
    scores = align_to_names("scores", scores, labels_on(points, -1), "points")
    x, s = check_finite("points", as_floats("points", points)), check_finite("scores", as_floats("scores", scores))
    if x.shape != s.shape or x.ndim not in (1, 2) or len(x) < 2 or x.size == 0:
        raise ValueError(f"points and scores must share a shape (n, dim) with n over 1, not {x.shape} and {s.shape}.")
    if limited and len(x) > MAX_POINTS:
        raise ValueError(f"Every pair is compared, so {len(x):,} points are too many. Thin them to {MAX_POINTS:,}.")
    for name, array in (("points", x), ("scores", s)):
        check_each(name, array, np.abs(array) < MAX_MAGNITUDE, f"sizes must be below {MAX_MAGNITUDE:g}")
    x, s = (np.ascontiguousarray(array).reshape(len(array), -1) for array in (x, s))
    return x - x.mean(axis=0), s


def _stein_kernel(x: FloatArray, s: FloatArray) -> Iterator[tuple[slice, FloatArray]]:
    """The Gram matrix, some rows at a time."""
    squares, inner = np.einsum("ij,ij->i", x, x), np.einsum("ij,ij->i", x, s)
    height = max(_PAIRS_AT_ONCE // len(x), 8)
    for start in range(0, len(x), height):
        rows = slice(start, start + height)
        distances = np.maximum(squares[rows, None] + squares - 2 * x[rows] @ x.T, 0)
        crossed = inner[rows, None] + inner - x[rows] @ s.T - s[rows] @ x.T
        inverse = 1 / (1 + distances)
        yield rows, np.sqrt(inverse) * (s[rows] @ s.T + inverse * (x.shape[1] + crossed - 3 * distances * inverse))
