"""The maximum mean discrepancy between two distributions."""

from typing import Any

import numpy as np

from fastmc._common.threads import resolve_threads, single_threaded_blas
from fastmc._common.types import FloatArray
from fastmc.embedding.variable import RandomVariable
from fastmc.quadrature.kernels import RBF, CovarianceFunction, check_kernel
from fastmc.quadrature.points import align_columns, distinct_rows, spread, stratified_rows

MAX_POINTS = 250_000  # distinct ones in all; the time grows as their square
_POINTS_FOR_MEDIAN = 512


def _pool(x: Any, y: Any) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The distinct points of both in a fixed order, and the weights that each gives them."""
    first, second = (v if isinstance(v, RandomVariable) else RandomVariable(v) for v in (x, y))
    rows = [v.points.reshape(len(v.points), -1) for v in (first, second)]
    if rows[0].shape[1] != rows[1].shape[1]:
        raise ValueError(f"x has values of shape {first.shape}, but y has {second.shape}.")
    points = np.concatenate([rows[0], align_columns(rows[1], second._names, first._names)])
    kept, inverse = distinct_rows(points)
    x_places, y_places = np.split(inverse, [len(rows[0])])
    x_weights = np.bincount(x_places, first.weights, len(kept))
    return points[kept], x_weights, np.bincount(y_places, second.weights, len(kept))


def _median_kernel(points: FloatArray, weights: FloatArray) -> RBF:
    from scipy.spatial.distance import pdist

    scale, order = spread(points, weights), np.argsort(points[:, 0], kind="stable")
    typical = points[order[stratified_rows(weights[order], np.full(_POINTS_FOR_MEDIAN, 0.5))]]
    distances = pdist((typical - typical[0]) / scale)
    return RBF(scale * (np.median(distances[distances > 0]) if distances.any() else 1))


def median_kernel(x: Any, y: Any = None) -> RBF:
    """The RBF kernel whose length scale is the median distance between unequal points of x and y together.

    Each axis is first scaled by its standard deviation, so the units do not matter.

    Parameters
    ----------
    x, y : RandomVariable, or anything that makes one
        y is optional.

    Returns
    -------
    RBF

    References
    ----------
    Gretton, Borgwardt, Rasch, Schölkopf and Smola (2012), "A kernel two-sample test".
    """
    with single_threaded_blas():
        points, x_weights, y_weights = _pool(x, x if y is None else y)
        return _median_kernel(points, np.abs(x_weights) + np.abs(y_weights))


def mmd(
    x: Any,
    y: Any,
    kernel: CovarianceFunction | None = None,
    *,
    threads: int | None = None,
    progress: bool | None = None,
) -> float:
    """The maximum mean discrepancy between two sets of weighted points, not squared.

    It is exact for the points, and so is biased upwards for the distributions that they were drawn from.

    Parameters
    ----------
    x, y : RandomVariable, or anything that makes one
        At most 250,000 distinct points in all. Columns with the same names are matched by name.
    kernel : RBF or Matern, optional
        By default ``median_kernel(x, y)``; a kernel without a length scale gets that one's. Distances are
        comparable only under one kernel, so pass it when there are several.
    threads : int, optional
        It never changes the result.
    progress : bool, optional
        As for `fastmc.sample`.

    Returns
    -------
    float

    References
    ----------
    Gretton, Borgwardt, Rasch, Schölkopf and Smola (2012), "A kernel two-sample test".
    """
    kernel, threads = RBF() if kernel is None else check_kernel(kernel), resolve_threads(threads)
    with single_threaded_blas():
        points, x_weights, y_weights = _pool(x, y)
        if len(points) > MAX_POINTS:
            raise ValueError(
                f"x and y have {len(points):,} distinct points, and the limit is {MAX_POINTS:,}. "
                "Call resample(n) or reduce(n) on them first."
            )
        if kernel.lengthscale is None:
            kernel = kernel.with_lengthscale(_median_kernel(points, np.abs(x_weights) + np.abs(y_weights)).lengthscale)
        difference = x_weights - y_weights
        return float(np.sqrt(max(difference @ kernel.symmetric_sums(points, difference, threads, progress), 0)))
