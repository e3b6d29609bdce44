"""Pareto smoothing of importance weights, and the tail index k that says whether they can be trusted."""

import math

import numpy as np
from numpy.typing import ArrayLike

from fastmc._common.arrays import as_floats, check_each
from fastmc._common.checks import check_count, check_positive
from fastmc._common.types import FloatArray
from fastmc._core.diagnostics.pareto import fit_tails

MIN_TAIL = 5
_FLAT = 1e-8  # a tail that spans less than this share of the largest weight is rounding error
_PRIOR_DRAWS, _PRIOR_K = 10, 0.5


def pareto_threshold(n: int) -> float:
    """The largest Pareto k at which smoothed weights are reliable.

    Parameters
    ----------
    n : int
        The number of weights.

    Returns
    -------
    float

    References
    ----------
    Vehtari, Simpson, Gelman, Yao and Gabry (2024), Pareto smoothed importance sampling, JMLR 25.
    """
    n = check_count("n", n, minimum=0)
    return min(0.7, 1 - 1 / math.log10(max(n, 2)))


def check_log_weights(log_weights: ArrayLike, axis: int = -1) -> FloatArray:
    """A contiguous copy with the draws on the last axis, and a largest value of zero along it."""
    values = as_floats("log_weights", log_weights)
    if values.ndim == 0 or values.shape[axis] == 0:
        raise ValueError(f"log_weights has shape {values.shape}, but needs at least one draw.")
    largest = values.max(axis=axis, keepdims=True)
    if not np.isfinite(largest).all():
        check_each("log_weights", values, values < np.inf, "a log weight must be finite or -inf")
        raise ValueError("Every log weight is -inf: no draw fell where the target is positive. Widen the proposal.")
    with np.errstate(over="ignore"):  # to -inf, which is a weight of zero
        return np.subtract(np.moveaxis(values, axis, -1), np.moveaxis(largest, axis, -1), order="C")


def pareto_smooth(log_weights: ArrayLike, *, axis: int = -1, r_eff: float = 1.0) -> tuple[FloatArray, FloatArray]:
    """Replace the largest weights by the quantiles of a generalised Pareto distribution fitted to them.

    Parameters
    ----------
    log_weights : array
        Known up to a constant. Every slice along `axis` is treated by itself.
    axis : int
        The axis of the draws. A contiguous one is fastest.
    r_eff : float
        The effective sample size over the number of draws, for draws from a Markov chain.

    Returns
    -------
    weights : array shaped like `log_weights`
        Smoothed, and summing to one along `axis`. These are weights, not their logarithms.
    k : array without `axis`
        The tail index; compare it with `pareto_threshold`. It is -inf when the largest weights are all
        equal, and +inf when there is no fit: under 25 draws, or a tail that is largely tied. It is never
        NaN. The weights are left unsmoothed in both cases.

    References
    ----------
    Vehtari, Simpson, Gelman, Yao and Gabry (2024), Pareto smoothed importance sampling, JMLR 25.
    """
    r_eff = check_positive("r_eff", r_eff)
    weights = check_log_weights(log_weights, axis)
    np.exp(weights, out=weights)
    n = weights.shape[-1]
    k = _smooth_rows(weights.reshape(-1, n), int(min(n / 5, 3 * math.sqrt(n / r_eff))))
    weights /= weights.sum(axis=-1, keepdims=True)
    return np.moveaxis(weights, -1, axis), k.reshape(weights.shape[:-1])[()]


def pareto_k(log_weights: ArrayLike, *, axis: int = -1, r_eff: float = 1.0) -> FloatArray:
    """The tail index of importance weights: the `k` that `pareto_smooth` returns.

    Parameters
    ----------
    log_weights, axis, r_eff
        As for `pareto_smooth`.

    Returns
    -------
    array
        Of the shape of `log_weights` without `axis`.

    References
    ----------
    Vehtari, Simpson, Gelman, Yao and Gabry (2024), Pareto smoothed importance sampling, JMLR 25.
    """
    return pareto_smooth(log_weights, axis=axis, r_eff=r_eff)[1]


def _smooth_rows(weights: FloatArray, n_tail: int) -> FloatArray:
    """Smooth in place rows whose largest entry is one, and return their k."""
    if n_tail < MIN_TAIL:
        return np.where(weights.min(axis=1) > 1 - _FLAT, -np.inf, np.inf)
    rows = np.arange(len(weights))[:, None]
    top = np.argpartition(weights, -n_tail - 1, axis=1)[:, -n_tail - 1 :]
    top = top[rows, np.argsort(weights[rows, top], axis=1)]
    tail = weights[rows, top]
    cutoff, exceedances = tail[:, :1], tail[:, 1:] - tail[:, :1]

    k = np.where(exceedances[:, -1] < _FLAT, -np.inf, np.inf)
    fitted = np.flatnonzero((k > 0) & (exceedances[:, (n_tail + 2) // 4 - 1] > 1e-290))
    shape, scale = fit_tails(exceedances[fitted]).T
    k[fitted] = (n_tail * shape + _PRIOR_DRAWS * _PRIOR_K) / (n_tail + _PRIOR_DRAWS)

    exponential_quantiles = -np.log1p(-(np.arange(n_tail) + 0.5) / n_tail)
    with np.errstate(over="ignore"):  # capped at the largest raw weight just below
        quantiles = np.expm1(k[fitted, None] * exponential_quantiles) * (scale / k[fitted])[:, None]
    weights[fitted[:, None], top[fitted, 1:]] = np.minimum(cutoff[fitted] + quantiles, 1.0)
    return k
