"""Choosing nodes among candidates."""

from typing import Any

import numpy as np

from fastmc._common.checks import check_memory
from fastmc._common.types import FloatArray
from fastmc._core.quadrature import selection
from fastmc.quadrature.kernels import CovarianceFunction
from fastmc.quadrature.measures import Measure
from fastmc.quadrature.trends import Trends

_MAX_SHORTENINGS = 12
_NUMBERS_FOR_TRENDS = 100  # for each candidate, with their working copies


def frank_wolfe_nodes(
    measure: Measure,
    kernel: CovarianceFunction,
    candidates: FloatArray,
    n: int,
    line_search: bool,
    threads: int,
    bar: Any,
) -> tuple[FloatArray, FloatArray]:
    """The distinct nodes of n steps, in the order first chosen, and their convex weights."""
    means = measure.means(kernel, candidates, threads)
    steps, step_weights = selection.frank_wolfe(kernel.bind(candidates), means, n, line_search, bar.update)
    chosen = steps[np.sort(np.unique(steps, return_index=True)[1])]
    return candidates[chosen], np.bincount(steps, step_weights)[chosen]


def sequential_nodes(
    measure: Measure,
    kernel: CovarianceFunction,
    has_trends: bool,
    candidates: FloatArray,
    n: int,
    threads: int,
    bar: Any,
) -> FloatArray:
    """n distinct nodes, or as many as there are distinct candidates."""
    n = min(n, len(candidates))
    check_memory(
        8.0 * (n + _NUMBERS_FOR_TRENDS * has_trends) * len(candidates),
        f"Choosing {n:,} of {len(candidates):,} candidates sequentially",
        "Use fewer candidates, or method='frank_wolfe'.",
    )
    trends = Trends(measure, candidates, with_waves=True).beside(kernel) if has_trends else candidates[:, :0]
    for _ in range(_MAX_SHORTENINGS):
        means = measure.means(kernel, candidates, threads)
        chosen = selection.sequential(kernel.bind(candidates), trends, means, n, bar.update)
        if len(chosen) == n:
            break
        # To this kernel every other candidate now looks the same. f may be rougher than it assumes, so the
        # budget is better spent with a shorter length scale than left over.
        bar.update(-len(chosen))
        shrink = np.clip((len(chosen) / n) ** (1 / measure.dim) / 1.25, 0.1, 0.7)
        longest = measure.resolve(kernel.with_lengthscale(None)).lengthscale * 10
        kernel = kernel.with_lengthscale(np.minimum(kernel.lengthscale * shrink, longest))
        trends = trends[:, :0]  # so many nodes measure them anyway
    return candidates[chosen]
