"""Penalised cubic splines, as a linear term and normal effects on what is left of a curve (Wood 2017, chapter 5)."""

from typing import Any

import numpy as np

from fastmc._common.arrays import ROUNDING
from fastmc._common.types import FloatArray

DEFAULT_KNOTS, MAX_KNOTS, MAX_CURVES = 20, 100, 30
_SAMPLED_ROWS = 20_000


def learn_smooth(name: str, x: FloatArray, n_knots: int) -> dict[str, Any]:
    """The knots, and each basis function's values at them.

    With independent effects, the log prior is the integral of the squared second derivative. Over these rows the
    functions are orthogonal to each other and to any line, and their squares add up to 1 on average.
    """
    distinct = np.unique(x)
    distinct = distinct[np.diff(distinct, prepend=-np.inf) > ROUNDING * np.abs(distinct)]
    if len(distinct) < 4:
        raise ValueError(f"{name} needs 4 distinct values, and there are only {len(distinct)}. Use C(...) or a slope.")
    knots = np.quantile(distinct, np.linspace(0, 1, min(n_knots, len(distinct))))
    places = (knots - knots[0]) / np.ptp(knots)
    # The second derivative is linear between knots. Twice integrating each hat gives functions with a known penalty.
    gaps, beyond = np.diff(places), np.maximum(places[:, None] - places, 0) ** 3 / 6
    hats = np.diff(np.diff(beyond) / gaps)
    penalty = np.diag(gaps[:-1] + gaps[1:]) / 3 + (np.diag(gaps[1:-1], 1) + np.diag(gaps[1:-1], -1)) / 6
    heights = np.linalg.solve(np.linalg.cholesky(penalty), hats.T).T
    sample = np.sort(x)[np.linspace(0, len(x) - 1, min(len(x), _SAMPLED_ROWS)).astype(int)]
    lines = np.column_stack([np.ones(len(knots)), places])
    on_rows = smooth_basis(sample, {"knots": knots, "heights": np.hstack([lines, heights])})
    fitted = np.linalg.lstsq(on_rows[:, :2], on_rows[:, 2:])[0]
    _, sizes, axes = np.linalg.svd(on_rows[:, 2:] - on_rows[:, :2] @ fitted, full_matrices=False)
    heights = (heights - lines @ fitted) @ axes.T * np.sqrt(len(sample)) / np.linalg.norm(sizes)
    return {"knots": knots, "heights": heights * np.where(heights[0] < 0, -1, 1)}


def smooth_basis(x: FloatArray, state: dict[str, Any]) -> FloatArray:
    """Natural splines, which go on as straight lines beyond the knots."""
    from scipy.interpolate import CubicSpline  # on use, since it is slow to import

    knots = state["knots"]
    places, x = ((values - knots[0]) / np.ptp(knots) for values in (knots, x))
    spline, inside = CubicSpline(places, state["heights"], bc_type="natural"), np.clip(x, 0, 1)
    basis, beyond = spline(inside), np.flatnonzero(x != inside)
    basis[beyond] += (x - inside)[beyond, None] * spline(inside[beyond], 1)
    return np.asarray(basis)
