"""A second opinion on an interval, where a spline of high degree can be far more accurate than the kernel.

The kernel's error bar assumes that f is as rough as the kernel. If f is smoother, that is many times too wide, and
the distance to the spline's integral is the error itself.
"""

import numpy as np

from fastmc._common.types import FloatArray

DEGREE = 9
_MARGIN = 1.5  # the distance is no random error, and should lie within a 50% interval too
_LEAST_GAP = 1e-9  # as a share of the interval; across a smaller one, differences of f are mostly rounding


def spline_variances(positions: FloatArray, columns: FloatArray, estimates: FloatArray) -> FloatArray:
    """The squared error of each column's estimate, judged by a spline through `positions` in [0, 1].

    The spline's own error is a jackknife, so a small kink or jump on a smooth f still counts in full.
    """
    from scipy.interpolate import make_interp_spline  # slow to import

    order = np.argsort(positions)
    x, values = positions[order], columns[order]
    if len(x) < DEGREE + 2 or np.diff(x).min() < _LEAST_GAP:
        return np.full(len(estimates), np.inf)
    distances = estimates - make_interp_spline(x, values, DEGREE).integrate(0, 1)
    gaps = np.diff(np.concatenate([[0], (x[1:] + x[:-1]) / 2, [1]]))
    return (_MARGIN * distances) ** 2 + gaps**2 @ _left_out_errors(x, values) ** 2


def _left_out_errors(x: FloatArray, values: FloatArray) -> FloatArray:
    """Each value less the polynomial through its neighbours, which is a multiple of their divided difference."""
    size, rows = DEGREE + 2, np.arange(len(x))
    first = np.clip(rows - size // 2, 0, len(x) - size)
    windows = first[:, None] + np.arange(size)
    products = (x[windows][:, :, None] - x[windows][:, None, :] + np.eye(size)).prod(axis=2)
    factors = products[rows, rows - first][:, None] / products
    return sum(factors[:, [k]] * values[windows[:, k]] for k in range(size))  # type: ignore[return-value]
